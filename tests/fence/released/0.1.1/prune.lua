-- Forgets the idle resources in one page of the records, after raising the floor to their tokens.
--
-- ARGV   cursor, age in microseconds, the highest that the floor may become, the most tokens to forget
-- Reply  {the next cursor, or 0 if no more may be forgotten; how many tokens were}
local cutoff, highest_allowed, most = now - ARGV[2], math.max(tonumber(ARGV[3]), floor), tonumber(ARGV[4])
local page = redis.call('HSCAN', CLAIMS, ARGV[1], 'COUNT', 500)

local forgotten = 0
for i = 1, #page[2], 2 do
  local resource = page[2][i]
  local record, writer, reader = record_of(resource), tokens_of(resource)
  local highest = math.max(writer, reader)
  -- A token above the record's was claimed since the survey, by a client of 0.1.0.
  if record and record.claimed < cutoff and highest <= math.min(record.highest, highest_allowed) then
    if forgotten + math.min(writer, 1) + math.min(reader, 1) > most then
      return { '0', forgotten }
    end
    -- A script is not rolled back. In this order, it can stop after any command.
    floor = math.max(floor, highest)
    redis.call('HSET', CLAIMS, '', digits(common_floor))
    redis.call('SET', FLOOR, string.format('0%.0f', floor))
    redis.call('HDEL', CLAIMS, resource)
    forgotten = forgotten + redis.call('ZREM', WRITERS, resource) + redis.call('ZREM', READERS, resource)
  end
end
return { page[1], forgotten }
