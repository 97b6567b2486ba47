-- Runs each group of the batch, by a fast path if its signature has one. state.lua has the format.

-- The position of the latest op, and the places in KEYS and ARGV of its last key and last field.
local position, key_at, at = 0, 1, 1

while ARGV[at + 1] do
  local signature, count = ARGV[at + 1], tonumber(ARGV[at + 2])
  at = at + 2

  local run_all, width
  if signature == 'release: owner' then
    run_all, width = release_all, 1
  elseif signature == 'take: owner lease proposal slots' and serving then
    run_all, width = take_all, 4
  elseif signature == 'renew: owner lease' and serving and redis.REDIS_VERSION_NUM then
    run_all, width = renew_all, 2
  end

  if run_all then
    run_all(signature, count, position, key_at, at)
    position, key_at, at = position + count, key_at + count, at + count * width
  else
    for _ = 1, count do
      local done
      position = position + 1
      -- single.lua has tried the op of a batch with one key.
      if #KEYS > 2 then
        done, width = run_single(signature, position, KEYS[key_at + 1], at)
      end
      if done then
        ran, key_at, at = ran + 1, key_at + 1, at + width
      else
        key_at, at = general(signature, position, key_at + 1, at + 1)
      end
    end
  end
end

reply[1] = ran
return (reply[2] > 0 or reply[3] > 0 or reply[4]) and reply or ran
