-- Runs the ops that the earlier files have left, each by a fast path if its signature has one.

-- Building the functions of ops.lua, and of the files that it rests on, costs more than a fast path does.
local run_op
local function general(signature, position, key_at, at)
  run_op = run_op or load_ops()
  return run_op(signature, position, key_at, at)
end

-- The position of the latest op, and the places in KEYS and ARGV of its last key and last field.
local position, key_at, at = 0, 1, 1

while ARGV[at + 1] do
  local signature, count = ARGV[at + 1], tonumber(ARGV[at + 2])
  at = at + 2
  -- Plain renewals share one read. PEXPIRE with GT never shortens a key's life, and needs Redis 7.
  local values = signature == 'renew: owner lease' and serving and redis.REDIS_VERSION_NUM
    and call('MGET', unpack(KEYS, key_at + 1, key_at + count))

  for i = 1, count do
    local key, done, width = KEYS[key_at + 1], false, 0
    position = position + 1
    if position <= bulk and not odd[position] then
      done, width = true, position <= releases and 1 or 4
    elseif values then
      done, width = values[i] == ARGV[at + 1] and redis.pcall('PEXPIRE', key, ARGV[at + 2], 'GT') == 1, 2
    elseif #KEYS > 2 then
      -- single.lua has tried the op of a batch with one key.
      done, width = run_single(signature, position, key, at)
    end
    if done then
      key_at, at = key_at + 1, at + width
    else
      key_at, at = general(signature, position, key_at + 1, at + 1)
    end
  end
end

reply[1] = position
return (reply[2] > 0 or reply[3] > 0 or reply[4]) and reply or position
