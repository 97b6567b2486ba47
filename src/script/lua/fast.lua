-- Fast paths for groups of plain ops on one exclusive name each, on the terms of handover.lua.
-- They hand any odd case to general().

-- Building the functions of ops.lua, and of the files that it rests on, costs more than a fast path does.
local run_op
local function general(signature, position, key_at, at)
  run_op = run_op or load_ops()
  return run_op(signature, position, key_at, at)
end

-- The `count` ops of a group share their commands. Each function gets the position, the place in
-- KEYS and the place in ARGV just before those of the first op. A table that begins as a copy of
-- some arguments has its full size at once, where an empty one would grow step by step.

-- The keys of the ops' queues.
local function queue_keys(key_at, count)
  local queues, keys = namespace .. 'queue:', {unpack(KEYS, key_at + 1, key_at + count)}
  for i = 1, count do
    keys[i] = queues .. (name_at == 1 and keys[i] or sub(keys[i], name_at))
  end
  return keys
end

local function release_all(signature, count, position, key_at, at)
  local wanted, mine, freed = queue_keys(key_at, count), {unpack(KEYS, key_at + 1, key_at + count)}, 0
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
  local swap, positions, granted = {unpack(ARGV, at + 1, at + count * 4)}, {}, 0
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
  local marks, least = call('BITFIELD', marker, unpack(swap, 1, granted * 4)), tonumber(swap[4])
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

