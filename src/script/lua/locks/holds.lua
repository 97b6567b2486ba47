-- Who holds a name, and the rules for it: who may come in, the token, the grant, and the end of a
-- hold. A name is free when its key and its records are all gone.
--
-- The field '@KEY' of the node's hash, its head, has the record of an exclusive holder, whose id is
-- also the key's value. For readers and permits it heads a group instead; see group.lua.
--
-- Given    batch.lua, record.lua, and `load` from main.lua
-- Returns  the table `holds`. `terms` below is a table with `kind`, `permits`, `lease` and `note`.
local batch, record, load = ...
local heads, set = batch.heads, batch.set
local holds = {
  group = false, groups = false, is_group = false, find = false, admits = false, offer = false,
  store = false, grant = false, finish = false, tell_observers = false,
}

function holds.groups()
  holds.group = holds.group or load.group(batch, record)
  return holds.group
end

function holds.is_group(head)
  return string.byte(head) ~= 114 -- The r of an owner id.
end

-- The text of this owner's record for the key, if it has one.
function holds.find(key, owner)
  local head = heads[key]
  if head and string.find(head, owner, 1, true) == 1 then
    return head
  end
  return head and holds.is_group(head) and batch.get(owner .. '@' .. key)
end

-- Whether a newcomer with these terms may have the key, or else this particular `permit` of it.
function holds.admits(key, terms, permit)
  local head, value = heads[key], batch.values[key]
  return not (head or value) or (terms.kind == 's' or terms.kind == 'p')
    and (not head or holds.is_group(head)) and holds.groups().admits(head, value, terms, permit)
end

-- The token rule. Raises the token counters in slots[first] to slots[last] to this node's offer: at
-- least `least`, and at least `step` above each of them. Returns the offer as text.
function holds.offer(slots, first, last, least, step)
  local wish = least + 0
  local offer = wish
  if step > 0 then
    -- A proposal from a clock that is far ahead must not carry the counters away.
    local cap = batch.micros + batch.limit * 250
    offer = offer < cap and offer or cap
    offer = offer > batch.floor and offer or batch.floor
  end
  for i = first, last do
    local counter = (batch.get(slots[i]) or 0) + step
    offer = counter > offer and counter or offer
  end
  -- Every token is below 2^53. Not tostring, which rounds, and not %d, which may have 32 bits.
  local text = offer == wish and least or string.format('%.0f', math.min(offer, 2 ^ 53))
  for i = first, last do
    set(slots[i], text)
  end
  if offer > batch.top and offer < 2 ^ 53 then
    batch.top, batch.new_top = offer, text
  end
  return text
end

function holds.tell_observers(key, message)
  -- Channels are shared by all databases of a server. An ACL may deny them; observers then poll.
  local channel = batch.namespace .. 'wake:leader:' .. batch.get('database') .. ':'
  redis.pcall('PUBLISH', channel .. string.sub(key, batch.prefix_length + 1), message)
end

-- Stores the record `text` of an owner that has the key, or a place in its group. With `millis`, the
-- key lasts at least that long.
function holds.store(key, owner, kind, text, millis)
  local value = owner
  if kind == 's' or kind == 'p' then
    value = holds.groups().value_of(heads[key])
    set(owner .. '@' .. key, text)
  else
    heads[key] = text
    set('@' .. key, text)
  end
  if millis then
    batch.keep_key(key, value, millis)
  end
end

-- The grant, on keys[first] to keys[last], all of which admit it, to an owner that has none of them.
-- The slot of keys[i] is slots[i + 2]. A permit is the first that is free from `start` on.
-- Returns the offer, and the permit if it is one.
function holds.grant(keys, slots, first, last, terms, owner, proposal, start)
  local kind, permit, offer = terms.kind, nil, nil
  if kind == 'p' then
    permit = holds.groups().join(keys[first], terms, owner, start)
    offer = holds.offer({holds.groups().slot(slots[first + 2], permit)}, 1, 1, proposal, 1)
  else
    offer = holds.offer(slots, first + 2, last + 2, proposal, 1)
  end
  for i = first, last do
    local place = permit or kind == 's' and holds.groups().join(keys[i], terms, owner, 0) or '0'
    holds.store(keys[i], owner, kind, record.new(terms, batch, owner, offer, place), terms.lease)
  end
  return offer, permit
end

-- The end of a hold, whose record is `text`. If a minimum hold lasts until `keep`, the record stays
-- for that alone. Otherwise it goes, and with the name's last record goes the key.
function holds.finish(key, owner, text, keep)
  if string.find(text, '=', 60, true) and record.read(text).value ~= '' then
    holds.tell_observers(key, '0 0')
  end
  if keep > batch.now then
    local r = record.read(text)
    r.state, r.tick, r.lease, r.ends, r.keep, r.value = 'kept', batch.tick, '0', keep, keep, ''
    if heads[key] ~= text then
      holds.groups().look_by(key, keep)
    end
    holds.store(key, owner, r.kind, record.write(r), tostring(keep - batch.now))
  elseif heads[key] == text then
    heads[key] = false
    set('@' .. key, false)
    batch.delete_key(key, owner)
  else
    holds.groups().leave(key, record.read(text))
  end
end

return holds
