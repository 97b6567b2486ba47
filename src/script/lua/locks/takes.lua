-- The verbs that begin and end a hold. Each gets the op, as main.lua describes it, and its own
-- arguments, and returns a report or nothing.
--
-- Given    batch.lua, holds.lua, and `load` from main.lua
-- Returns  the verbs, and three functions that the other files of verbs need too
local batch, holds, load = ...
local KEYS = KEYS
local takes = {}

function takes.queues()
  batch.queues = batch.queues or load.queue(batch, holds)
  return batch.queues
end

-- Lets the waiters for a key in, as far as they can come in now.
function takes.serve(key, cause)
  if batch.has_queues then
    takes.queues().serve(key, cause or {})
  end
end

-- Why the node gives the op no vote, if so. A quarantine outlasts only leases within the limit.
function takes.no_vote(op)
  return not batch.serves and {'no vote'} or op.lease + 0 > batch.limit and {'limit'}
end

-- What is in the way of a take: the key, who has it or waits for it, and for how many milliseconds.
-- Of several holds it is the oldest, so that a waiter meets the same rival at each poll.
local function obstacle(op, id, ticket)
  local blocker, rival, left, oldest
  for i = op.first, op.last do
    if not holds.admits(KEYS[i], op) then
      local holder, millis, since = holds.obstacle(KEYS[i], op)
      if not rival or since < oldest then
        blocker, rival, left, oldest = KEYS[i], holder, millis, since
      end
    end
  end
  if rival then
    return 'held', blocker, rival, left
  end
  for i = op.first, batch.has_queues and op.last or 0 do
    rival, left = takes.queues().first_ahead(KEYS[i], op, id, ticket)
    if rival then
      return 'queued', KEYS[i], rival, left
    end
  end
end

-- Grants all the keys or none. A `waiter` that is refused joins the queues.
--
-- Reports {'offer', the offer} unless that is the proposal; {'permit', its number, the offer}; or
-- {'held' or 'queued', by whom, for how many milliseconds or '' for ever, how many wait ahead,
-- 1 if the take stands, the holder's client record}.
local function take(op, owner, proposal, start, waiter)
  local refusal = takes.no_vote(op)
  if refusal then
    return refusal
  end
  local why, blocker, rival, left = obstacle(op, waiter and waiter.id, waiter and waiter.ticket)
  if why then
    local ahead, stands = why == 'queued' and 1 or 0, false
    if waiter and not batch.full then
      ahead, stands = takes.queues().join(op, waiter, blocker, rival)
      -- A waiter for several names may just have stopped keeping the others from these.
      for i = op.first, op.last > op.first and op.last or 0 do
        takes.serve(KEYS[i], {quiet = waiter.id})
      end
    end
    local holder = why == 'held' and (#rival == 35 and rival or op.reported)
    local client = holder and string.sub(KEYS[1], 1, -5) .. 'client:' .. string.sub(holder, 4, 23)
    client = client and redis.pcall('HMGET', client, 'host', 'pid', 'version', 'started', 'label')
    return {why, rival, left or '', ahead, stands and 1 or 0, client and not client.err and client or {}}
  elseif batch.full then
    return {'error', batch.full}
  elseif op.kind ~= 'x' and holds.find(KEYS[op.first], owner) then
    -- The take was held up until after its owner's repair, and must not take a second place.
    return {'held', owner, 0, 0, 0, {}}
  end
  local offer, permit = holds.grant(KEYS, op.first, op.last, op, owner, proposal, start)
  if waiter and batch.has_queues then
    takes.queues().leave(op, waiter.id)
  end
  return permit and {'permit', permit, offer} or offer ~= proposal and {'offer', offer}
end
takes.take = take

function takes.wait(op, owner, proposal, start, id, ticket, callers, stand)
  return take(op, owner, proposal, start, {
    id = id, ticket = ticket, callers = callers, owner = owner, proposal = proposal, stand = stand,
  })
end

-- Ends the owner's hold, where it has one, and serves the queues. A `loser` is as in queue.lua.
local function release(op, owner, loser)
  local keep = op.keep > 0 and batch.now + op.keep or 0
  for i = op.first, op.last do
    local key = KEYS[i]
    local text = owner ~= '' and holds.find(key, owner)
    if text then
      holds.finish(key, owner, text, keep)
    elseif keep == 0 then
      -- A key can outlive its record, when the node gets a new incarnation.
      batch.delete_key(key, owner)
    end
  end
  for i = op.first, batch.has_queues and op.last or 0 do
    takes.serve(KEYS[i], {loser = loser, reads = op.kind == 's', tells_first = keep > 0})
  end
end

function takes.release(op, owner)
  release(op, owner)
end

-- Puts a waiter at its ticket, with no take standing, or without a ticket takes it out of the
-- queues. In the same step it releases what the `owner` has, unless that is empty.
function takes.requeue(op, owner, id, ticket, callers)
  if ticket == '' or batch.full or not batch.serves then
    takes.queues().leave(op, id)
  else
    local waiter = {id = id, ticket = ticket, callers = callers, owner = owner, proposal = '0', stand = 0}
    takes.queues().join(op, waiter, KEYS[op.first], '')
  end
  release(op, owner, ticket ~= '' and id)
end

return takes
