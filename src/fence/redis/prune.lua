-- Looks at one page of the fence. Finds the lowest token that has arrived lately, and forgets the
-- idle resources whose tokens are low enough, after raising the floor to those tokens.
--
-- KEYS   the fence
-- ARGV   cursor, age in microseconds, the highest that the floor may become or '' to forget nothing
-- Reply  {the next cursor, that lowest token or else 2^53, how many tokens were forgotten};
--        nil if there is no fence yet
if not floor then
  return nil
end
local cutoff = now - ARGV[2]
local highest_allowed = ARGV[3] == '' and -1 or math.max(tonumber(ARGV[3]), floor)
local cursor, page = unpack(redis.call('HSCAN', FENCE, ARGV[1], 'COUNT', 500))

local lowest, forgotten = 2 ^ 53, 0
for i = 1, #page, 2 do
  local resource = page[i]
  local entry = resource ~= '' and decode(page[i + 1])
  if entry and entry.advanced >= cutoff then
    lowest = math.min(lowest, highest(entry))
  elseif entry and entry.claimed < cutoff and highest(entry) <= highest_allowed then
    -- A script is not rolled back. In this order, it can stop after any command.
    if highest(entry) > floor then
      floor = highest(entry)
      write_floor(floor)
    end
    redis.call('HDEL', FENCE, resource)
    forgotten = forgotten + math.min(entry.writer, 1) + math.min(entry.reader, 1)
  end
end
return { cursor, lowest, forgotten }
