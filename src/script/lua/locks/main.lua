-- The lock script: runs one batch of a client's ops on a node.
--
-- Given  `load`, with a function for each other file of this folder. A node builds a script's
--        functions anew at every call, so a file is loaded only once an op needs it.
-- KEYS   the node's hash; the key of each name of each op, n in all; and those names' n queues
-- ARGV   the incarnation and the revision that the client knows; '1' unless the batch only reads;
--        the slot of each of the n keys, or '' if its op makes no token; and
--        then groups of like ops. A group is its verb, how many
--        ops it has, how many arguments each takes, its terms, and then the arguments:
--
--          verb  ops  width  kind  permits  names  lease  keep  note   arguments
--          take  2    3      x     0        1      30000  0     ''     rf:01.. 17.. 0  rf:02.. 17.. 0
--
--        kind     x for exclusive, l for a leader, s for a reader, p for one of so many `permits`
--        names    how many keys each op has
--        lease    in milliseconds
--        keep     how many milliseconds are left of a minimum hold
--        note     what `inspect` shows with the hold, percent-encoded
-- Reply  {how many ops ran, the tick, the node's time in microseconds, report...}
--
-- A report is {the op's position, what happened, details...}, and position 0 is about the node.
-- An op that ran and has no report did what it was asked. A take then offers its proposal.
local load = ...
local ARGV = ARGV

local batch = load.batch()
local record = load.record()
local holds = load.holds(batch, record, load)
local takes = load.takes(batch, record, holds, load)
local renewals, operator

local function rare_verb(name)
  renewals = renewals or load.renewals(batch, record, holds, takes)
  if renewals[name] then
    return renewals[name]
  end
  operator = operator or load.operator(batch, record, holds, takes)
  return operator[name] or error({err = 'ERR redfence does not know the verb ' .. name})
end

local reply, position, first, at = batch.reply, 0, 2, 3 + batch.names
while ARGV[at + 1] do
  local verb, count, width = takes[ARGV[at + 1]] or rare_verb(ARGV[at + 1]), ARGV[at + 2] + 0, ARGV[at + 3] + 0
  local names = ARGV[at + 6] + 0
  -- An op's keys are KEYS[op.first] to KEYS[op.last], and the slot of KEYS[i] is ARGV[i + 2].
  local op = {
    kind = ARGV[at + 4], permits = ARGV[at + 5], lease = ARGV[at + 7], keep = ARGV[at + 8] + 0,
    millis = ARGV[at + 7] + 0, note = ARGV[at + 9], first = 0, last = 0, position = 0, shared_text = false,
  }
  at = at + 9
  for _ = 1, count do
    position = position + 1
    op.first, op.last, op.position = first, first + names - 1, position
    local report = verb(op, unpack(ARGV, at + 1, at + width))
    if report then
      reply[#reply + 1] = {position, unpack(report)}
    end
    first, at = first + names, at + width
  end
end

-- A grant is published only once it is stored. One that reaches nobody is taken back, and goes to
-- the next waiter, so this ends with the queue at the latest.
repeat
  if batch.new_top then
    batch.set('top', batch.new_top)
  end
  batch.flush()
until not (batch.queues and batch.queues.publish())

reply[1] = position
return reply
