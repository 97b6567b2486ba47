-- A name's readers or permits. Each holder has a numbered place, and a record of its own.
--
--   field '@KEY'       the head: s or p, when to look at the records next, and a character for each
--                      place: # if it is taken and . if it is free. A semaphore has one for each permit.
--   field 'PLACE@KEY'  the owner id in that place
--   field 'OWNER@KEY'  that owner's record
--
-- Given    batch.lua and record.lua
-- Returns  the table `group`
local batch, record = ...
local get, set, find, sub = batch.get, batch.set, string.find, string.sub
local group = {}
local MOST_READERS, MOST_LOOKED_AT, SLOTS = 65536, 1024, 16384
-- How many milliseconds may pass between two looks at the records, in case the clock was set back.
local BETWEEN_LOOKS = 1000

local function read_head(key)
  local kind, due, places = string.match(batch.heads[key], '^(%l) (%d+) (.*)')
  return kind, due + 0, places
end

local function write_head(key, kind, due, places)
  batch.heads[key] = kind .. ' ' .. due .. ' ' .. places
  set('@' .. key, batch.heads[key])
end

local function with_place(places, place, sign)
  return sub(places, 1, place) .. sign .. sub(places, place + 2)
end

-- The lock key's value. It names the length of the key prefix, since clients whose prefixes overlap
-- can share a key but not its records, and a semaphore's count.
local function value(kind, permits)
  return string.format(kind == 's' and 'rf:shared:%d' or 'rf:permits:%d:%d', batch.prefix_length, permits)
end

function group.value(terms)
  return value(terms.kind, terms.permits)
end

function group.value_of(head)
  return value(sub(head, 1, 1), #head - find(head, ' ', 3, true))
end

-- The slot of a permit's token counter. Each has its own, so that permits that are taken together do
-- not disturb each other's offers.
function group.slot(first_slot, permit)
  return string.format('%d', (first_slot + permit) % SLOTS)
end

-- Whether a reader or a permit with these terms may join a key with this head and value, either of
-- which may be missing. One that needs a particular `permit` names it.
function group.admits(head, key_value, terms, permit)
  local own = group.value(terms)
  if key_value and key_value ~= own or head and group.value_of(head) ~= own then
    return false
  end
  local first = head and find(head, ' ', 3, true) + 1
  if head and permit then
    return sub(head, first + permit, first + permit) == '.'
  end
  return not head or find(head, '.', first, true) or terms.kind == 's' and #head - first < MOST_READERS
end

-- How many permits are free.
local counted, free
function group.count_free(key, terms)
  local head = batch.heads[key]
  if head and head ~= counted then
    counted, free = head, select(2, string.gsub(head, '%.', ''))
  end
  return head and free or terms.permits + 0
end

-- Gives the owner the first free place from `start` on, and returns its number.
function group.join(key, terms, owner, start)
  local kind, due, places
  if batch.heads[key] then
    kind, due, places = read_head(key)
  else
    kind, due, places = terms.kind, batch.now + BETWEEN_LOOKS, string.rep('.', terms.permits)
  end
  local place = (find(places, '.', start + 1, true) or find(places, '.', 1, true) or #places + 1) - 1
  write_head(key, kind, math.min(due, batch.now + terms.lease), with_place(places, place, '#'))
  place = string.format('%d', place)
  set(place .. '@' .. key, owner)
  return place
end

function group.leave(key, r)
  local key_value, kind, due, places = group.value_of(batch.heads[key]), read_head(key)
  places = with_place(places, r.place + 0, '.')
  set(r.owner .. '@' .. key, false)
  set(r.place .. '@' .. key, false)
  if find(places, '#', 1, true) then
    write_head(key, kind, due, places)
  else
    batch.heads[key] = false
    set('@' .. key, false)
    batch.delete_key(key, key_value)
  end
end

-- The texts of up to `most` records, and how many there are.
function group.records(key, most)
  local _, _, places = read_head(key)
  local texts, at = {}, find(places, '#', 1, true)
  while at and #texts < most do
    texts[#texts + 1] = get(get(at - 1 .. '@' .. key) .. '@' .. key)
    at = find(places, '#', at + 1, true)
  end
  return texts, at and select(2, string.gsub(places, '#', '')) or #texts
end

-- Has the records looked at no later than `time`.
function group.look_by(key, time)
  local kind, due, places = read_head(key)
  write_head(key, kind, math.min(due, time), places)
end

-- In how many milliseconds the node's clock expects the first lease to end, or the last unless the
-- op `needs_one` place only. The first record, and those that look dead, go to `report`.
function group.look_over(key, needs_one, op, report)
  local now, kind, due, places = batch.now, read_head(key)
  local is_due = due <= now or due > now + BETWEEN_LOOKS
  local earliest, latest = now + BETWEEN_LOOKS, -math.huge
  for i, text in ipairs((group.records(key, is_due and MOST_LOOKED_AT or 1))) do
    local r = record.read(text)
    -- With more than a whole lease left, the clock was set back, and nobody has renewed since.
    local ends = r.state ~= 'kept' and r.ends - now > r.lease + 0 and now or r.ends + 0
    earliest, latest = math.min(earliest, ends), math.max(latest, ends)
    if i == 1 or ends <= now then
      report(op, key, text)
    end
  end
  if not is_due then
    return due - now
  end
  write_head(key, kind, earliest, places)
  return (needs_one and earliest or latest) - now
end

-- Moves a holder to the permit that it has won, where this node gave it another. That place may be
-- free, or have a holder that has said the same of itself. No vote rests on either, so the two
-- swap, and the other then tries for its own permit. Returns whether `r` has its permit.
function group.move(key, r)
  local moving = r
  while moving and moving.permit ~= '' do
    local owner = get(moving.permit .. '@' .. key)
    local other = owner and record.read(get(owner .. '@' .. key))
    if other and other.permit == '' then
      break
    elseif other then
      other.place = moving.place
      other.permit = other.permit == other.place and '' or other.permit
      set(owner .. '@' .. key, record.write(other))
    else
      local kind, due, places = read_head(key)
      write_head(key, kind, due, with_place(with_place(places, moving.place + 0, '.'), moving.permit + 0, '#'))
    end
    set(moving.place .. '@' .. key, owner)
    set(moving.permit .. '@' .. key, moving.owner)
    moving.place, moving.permit = moving.permit, ''
    set(moving.owner .. '@' .. key, record.write(moving))
    moving = other
  end
  set(r.owner .. '@' .. key, record.write(r))
  return r.permit == ''
end

return group
