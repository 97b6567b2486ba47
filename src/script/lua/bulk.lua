-- The fast path for the plain releases and takes with which a batch begins, on the terms of
-- handover.lua. Each is on one exclusive name, and they share their commands. A batch of nothing
-- else ends here, before the functions of the later files are built.

local releases = ARGV[2] == 'release: owner' and tonumber(ARGV[3]) or 0
local takes_at = releases > 0 and releases + 5 or 3
local takes = serving and ARGV[takes_at - 1] == 'take: owner lease proposal slots' and tonumber(ARGV[takes_at]) or 0
-- Among the first `bulk` positions, those that are left to batch.lua: the name has a queue, or is held.
local bulk, odd = #KEYS > 2 and releases + takes or 0, {}

if bulk > 0 then
  -- The releases' keys, and then every op's queue. A table that begins as a copy of some arguments
  -- has its full size at once, where an empty one would grow step by step.
  local keys, queues = {unpack(KEYS, 2, releases + bulk + 1)}, namespace .. 'queue:'
  for i = 1, bulk do
    keys[releases + i] = queues .. (name_at == 1 and KEYS[i + 1] or sub(KEYS[i + 1], name_at))
  end
  local found = redis.pcall('MGET', unpack(keys, 1, releases + bulk))
  -- If the ACL denies one queue, each op must find out for itself.
  local denied, freed = found.err, 0

  for i = 1, releases do
    local is_mine = found[i] == ARGV[i + 3]
    if denied or is_mine and found[releases + i] then
      odd[i] = true
    elseif is_mine then
      freed = freed + 1
      keys[freed] = keys[i]
    end
  end
  if freed > 0 then
    call('DEL', unpack(keys, 1, freed))
  end

  local swap, words, least, at, try = {unpack(ARGV, 1, takes * 4)}, 0, 2^53, takes_at, redis.pcall
  for i = releases + 1, bulk do
    local set = not (denied or found[releases + i]) and try('SET', KEYS[i + 1], ARGV[at + 1], 'NX', 'PX', ARGV[at + 2])
    if set and not set.err then
      local proposal = ARGV[at + 3] + 0
      least = proposal < least and proposal or least
      swap[words + 1], swap[words + 2], swap[words + 3], swap[words + 4] = 'SET', 'i64', ARGV[at + 4], ARGV[at + 3]
      words = words + 4
    else
      odd[i] = true
    end
    at = at + 4
  end

  -- Swap the proposals in as the marks, which is right wherever the old mark was lower. An old mark
  -- that has reached the least proposal may not be, and that includes a slot's second take here. For
  -- those, work out the offer and write again. Nothing that can fail lies between the two writes.
  local marks = words > 0 and call('BITFIELD', marker, unpack(swap, 1, words))
  if marks and math.max(unpack(marks)) >= least then
    local offers, again, j = {}, {}, 0
    for i = releases + 1, bulk do
      j = odd[i] and j or j + 1
      if not odd[i] and marks[j] >= least then
        local slot, proposal, last = swap[j * 4 - 1], tonumber(swap[j * 4]), #again
        local offer = math.max((offers[slot] or marks[j]) + 1, proposal)
        offers[slot] = offer
        again[last + 1], again[last + 2], again[last + 3], again[last + 4] = 'SET', 'i64', slot, digits(offer)
        if offer ~= proposal then
          reply[#reply + 1] = {i, 'offer', offer}
        end
      end
    end
    call('BITFIELD', marker, unpack(again))
  end

  if bulk == #KEYS - 1 and not next(odd) then
    reply[1] = bulk
    return (reply[2] > 0 or reply[4]) and reply or bulk
  end
end

