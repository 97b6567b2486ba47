-- What the ops of one batch share: the node's state, its hash, and the lock keys.
-- All that they are known to need is read here in a few commands, and `flush` writes in a few more.
--
-- Given    nothing but KEYS and ARGV, as main.lua describes them
-- Returns  the table `batch`
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local node, names = KEYS[1], (#KEYS - 1) / 2

-- The fields of the hash and the values of the lock keys. `false` stands for one that is missing.
local fields, values, slots = {}, {}, {}
-- The fields to write and the keys to delete, in the order of their changes.
local changed, deleted = {}, {}
-- Lua cannot unpack many more values than this at once.
local MOST_ARGUMENTS = 2000

local wanted = {'incarnation', 'revision', 'state', 'limit', 'floor', 'top'}
for i = 1, names do
  local key, slot = KEYS[i + 1], ARGV[i + 3]
  wanted[2 * i + 5], wanted[2 * i + 6], slots[key] = '@' .. key, slot, slot
end
local found = call('HMGET', node, unpack(wanted))
for i = 6, #wanted do
  fields[wanted[i]] = found[i]
end

local clock = call('TIME')
local micros = clock[1] * 1000000 + clock[2]
local batch = {
  names = names, slots = slots, micros = micros, now = math.floor(micros / 1000),
  incarnation = found[1], revision = found[2],
  limit = (found[4] or 0) + 0, floor = (found[5] or 0) + 0,
  -- Whether the node is the one that the client knows, and whether it may vote too.
  is_known = found[1] == ARGV[1], serves = found[1] == ARGV[1] and found[3] == 'serving',
  writes = ARGV[3] == '1' and found[1], tick = 0, full = false, has_queues = false,
  reply = {0, 0, micros},
}

if not batch.is_known then
  batch.reply[4] = {0, 'changed'}
elseif found[2] ~= ARGV[2] then
  batch.reply[4] = {0, 'membership', found[2], call('HGET', node, 'membership')}
end

-- Redis refuses a script for lack of memory only at its first write. So this write tells whether
-- the node is full, and one that needs no memory then lets renewals and releases pass.
if batch.writes then
  batch.tick = redis.pcall('HINCRBY', node, 'tick', '1')
  if type(batch.tick) == 'table' then
    batch.full = string.find(batch.tick.err, 'OOM', 1, true) and batch.tick.err or error(batch.tick)
    call('HDEL', node, '')
    batch.tick = call('HINCRBY', node, 'tick', '1')
  end
  batch.reply[2] = batch.tick
end

if names > 0 then
  local strings = 0
  for i, value in ipairs(call('MGET', unpack(KEYS, 2, names + 1))) do
    values[KEYS[i + 1]], strings = value, value and strings + 1 or strings
  end
  -- Any other key is a queue, or a lock key that holds no string.
  if call('EXISTS', unpack(KEYS, 2)) > strings then
    local queues = call('EXISTS', unpack(KEYS, names + 2))
    batch.has_queues = queues > 0
    if call('EXISTS', unpack(KEYS, 2, names + 1)) > strings then
      for i = 2, names + 1 do
        values[KEYS[i]] = values[KEYS[i]] or call('EXISTS', KEYS[i]) == 1 and '(not a string)'
      end
    end
  end
end
batch.values = values

function batch.get(field)
  if fields[field] == nil then
    fields[field] = call('HGET', node, field)
  end
  return fields[field]
end

-- `false` deletes the field.
function batch.set(field, value)
  fields[field], changed[#changed + 1] = value, field
end

-- Gives a lock key this value for at least `millis`, unless it has another value.
function batch.keep_key(key, value, millis)
  if not values[key] then
    values[key] = value
    call('SET', key, value, 'PX', millis)
  elseif values[key] == value and call('PTTL', key) < millis + 0 then
    call('PEXPIRE', key, millis)
  end
end

-- Deletes a lock key if it has this value.
function batch.delete_key(key, value)
  if values[key] == value then
    values[key], deleted[#deleted + 1] = false, key
  end
end

function batch.flush()
  local set, sets, unset, gone = {}, 0, {}, {}
  for i = 1, #changed do
    local field = changed[i]
    if fields[field] then
      set[sets + 1], set[sets + 2], sets = field, fields[field], sets + 2
    else
      unset[#unset + 1] = field
    end
  end
  for i = 1, #deleted do
    if not values[deleted[i]] then
      gone[#gone + 1] = deleted[i]
    end
  end
  for from = 1, sets, MOST_ARGUMENTS do
    call('HSET', node, unpack(set, from, math.min(from + MOST_ARGUMENTS - 1, sets)))
  end
  for from = 1, #unset, MOST_ARGUMENTS do
    call('HDEL', node, unpack(unset, from, math.min(from + MOST_ARGUMENTS - 1, #unset)))
  end
  if gone[1] then
    call('DEL', unpack(gone))
  end
  changed, deleted = {}, {}
end

return batch
