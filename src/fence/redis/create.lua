-- Creates the fence, with the tokens of any fence of format 1, a page of them at each call.
--
-- KEYS   the fence, then the keys of format 1:
--          writers, readers  sorted sets: resource -> highest token
--          floor             the highest token that pruning has forgotten
--          claims            a hash, which may lack a resource or be behind:
--                            resource -> 'claimed advanced highest floor'
-- Reply  1 once the fence exists, and 0 if this must be called again
--
-- A script is not rolled back. This one can stop after any command, and be called again.
local WRITERS, READERS, OLD_FLOOR, CLAIMS = KEYS[2], KEYS[3], KEYS[4], KEYS[5]
if floor then
  return 1
end

-- Format 1 has a second floor, which binds even the resources that it remembers. That is the floor
-- itself, unless the floor's text has a leading zero: then it is in the hash.
local text = redis.call('GET', OLD_FLOOR) or '0'
local old_floor, floor_for_all = string.match(text, '^retired (%S+) (%S+)$')
if not old_floor then
  old_floor, floor_for_all = text, string.find(text, '^0.') and redis.call('HGET', CLAIMS, '') or text
  -- This is no number, so every script of format 1 fails from now on. It would find no tokens.
  redis.call('SET', OLD_FLOOR, string.format('retired %s %s', old_floor, floor_for_all))
end

local function converted(resource)
  local claimed, advanced, timed_token, own_floor =
    string.match(redis.call('HGET', CLAIMS, resource) or '', '^(%S+) (%S+) (%S+) (%S+)$')
  local entry = {
    writer = tonumber(redis.call('ZSCORE', WRITERS, resource) or 0),
    reader = tonumber(redis.call('ZSCORE', READERS, resource) or 0),
    floor = math.max(tonumber(own_floor or old_floor), tonumber(floor_for_all)),
    claimed = now, advanced = now,
  }
  if tonumber(timed_token or -1) >= highest(entry) then
    entry.claimed, entry.advanced = tonumber(claimed), tonumber(advanced)
  end
  return entry
end

for _, set in ipairs({ WRITERS, READERS }) do
  local page = redis.call('ZRANGE', set, 0, 499)
  for _, resource in ipairs(page) do
    if not redis.call('HGET', FENCE, resource) then
      redis.call('HSET', FENCE, resource, encode(converted(resource)))
    end
    redis.call('ZREM', WRITERS, resource)
    redis.call('ZREM', READERS, resource)
    redis.call('HDEL', CLAIMS, resource)
  end
  if #page > 0 then
    return 0
  end
end
redis.call('DEL', CLAIMS)
write_floor(tonumber(old_floor))
return 1
