-- Shortcuts for the two steps by which a contended name changes hands. Each does what its verb in
-- ops.lua would, except that it leaves lapsed places, which all ignore, for a later op to drop.
-- It returns whether the case was that simple, and has changed nothing if it was not.
--
-- A node runs these from cold caches, where every table, closure and conversion of a number
-- shows. So they cut the queue's text at fixed offsets; queue.lua describes it.
--
--   bytes 1-16 since | 17 newline, 18-33 ticket, 35-66 waiter, 68 kind, 70-85 expiry | 86 ...

-- The node's time in microseconds. It is read once, so that the ops of a batch agree on it.
local function time(reply)
  if reply[2] == 0 then
    local clock = redis.call('TIME')
    reply[2] = clock[1] * 1000000 + clock[2]
  end
  return reply[2]
end

-- A release that wakes one writer, and puts the next `waiter` of its own client, if any, in line.
local function pass_on(reply, namespace, queue_key, key, owner, ticket, waiter)
  local call, format, sub = redis.call, string.format, string.sub
  local text = redis.pcall('GET', queue_key) or '0000000000000000'
  local at = #text
  if at % 69 ~= 16 or at > 69 * 1024 or waiter ~= '' and string.find(text, waiter, 1, true) then
    return false
  end
  local now, place = time(reply), ''
  if ticket ~= '' then
    place = format('\n%s %s x %d', ticket, waiter, now + 3000000)
    while at > 16 and sub(text, at - 68, at) > place do
      at = at - 69
    end
  end
  text = format('%d', now) .. sub(text, 17, at) .. place .. sub(text, at + 1)
  local left = (sub(text, 68, 68) == 'x' and tonumber(sub(text, 70, 85)) or 0) - now
  if left <= 0 or left > 3000000 or redis.pcall('GET', key) ~= owner then
    return false
  end
  call('DEL', key)
  call('SET', queue_key, text, 'PX', '3000')
  redis.pcall('PUBLISH', namespace .. 'wake:' .. sub(text, 35, 50), sub(text, 51, 66))
  return true
end

-- The take of a free key by the waiter that is first in its queue.
local function step_up(reply, position, queue_key, key, owner, ticket, waiter, ttl, slot, bid)
  local call, sub = redis.call, string.sub
  local text = redis.pcall('GET', queue_key) or ''
  local overtaken = #text > 85 and sub(text, 87, 102) <= ticket
  if #text % 69 ~= 16 or sub(text, 35, 66) ~= waiter or overtaken then
    return false
  end
  local set = redis.pcall('SET', key, owner, 'NX', 'PX', ttl)
  if not set or set.err then
    return false
  end
  -- As in a plain take, nothing that can fail lies between the two writes of the mark.
  local mark = call('BITFIELD', KEYS[1], 'SET', 'i64', slot, bid)[1]
  if mark >= tonumber(bid) then
    call('BITFIELD', KEYS[1], 'SET', 'i64', slot, string.format('%d', mark + 1))
    reply[#reply + 1] = {position, 'offer', mark + 1}
  end
  if #text > 85 then
    call('SET', queue_key, sub(text, 1, 16) .. sub(text, 86), 'PX', '3000')
  else
    call('DEL', queue_key)
  end
  return true
end

