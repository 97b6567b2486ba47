-- The tail of a wait queue, whose head is in queue.lua: two sorted sets, whose members are a waiter
-- and its kind. One is by ticket, and one by expiry. A string repeats the first entry, its front,
-- so that one MGET shows a whole queue's state. Only commands of the smallest ACL are used.

local tail, now = {}, time()
local ENTRY_LEASE, LAST_IN_TAIL = 3000000, '65535'

-- An entry with more than a lease left is from before the clock was set back.
local function is_live(expiry)
  local left = expiry - now
  return left > 0 and left <= ENTRY_LEASE
end

-- How many members of a sorted set have a score above `least`, by bisection.
function tail.count_above(key, least)
  local function reaches(count)
    local at = digits(count - 1)
    return tonumber(call('ZREVRANGE', key, at, at, 'WITHSCORES')[2] or least) > least
  end
  local low, high = 0, 1
  while reaches(high) do
    low, high = high, high * 2
  end
  while high - low > 1 do
    local middle = math.floor((low + high) / 2)
    low, high = unpack(reaches(middle) and {middle, high} or {low, middle})
  end
  return low
end

local TICKETS, EXPIRIES, FRONT = namespace .. 'tickets:', namespace .. 'expiries:', namespace .. 'front:'

-- Stores and returns the first entry, without its expiry, which may have passed.
function tail.update_front(name)
  local first = call('ZREVRANGE', TICKETS .. name, '-1', '-1', 'WITHSCORES')
  if not first[1] then
    call('DEL', FRONT .. name)
    return false
  end
  local front = format('%016.0f %s', first[2], first[1])
  call('SET', FRONT .. name, front, 'PX', '3000')
  return front
end

function tail.count(name)
  return tail.count_above(EXPIRIES .. name, now)
end

-- Returns whether any of the members was there.
function tail.remove(name, ...)
  return call('ZREM', TICKETS .. name, ...) > 0 and call('ZREM', EXPIRIES .. name, ...)
end

-- Takes out the first `count` entries, and returns the live ones.
function tail.pop(name, count)
  local first = call('ZREVRANGE', TICKETS .. name, '-' .. count, '-1', 'WITHSCORES')
  local members, entries = {}, {}
  for i = 1, #first, 2 do
    local expiry = call('ZSCORE', EXPIRIES .. name, first[i]) or 0
    members[#members + 1] = first[i]
    if is_live(expiry) then
      entries[#entries + 1] = format('%016.0f %s %.0f', first[i + 1], first[i], expiry)
    end
  end
  if members[1] then
    tail.remove(name, unpack(members))
  end
  return entries
end

-- Adds or refreshes the op's entry. Each newcomer drops one that has lapsed, so those do not pile up.
-- Returns the front, of which it is given the old one if the op's entry is sure to be behind that.
function tail.put(name, op, front)
  local tickets, expiries = TICKETS .. name, EXPIRIES .. name
  call('ZADD', expiries, digits(now + ENTRY_LEASE), op.member)
  call('PEXPIRE', expiries, '3000')
  local is_new = call('ZADD', tickets, op.ticket, op.member) == 1
  call('PEXPIRE', tickets, '3000')
  if is_new then
    local oldest = call('ZREVRANGE', expiries, '-1', '-1', 'WITHSCORES')
    if not is_live(oldest[2]) then
      tail.remove(name, oldest[1])
      front = nil
    elseif call('ZREVRANGE', tickets, LAST_IN_TAIL, LAST_IN_TAIL)[1] then
      tail.remove(name, call('ZREVRANGE', tickets, '0', '0')[1])
    end
  end
  return front and call('PEXPIRE', FRONT .. name, '3000') and front or tail.update_front(name)
end

return tail, is_live, ENTRY_LEASE, FRONT
