-- Finds out, at first contact, which of the commands that the other scripts need are missing.
-- Each is tried in a form that changes nothing.
--
-- KEYS   a key that does not exist
-- Reply  pairs of a command and its error. The pair for 'undeclared' is there if a script may not
--        use a key that the call has not declared.
local key, reply = KEYS[1], {}

local function try(name, ...)
  local result = redis.pcall(...)
  if type(result) == 'table' and result.err then
    reply[#reply + 1] = name
    reply[#reply + 1] = result.err
  end
end

for _, call in ipairs({
  {'time'}, {'mget', key}, {'exists', key}, {'pttl', key}, {'hget', key, ''}, {'hmget', key, ''},
  {'hscan', key, 0}, {'zrange', key, 0, 0}, {'zrank', key, ''}, {'zcard', key}, {'getrange', key, 0, 0},
  {'set', key, '', 'XX'}, {'del', key}, {'unlink', key}, {'pexpire', key, 1}, {'hset', key, '', '', ''},
  {'hincrby', key, '', ''}, {'hdel', key, ''}, {'zadd', key, 'XX', 0, ''}, {'zrem', key, ''},
}) do
  try(call[1], unpack(call))
end
if not redis.pcall('MGET', key).err then
  try('undeclared', 'MGET', key .. ':other')
end
return reply
