-- An operator's verbs. They read keys that anybody may have written, so each reply is bounded.
--
-- field    most      how many holders to report, or keys to walk
--          cursor    where SCAN goes on, and
--          pattern   what it matches

FIELDS.most, FIELDS.cursor, FIELDS.pattern = true, true, true

local inspection = {RECORD_END = '2047', LEADER_END = '4199'}

-- The start of a string, or '' for a key that is missing, of another type, or denied.
function inspection.start_of(key, last)
  local text = redis.pcall('GETRANGE', key, '0', last)
  return type(text) == 'string' and text or ''
end

function inspection.is_owner(value)
  return value and #value == 35 and find(value, '^rf:%x+$')
end

function inspection.is_ours(value)
  return value == SHARED or permits.are_in(value) or inspection.is_owner(value)
end

-- The sorted set of the key's holders, if it has several, and the steps of a score in a millisecond.
-- Those of a permit's score are its number.
function inspection.holder_set(key, value)
  if value == SHARED then
    return readers_of(key), 1
  elseif permits.are_in(value) then
    return permits.holders(key), permits.MOST_PERMITS
  end
end

-- How many hold the key, and up to `most` of them as {owner, milliseconds left, permit or -1}.
function inspection.holders(key, value, most)
  local set, steps = inspection.holder_set(key, value)
  if not set then
    local holders = inspection.is_owner(value) and {{value, call('PTTL', key), -1}} or {}
    return #holders, holders
  end
  local found, holders = call('ZREVRANGE', set, '0', digits(most - 1), 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    local score = math.min(tonumber(found[i + 1]), 2 ^ 53)
    local left = math.floor(score / steps) - now_ms
    if left > 0 and inspection.is_owner(found[i]) then
      holders[#holders + 1] = {found[i], left, steps > 1 and score % steps or -1}
    end
  end
  return tail.count_above(set, (now_ms + 1) * steps - 1), holders
end

-- Reports {'seen', the key's PTTL, its value, how many hold it, how many wait, the holders, the
-- leader's record or ''}. Each client's first holder has the client's record appended, the others ''.
function others.inspect(op)
  local key = op.keys[1]
  local value, queue = value_of(key), read_queue(key, op)
  local count, holders = inspection.holders(key, value, tonumber(op.most))
  local reported = {}
  for _, holder in ipairs(holders) do
    local record = namespace .. 'client:' .. sub(holder[1], 4, 23)
    holder[4] = reported[record] and '' or inspection.start_of(record, inspection.RECORD_END)
    reported[record] = true
  end
  local leader = inspection.start_of(leader_key(key), inspection.LEADER_END)
  local waiters = #queue + tail.count(queue.name)
  return {'seen', call('PTTL', key), sub(value or '', 1, 256), count, waiters, holders, leader}
end

-- One step of a walk over the node's keys. Reports {'names', the next cursor, the names of those
-- that hold a lock's value}, or {'denied', the error}.
function others.scan(op)
  local step = redis.pcall('SCAN', op.cursor, 'MATCH', op.pattern, 'COUNT', op.most, 'TYPE', 'string')
  if step.err then
    return {'denied', step.err}
  end
  local names = {}
  for _, key in ipairs(step[2]) do
    if #key < name_at + 1024 and inspection.is_ours(inspection.start_of(key, '35')) then
      names[#names + 1] = sub(key, name_at)
    end
  end
  return {'names', step[1], names}
end

function others.holds(op)
  local value = value_of(op.keys[1])
  local set, steps = inspection.holder_set(op.keys[1], value)
  local score = set and tonumber(call('ZSCORE', set, op.owner) or 0)
  if value ~= op.owner and not (score and math.floor(score / steps) > now_ms) then
    return {value and 'other' or 'free'}
  end
end

-- Ends every hold of the key.
function others.unlock(op)
  local key = op.keys[1]
  local value = value_of(key)
  if not inspection.is_ours(value) then
    return {value and 'other' or 'free'}
  end
  call('DEL', key, readers_of(key), permits.holders(key))
  end_leadership(key, value)
  wake(read_queue(key, op), true, op)
end

-- Ends the hold of the op's owner alone.
function others.evict(op)
  local refusal, value = others.holds(op), value_of(op.keys[1])
  if refusal or value == op.owner then
    return refusal or others.unlock(op)
  end
  op.mode = value == SHARED and shared or permit
  return others.release(op)
end
