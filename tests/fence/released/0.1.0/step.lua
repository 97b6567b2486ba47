-- One fenced step on a Redis store: check the token, record it, then read or write.
--
-- KEYS   writers (zset: resource -> token), readers (likewise), floor (string), then the data keys
-- ARGV   resource, token, 'writer' or 'reader', action ('claim', 'get', 'set' or 'delete'),
--        then for 'set' one value per data key
-- Reply  {token, ...} if it passed, with one value per data key for 'get';
--        {the higher token} if it is stale, and then nothing has changed
local resource, token, role, action = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local writer = tonumber(redis.call('ZSCORE', KEYS[1], resource) or 0)
local reader = tonumber(redis.call('ZSCORE', KEYS[2], resource) or 0)
local highest = math.max(writer, tonumber(redis.call('GET', KEYS[3]) or 0))
if role == 'writer' then
  highest = math.max(highest, reader)
end
if token < highest then
  return { highest }
end

-- Scores are doubles, which hold a token exactly. Its text is passed on, as Lua would round it.
if role == 'writer' and token > writer then
  redis.call('ZADD', KEYS[1], ARGV[2], resource)
elseif role == 'reader' and token > reader then
  redis.call('ZADD', KEYS[2], ARGV[2], resource)
end

-- A script is not rolled back, so a change is one command: all of its keys, or none.
local reply = { token }
if action == 'get' then
  for i = 4, #KEYS do
    reply[i - 2] = redis.call('GET', KEYS[i])
  end
elseif action == 'set' then
  local entries = {}
  for i = 4, #KEYS do
    entries[#entries + 1] = KEYS[i]
    entries[#entries + 1] = ARGV[i + 1]
  end
  redis.call('MSET', unpack(entries))
elseif action == 'delete' then
  redis.call('DEL', unpack(KEYS, 4))
end
return reply
