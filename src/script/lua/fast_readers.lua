-- Fast paths for the take, the raise and the release of a reader of one name that has no queue, on
-- the terms of handover.lua. They are the steps of ops.lua, without the cost of building the rest.

local function has_no_queue(key)
  local found = redis.pcall('MGET', namespace .. 'queue:' .. sub(key, name_at))
  return not (found[1] or found.err)
end

local function take(key, owner, lease, proposal, slots, floor, reach)
  local value = value_of(key)
  if not (shared.admits(value) and has_no_queue(key)) then
    return false
  end
  local op = {owner = owner, lease = lease, proposal = proposal, slots = slots, floor = floor, reach = reach}
  shared.keep(key, value, op)
  local offer = make_offer(op)
  return true, offer ~= tonumber(proposal) and {'offer', offer}
end

local function raise(key, owner, token, slots)
  local op = {owner = owner, token = token, slots = slots}
  if not shared.holds(key, value_of(key), op) then
    return false
  end
  raise_marks(op)
  return true
end

local function release(key, owner, token, slots)
  if not has_no_queue(key) then
    return false
  end
  local op = {owner = owner, token = token, slots = slots}
  shared.remove(key, value_of(key), op)
  if serving and token then
    raise_marks(op)
  end
  return true
end

-- Tries the op whose fields follow place `at` in ARGV. single.lua reads the results.
return function(signature, key, at)
  if signature == 'take shared: owner lease proposal slots floor reach' and serving then
    return 6, pcall(take, key, unpack(ARGV, at + 1, at + 6))
  elseif signature == 'raise shared: owner token slots' and serving then
    return 3, pcall(raise, key, unpack(ARGV, at + 1, at + 3))
  elseif signature == 'release shared: owner token slots' then
    return 3, pcall(release, key, unpack(ARGV, at + 1, at + 3))
  elseif signature == 'release shared: owner' then
    return 1, pcall(release, key, ARGV[at + 1])
  end
end
