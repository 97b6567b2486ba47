-- The wait queue of a name: the first half of general(serving, reply); see batch.lua.
-- It serves fairness only, and safety never rests on it.
--
-- A queue is a string. Its first line is the time since which waiters for several names have
-- reserved this one. Each further line is a place, in ticket order: ticket, waiter, kind, expiry.
-- A waiter is 16 digits for its client and 16 for its line there. The kind is x for exclusive
-- or s for shared, in capitals if the waiter wants several names. Times are in microseconds.
-- Places stay whole lines here: their fields have fixed widths, so they sort as text.

local call, find, format, sub = redis.call, string.find, string.format, string.sub
local PLACE_LEASE, RESERVATION, MOST_PLACES = 3000000, 900000, 1024
local WAITER_AT, LINE_AT, KIND_AT, EXPIRY_AT = 18, 34, 51, 53

local marker = KEYS[1]
local namespace, name_at = sub(marker, 1, -5), #marker - 12
local now = time(reply)

-- The live places of the queue for `key`.
local function read_queue(key)
  local queue_key = namespace .. 'queue:' .. sub(key, name_at)
  local text = call('GET', queue_key)
  local queue = {key = queue_key, since = false, changed = false}
  if text then
    for place, expiry in string.gmatch(text, '\n(%d+ %d+ %a (%d+))') do
      local left = expiry - now
      -- A place with more than a lease left is from before the clock was set back.
      if left > 0 and left <= PLACE_LEASE then
        queue[#queue + 1] = place
      end
    end
    queue.changed = not queue[1]
    queue.since = queue[1] and string.match(text, '^%d+')
  end
  queue.since = queue.since and math.min(queue.since, now) or now
  return queue
end

local function write_queue(queue)
  if queue.changed and queue[1] then
    local places = table.concat(queue, '\n', 1, math.min(#queue, MOST_PLACES))
    call('SET', queue.key, format('%d\n', queue.since) .. places, 'PX', '3000')
  elseif queue.changed then
    call('DEL', queue.key)
  end
end

local function is_own(place, op)
  return op.waiter ~= '' and find(place, op.waiter, WAITER_AT, true) == WAITER_AT
end

-- Whether `place` comes before `op`. An op with no ticket comes after everybody.
local function is_ahead(place, op)
  return op.ticket == '' or place < op.ticket .. ' ' .. op.waiter
end

-- Takes the op's waiter out of the queue and, if it `stands`, puts it back at its ticket.
local function move(queue, op, stands)
  for i = 1, #queue do
    if is_own(queue[i], op) then
      table.remove(queue, i)
      queue.changed = true
      break
    end
  end
  if stands then
    local place = format('%s %s %s %d', op.ticket, op.waiter, op.kind, now + PLACE_LEASE)
    local at = #queue + 1
    while at > 1 and queue[at - 1] > place do
      at = at - 1
    end
    table.insert(queue, at, place)
    queue.changed = true
  end
end

-- The first waiter that `op` must let go first, and the milliseconds until all such have lapsed.
local function first_ahead(queue, op, free)
  local first, last = nil, now
  for i = 1, #queue do
    local place = queue[i]
    if not is_ahead(place, op) then
      break
    end
    local kind, lapses = sub(place, KIND_AT, KIND_AT), tonumber(sub(place, EXPIRY_AT))
    if free and (kind == 'X' or kind == 'S') then
      -- Or a holder of x that asks for y would wait for ever behind a waiter for both.
      lapses = math.min(lapses, queue.since + RESERVATION)
    end
    if lapses > now and not is_own(place, op) and not (op.shared and find(kind, '[sS]')) then
      first, last = first or sub(place, WAITER_AT, KIND_AT - 2), math.max(last, lapses)
    end
  end
  return first, first and math.ceil((last - now) / 1000)
end

-- Wakes the readers at the head or, if the key is free, a writer there. With `limit`, only those
-- ahead of that op whom its partial grant can have kept out, so that waiters who give theirs back
-- do not keep waking each other.
local function wake(queue, free, limit)
  for i = 1, #queue do
    local place = queue[i]
    local shared = find(place, '^[sS]', KIND_AT)
    local spared = limit and (not is_ahead(place, limit) or (shared and limit.shared))
    if spared or not (shared or (free and i == 1)) then
      return
    end
    -- An ACL may deny the channel; the waiter then polls.
    local channel = namespace .. 'wake:' .. sub(place, WAITER_AT, LINE_AT - 1)
    redis.pcall('PUBLISH', channel, sub(place, LINE_AT, KIND_AT - 2))
    if not shared then
      return
    end
  end
end

