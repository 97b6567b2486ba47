-- What the ops of one batch share: the node's state, its hash, and the lock keys.
-- All that they are known to need is read here in a few commands, and `flush` writes in a few more.
--
-- Given    nothing but KEYS and ARGV, as main.lua describes them
-- Returns  the table `batch`. In its `heads`, `values` and `fields`, false stands for what is missing.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local node, names = KEYS[1], (#KEYS - 1) / 2

local wanted, count = {'incarnation', 'revision', 'state', 'limit', 'floor', 'top', '', ''}, 6 + names
for i = 1, names do
  wanted[6 + i] = '@' .. KEYS[i + 1]
end
for i = 4, names + 3 do
  if ARGV[i] ~= '' then
    count = count + 1
    wanted[count] = ARGV[i]
  end
end
local found, clock = call('HMGET', node, unpack(wanted, 1, count)), call('TIME')
local micros = clock[1] * 1000000 + clock[2]

-- By key: its field '@KEY' of the hash, and its own value. By name: the hash's other fields.
local heads, values, fields = {}, {}, {}
-- What `flush` is to do: pairs of a field and its value to set, fields to remove, and keys to delete.
local sets, set_count, removals, deletions = {'', '', '', '', '', ''}, 0, {}, {}

local function set(field, value)
  fields[field] = value
  if value then
    sets[set_count + 1], sets[set_count + 2], set_count = field, value, set_count + 2
  else
    removals[#removals + 1] = field
  end
end

local batch = {
  -- The node's hash is PREFIX .. 'redfence:node', and a lock's key is PREFIX .. NAME. Every other
  -- key and channel begins with `namespace`, which is PREFIX .. 'redfence:'.
  namespace = string.sub(node, 1, -#'node' - 1), prefix_length = #node - #'redfence:node',
  names = names, micros = micros, now = (micros - micros % 1000) / 1000, reply = {0, 0, micros},
  incarnation = found[1], revision = found[2],
  limit = (found[4] or 0) + 0, floor = (found[5] or 0) + 0, top = (found[6] or 0) + 0, new_top = false,
  -- Whether the node is the one that the client knows, and may vote.
  serves = found[1] == ARGV[1] and found[3] == 'serving',
  writes = ARGV[3] == '1' and found[1], tick = 0, full = false, has_queues = false, queues = false,
  heads = heads, values = values, set = set,

  get = function(field)
    if fields[field] == nil then
      fields[field] = redis.call('HGET', node, field)
    end
    return fields[field]
  end,

  -- Gives a lock key this value for at least `millis`, unless it has another value.
  keep_key = function(key, value, millis)
    if not values[key] then
      values[key] = value
      redis.call('SET', key, value, 'PX', millis)
    elseif values[key] == value and redis.call('PTTL', key) < millis + 0 then
      redis.call('PEXPIRE', key, millis)
    end
  end,

  -- Deletes a lock key if it has this value.
  delete_key = function(key, value)
    if values[key] == value then
      values[key], deletions[#deletions + 1] = false, key
    end
  end,

  flush = function()
    -- Lua cannot unpack many more values at once.
    for from = 1, set_count, 2000 do
      redis.call('HSET', node, unpack(sets, from, from + 1999 < set_count and from + 1999 or set_count))
    end
    -- What was set again after its removal stays.
    for pass = 1, 2 do
      local list, present, kept = pass == 1 and removals or deletions, pass == 1 and fields or values, 0
      for i = 1, #list do
        local name = list[i]
        list[i] = nil
        if not present[name] then
          kept = kept + 1
          list[kept] = name
        end
      end
      for from = 1, kept, 2000 do
        local to = from + 1999 < kept and from + 1999 or kept
        if pass == 1 then
          redis.call('HDEL', node, unpack(list, from, to))
        else
          redis.call('DEL', unpack(list, from, to))
        end
      end
    end
    set_count = 0
  end,
}

if found[1] ~= ARGV[1] then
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

for i = 7 + names, count do
  fields[wanted[i]] = found[i]
end
if names > 0 then
  -- A new name has neither a key nor a queue, and then there is nothing more to read.
  local existing, strings = call('EXISTS', unpack(KEYS, 2)), 0
  local texts = existing > 0 and call('MGET', unpack(KEYS, 2, names + 1))
  for i = 1, names do
    local key, text = KEYS[i + 1], texts and texts[i]
    if text then
      values[key], strings = text, strings + 1
    end
    if found[6 + i] then
      heads[key] = found[6 + i]
    end
  end
  -- Any other key is a queue, or a lock key that holds no string.
  if existing > strings then
    local queues = call('EXISTS', unpack(KEYS, names + 2))
    batch.has_queues = queues > 0
    for i = 2, existing - queues > strings and names + 1 or 0 do
      values[KEYS[i]] = values[KEYS[i]] or call('EXISTS', KEYS[i]) == 1 and '(not a string)'
    end
  end
end

return batch
