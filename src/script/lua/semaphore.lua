-- A semaphore: one more mode (see modes.lua), with its own take, heal and retain. permits.lua has
-- what it stores.
--
-- field    permits   how many the op's client takes there to be
--          permit    the number that the owner has won, once it has
--          start     where a take begins to look for a free one

FIELDS.permits, FIELDS.permit = true, true

local permits = select(2, load_permits())()
local permit = {letter = 'p', head = permits.LONG_HEAD, verbs = {}}
modes.permit = permit

function permit.read(key, op)
  local stored = value_of(key)
  local value = permits.sweep(key, stored)
  if value ~= stored then
    -- No release has woken anybody for these. A fault in the queue must not fail a renewal.
    pcall(function() permit.wake(read_queue(key, op), key, op) end)
  end
  return value
end

function permit.admits(value, op)
  return permits.is_free(value, op.permit)
end

function permit.holds(key, value, op)
  local number, ends = permits.split_score(permits.are_in(value) and call('ZSCORE', permits.holders(key), op.owner))
  return ends > now_ms and number == tonumber(op.permit)
end

function permit.keep(key, value, op)
  local _, ends = permits.split_score(value and call('ZSCORE', permits.holders(key), op.owner))
  permits.grant(key, value, tonumber(op.permit), op.owner, math.max(ends, now_ms + op.lease))
end

function permit.remove(key, value, op)
  op.freed = permits.take_back(key, value, op.owner)
  return op.freed
end

local function waits_for_permit(entry)
  return sub(entry, KIND_AT, KIND_AT) == permit.letter
end

-- Whether a release that has freed a permit is one of several in quick succession.
function permit.follows(queue)
  return waits_for_permit(queue[1]) and permits.follows_a_release(queue.since)
end

-- Wakes a waiter for each free permit, and tells the last which one the op freed. A `loser` is as
-- in queue.lua.
function permit.wake(queue, key, op, loser)
  local value = queue[1] and value_of(key)
  if not queue[1] or value and not permits.are_in(value) then
    return
  elseif not waits_for_permit(queue[1]) then
    return wake(queue, not value, op, loser)
  end
  local turns = loser and not op.freed and 0 or #permits.free(value, op.permits, 0, permits.LONG_HEAD)
  local last = 0
  for i = 1, math.min(turns, #queue) do
    if not waits_for_permit(queue[i]) or loser and not is_ahead(queue[i], op) then
      break
    end
    last = i
  end
  for i = op.follows and math.max(last, 1) or 1, last do
    wake_one(queue[i], op, i == turns and op.freed)
  end
end

-- The permit for a take, or else nil and the refusal. Each waiter ahead is left one. So the first
-- few can take theirs at once and in any order, and a dead one keeps only one from use.
local function choose_permit(key, value, queue, op)
  if value and not permits.are_in(value) then
    return nil, obstacle(op, 1, value, queue, exclusive)
  end
  local ahead, only_permits, first = 0, true, nil
  for _, entry in ipairs(queue) do
    if is_ahead(entry, op) then
      ahead, only_permits, first = ahead + 1, only_permits and waits_for_permit(entry), first or entry
    end
  end
  local waiter, wait, far = first_ahead(queue, op, not value)
  ahead = waiter and ahead or 0
  if waiter and first and waits_for_permit(first) then
    -- The lapse of one waiter may leave a permit.
    wait = math.ceil((expiry_of(first) - now) / 1000)
  end
  -- Without a start, all nodes give the second in the queue the second free permit.
  local free = permits.free(value, op.permits, tonumber(op.start or 0), ahead + 1)
  if #free > ahead and not far and (only_permits or not waiter) then
    return free[op.start and 1 or #free]
  end
  local behind = far and 2 or waiter and 1 or 0
  if not free[1] then
    local left = math.max(permits.lease_end(key, '-1') - now_ms, wait or 0, 0)
    return nil, {'held', left, permits.PERMITS, 0, behind}
  end
  return nil, {'queued', wait, waiter, 0, behind}
end

-- Reports {'permit', its number, the offer} if it grants one.
function permit.verbs.take(op)
  local key = op.keys[1]
  local value, queue = permit.read(key, op), read_queue(key, op)
  if op.enqueue then
    refill(queue)
  end
  local number, report = choose_permit(key, value, queue, op)
  if number and value and call('ZSCORE', permits.holders(key), op.owner) then
    -- This take was held up until after its owner's heal. A second permit would take the place of
    -- the first in the set, and nobody would ever unmark that.
    return {'held', 0, permits.PERMITS, 0, 0}
  elseif number then
    permits.grant(key, value, number, op.owner, now_ms + op.lease)
    report = {'permit', number, make_offer(op)}
  end
  if op.enqueue then
    requeue(queue, op, not number)
    write_queue(queue)
    -- No release has woken those who were in the tail, and a writer's wakes only the first.
    if queue.refilled or number and not value then
      permit.wake(queue, key, op)
    end
  end
  return report
end

-- Also takes back another permit that this node gave the winner, and the entry of one that it refused.
function permit.verbs.heal(op)
  local key = op.keys[1]
  local value = permit.read(key, op)
  local freed = not permit.holds(key, value, op) and permit.remove(key, value, op)
  voting.heal(op)
  if freed or op.waiter then
    update_queue(key, nil, freed, op)
  end
end

-- A client's heir can have several permits, so the number is part of its name in the set.
function permit.verbs.retain(op)
  local key = op.keys[1]
  local value = value_of(key)
  if permit.holds(key, value, op) then
    call('ZREM', permits.holders(key), op.owner)
    permits.grant(key, value, tonumber(op.permit), op.heir .. ' ' .. op.permit, now_ms + op.lease)
  end
  return others.release(op)
end
