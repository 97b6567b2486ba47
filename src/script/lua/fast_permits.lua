-- Fast paths for the take and the release of a permit, on the terms of handover.lua, which has the
-- offsets in a queue's text. Each returns whether its case was simple, and has changed nothing if it
-- was not. They read only the entries that may have their turn, however long the head is. And
-- they cut a long text as seldom as they can, since Redis hashes every byte of each new string.

-- The microseconds left to the entry that begins at byte `at`, if it is live, and its kind.
local function entry_at(text, at)
  local left = (tonumber(sub(text, at + 53, at + 68)) or 0) - time()
  return left > 0 and left <= 3000000 and left, sub(text, at + 51, at + 51)
end

local function begins_with_permit(text)
  local is_live, kind = entry_at(text, 17)
  return is_live and kind == 'p'
end

-- The queue's key and text, and the key's value. Nothing if the ACL denies one, or the queue has a
-- tail or does not begin with a live waiter for a permit.
local function read_simple(key)
  local name = sub(key, name_at)
  local queue_key = namespace .. 'queue:' .. name
  local found = redis.pcall('MGET', queue_key, namespace .. 'front:' .. name, key)
  local text, front, value = unpack(found)
  if text and (not begins_with_permit(text) or #text % 69 ~= 16 or #text > 16 + 69 * LONG_HEAD) then
    return
  end
  return not (front or found.err) and queue_key, text, value
end

-- The start of the waiter's entry, up to its expiry.
local function entry_of(waiter, ticket)
  return '\n' .. ticket .. ' ' .. waiter .. ' p '
end

-- The text without the waiter's entry, and whether it had one.
local function without_entry(text, waiter)
  local own = waiter and string.find(text, waiter, 1, true)
  return own and sub(text, 1, own - 19) .. sub(text, own + 51) or text, own
end

-- The text with a fresh entry at its place, or false if the head is full.
local function with_entry(text, entry)
  local after = #text
  if after == 16 + 69 * LONG_HEAD then
    return false
  end
  while after > 16 and sub(text, after - 68, after) > entry do
    after = after - 69
  end
  entry = entry .. digits(time() + 3000000)
  return after == #text and text .. entry or sub(text, 1, after) .. entry .. sub(text, after + 1)
end

local function take(key, count, owner, lease, start, proposal, slot, floor, reach, waiter, ticket)
  local queue_key, text, value = read_simple(key)
  -- MGET shows a key of another type as missing.
  if not queue_key or not value and (text or call('PTTL', key) ~= -2) then
    return false
  end
  local now, first_end = time(), value and has_permits(value) and lease_end(key, '-1')
  if value and not (first_end and first_end > now_ms) then
    return false
  end
  local entry, own = waiter and entry_of(waiter, ticket), nil
  text, own = without_entry(text or digits(now), waiter)

  -- Those ahead are counted only until they would leave no permit.
  local free = free_permits(value, count, tonumber(start or 0), (#text - 16) / 69 + 1)
  local ahead, at, wait = 0, 17, 0
  while at < #text and ahead < math.max(#free, 1) and not (entry and sub(text, at, at + 68) > entry) do
    local left, kind = entry_at(text, at)
    if not left or kind ~= 'p' then
      return false
    end
    ahead, at, wait = ahead + 1, at + 69, ahead == 0 and math.ceil(left / 1000) or wait
  end

  if #free > ahead then
    if value and call('ZSCORE', permit_holders(key), owner) then
      return false
    end
    local number = free[start and 1 or ahead + 1]
    grant_permit(key, value, number, owner, now_ms + lease)
    -- As in bulk.lua, nothing that can fail lies between the two writes of the mark.
    local offer = math.max(math.min(tonumber(proposal), now + reach), tonumber(floor))
    local mark = call('BITFIELD', marker, 'SET', 'i64', slot, digits(offer))[1]
    if mark >= offer then
      offer = mark + 1
      call('BITFIELD', marker, 'SET', 'i64', slot, digits(offer))
    end
    if own and #text > 16 then
      call('SET', queue_key, text, 'PX', '3000')
    elseif own then
      call('DEL', queue_key)
    end
    return true, {'permit', number, offer}
  end

  if entry then
    text = with_entry(text, entry)
    if not text then
      return false
    end
    call('SET', queue_key, text, 'PX', '3000')
  end
  if free[1] then
    return true, {'queued', wait, sub(text, 35, 66), 0, 1}
  end
  return true, {'held', math.max(first_end - now_ms, wait), PERMITS, 0, ahead}
end

-- Wakes a waiter for each free permit, as permit.wake does; with an `entry`, only those ahead of it.
local function wake_waiters(text, turns, freed, entry)
  local at = 17
  while turns > 0 and at < #text and not (entry and sub(text, at, at + 68) > entry) do
    local is_live, kind = entry_at(text, at)
    if is_live and kind ~= 'p' then
      return
    elseif is_live then
      turns = turns - 1
      local message = sub(text, at + 34, at + 49) .. (turns == 0 and ' ' .. freed or '')
      redis.pcall('PUBLISH', namespace .. 'wake:' .. sub(text, at + 18, at + 33), message)
    end
    at = at + 69
  end
end

-- A `partial` one gives back what a failed attempt was granted, and with a ticket queues its waiter.
local function release(key, partial, count, owner, waiter, ticket)
  local queue_key, text, value = read_simple(key)
  if not queue_key or not has_permits(value) then
    return false
  end
  local entry = ticket and entry_of(waiter, ticket)
  if entry then
    text = text and with_entry(without_entry(text, waiter), entry)
    if not (text and begins_with_permit(text)) then
      return false
    end
  elseif text and waiter and string.find(text, waiter, 1, true) then
    return false
  end
  local freed, rest = take_back(key, value, owner)
  if entry then
    call('SET', queue_key, text, 'PX', '3000')
  elseif freed and text and not partial then
    call('SETRANGE', queue_key, '0', digits(time()))
    call('PEXPIRE', queue_key, '3000')
  end
  if freed and text then
    wake_waiters(text, #free_permits(rest, count, 0, MOST_WOKEN), freed, entry)
  end
  return freed or partial
end

-- Tries the op whose fields follow place `at` in ARGV. single.lua reads the results.
local function run_fast(signature, key, at)
  local count, owner = ARGV[at + 1], ARGV[at + 2]
  if signature == 'release: permits owner permit' then
    return 3, pcall(release, key, false, count, owner)
  elseif signature == 'release: permits owner permit waiter' then
    return 4, pcall(release, key, false, count, owner, ARGV[at + 4])
  elseif signature == 'release partial: permits owner' then
    return 2, pcall(release, key, true, count, owner)
  elseif signature == 'release partial: permits owner waiter ticket' then
    return 4, pcall(release, key, true, count, owner, ARGV[at + 3], ARGV[at + 4])
  elseif signature == 'take: permits owner lease start proposal slots floor reach' and serving then
    return 8, pcall(take, key, unpack(ARGV, at + 1, at + 8))
  elseif signature == 'take enqueue: permits owner lease start proposal slots floor reach waiter ticket' and serving then
    return 10, pcall(take, key, unpack(ARGV, at + 1, at + 10))
  elseif signature == 'take enqueue: permits owner lease proposal slots floor reach waiter ticket' and serving then
    return 9, pcall(take, key, count, owner, ARGV[at + 3], false, unpack(ARGV, at + 4, at + 9))
  end
end

-- The second is for semaphore.lua and queries.lua, and is built only for them.
return run_fast, function()
  return {
    PERMITS = PERMITS, MOST_PERMITS = MOST_PERMITS, LONG_HEAD = LONG_HEAD, MOST_WOKEN = MOST_WOKEN,
    are_in = has_permits, holders = permit_holders, split_score = split_score, lease_end = lease_end,
    sweep = sweep, is_free = is_free, grant = grant_permit, take_back = take_back, free = free_permits,
  }
end
