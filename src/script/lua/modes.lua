-- How a key is held: by one owner, or by readers. The ops see only this interface, in which
-- `value` is the key's value, or false if there is none:
--
--   admits(value, op)       whether a newcomer may hold the key
--   holds(key, value, op)   whether the op's owner holds it
--   keep(key, value, op)    gives the owner at least the op's lease, on a key that it holds or may hold
--   remove(key, value, op)  ends the owner's hold, if it has one, and returns whether that freed the key
--
-- semaphore.lua and election.lua add two more to `modes`. A mode may also have its own `read(key, op)`
-- for the value, its own `wake`, `follows` and length of `head` for the queue, and its own `verbs`.

local SHARED, OTHER_TYPE = 'rf:shared', '(not a string)'
local now_ms, modes = math.floor(time() / 1000), {}

local function value_of(key)
  local value = redis.pcall('GET', key)
  if type(value) ~= 'table' then
    return value
  end
  return string.find(value.err, 'WRONGTYPE', 1, true) and OTHER_TYPE or error(value)
end

-- Never shortens a key's life.
local function prolong(key, lease)
  if call('PTTL', key) < tonumber(lease) then
    call('PEXPIRE', key, lease)
  end
end

-- The key's value is the owner id.
local exclusive = {letter = 'x'}

function exclusive.admits(value)
  return not value
end

function exclusive.holds(_, value, op)
  return value == op.owner
end

function exclusive.keep(key, value, op)
  if value then
    prolong(key, op.lease)
  else
    call('SET', key, op.owner, 'PX', op.lease)
  end
end

function exclusive.remove(key, value, op)
  return value == op.owner and call('DEL', key) == 1
end

-- The key's value is SHARED, and a sorted set has each reader with the end of its lease.
local shared = {letter = 's'}

local function readers_of(key)
  return namespace .. 'readers:' .. sub(key, name_at)
end

function shared.admits(value)
  return not value or value == SHARED
end

function shared.holds(key, value, op)
  return value == SHARED and tonumber(call('ZSCORE', readers_of(key), op.owner) or 0) > now_ms
end

function shared.keep(key, value, op)
  local readers = readers_of(key)
  if value then
    prolong(key, op.lease)
    call('ZREMRANGEBYSCORE', readers, '-inf', digits(now_ms))
  else
    call('SET', key, SHARED, 'PX', op.lease)
    call('DEL', readers)
  end
  local expiry = tonumber(call('ZSCORE', readers, op.owner) or 0)
  call('ZADD', readers, digits(math.max(expiry, now_ms + tonumber(op.lease))), op.owner)
  prolong(readers, op.lease)
end

function shared.remove(key, value, op)
  local readers = readers_of(key)
  if call('ZREM', readers, op.owner) == 0 or value ~= SHARED then
    return false
  end
  local last = tonumber(call('ZREVRANGE', readers, '0', '0', 'WITHSCORES')[2] or 0)
  if last <= now_ms then
    call('DEL', key, readers)
    return true
  end
  local lease = digits(last - now_ms + 1)
  call('PEXPIRE', key, lease)
  call('PEXPIRE', readers, lease)
  return false
end

