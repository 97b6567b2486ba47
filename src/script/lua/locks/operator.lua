-- The verbs of operators and observers. Anybody with access may have written what they read, so
-- each reply is bounded. Each gets the op, as main.lua describes it, and its own arguments.
--
-- Given    batch.lua, record.lua, holds.lua and takes.lua
-- Returns  the verbs
local batch, record, holds, takes = ...
local sub, values = string.sub, batch.values
local namespace, name_at = batch.namespace, batch.prefix_length + 1
local operator = {}

-- The texts of up to `most` of the key's records, and how many it has.
local function records_of(key, most)
  local head = batch.heads[key]
  if head and holds.is_group(head) then
    return holds.groups().records(key, most)
  end
  return {head or nil}, head and 1 or 0
end

-- The key prefix of the clients that hold this key, if that is not the caller's.
local function other_prefix(key)
  local is_unexplained = values[key] and sub(values[key], 1, 3) == 'rf:' and not batch.heads[key]
  for length = 0, is_unexplained and #key - 1 or -1 do
    if type(redis.pcall('HGET', sub(key, 1, length) .. 'redfence:node', '@' .. key)) == 'string' then
      return sub(key, 1, length)
    end
  end
end

-- Reports {'seen', the key's PTTL, its value, how many hold it, up to `most` of their records, how
-- many places the queue has, up to `most` waiters as {id, ticket, callers, what tells its lock
-- from its client's others}, the records of all their clients as {id, host, pid, version, started, label},
-- and {another prefix that the key is held under}}.
function operator.inspect(op, most)
  local key, waiters, clients, known = KEYS[op.first], {}, {}, {}
  local function add_client(id)
    local fields = not known[id]
      and redis.pcall('HMGET', namespace .. 'client:' .. id, 'host', 'pid', 'version', 'started', 'label')
    known[id] = true
    if fields and not fields.err then
      for i, text in ipairs(fields) do
        fields[i] = sub(text or '', 1, 256)
      end
      clients[#clients + 1] = {id, unpack(fields)}
    end
  end
  local texts, count = records_of(key, most + 0)
  for i, text in ipairs(texts) do
    texts[i] = sub(text, 1, count == 1 and 6000 or 1024)
    add_client(sub(text, 4, 23))
  end
  local places = 0
  if batch.has_queues then
    takes.queues().walk(key, function(waiter)
      waiters[#waiters + 1] = {waiter.id, waiter.ticket, waiter.callers + 0, waiter.blocker == '' and waiter.kind or waiter.id}
      add_client(sub(waiter.id, 1, 20))
      return #waiters >= most + 0 and 'stop'
    end)
    places = #waiters < most + 0 and #waiters or takes.queues().length(key)
  end
  local value, left = sub(values[key] or '', 1, 256), redis.call('PTTL', key)
  return {'seen', left, value, count, texts, places, waiters, clients, {other_prefix(key)}}
end

-- One step of a walk over the held names whose fields match `pattern`. With `ranks` above 0 it keeps
-- only so many that are held longest, and so many with the longest queues.
-- Reports {'names', where to go on, {name, milliseconds held, places in its queue}...}.
function operator.scan(_, cursor, pattern, count, ranks)
  local step, found = redis.call('HSCAN', KEYS[1], cursor, 'MATCH', pattern, 'COUNT', count), {}
  ranks = ranks + 0
  for i = 1, #step[2], 2 do
    local key, text = sub(step[2][i], 2), step[2][i + 1]
    local entry = {sub(key, name_at), 0, 0}
    if ranks > 0 then
      batch.heads[key] = text
      local r = record.read(records_of(key, 1)[1])
      entry[2], entry[3] = r and math.max(batch.now - r.since, 0) or 0, takes.queues().length(key)
    end
    found[#found + 1] = entry
  end
  if ranks == 0 then
    return {'names', step[1], found}
  end
  local ranked = {}
  for by = 2, 3 do
    table.sort(found, function(a, b) return a[by] > b[by] end)
    for i = 1, math.min(ranks, #found) do
      ranked[#ranked + 1] = found[i]
    end
  end
  return {'names', step[1], ranked}
end

-- Acts on the holds of the key, or with an `owner` on that one's alone: 'end' ends them at once,
-- 'revoke' makes their renewals fail, and 'look' changes nothing.
-- Reports {'free'} or {'other'} if there are none, or {'prefix', the one that the key is held under}.
function operator.unlock(op, action, owner)
  local key = KEYS[op.first]
  local texts = owner == '' and records_of(key, math.huge) or {holds.find(key, owner) or nil}
  local prefix, value = other_prefix(key), values[key]
  local is_leftover = value and sub(value, 1, 3) == 'rf:' and (owner == '' or owner == value)
  if prefix then
    return {'prefix', prefix}
  elseif not (texts[1] or is_leftover) then
    return {(value or batch.heads[key]) and 'other' or 'free'}
  end
  for _, text in ipairs(texts) do
    local r = record.read(text)
    if action == 'end' and r then
      holds.finish(key, r.owner, text, 0)
    elseif action == 'end' then
      batch.heads[key] = false
      batch.set('@' .. key, false)
    elseif action == 'revoke' and r and r.state == 'held' then
      r.state = 'revoked'
      holds.store(key, r.owner, r.kind, record.write(r))
    end
  end
  if action == 'end' then
    if is_leftover then
      batch.delete_key(key, value)
    end
    takes.serve(key)
  end
end

-- Reports {'leader', its token, the milliseconds that it has left, its value}, or {'free'}.
function operator.observe(op)
  local r = record.read(batch.heads[KEYS[op.first]] or '')
  if not r or r.value == '' or r.ends + 0 <= batch.now or (values[KEYS[op.first]] or r.owner) ~= r.owner then
    return {'free'}
  end
  return {'leader', r.token, r.ends - batch.now, sub(r.value, 2, 4097)}
end

return operator
