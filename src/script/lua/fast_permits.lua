-- Fast paths for the take and the release of a permit, on the terms of handover.lua, which has the
-- offsets in a queue's text. Each returns whether its case was simple, and has changed nothing if it
-- was not. Redis hashes every byte of each new string, so they read only the start of a long head
-- where that will do, and write only what has changed.

-- The start of a head is its first eight entries.
local START, LAST_OF_START = 16 + 69 * 8, '567'

-- The microseconds left to the entry that begins at byte `at`, if it is live, and its kind.
local function entry_at(text, at)
  local left = (tonumber(sub(text, at + 53, at + 68)) or 0) - time()
  return left > 0 and left <= 3000000 and left, sub(text, at + 51, at + 51)
end

local function begins_with_permit(text)
  local is_live, kind = entry_at(text, 17)
  return is_live and kind == 'p'
end

-- The queue's key and text, and the key's value. With `peek` the text may be only the start of the head.
-- Nothing if the ACL denies a key, or the queue has a tail or does not begin with a live waiter for a permit.
local function read_simple(key, peek, waiter, entry)
  local name = sub(key, name_at)
  local queue_key, front_key = namespace .. 'queue:' .. name, namespace .. 'front:' .. name
  local found = peek and redis.pcall('MGET', front_key, key) or redis.pcall('MGET', front_key, key, queue_key)
  local text = peek and redis.pcall('GETRANGE', queue_key, '0', LAST_OF_START) or found[3] or ''
  if found.err or found[1] or text.err then
    return
  end
  -- The start will do if it has both the old and the new place of the waiter's entry.
  if #text == START and entry and not (sub(text, -69) > entry and string.find(text, waiter, 1, true)) then
    text = call('GET', queue_key)
  end
  if text == '' or begins_with_permit(text) and #text % 69 == 16 and #text <= 16 + 69 * LONG_HEAD then
    return queue_key, text ~= '' and text, found[2]
  end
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

-- The byte after which `entry` belongs, or false if the head is full.
local function place_for(text, entry)
  local after = #text
  while after > 16 and sub(text, after - 68, after) > entry do
    after = after - 69
  end
  return #text < 16 + 69 * LONG_HEAD and after
end

-- Stores `text` with a fresh entry `after` that byte. `had_entry` says that the node's text has an older one.
local function store_entry(queue_key, text, entry, after, had_entry)
  local from = (had_entry or #text == 16) and 0 or after
  local changed = sub(text, from + 1, after) .. entry .. digits(time() + 3000000) .. sub(text, after + 1)
  if #text == 16 then
    return call('SET', queue_key, changed, 'PX', '3000')
  end
  call('SETRANGE', queue_key, digits(from), changed)
  call('PEXPIRE', queue_key, '3000')
end

-- Stores `text`, which is what was read of the head, less one entry.
local function store_without_entry(queue_key, text)
  if #text == START - 69 then
    call('SET', queue_key, call('GETRANGE', queue_key, '69', '-1'), 'PX', '3000')
    call('SETRANGE', queue_key, '0', text)
  elseif #text > 16 then
    call('SET', queue_key, text, 'PX', '3000')
  else
    call('DEL', queue_key)
  end
end

local function take(key, count, owner, lease, start, proposal, slot, floor, reach, waiter, ticket)
  local entry = waiter and entry_of(waiter, ticket)
  -- A waiter that has only just arrived has no entry at the start.
  local queue_key, stored, value = read_simple(key, entry and proposal - ticket > 1000, waiter, entry)
  -- MGET shows a key of another type as missing.
  if not queue_key or not value and (stored or call('PTTL', key) ~= -2) then
    return false
  end
  local now, first_end = time(), value and has_permits(value) and lease_end(key, '-1')
  if value and not (first_end and first_end > now_ms) then
    return false
  end
  local text, own = without_entry(stored or digits(now), waiter)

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
    if own then
      store_without_entry(queue_key, text)
    end
    return true, {'permit', number, offer}
  end

  if entry then
    local after = place_for(text, entry)
    if not after then
      return false
    end
    store_entry(queue_key, text, entry, after, own)
  end
  if free[1] then
    return true, {'queued', wait, sub(text, 35, 66), 0, 1}
  end
  return true, {'held', math.max(first_end - now_ms, wait), PERMITS, 0, ahead}
end

local function wake_at(text, at, suffix)
  redis.pcall('PUBLISH', namespace .. 'wake:' .. sub(text, at + 18, at + 33), sub(text, at + 34, at + 49) .. suffix)
end

-- Wakes those who have their turn, as permit.wake does; with an `entry`, only those ahead of it.
local function wake_waiters(queue_key, text, turns, freed, only_last, entry)
  local at, last = 17, nil
  while turns > 0 and at < #text and not (entry and sub(text, at, at + 68) > entry) do
    local is_live, kind = entry_at(text, at)
    if is_live and kind ~= 'p' then
      break
    elseif is_live then
      if last and not only_last then
        wake_at(text, last, '')
      end
      turns, last = turns - 1, at
    end
    at = at + 69
    if turns > 0 and at > #text and #text == START and not entry then
      text = call('GET', queue_key)
    end
  end
  if last then
    wake_at(text, last, turns == 0 and ' ' .. freed or '')
  end
end

-- A `partial` one gives back what a failed attempt was granted, and with a ticket queues its waiter.
local function release(key, partial, count, owner, waiter, ticket)
  local queue_key, stored, value = read_simple(key, not waiter)
  if not queue_key or not has_permits(value) then
    return false
  end
  local entry, text, own = ticket and entry_of(waiter, ticket), without_entry(stored or '', waiter)
  local after = entry and stored and place_for(text, entry)
  if entry and not (after == 16 or after and begins_with_permit(text)) or own and not entry then
    return false
  end
  local freed, rest = take_back(key, value, owner)
  local follows = stored and not partial and follows_a_release(sub(text, 1, 16))
  if entry then
    store_entry(queue_key, text, entry, after, own)
  elseif freed and stored and not (partial or follows) then
    call('SETRANGE', queue_key, '0', digits(time()))
    call('PEXPIRE', queue_key, '3000')
  end
  if freed and stored then
    wake_waiters(queue_key, text, #free_permits(rest, count, 0, LONG_HEAD), freed, follows, entry)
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
    PERMITS = PERMITS, MOST_PERMITS = MOST_PERMITS, LONG_HEAD = LONG_HEAD, follows_a_release = follows_a_release,
    are_in = has_permits, holders = permit_holders, split_score = split_score, lease_end = lease_end,
    sweep = sweep, is_free = is_free, grant = grant_permit, take_back = take_back, free = free_permits,
  }
end
