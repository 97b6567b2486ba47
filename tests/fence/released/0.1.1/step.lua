-- One fenced step on a Redis store: check the token, record it, then read or write.
--
-- KEYS   those of state.lua, then the data keys
-- ARGV   resource, token, 'writer' or 'reader', action ('claim', 'get', 'set' or 'delete'),
--        then for 'set' one value per data key
-- Reply  {token, ...} if it passed, with one value per data key for 'get';
--        {the higher token} if it is stale, and then nothing has changed
local resource, token, role, action = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local record, writer, reader = record_of(resource), tokens_of(resource)
local highest = math.max(writer, common_floor, record and record.floor or floor)
if role == 'writer' then
  highest = math.max(highest, reader)
end
if token < highest then
  return { highest }
end

-- Scores are doubles, which hold a token exactly. Its text is passed on, as Lua would round it.
if role == 'writer' and token > writer then
  redis.call('ZADD', WRITERS, ARGV[2], resource)
elseif role == 'reader' and token > reader then
  redis.call('ZADD', READERS, ARGV[2], resource)
end
-- Safety does not rest on the record, so a server that is out of memory can still be read.
if now then
  redis.pcall('HSET', CLAIMS, resource, stamped(record, math.max(writer, reader, token)))
end

-- A script is not rolled back, so a change is one command: all of its keys, or none.
local reply = { token }
if action == 'get' then
  for i = 5, #KEYS do
    reply[i - 3] = redis.call('GET', KEYS[i])
  end
elseif action == 'set' then
  local entries = {}
  for i = 5, #KEYS do
    entries[#entries + 1] = KEYS[i]
    entries[#entries + 1] = ARGV[i]
  end
  redis.call('MSET', unpack(entries))
elseif action == 'delete' then
  redis.call('DEL', unpack(KEYS, 5))
end
return reply
