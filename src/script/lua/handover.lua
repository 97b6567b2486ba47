-- Fast paths for the steps by which a contended name changes hands: joining its queue, the release,
-- and the next waiter's take. Each has the effect that ops.lua would have, and a random test holds
-- it to that. It returns whether its case was simple, and has changed nothing if it was not.
--
-- A node runs this from cold caches, where every table, closure and conversion of a number shows.
-- So they cut the queue's text at fixed offsets, and leave lapsed entries for a later op to drop.
-- Beside a grant or a release, an error in writing the queue costs only fairness, and is ignored.
--
--   bytes 1-16 since | 17 newline, 18-33 ticket, 35-66 waiter, 68 kind, 70-85 expiry | 86 ...

-- If the entry that begins at byte `at` is a live writer for this name alone, its microseconds left.
local function is_live_writer(text, at)
  local left = (sub(text, at + 51, at + 51) == 'x' and tonumber(sub(text, at + 53, at + 68)) or 0) - time()
  return left > 0 and left <= 3000000 and left
end

-- Whether a head that goes on from byte `at` of `text` would need no refill from a tail with this front.
local function needs_no_refill(text, at, front)
  return is_live_writer(text, at) and is_live_writer(text, at + 69) and sub(text, at + 70, at + 137) < front
end

-- A release that wakes one writer, or finds no queue. With a ticket, it queues the next waiter of its own client.
local function release_to_next(key, owner, waiter, ticket)
  local name = sub(key, name_at)
  local queue_key = namespace .. 'queue:' .. name
  local text, front, value = unpack(redis.pcall('MGET', queue_key, namespace .. 'front:' .. name, key))
  if value == owner and not (text or front or ticket) then
    return call('DEL', key)
  end
  text = text or '0000000000000000'
  local at = #text
  if at % 69 ~= 16 or at > 69 * (ticket and 16 or 1024) or waiter and string.find(text, waiter, 1, true) then
    return false
  end
  if value ~= owner or front and (ticket or not needs_no_refill(text, 17, front)) then
    return false
  end
  if front and waiter and redis.pcall('ZSCORE', namespace .. 'tickets:' .. name, waiter .. ' x') then
    return false
  end
  local now, entry = time(), ''
  if ticket then
    entry = format('\n%s %s x %s', ticket, waiter, digits(now + 3000000))
    while at > 16 and sub(text, at - 68, at) > entry do
      at = at - 69
    end
  end
  text = digits(now) .. sub(text, 17, at) .. entry .. sub(text, at + 1)
  if not is_live_writer(text, 17) then
    return false
  end
  call('DEL', key)
  redis.pcall('SET', queue_key, text, 'PX', '3000')
  redis.pcall('PUBLISH', namespace .. 'wake:' .. sub(text, 35, 50), sub(text, 51, 66))
  return true
end

-- A take that the writers ahead of it keep out. It joins the head, or joins or refreshes the tail.
local function wait_behind(position, key, name, text, front, waiter, ticket)
  local place, after, wait = ticket .. ' ' .. waiter .. ' x', #text, 0
  local entry = '\n' .. place
  while after > 16 and sub(text, after - 68, after) > entry do
    after = after - 69
  end
  if after == 16 or string.find(text, waiter, 1, true) then
    return false
  elseif front and (front > place or sub(front, 18, 49) == waiter or not needs_no_refill(text, 17, front)) then
    return false
  elseif not front and #text >= 16 + 69 * 16 then
    return false
  end
  for at = 17, after, 69 do
    local left = is_live_writer(text, at)
    if not left then
      return false
    end
    wait = left > wait and left or wait
  end
  local value = redis.pcall('GET', key)
  local left = type(value) == 'string' and redis.pcall('PTTL', key)
  if value and type(left) ~= 'number' then
    return false
  end
  local ok, problem
  if front then
    ok, problem = pcall(load_tail().put, name, {member = waiter .. ' x', ticket = ticket}, front)
  else
    text = sub(text, 1, after) .. entry .. ' ' .. digits(time() + 3000000) .. sub(text, after + 1)
    ok, problem = pcall(call, 'SET', namespace .. 'queue:' .. name, text, 'PX', '3000')
  end
  if not ok then
    reply[#reply + 1] = {position, 'error', type(problem) == 'table' and problem.err or tostring(problem)}
    return true
  end
  local behind = front and 2 or 1
  wait = math.ceil(wait / 1000)
  reply[#reply + 1] = value and {position, 'held', left < 0 and left or math.max(left, wait), sub(value, 1, 64), 0, behind}
    or {position, 'queued', wait, sub(text, 35, 66), 0, behind}
  return true
end

-- The take of a waiter. It gets a free key if it is first in the queue, or finds none.
local function take_in_turn(position, key, owner, lease, proposal, slot, waiter, ticket)
  local name = sub(key, name_at)
  local queue_key = namespace .. 'queue:' .. name
  local found = redis.pcall('MGET', queue_key, namespace .. 'front:' .. name)
  local text, front = found[1] or '', found[2]
  if found.err or found[1] and #text % 69 ~= 16 then
    return false
  elseif found[1] and sub(text, 35, 66) ~= waiter then
    return wait_behind(position, key, name, text, front, waiter, ticket)
  elseif #text > 85 and sub(text, 87, 102) <= ticket then
    return false
  elseif front and not (needs_no_refill(text, 86, front) and sub(text, 18, 33) == ticket) then
    return false
  end
  local set = redis.pcall('SET', key, owner, 'NX', 'PX', lease)
  if not set or set.err then
    return false
  end
  -- As in bulk.lua, nothing that can fail lies between the two writes of the mark.
  local mark = call('BITFIELD', marker, 'SET', 'i64', slot, proposal)[1]
  if mark >= tonumber(proposal) then
    call('BITFIELD', marker, 'SET', 'i64', slot, digits(mark + 1))
    reply[#reply + 1] = {position, 'offer', mark + 1}
  end
  if #text > 85 then
    redis.pcall('SET', queue_key, sub(text, 1, 16) .. sub(text, 86), 'PX', '3000')
  elseif found[1] then
    redis.pcall('DEL', queue_key)
  end
  return true
end

