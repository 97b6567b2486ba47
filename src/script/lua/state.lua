-- The batch script runs a client's ops on one node. It is the files of this folder, joined in the
-- order that batch.rs gives. This one has its calling convention, and what all the others share.
--
-- KEYS  the marker, and then the keys of each op in turn
-- ARGV  how the marker must begin for the node to vote, or '' if no op needs a vote; and then groups
--       of like ops, each a signature, the number of ops, and every op's fields
-- Reply the number of ops that ran, if there is no more to say, or else
--       {that number, 1 if the marker did not match, the node's time or 0, report...}
--
-- A signature is a verb, its flags, a colon, and the names of the fields, which ops.lua explains:
--
--   'take shared: owner lease proposal slots'  2  rf:01.. 30000 17.. 16384  rf:02.. 30000 17.. 20480
--
-- A report is {position of the op, what happened, details...}. An op that ran and has no report
-- succeeded, and a take then offers its proposal. The client believes that only if the number of
-- ops that ran is the number that it sent.

local call, sub, format, KEYS, ARGV = redis.call, string.sub, string.format, KEYS, ARGV
local marker = KEYS[1]
-- The marker is PREFIX .. 'redfence:node', and a lock's key is PREFIX .. NAME.
local namespace, name_at = sub(marker, 1, -5), #marker - 12
local serving = ARGV[1] ~= '' and call('GETRANGE', marker, '0', '26') == ARGV[1]
local reply = {0, (serving or ARGV[1] == '') and 0 or 1, 0}

-- A whole number as text. tostring rounds, '%d' has 32 bits on some servers, and '%.0f' is slow.
-- It stops at 2^53, which is no token, so that the successor of any mark can be written.
local function digits(number)
  number = number < 2^53 and number or 2^53
  local low = math.fmod(number, 1e8)
  return low == number and format('%d', low) or format('%d%08d', (number - low) / 1e8, low)
end

-- The node's time in microseconds. It is read once, so that the ops of a batch agree on it.
local function time()
  if reply[3] == 0 then
    local clock = call('TIME')
    reply[3] = clock[1] * 1000000 + clock[2]
  end
  return reply[3]
end

