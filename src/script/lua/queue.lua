-- The wait queue of a name. It serves fairness only, and safety never rests on it.
--
-- Its head is a string. The first line is the time since which waiters for several names have
-- reserved this one. Each further line is an entry, in ticket order: ticket, waiter, kind, expiry.
-- A waiter is 16 digits for its client and 16 for the lock within that client. The kind is x for
-- exclusive, s for shared or p for a permit, in capitals if the waiter wants several names. Times are
-- in microseconds. Entries stay whole lines here: their fields have fixed widths, so they sort as text.
--
-- Waiters beyond the first HEAD are in the tail; see tail.lua. So no op reads more than the head.

local find, now = string.find, time()
local tail, is_live, ENTRY_LEASE, FRONT = load_tail()
local WAITER_AT, KIND_AT, EXPIRY_AT = 18, 51, 53

-- The head is refilled once it has fewer than LOW waiters for this name alone. Waiters for permits
-- do not count, as all of the head may have their turn at once. handover.lua relies on HEAD and LOW.
local HEAD, LOW, MOST_IN_HEAD, MOST_REFILLS = 16, 2, 1024, 8
local RESERVATION, now_text = 900000, digits(now)

-- When an entry lapses, or false if it has. A waiter for several names has the same in each queue.
local expiries = {}
local function expiry_of(entry)
  if expiries[entry] == nil then
    local expiry = tonumber(sub(entry, EXPIRY_AT)) or 0
    expiries[entry] = is_live(expiry) and expiry
  end
  return expiries[entry]
end

-- The live entries of the head, with the `front` of the tail. An op with no waiter of its own takes
-- a missing head for an empty queue, as the fast paths and older clients do.
local function read_queue(key, op)
  local name = sub(key, name_at)
  local queue = {key = namespace .. 'queue:' .. name, name = name, since = false, changed = false, front = false}
  local text, front = unpack(call('MGET', queue.key, FRONT .. name))
  if text then
    for at = 18, #text, 69 do
      local entry = sub(text, at, at + 67)
      if expiry_of(entry) then
        queue[#queue + 1] = entry
      end
    end
    queue.changed = not queue[1]
    queue.since = queue[1] and sub(text, 1, 16)
  end
  queue.since = queue.since and queue.since < now_text and queue.since or now_text
  queue.front = (text or op.waiter) and front
  return queue
end

-- The place in the head that `entry` would have.
local function place_of(queue, entry)
  local at = #queue + 1
  while at > 1 and queue[at - 1] > entry do
    at = at - 1
  end
  return at
end

-- How many more the head should take from the tail. Older clients know no tail and always join the
-- head, so entries there that come after the tail's front do not count.
local function room_in(queue)
  local ahead, alone = place_of(queue, queue.front) - 1, 0
  for i = 1, ahead do
    alone = alone + (find(queue[i], '^[xs]', KIND_AT) and 1 or 0)
    if alone == LOW then
      return 0
    end
  end
  return HEAD - ahead
end

-- Moves waiters from the tail to the head. Behind very many lapsed ones, that takes several ops.
local function refill(queue)
  for _ = 1, MOST_REFILLS do
    local room = queue.front and room_in(queue) or 0
    if room <= 0 then
      return
    end
    for _, entry in ipairs(tail.pop(queue.name, room)) do
      table.insert(queue, place_of(queue, entry), entry)
      queue.changed, queue.refilled = true, true
    end
    queue.front = tail.update_front(queue.name)
  end
end

local function write_queue(queue)
  if queue.changed and queue[1] then
    local entries = table.concat(queue, '\n', 1, math.min(#queue, MOST_IN_HEAD))
    call('SET', queue.key, queue.since .. '\n' .. entries, 'PX', '3000')
  elseif queue.changed then
    call('DEL', queue.key)
  end
end

local function is_own(entry, op)
  return op.waiter and find(entry, op.waiter, WAITER_AT, true) == WAITER_AT
end

-- Whether `entry` is another's, and comes before `op`. An op with no ticket comes after everybody.
local function is_ahead(entry, op)
  return (not op.place or entry < op.place) and not is_own(entry, op)
end

-- Takes the op's waiter out of the queue and, if it `stays`, puts it back at its ticket.
local function requeue(queue, op, stays)
  for i = 1, #queue do
    if is_own(queue[i], op) then
      table.remove(queue, i)
      queue.changed = true
      break
    end
  end
  local front, at = queue.front, stays and place_of(queue, op.place)
  if stays and (at > (op.mode.head or HEAD) or front and front <= op.place) then
    queue.front = tail.put(queue.name, op, front and is_ahead(front, op) and front)
  else
    if front and tail.remove(queue.name, op.member) then
      queue.front = tail.update_front(queue.name)
    end
    if stays then
      op.entry = op.entry or op.place .. ' ' .. digits(now + ENTRY_LEASE)
      table.insert(queue, at, op.entry)
      queue.changed = true
    end
  end
  refill(queue)
end

-- The first waiter that `op` must let go first, the milliseconds until those in the head have
-- lapsed, and whether some in the tail are ahead too.
local function first_ahead(queue, op, free)
  local first, last, for_several = nil, now, 0
  for i = 1, #queue do
    local entry = queue[i]
    if op.place and entry > op.place then
      break
    end
    local kind, lapses = sub(entry, KIND_AT, KIND_AT), expiry_of(entry)
    if kind == 'X' or kind == 'S' then
      for_several = for_several + 1
      -- Or a holder of x that asks for y would wait for ever behind a waiter for both.
      lapses = free and math.min(lapses, queue.since + RESERVATION) or lapses
    end
    if lapses > now and not is_own(entry, op) and not (op.shared and find(kind, '[sS]')) then
      first, last = first or entry, math.max(last, lapses)
    end
  end
  -- For the same reason, a head that is full of such waiters must not hold back the tail.
  local far = queue.front and is_ahead(queue.front, op) and (first or for_several < HEAD)
  first = first or far and queue.front
  return first and sub(first, WAITER_AT, KIND_AT - 2), math.ceil((last - now) / 1000), far
end

-- Wakes the entry's waiter, once for each op. It is told of the `permit`, if there is one.
local function wake_one(entry, op, permit)
  local waiter = sub(entry, WAITER_AT, KIND_AT - 2)
  op.woken = op.woken or {}
  if not op.woken[waiter] then
    op.woken[waiter] = true
    -- An ACL may deny the channel; the waiter then polls.
    redis.pcall('PUBLISH', namespace .. 'wake:' .. sub(waiter, 1, 16), sub(waiter, 17) .. (permit and ' ' .. permit or ''))
  end
end

-- Wakes the readers at the head or, if the key is free, a writer there. A `loser` has given back a
-- partial grant. It wakes only those whom that grant can have kept out, or waiters who give theirs
-- back would keep waking each other. An op with `first_writers` collects the writer for later.
local function wake(queue, free, op, loser)
  for i = 1, #queue do
    local entry = queue[i]
    local reads = find(entry, '^[sS]', KIND_AT)
    local unaffected = loser and (not is_ahead(entry, op) or (reads and op.shared))
    if unaffected or not (reads or (free and i == 1)) then
      return
    end
    if op.first_writers and not reads then
      op.first_writers[#op.first_writers + 1] = entry
    else
      wake_one(entry, op)
    end
    if not reads then
      return
    end
  end
end

