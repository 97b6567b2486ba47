-- One fenced step on a Redis store: check the token, record it, then read or write.
--
-- KEYS   the fence, then the data keys
-- ARGV   resource, token, 'writer' or 'reader', action, then for 'set' one value per data key.
--        A holder's first action is 'claim'. The others are 'get', 'set' and 'delete'.
-- Reply  {token, ...} if it passed, with one value per data key for 'get';
--        {the higher token} if it is stale, and then nothing has changed;
--        nil for a claim if there is no fence yet
local resource, token, role, action = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local LOST = 'LOST the server has lost this claim, as by a flush, a failover or eviction; take the lock again'

if not floor then
  return action ~= 'claim' and redis.error_reply(LOST)
end
local stored = redis.call('HGET', FENCE, resource)
local entry = stored and decode(stored) or { writer = 0, reader = 0, floor = floor, advanced = now }

local lowest_allowed = math.max(entry.floor, role == 'writer' and highest(entry) or entry.writer)
if token < lowest_allowed then
  return { lowest_allowed }
end
-- The claim left this token or a higher one. Without it, an earlier holder may have come since.
local is_new = token > math.max(entry[role], entry.floor)
if is_new and action ~= 'claim' then
  return redis.error_reply(LOST)
end

entry.advanced = token > highest(entry) and now or entry.advanced
entry[role], entry.claimed = math.max(entry[role], token), now
-- Safety does not rest on the times, so a server that is out of memory can still be read.
local record = is_new and redis.call or redis.pcall
record('HSET', FENCE, resource, encode(entry))

-- A script is not rolled back, so a change is one command: all of its keys, or none.
local reply = { token }
if action == 'get' then
  for i = 2, #KEYS do
    reply[i] = redis.call('GET', KEYS[i])
  end
elseif action == 'set' then
  local pairs_to_set = {}
  for i = 2, #KEYS do
    table.insert(pairs_to_set, KEYS[i])
    table.insert(pairs_to_set, ARGV[i + 3])
  end
  redis.call('MSET', unpack(pairs_to_set))
elseif action == 'delete' then
  redis.call('DEL', unpack(KEYS, 2))
end
return reply
