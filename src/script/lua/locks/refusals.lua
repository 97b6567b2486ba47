-- Refusing a take: finding what is in its way, and saying so.
--
-- Given    batch.lua, record.lua, holds.lua, and `queues`, which returns queue.lua
-- Returns  the table `refusals`. `op` below is as main.lua describes it.
local batch, record, holds, queues = ...
local refusals = {}

-- Shows the client a record that is in the op's way, so that it can watch the lease run out.
-- Most of a leader's value is left out.
function refusals.report(op, key, text)
  op.reported = text
  batch.reply[#batch.reply + 1] = {op.position, 'record', key, string.sub(text, 1, 1024)}
end

-- For a key that does not admit the op: who has it, for how many milliseconds by the node's clock
-- (nil if for ever), and since when. It reports the records that the client should watch.
function refusals.holder(key, op)
  local head, value = batch.heads[key], batch.values[key]
  if head and not holds.is_group(head) then
    local r = record.read(head) or {owner = head, ends = batch.now, since = 0}
    refusals.report(op, key, head)
    return r.owner, r.ends - batch.now, r.since + 0
  end
  local group = head and holds.groups().value_of(head)
  if head and (not value or value == group) then
    local needs_one = op.kind == 'p' and group == holds.groups().value(op)
    return group, holds.groups().look_over(key, needs_one, op, refusals.report), 0
  end
  local left = redis.call('PTTL', key)
  return string.sub(value, 1, 64), left >= 0 and left or nil, 0
end

-- What is in the way of a take: the key, who has it or waits for it, and for how many milliseconds.
-- Of several holds it is the oldest, so that a waiter meets the same rival at each poll.
local function obstacle(op, waiter)
  local blocker, rival, left, oldest
  for i = op.first, op.last do
    if not holds.admits(KEYS[i], op) then
      local holder, millis, since = refusals.holder(KEYS[i], op)
      if not rival or since < oldest then
        blocker, rival, left, oldest = KEYS[i], holder, millis, since
      end
    end
  end
  if rival then
    return 'held', blocker, rival, left
  end
  for i = op.first, op.last do
    rival, left = queues().first_ahead(KEYS[i], op, waiter and waiter.id, waiter and waiter.ticket)
    if rival then
      return 'queued', KEYS[i], rival, left
    end
  end
end

-- Returns nothing if the take may be granted. Otherwise a `waiter` joins the queues, and the report is
-- {'held' or 'queued', by whom, for how many milliseconds or '' for ever, how many wait ahead, 1 if the
-- take stands, the holder's client record}.
function refusals.refuse(op, waiter)
  local why, blocker, rival, left = obstacle(op, waiter)
  if not why then
    return
  end
  local ahead, stands, gives_way = why == 'queued' and 1 or 0, false, false
  if waiter and not batch.full then
    ahead, stands, gives_way = queues().join(op, waiter, blocker, rival)
    -- A waiter for several names may just have stopped keeping the others from these.
    for i = op.first, gives_way and op.last or 0 do
      queues().serve(KEYS[i], {quiet = waiter.id})
    end
  end
  local holder = why == 'held' and (#rival == 35 and rival or op.reported)
  local client = holder and batch.namespace .. 'client:' .. string.sub(holder, 4, 23)
  client = client and redis.pcall('HMGET', client, 'host', 'pid', 'version', 'started', 'label')
  return {why, rival, left or '', ahead, stands and 1 or 0, client and not client.err and client or {}}
end

return refusals
