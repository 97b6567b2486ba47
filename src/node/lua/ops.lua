-- Every op on every kind of lock: the second half of general(serving, reply); see batch.lua.
-- An op returns nothing, or the exception for the reply.

local SHARED, OTHER_TYPE = 'rf:shared', '(not a string)'
local now_ms = math.floor(now / 1000)
local floor, cap = 0, math.huge

local function readers_of(key)
  return namespace .. 'readers:' .. sub(key, name_at)
end

local function value_of(key)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'table' then
    return value
  end
  return string.find(value.err, 'WRONGTYPE', 1, true) and OTHER_TYPE or error(value)
end

-- 'mine', 'free' or 'other', and the key's value. To a reader, other readers leave a key free.
local function standing(key, op)
  local value = value_of(key)
  if op.shared and value == SHARED then
    local expiry = call('ZSCORE', readers_of(key), op.owner)
    return expiry and tonumber(expiry) > now_ms and 'mine' or 'free', value
  end
  return not value and 'free' or value == op.owner and 'mine' or 'other', value
end

-- The worst standing among an op's keys, and their values.
local function standing_of_all(op)
  local worst, values = 'mine', {}
  for i, key in ipairs(op.keys) do
    local state, value = standing(key, op)
    if state == 'other' then
      return state
    end
    worst, values[i] = state == 'free' and state or worst, value
  end
  return worst, values
end

-- Never shortens a key's life.
local function prolong(key, ttl)
  if call('PTTL', key) < tonumber(ttl) then
    call('PEXPIRE', key, ttl)
  end
end

-- Gives `key`, which is free or this owner's, at least the op's lease.
local function keep(key, value, op)
  if value then
    prolong(key, op.ttl)
  else
    call('SET', key, op.shared and SHARED or op.owner, 'PX', op.ttl)
  end
  if op.shared then
    local readers = readers_of(key)
    if value then
      call('ZREMRANGEBYSCORE', readers, '-inf', format('%d', now_ms))
    else
      call('DEL', readers)
    end
    local expiry = tonumber(call('ZSCORE', readers, op.owner) or 0)
    call('ZADD', readers, format('%d', math.max(expiry, now_ms + tonumber(op.ttl))), op.owner)
    prolong(readers, op.ttl)
  end
end

-- Removes this owner from `key`. Returns whether that freed it, and its value afterwards.
local function remove(key, op)
  local value = value_of(key)
  if value == op.owner then
    call('DEL', key)
    return true, false
  end
  local readers = readers_of(key)
  if not op.shared or call('ZREM', readers, op.owner) == 0 or value ~= SHARED then
    return false, value
  end
  local last = tonumber(call('ZREVRANGE', readers, '0', '0', 'WITHSCORES')[2] or 0)
  if last <= now_ms then
    call('DEL', key, readers)
    return true, false
  end
  local ttl = format('%d', last - now_ms + 1)
  call('PEXPIRE', key, ttl)
  call('PEXPIRE', readers, ttl)
  return false, value
end

local function mark_of(slot)
  return call('BITFIELD', marker, 'GET', 'i64', slot)[1]
end

local function raise_marks(op)
  for _, slot in ipairs(op.slots) do
    if mark_of(slot) < tonumber(op.number) then
      call('BITFIELD', marker, 'SET', 'i64', slot, op.number)
    end
  end
end

-- Grants all the keys or none. A waiter that `stands` gets a place in each queue if refused.
local function take(op, stands)
  local values, queues, refusal = {}, {}, nil
  for i, key in ipairs(op.keys) do
    local value = value_of(key)
    values[i], queues[i] = value, read_queue(key)
    if not refusal and value and not (op.shared and value == SHARED) then
      refusal = {'held', call('PTTL', key), sub(value, 1, 64)}
    elseif not refusal then
      local waiter, left = first_ahead(queues[i], op, not value)
      refusal = waiter and {'queued', left, waiter}
    end
  end
  local proposal = tonumber(op.number)
  local offer = math.max(math.min(proposal, cap), floor)
  if not refusal then
    for i, key in ipairs(op.keys) do
      keep(key, values[i], op)
      offer = math.max(offer, mark_of(op.slots[i]) + 1)
    end
    for _, slot in ipairs(op.slots) do
      call('BITFIELD', marker, 'SET', 'i64', slot, offer == proposal and op.number or format('%d', offer))
    end
  end
  if stands then
    -- On a grant the key itself keeps the waiter's place, and giving it back stands again.
    for i, queue in ipairs(queues) do
      local was_first = refusal and queue[1] and is_own(queue[1], op)
      move(queue, op, refusal)
      write_queue(queue)
      -- A ticket moves with its client's idea of the time, so the wake-up may be another's now.
      if was_first and not is_own(queue[1], op) and not values[i] then
        wake(queue, true, op)
      end
    end
  end
  return refusal or (offer ~= proposal and {'offer', offer})
end

-- Releases, moves the op's waiter to its ticket or out of the queue, and wakes who is next.
local function release(op, giving_back)
  local freed, values = {}, {}
  for i, key in ipairs(op.keys) do
    if op.owner == '' then
      values[i] = value_of(key)
    else
      freed[i], values[i] = remove(key, op)
    end
  end
  for i, key in ipairs(op.keys) do
    if freed[i] or op.waiter ~= '' then
      local queue = read_queue(key)
      if op.waiter ~= '' then
        move(queue, op, op.ticket ~= '')
      end
      if freed[i] and not giving_back and queue[1] then
        queue.since, queue.changed = now, true
      end
      write_queue(queue)
      if not values[i] or values[i] == SHARED then
        wake(queue, not values[i], giving_back and op)
      end
    end
  end
  if serving and op.number ~= '0' then
    raise_marks(op)
  end
end

-- The verbs that count as a vote, or lead to one. They run only on a node that serves.
local voting = {take = take}

function voting.wait(op)
  return take(op, true)
end

voting.step = voting.wait

function voting.raise(op)
  local state = standing_of_all(op)
  if state ~= 'mine' then
    return {state}
  end
  raise_marks(op)
end

function voting.renew(op)
  local state, values = standing_of_all(op)
  if state ~= 'mine' then
    return {state}
  end
  for i, key in ipairs(op.keys) do
    keep(key, values[i], op)
  end
end

function voting.heal(op)
  local state, values = standing_of_all(op)
  if state == 'free' then
    raise_marks(op)
    for i, key in ipairs(op.keys) do
      keep(key, values[i], op)
    end
  end
end

local others = {release = release, pass = release, move = release}

function others.back(op)
  release(op, true)
end

function others.inspect(op)
  local key, readers = op.keys[1], 0
  local value = value_of(key)
  if value == SHARED then
    local entries = call('ZREVRANGE', readers_of(key), '0', '-1', 'WITHSCORES')
    for i = 2, #entries, 2 do
      readers = readers + (tonumber(entries[i]) > now_ms and 1 or 0)
    end
  end
  return {'seen', call('PTTL', key), sub(value or '', 1, 256), readers, #read_queue(key)}
end

function others.unlock(op)
  local key = op.keys[1]
  local value = value_of(key)
  if not value then
    return {'free'}
  elseif value ~= SHARED and not (#value == 35 and string.find(value, '^rf:%x+$')) then
    return {'other'}
  end
  call('DEL', key, readers_of(key))
  wake(read_queue(key), true)
end

-- One bad key must not fail the rest of the batch.
local function run(position, verb, op)
  local act = others[verb] or (serving and voting[verb])
  if act then
    op.shared = op.kind == 's' or op.kind == 'S'
    local ok, exception = pcall(act, op)
    if not ok then
      exception = {'error', type(exception) == 'table' and exception.err or tostring(exception)}
    end
    if exception then
      table.insert(exception, 1, position)
      reply[#reply + 1] = exception
    end
  end
end

local ops = {}

-- A plain op that met something in its way.
function ops.plain(position, verb, key, owner, ttl, slot, bid)
  run(position, verb, {keys = {key}, slots = {slot}, kind = 'x', owner = owner, ttl = ttl,
                       number = bid or '0', ticket = '', waiter = ''})
end

-- A general op with `count` keys, from these places in KEYS and ARGV.
function ops.general(position, count, key_at, at, bounds_at)
  floor, cap = tonumber(ARGV[bounds_at]), now + tonumber(ARGV[bounds_at + 1])
  run(position, ARGV[at], {
    kind = ARGV[at + 2], owner = ARGV[at + 3], ttl = ARGV[at + 4], number = ARGV[at + 5],
    ticket = ARGV[at + 6], waiter = ARGV[at + 7],
    keys = {unpack(KEYS, key_at, key_at + count - 1)},
    slots = {unpack(ARGV, at + 8, at + 7 + count)},
  })
end

return ops
