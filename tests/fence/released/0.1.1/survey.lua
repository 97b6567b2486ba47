-- Before a prune, looks at one page of a set: starts the time of each token that a client of
-- 0.1.0 left without one, and finds the lowest token that has arrived lately.
--
-- ARGV   cursor, age in microseconds, which set (1 or 2)
-- Reply  {the next cursor, that token or else 2^53}
local cutoff = assert(now, time.err) - ARGV[2]
local page = redis.call('ZSCAN', KEYS[tonumber(ARGV[3])], ARGV[1], 'COUNT', 500)

local lowest = 2 ^ 53
for i = 1, #page[2], 2 do
  local resource = page[2][i]
  local record, highest = record_of(resource), math.max(tokens_of(resource))
  local untimed = not record or record.highest < highest
  if untimed then
    redis.call('HSET', CLAIMS, resource, stamped(record, highest))
  end
  if untimed or record.advanced >= cutoff then
    lowest = math.min(lowest, highest)
  end
end
return { page[1], lowest }
