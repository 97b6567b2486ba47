-- The fence's stored state. Each of the other scripts is sent with this one before it.
--
-- KEYS[1] is the whole fence, so that a server can never lose a part of it. It is a hash:
--   ''        -> the format, 2, and the floor: the highest token that pruning has forgotten
--   resource  -> its entry, five numbers:
--     writer    the highest token from an exclusive holder
--     reader    the highest token from a shared holder
--     floor     the floor as the entry began: the most that was forgotten of this resource
--     claimed   when it was last claimed, read or written, in microseconds
--     advanced  when its highest token arrived
local FENCE = KEYS[1]

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- Nil if there is no fence yet. Numbers are written with '%.0f', as Lua's other ways round them,
-- or cut them to 32 bits on some servers.
local header = redis.call('HGET', FENCE, '')
local floor = header and tonumber(string.match(header, '^2 ([0-9]+)$'))
if header and not floor then
  return redis.error_reply('ERR the fence is in a format that this version of redfence does not know')
end

local function write_floor(token)
  redis.call('HSET', FENCE, '', string.format('2 %.0f', token))
end

local function decode(text)
  local writer, reader, own_floor, claimed, advanced = string.match(text, '^(%S+) (%S+) (%S+) (%S+) (%S+)$')
  return {
    writer = tonumber(writer), reader = tonumber(reader), floor = tonumber(own_floor),
    claimed = tonumber(claimed), advanced = tonumber(advanced),
  }
end

local function encode(entry)
  return string.format('%.0f %.0f %.0f %.0f %.0f', entry.writer, entry.reader, entry.floor, entry.claimed, entry.advanced)
end

local function highest(entry)
  return math.max(entry.writer, entry.reader)
end

