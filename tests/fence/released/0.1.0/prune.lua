-- Forgets old tokens, after raising the floor to the highest of them.
--
-- KEYS   writers, readers, floor, as in step.lua
-- ARGV   age in microseconds, the most to forget from each of the two sets
-- Reply  how many were forgotten
local time = redis.call('TIME')
local cutoff = string.format('(%d', time[1] * 1000000 + time[2] - ARGV[1])

local forgotten = 0
for set = 1, 2 do
  local old = redis.call('ZRANGEBYSCORE', KEYS[set], '-inf', cutoff, 'WITHSCORES', 'LIMIT', 0, ARGV[2])
  if #old > 0 then
    local floor = math.max(tonumber(old[#old]), tonumber(redis.call('GET', KEYS[3]) or 0))
    redis.call('SET', KEYS[3], string.format('%d', floor))
    forgotten = forgotten + redis.call('ZREMRANGEBYRANK', KEYS[set], 0, #old / 2 - 1)
  end
end
return forgotten
