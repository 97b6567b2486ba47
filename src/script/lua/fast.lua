-- Fast paths for the common ops on one exclusive name. Each has the effect that ops.lua would have,
-- and hands any odd case to general(). A random test holds them to that.
--
-- A node runs this from cold caches, where every table, closure and conversion of a number shows.

-- Building the functions of ops.lua, and of the files that it rests on, costs more than a fast path does.
local run_op
local function general(signature, position, key_at, at)
  run_op = run_op or load_ops()
  return run_op(signature, position, key_at, at)
end

-- The two steps by which a contended name changes hands cut the queue's text at fixed offsets,
-- and leave lapsed entries for a later op to drop. Each returns whether its case was that simple,
-- and has changed nothing if it was not. An error in writing a queue costs only fairness, and is
-- ignored, so that it fails no other op.
--
--   bytes 1-16 since | 17 newline, 18-33 ticket, 35-66 waiter, 68 kind, 70-85 expiry | 86 ...

-- Whether the entry of a head that begins at byte `at` is a live waiter for this name alone.
local function is_live_writer(text, at)
  local left = (sub(text, at + 51, at + 51) == 'x' and tonumber(sub(text, at + 53, at + 68)) or 0) - time()
  return left > 0 and left <= 3000000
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

-- The take of a free key by the waiter that is first in its queue, or finds none.
local function take_as_first(position, key, owner, lease, proposal, slot, waiter, ticket)
  local name = sub(key, name_at)
  local queue_key = namespace .. 'queue:' .. name
  local found = redis.pcall('MGET', queue_key, namespace .. 'front:' .. name)
  local text, front = found[1] or '', found[2]
  local overtaken = #text > 85 and sub(text, 87, 102) <= ticket
  if found.err or found[1] and (#text % 69 ~= 16 or sub(text, 35, 66) ~= waiter or overtaken) then
    return false
  end
  if front and not (needs_no_refill(text, 86, front) and sub(text, 18, 33) == ticket) then
    return false
  end
  local set = redis.pcall('SET', key, owner, 'NX', 'PX', lease)
  if not set or set.err then
    return false
  end
  -- As in take_all, nothing that can fail lies between the two writes of the mark.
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

-- The rest run a whole group of `count` ops, which share their commands. Each gets the position,
-- the place in KEYS and the place in ARGV just before those of its first op.

-- The keys of the ops' queues.
local function queue_keys(key_at, count)
  local queues, keys = namespace .. 'queue:', {}
  for i = 1, count do
    keys[i] = queues .. (name_at == 1 and KEYS[key_at + i] or sub(KEYS[key_at + i], name_at))
  end
  return keys
end

local function release_all(signature, count, position, key_at, at)
  local wanted, mine, freed = queue_keys(key_at, count), {}, 0
  for i = 1, count do
    wanted[count + i] = KEYS[key_at + i]
  end
  -- If the ACL denies one queue, each op must find out for itself.
  local found = redis.pcall('MGET', unpack(wanted))
  for i = 1, count do
    local key, owner, has_queue = KEYS[key_at + i], ARGV[at + i], found[i]
    if not found.err and found[count + i] ~= owner or has_queue and release_to_next(key, owner) then
      ran = ran + 1
    elseif has_queue or found.err then
      general(signature, position + i, key_at + i, at + i)
    else
      freed = freed + 1
      mine[freed] = key
    end
  end
  if freed > 0 then
    call('DEL', unpack(mine, 1, freed))
  end
  ran = ran + freed
end

local function take_all(signature, count, position, key_at, at)
  local queues = redis.pcall('MGET', unpack(queue_keys(key_at, count)))
  local swap, positions, granted = {}, {}, 0
  for i = 1, count do
    local set = not (queues[i] or queues.err)
      and redis.pcall('SET', KEYS[key_at + i], ARGV[at + 1], 'NX', 'PX', ARGV[at + 2])
    if set and not set.err then
      local last = granted * 4
      swap[last + 1], swap[last + 2], swap[last + 3], swap[last + 4] = 'SET', 'i64', ARGV[at + 4], ARGV[at + 3]
      granted = granted + 1
      positions[granted] = position + i
    else
      general(signature, position + i, key_at + i, at + 1)
    end
    at = at + 4
  end
  if granted == 0 then
    return
  end

  -- Swap the proposals in as the marks, which is right wherever the old mark was lower. An old mark
  -- that has reached the least proposal may not be, and that includes a slot's second take here. For
  -- those, work out the offer and write again. Nothing that can fail lies between the two writes.
  local marks, least = call('BITFIELD', marker, unpack(swap)), tonumber(swap[4])
  for j = 2, granted do
    local proposal = tonumber(swap[j * 4])
    least = proposal < least and proposal or least
  end
  local offers, again
  for j = 1, granted do
    if marks[j] >= least then
      offers, again = offers or {}, again or {}
      local slot, proposal, last = swap[j * 4 - 1], tonumber(swap[j * 4]), #again
      local offer = math.max((offers[slot] or marks[j]) + 1, proposal)
      offers[slot] = offer
      again[last + 1], again[last + 2], again[last + 3] = 'SET', 'i64', slot
      again[last + 4] = digits(offer)
      if offer ~= proposal then
        reply[#reply + 1] = {positions[j], 'offer', offer}
      end
    end
  end
  if again then
    call('BITFIELD', marker, unpack(again))
  end
  ran = ran + granted
end

-- PEXPIRE with GT never shortens a key's life. It needs Redis 7.
local function renew_all(signature, count, position, key_at, at)
  local values = call('MGET', unpack(KEYS, key_at + 1, key_at + count))
  for i = 1, count do
    if values[i] == ARGV[at + 1] and redis.pcall('PEXPIRE', KEYS[key_at + i], ARGV[at + 2], 'GT') == 1 then
      ran = ran + 1
    else
      general(signature, position + i, key_at + i, at + 1)
    end
    at = at + 2
  end
end

