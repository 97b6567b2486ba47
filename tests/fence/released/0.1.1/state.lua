-- The fence's stored state. Each of the other scripts is sent with this one before it.
--
-- KEYS   writers, readers  sorted sets: resource -> highest token
--        floor             the highest token that pruning has forgotten
--        claims            a hash: resource -> record, and '' -> the common floor
--
-- Clients of redfence 0.1.0 use the first three only. So a record may be missing or behind, and
-- a token that is not in the sets may have been forgotten without the record's going with it.
local WRITERS, READERS, FLOOR, CLAIMS = KEYS[1], KEYS[2], KEYS[3], KEYS[4]

-- Lua's other ways to write a number round it, or cut it to 32 bits on some servers.
local function digits(number)
  return string.format('%.0f', number)
end

-- Without the right to read the hash, or the clock, a client does as those of 0.1.0 do.
local function field(name)
  local value = redis.pcall('HGET', CLAIMS, name)
  return type(value) == 'string' and value
end

local time = redis.pcall('TIME')
local now = time[1] and time[1] * 1000000 + time[2]

-- The floor binds the resources that have no record. The common floor binds all: it is the floor
-- as a prune of 0.1.0 last left it, since that may take one of a resource's tokens and leave the
-- other. Such a prune shows in the floor's text, which prune.lua writes with a leading zero.
local floor_text = redis.call('GET', FLOOR) or '0'
local floor = tonumber(floor_text)
local common_floor = string.find(floor_text, '^0.') and tonumber(field('') or floor) or floor

local function tokens_of(resource)
  return tonumber(redis.call('ZSCORE', WRITERS, resource) or 0),
    tonumber(redis.call('ZSCORE', READERS, resource) or 0)
end

-- A record is four numbers:
--   claimed   the time of the last claim, in microseconds
--   advanced  the time at which the highest token was first seen
--   highest   that token
--   floor     the floor as the record began: the most that was forgotten of this resource
local function record_of(resource)
  local claimed, advanced, highest, own_floor = string.match(field(resource) or '', '^(%S+) (%S+) (%S+) (%S+)$')
  return claimed and {
    claimed = tonumber(claimed), advanced = tonumber(advanced), highest = tonumber(highest), floor = tonumber(own_floor),
  }
end

-- The resource's record after a claim at this moment.
local function stamped(record, highest)
  local advanced = record and record.highest == highest and record.advanced or now
  return string.format('%.0f %.0f %.0f %.0f', now, advanced, highest, record and record.floor or floor)
end

