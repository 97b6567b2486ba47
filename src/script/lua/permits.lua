-- A semaphore's numbered permits, as a node stores them. Each is a lock of its own. semaphore.lua
-- and fast_permits.lua both change them only through this file.
--
-- The key's value is PERMITS and a character for each permit, so the name is taken for every other
-- kind of lock while a permit is. A sorted set has each holder, and its score is the end of the
-- lease in milliseconds, times 1,024, plus the permit's number. A permit is marked before its holder
-- is added, and unmarked after that is removed, so an op that fails halfway frees nothing.

local PERMITS, FREE, TAKEN, MOST_PERMITS, MOST_SWEPT = 'rf:permits:', '.', '#', 1024, 16
local FIRST_AT, now_ms = #PERMITS + 1, math.floor(time() / 1000)
-- How many waiters the head of the queue has. Waiters for permits come and go several at a time, and
-- the tail would cost each of them a dozen commands more.
local LONG_HEAD = 64

-- Whether the queue's first line, `since`, is under 10 ms old. A release then leaves it, and wakes only
-- the last of those who have their turn. The others have just been woken, and are on their way.
local function follows_a_release(since)
  return time() - (tonumber(since) or 0) < 10000
end

local function has_permits(value)
  return value and sub(value, 1, #PERMITS) == PERMITS
end

local function permit_holders(key)
  return namespace .. 'permits:' .. sub(key, name_at)
end

-- The permit's number, and the end of its lease. No score reads as one that ended long ago.
local function split_score(score)
  score = tonumber(score or 0)
  return score % MOST_PERMITS, math.floor(score / MOST_PERMITS)
end

-- The end of the lease of the holder at this rank: '0' for the last to end, and '-1' for the first.
local function lease_end(key, rank)
  local _, ends = split_score(call('ZREVRANGE', permit_holders(key), rank, rank, 'WITHSCORES')[2])
  return ends
end

-- The value with a character for at least `count` permits.
local function widened(value, count)
  value = value or PERMITS
  return value .. string.rep(FREE, #PERMITS + count - #value)
end

local function with_mark(value, number, mark)
  value = widened(value, number + 1)
  return sub(value, 1, FIRST_AT + number - 1) .. mark .. sub(value, FIRST_AT + number + 1)
end

-- Stores the value after holders have left, for as long as the last stays. Returns it, or false.
-- If one has left whose lease would have `ended` before that, the keys have their expiry already.
local function store_permits(key, value, ended)
  local left = lease_end(key, '0') - now_ms
  if left <= 0 then
    call('DEL', key, permit_holders(key))
    return false
  elseif ended and ended <= now_ms + left then
    call('SETRANGE', key, '0', value)
  else
    call('SET', key, value, 'PX', digits(left + 1))
    call('PEXPIRE', permit_holders(key), digits(left + 1))
  end
  return value
end

-- The value after a few permits whose lease has ended have been freed.
local function sweep(key, value)
  local swept = 0
  while has_permits(value) and swept < MOST_SWEPT do
    local first = call('ZREVRANGE', permit_holders(key), '-1', '-1', 'WITHSCORES')
    local number, ends = split_score(first[2])
    if not first[1] or ends > now_ms then
      break
    end
    call('ZREM', permit_holders(key), first[1])
    value, swept = with_mark(value, number, FREE), swept + 1
  end
  return swept > 0 and store_permits(key, value) or swept == 0 and value
end

local function is_free(value, number)
  local at = FIRST_AT + number
  return not value or has_permits(value) and sub(value, at, at) ~= TAKEN
end

-- Gives `owner` the permit until at least `ends`.
local function grant_permit(key, value, number, owner, ends)
  local holders = permit_holders(key)
  if not value then
    call('DEL', holders)
  end
  local lease = digits(math.max(ends, value and lease_end(key, '0') or 0) - now_ms + 1)
  call('SET', key, with_mark(value, number, TAKEN), 'PX', lease)
  call('ZADD', holders, digits(ends * MOST_PERMITS + number), owner)
  call('PEXPIRE', holders, lease)
end

-- Frees whichever permit this node gave `owner`. Returns its number or false, and the new value.
local function take_back(key, value, owner)
  local score = call('ZSCORE', permit_holders(key), owner)
  if not score then
    return false
  end
  call('ZREM', permit_holders(key), owner)
  if not has_permits(value) then
    return false
  end
  local number, ends = split_score(score)
  return number, store_permits(key, with_mark(value, number, FREE), ends)
end

-- The numbers of the first `most` free permits among `count`, from number `start` on, going round.
local function free_permits(value, count, start, most)
  count = tonumber(count or #widened(value, 1) - #PERMITS)
  local marks, free, from, to = widened(value, count), {}, start, count
  for _ = 1, 2 do
    local at = string.find(marks, FREE, FIRST_AT + from, true)
    while at and at < FIRST_AT + to and #free < most do
      free[#free + 1] = at - FIRST_AT
      at = string.find(marks, FREE, at + 1, true)
    end
    from, to = 0, math.min(start, count)
  end
  return free
end
