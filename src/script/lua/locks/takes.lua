-- The verbs that begin and end a hold. Each gets the op, as main.lua describes it, and its own
-- arguments, and returns a report or nothing.
--
-- Given    batch.lua, record.lua, holds.lua, and `load` from main.lua
-- Returns  the verbs, and what the other files of verbs need too: `queues`, `refusals`, `serve`, `no_vote`
local batch, record, holds, load = ...
local takes = {
  queues = false, refusals = false, serve = false, no_vote = false, take = false, wait = false,
  release = false, requeue = false,
}

function takes.queues()
  batch.queues = batch.queues or load.queue(batch, record, holds)
  return batch.queues
end

function takes.refusals()
  batch.refusals = batch.refusals or load.refusals(batch, record, holds, takes.queues)
  return batch.refusals
end

-- Lets the waiters for a key in, as far as they can come in now. `cause` is as in queue.lua.
function takes.serve(key, cause)
  if batch.has_queues then
    takes.queues().serve(key, cause or {})
  end
end

-- Why the node gives the op no vote, if so. A quarantine outlasts only leases within the limit.
function takes.no_vote(op)
  return not batch.serves and {'no vote'} or op.millis > batch.limit and {'limit'}
end

-- Grants all the keys or none. Reports {'offer', the offer} unless that is the proposal, or
-- {'permit', its number, the offer}, or as refusals.lua says.
function takes.take(op, owner, proposal, start, waiter)
  local refusal, is_clear = takes.no_vote(op), not batch.has_queues
  for i = op.first, op.last do
    is_clear = is_clear and holds.admits(KEYS[i], op)
  end
  refusal = refusal or not is_clear and takes.refusals().refuse(op, waiter)
  if refusal or batch.full then
    return refusal or {'error', batch.full}
  end
  for i = op.first, op.kind ~= 'x' and op.last or 0 do
    if holds.find(KEYS[i], owner) then
      -- The take was held up until after its owner's repair, and must not take a second place.
      return {'held', owner, 0, 0, 0, {}}
    end
  end
  local offer, permit = holds.grant(KEYS, ARGV, op.first, op.last, op, owner, proposal, start)
  if waiter and batch.has_queues then
    takes.queues().leave(op, waiter.id)
  end
  return permit and {'permit', permit + 0, offer} or offer ~= proposal and {'offer', offer}
end

-- The take of a waiter, who joins the queues if it is refused.
function takes.wait(op, owner, proposal, start, id, ticket, callers, stand)
  return takes.take(op, owner, proposal, start, {
    id = id, ticket = ticket, callers = callers, owner = owner, proposal = proposal, stand = stand,
  })
end

-- Ends the owner's hold, where it has one, and serves the queues. A `loser` is as in queue.lua.
function takes.release(op, owner, loser)
  local keep, text = op.keep > 0 and batch.now + op.keep or 0, nil
  for i = op.first, op.last do
    local key = KEYS[i]
    text = owner ~= '' and holds.find(key, owner)
    if text then
      holds.finish(key, owner, text, keep)
    elseif keep == 0 then
      -- A key can outlive its record, when the node gets a new incarnation.
      batch.delete_key(key, owner)
    end
  end
  for i = op.first, batch.has_queues and op.last or 0 do
    takes.serve(KEYS[i], {loser = loser, terms = op, tells_first = keep > 0, freed = keep == 0 and text})
  end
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
  takes.release(op, owner, ticket ~= '' and id)
end

return takes
