-- A batch that is one take or one release of a name without a queue ends here, on the terms of
-- handover.lua. It comes first, since building the other files' functions adds half to such a call.

if #KEYS == 2 then
  local signature, key, owner = ARGV[2], KEYS[2], ARGV[4]
  if signature == 'take: owner lease proposal slots' and #ARGV == 7 and serving then
    local found = redis.pcall('MGET', namespace .. 'queue:' .. sub(key, name_at))
    local set = not (found[1] or found.err) and redis.pcall('SET', key, owner, 'NX', 'PX', ARGV[5])
    if set and not set.err then
      -- As in bulk.lua, nothing that can fail lies between the two writes of the mark.
      local mark = call('BITFIELD', marker, 'SET', 'i64', ARGV[7], ARGV[6])[1]
      if mark < tonumber(ARGV[6]) then
        return 1
      end
      call('BITFIELD', marker, 'SET', 'i64', ARGV[7], digits(mark + 1))
      return {1, 0, 0, {1, 'offer', mark + 1}}
    end
  elseif signature == 'release: owner' and #ARGV == 4 and ARGV[1] == '' then
    local found = redis.pcall('MGET', namespace .. 'queue:' .. sub(key, name_at), key)
    if found[2] == owner and not found[1] then
      call('DEL', key)
      return 1
    end
  end
end

