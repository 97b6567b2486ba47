-- Every operation, for every kind of lock. Each returns nothing, or its report.
--
-- flag     shared    the op is a reader's
--          enqueue   a refusal puts the waiter in the queue
--          fresh     ...unless it has just done so, which saves a write for each name
--          reserve   ...and keeps its free names from those behind it for a while longer
--          partial   a release gives back what a failed attempt was granted
-- field    names     how many keys the op has, if more than one
--          start     how many of them a take skips before it looks for an obstacle
--          owner     the owner id
--          lease     in milliseconds
--          slots     the bit offset in the marker of each key's mark, parted by spaces
--          token     what the marks must be raised to
--          proposal  the token that a take would like
--          floor     the least token that the node may offer, and
--          reach     how far past its time, unless the client has checked the proposal against both
--          waiter    whose entry in the queue is meant, and
--          ticket    where it belongs; without one it leaves

local FLAGS = {shared = true, enqueue = true, fresh = true, reserve = true, partial = true}
local FIELDS = {names = true, start = true, owner = true, lease = true, slots = true, token = true,
                proposal = true, floor = true, reach = true, waiter = true, ticket = true}

-- 'mine', 'free' or 'other', whichever is worst among the op's keys; and their values.
local function state_of(op)
  local worst, values = 'mine', {}
  for i, key in ipairs(op.keys) do
    values[i] = (op.mode.read or value_of)(key, op)
    if not op.mode.holds(key, values[i], op) then
      if not op.mode.admits(values[i], op) then
        return 'other'
      end
      worst = 'free'
    end
  end
  return worst, values
end

local function keep_all(op, values)
  for i, key in ipairs(op.keys) do
    op.mode.keep(key, values[i], op)
  end
end

-- Why the op's key number `i` cannot be taken, if so: {'held' or 'queued', the milliseconds until
-- that lapses, by whom, i - 1, and 0 if no waiter is ahead, 1 if some are, 2 if some in the tail are}.
local function obstacle(op, i, value, queue, mode)
  local waiter, wait, far
  if queue then
    waiter, wait, far = first_ahead(queue, op, not value)
  end
  local behind = far and 2 or waiter and 1 or 0
  if not mode.admits(value) then
    local left = call('PTTL', op.keys[i])
    return {'held', left < 0 and left or math.max(left, wait or 0), sub(value, 1, 64), i - 1, behind}
  end
  return waiter and {'queued', wait, waiter, i - 1, behind}
end

-- The verbs that count as a vote, or lead to one. They run only on a node that serves.
local voting = {}

-- Grants all the keys or none.
function voting.take(op)
  local values, queues, refusal = {}, {}, nil
  local refreshes = op.enqueue and not op.fresh
  for step = 0, #op.keys - 1 do
    local i = (step + (op.start or 0)) % #op.keys + 1
    values[i] = value_of(op.keys[i])
    queues[i] = (op.waiter or op.mode.admits(values[i])) and read_queue(op.keys[i], op)
    if refreshes then
      refill(queues[i])
    end
    refusal = refusal or obstacle(op, i, values[i], queues[i], op.mode)
    if refusal and not refreshes then
      return refusal
    end
  end
  local offer
  if not refusal then
    keep_all(op, values)
    offer = make_offer(op)
  end
  if op.enqueue then
    -- A waiter that is granted the key needs no entry. If it gives the key back, it gets one again.
    for i, queue in ipairs(queues) do
      local was_first = refusal and queue[1] and is_own(queue[1], op)
      requeue(queue, op, refusal)
      if op.reserve and not values[i] then
        queue.since, queue.changed = now_text, true
      end
      write_queue(queue)
      -- No release has woken those who were in the tail. And if this waiter's ticket is later than
      -- before, the wake-up that it used is another's.
      local free = refusal and not values[i]
      if queue.refilled and (free or op.shared and not refusal or values[i] == SHARED) then
        wake(queue, free, op)
      elseif free and was_first and not (queue[1] and is_own(queue[1], op)) then
        wake(queue, true, op, true)
      end
    end
  end
  return refusal or (offer ~= tonumber(op.proposal) and {'offer', offer})
end

function voting.raise(op)
  local state = state_of(op)
  if state ~= 'mine' then
    return {state}
  end
  raise_marks(op)
end

function voting.renew(op)
  local state, values = state_of(op)
  if state ~= 'mine' then
    return {state}
  end
  keep_all(op, values)
end

-- Gives a holder its keys on a node that lacks them, and a leader its value where its take came late.
function voting.heal(op)
  local state, values = state_of(op)
  if state == 'free' or state == 'mine' and op.shown then
    raise_marks(op)
    keep_all(op, values)
  end
end

-- The verbs that a node in quarantine runs too.
local others = {}

-- Moves the op's waiter, if it has one, and wakes who is next. `freed` says that the op freed the key.
local function update_queue(key, value, freed, op)
  local queue = read_queue(key, op)
  if op.waiter then
    requeue(queue, op, op.ticket)
  else
    refill(queue)
  end
  if freed and not op.partial and queue[1] then
    op.follows = op.mode.follows and op.mode.follows(queue) and not queue.refilled
    if not op.follows then
      queue.since, queue.changed = now_text, true
    end
  end
  write_queue(queue)
  if op.behind and (value and not freed or queue.since + RESERVATION > now) then
    for i = 2, #queue do
      op.behind[queue[i]] = true
    end
  end
  local loser = op.partial and not queue.refilled
  if op.mode.wake then
    op.mode.wake(queue, key, op, loser)
  elseif freed or shared.admits(value) then
    wake(queue, freed or not value, op, loser)
  end
end

-- The same for each of the op's keys. A writer that is first for one name, and that another waiter
-- keeps from a second, would only be refused. It polls, or is woken when that one releases or leaves.
local function update_queues(op, values, freed)
  if op.names then
    op.first_writers, op.behind = {}, {}
  end
  for i, key in ipairs(op.keys) do
    if freed[i] or op.waiter then
      update_queue(key, values[i], freed[i], op)
    end
  end
  for i = 1, op.names and #op.first_writers or 0 do
    if not op.behind[op.first_writers[i]] then
      wake_one(op.first_writers[i], op)
    end
  end
end

function others.release(op)
  -- The keys go first, so that no fault in a queue can keep one held.
  local values, freed = {}, {}
  for i, key in ipairs(op.keys) do
    values[i] = value_of(key)
    freed[i] = op.mode.remove(key, values[i], op)
  end
  update_queues(op, values, freed)
  if serving and op.token then
    raise_marks(op)
  end
end

function others.requeue(op)
  local values = {}
  for i, key in ipairs(op.keys) do
    values[i] = value_of(key)
  end
  update_queues(op, values, {})
end
