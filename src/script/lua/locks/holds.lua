-- Who holds a name, and the rules for it: what is in a newcomer's way, the token, the grant, and
-- the end of a hold. A name is free when its key and its records are all gone.
--
-- The field '@KEY' of the node's hash has the record of an exclusive holder, whose id is also the
-- key's value. For readers and permits it heads a group instead; see group.lua.
--
-- Given    batch.lua, record.lua, and `load` from main.lua
-- Returns  the table `holds`. `terms` below is a table with `kind`, `permits`, `lease` and `note`.
local batch, record, load = ...
local values, get, set, find = batch.values, batch.get, batch.set, string.find
local holds, group = {}, nil
-- Every token is below this. As proto/token.rs has it.
local TOKEN_LIMIT, SLOTS = 2 ^ 53, 16384
-- The record of a refusal is cut to this many bytes, which leaves out most of a leader's value.
local LONGEST_REPORT = 1024

local function groups()
  group = group or load.group(batch, record)
  return group
end
holds.groups = groups

local function is_group(head)
  return string.byte(head) ~= 114 -- The r of an owner id.
end
holds.is_group = is_group

-- The text of this owner's record for the key, if it has one.
function holds.find(key, owner)
  local head = get('@' .. key)
  if head and is_group(head) then
    return get(owner .. '@' .. key)
  end
  return head and find(head, owner, 1, true) == 1 and head
end

-- Shows the client a record that is in the op's way, so that it can watch the lease run out.
function holds.report(op, key, text)
  op.reported = text
  batch.reply[#batch.reply + 1] = {op.position, 'record', key, string.sub(text, 1, LONGEST_REPORT)}
end

-- Whether a newcomer with these terms may have the key, or else this particular `permit` of it.
function holds.admits(key, terms, permit)
  local head, value = get('@' .. key), values[key]
  if not (head or value) then
    return true
  end
  local shared = (terms.kind == 's' or terms.kind == 'p') and groups().value(terms)
  return shared and (not value or value == shared)
    and (not head or is_group(head) and groups().value_of(head) == shared and groups().has_room(head, permit))
end

-- For a key that does not admit the op: who has it, for how many milliseconds by the node's clock
-- (nil if for ever), and since when. It reports the records that the client should watch.
function holds.obstacle(key, op)
  local head, value = get('@' .. key), values[key]
  if head and not is_group(head) then
    local holder = record.read(head) or {owner = head, ends = batch.now, since = 0}
    holds.report(op, key, head)
    return holder.owner, holder.ends - batch.now, holder.since + 0
  elseif head and (not value or value == groups().value_of(head)) then
    local needs_one = op.kind == 'p' and groups().value_of(head) == groups().value(op)
    return groups().value_of(head), groups().look_over(key, needs_one, op, holds.report), 0
  end
  local left = redis.call('PTTL', key)
  return string.sub(value, 1, 64), left >= 0 and left or nil, 0
end

-- The token rule. Raises the token counters of keys[first] to keys[last] to this node's offer: at
-- least `least`, and at least `step` above each of them. Returns the offer as text.
-- Each permit counts in a slot of its own, so that permits that are taken together do not disturb
-- each other's offers.
function holds.offer(keys, first, last, permit, least, step)
  local offer = least + 0
  if step > 0 then
    -- A proposal from a clock that is far ahead must not carry the counters away.
    offer = math.max(math.min(offer, batch.micros + batch.limit * 250), batch.floor)
  end
  local slots, text = batch.slots, least
  for i = first, last do
    local slot = permit and tostring((slots[keys[i]] + permit) % SLOTS) or slots[keys[i]]
    local counter = (get(slot) or 0) + step
    offer = counter > offer and counter or offer
  end
  if offer ~= least + 0 then
    -- Not tostring, which rounds, and not %d, which has 32 bits on some servers.
    text = string.format('%.0f', math.min(offer, TOKEN_LIMIT))
  end
  for i = first, last do
    set(permit and tostring((slots[keys[i]] + permit) % SLOTS) or slots[keys[i]], text)
  end
  if offer < TOKEN_LIMIT and offer > (batch.top or (get('top') or 0) + 0) then
    batch.top = offer
    set('top', text)
  end
  return text
end

local function tell_observers(key, message)
  -- Channels are shared by all databases of a server. An ACL may deny them; observers then poll.
  local channel = string.sub(KEYS[1], 1, -5) .. 'wake:leader:' .. get('database') .. ':'
  redis.pcall('PUBLISH', channel .. string.sub(key, #KEYS[1] - 12), message)
end

-- Stores a record that the key has already, or is free for. The key lasts at least `millis`.
function holds.write(key, r, millis)
  if r.kind == 's' or r.kind == 'p' then
    set(r.owner .. '@' .. key, record.write(r))
    return batch.keep_key(key, groups().value_of(get('@' .. key)), millis)
  end
  set('@' .. key, record.write(r))
  batch.keep_key(key, r.owner, millis)
  if r.value ~= '' then
    tell_observers(key, r.token .. ' ' .. r.ends - batch.now)
  end
end

-- The grant, on keys[first] to keys[last], all of which admit it. A permit is the first
-- that is free from `start` on. Returns the offer, and the permit if it is one.
function holds.grant(keys, first, last, terms, owner, proposal, start)
  terms.template = terms.template or record.new(terms, batch.tick, batch.now)
  local r, kind = terms.template, terms.kind
  local permit = kind == 'p' and groups().join(keys[first], terms, owner, start) or nil
  r.owner, r.token = owner, holds.offer(keys, first, last, permit, proposal, 1)
  for i = first, last do
    r.place = permit or kind == 's' and groups().join(keys[i], terms, owner, 0) or '0'
    holds.write(keys[i], r, terms.lease)
  end
  return r.token, permit
end

-- The end of a hold, whose record is `text`. If a minimum hold lasts until `keep`, the record stays
-- for that alone. Otherwise it goes, and with the name's last record goes the key.
function holds.finish(key, owner, text, keep)
  if find(text, ' =', 1, true) and record.read(text).value ~= '' then
    tell_observers(key, '0 0')
  end
  local in_group = is_group(get('@' .. key))
  if keep > batch.now then
    local r = record.read(text)
    r.state, r.tick, r.lease, r.ends, r.keep, r.value = 'kept', batch.tick, '0', keep, keep, ''
    if in_group then
      groups().look_by(key, keep)
    end
    holds.write(key, r, tostring(keep - batch.now))
  elseif in_group then
    groups().leave(key, record.read(text))
  else
    set('@' .. key, false)
    batch.delete_key(key, owner)
  end
end

return holds
