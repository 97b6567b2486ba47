-- The queue of a name. It serves fairness only, and no promise rests on it.
--
-- The sorted set 'redfence:queue:NAME' has the waiters, by ticket. A waiter is alive while its key
-- 'redfence:waiter:ID' is, which it writes at each poll. That has these fields, parted by spaces:
--
--   written    when, by the node's clock, so that one from before a step back counts as dead
--   ticket     its place in every queue
--   callers    how many callers of its client it stands for
--   owner      the id of its latest take, which wake-ups and grants name
--   stands     until when that take stands, so that a release may grant it. If it does not, this
--              is 1 while its client listens for wake-ups, and else 0.
--   kind, permits, lease, proposal, slot, note    that take's terms
--   arrived, reserves, rival, blocker        for a waiter for several names; see `join`
--
-- Given    batch.lua, record.lua and holds.lua
-- Returns  the table `queue`
local batch, record, holds = ...
local sub, now = string.sub, batch.now
local namespace, name_at = batch.namespace, batch.prefix_length + 1
-- `renewed` has the owners whose records this batch has renewed, and so has voted for.
local queue, messages = {renewed = {}}, {}
local LIFE, LEAST_RESERVATION, RECENT = 3000, 100, 100
-- Takes stand this near the front, and so many behind the new holder are told that their turn is near.
local MOST_STANDING, NEAR = 256, 2
local FIRST_PAGE, PAGE, MOST_PAGES = 4, 64, 32

-- Something else in a queue's key must not fail the batch, so it counts as an empty queue.
local function on_queue(command, key, ...)
  local reply = redis.pcall(command, namespace .. 'queue:' .. sub(key, name_at), ...)
  return not (type(reply) == 'table' and reply.err) and reply
end

-- Sends a message to an owner's client. Returns how many heard it, or nil if an ACL denies that.
local function tell(owner, text)
  return tonumber(redis.pcall('PUBLISH', namespace .. 'wake:' .. sub(owner, 4, 23), text))
end

local function read(id, text)
  local written, ticket, callers, owner, stands, kind, permits, lease, proposal, slot, note,
    arrived, reserves, rival, blocker = string.match(text or '',
      '^(%d+) (%d+) (%d+) (%S*) (%d+) (%l) (%d+) (%d+) (%d+) (%d*) (%S*) (%d+) (%d+) (%S*) (.*)')
  return written and math.abs(now - written) <= LIFE and {
    id = id, lapses = written + LIFE, ticket = ticket + 0, callers = callers, owner = owner,
    stands = stands + 0 > now, listened = stands ~= '0' and written + 0,
    kind = kind, permits = permits, lease = lease, proposal = proposal,
    slot = slot, note = note, arrived = arrived + 0, reserves = reserves + 0, rival = rival, blocker = blocker,
  }
end

-- The waiters that this batch has read, by id, or false for the dead. One that waits for many names
-- is in many queues, and is read once.
local known = {}

local function look_up(ids)
  local unread, keys = {}, {}
  for _, id in ipairs(ids) do
    if known[id] == nil then
      unread[#unread + 1], keys[#keys + 1] = id, namespace .. 'waiter:' .. id
    end
  end
  for i, text in ipairs(keys[1] and redis.call('MGET', unpack(keys)) or {}) do
    known[unread[i]] = read(unread[i], text) or false
  end
end

local function forget(id)
  known[id] = false
  redis.call('DEL', namespace .. 'waiter:' .. id)
end

-- Calls `visit` with each live waiter from the front, or the place `from`, until it returns 'stop'.
-- The dead are removed on the way, and so is one for which it returns 'remove'.
local function walk(key, visit, from)
  local size = FIRST_PAGE
  from = from or 0
  for _ = 1, MOST_PAGES do
    local ids, gone, verdict = on_queue('ZRANGE', key, from, from + size - 1) or {}, {}, nil
    look_up(ids)
    for _, id in ipairs(ids) do
      verdict = not known[id] and 'remove' or visit(known[id])
      if verdict == 'stop' then
        break
      elseif verdict == 'remove' and batch.writes then
        gone[#gone + 1] = id
      end
    end
    if gone[1] then
      on_queue('ZREM', key, unpack(gone))
    end
    if verdict == 'stop' or #ids < size then
      return
    end
    from, size = from + size - #gone, PAGE
  end
end
queue.walk = walk

function queue.length(key)
  return on_queue('ZCARD', key) or 0
end

-- Whether a waiter keeps later ones from this key, and until when it will at most.
local function claims(waiter, key)
  if waiter.blocker == '' or waiter.blocker == key then
    return waiter.lapses
  end
  return waiter.reserves > now and math.min(waiter.reserves, waiter.lapses)
end

-- The rule of the queue. `line` sums up the waiters that are ahead: readers may pass readers, and a
-- take may pass waiters for permits if it leaves one for each.
local function may_pass(line, key, terms)
  return line.count == 0 or line.kind == terms.kind
    and (terms.kind == 's' or terms.kind == 'p' and holds.groups().count_free(key, terms) > line.count)
end

local function add(line, waiter)
  line.kind = (line.count == 0 or line.kind == waiter.kind) and waiter.kind
  line.count = line.count + 1
end

-- The waiter that the op must let go first, if any, and in how many milliseconds one of those ahead
-- lapses. An op with no ticket comes after everybody.
function queue.first_ahead(key, op, id, ticket)
  local line, first, lapses = {count = 0}, nil, math.huge
  walk(key, function(waiter)
    if ticket and (waiter.ticket > ticket + 0 or waiter.ticket == ticket + 0 and waiter.id >= id) then
      return 'stop'
    elseif op.kind == 'p' and line.count == FIRST_PAGE - 1 then
      -- The rest are counted unread, or each take would cost as much as there are free permits.
      line.count = ticket and on_queue('ZADD', key, ticket, id) and on_queue('ZRANK', key, id) or queue.length(key)
      first = not may_pass(line, key, op) and waiter.id or nil
      return 'stop'
    end
    local claim = waiter.id ~= id and claims(waiter, key)
    if claim and line.count == 0 and waiter.listened and now - waiter.listened > RECENT and tell(waiter.owner, '') == 0 then
      -- Its client has gone. Waiters that are killed one after another would keep a free lock idle.
      return 'remove'
    elseif claim then
      add(line, waiter)
      lapses = math.min(lapses, claim)
      first = not may_pass(line, key, op) and waiter.id or nil
    end
    return first and 'stop'
  end)
  return first, first and lapses - now
end

-- Puts a waiter into the queues of the op's keys. Returns how many are ahead of it for `blocker`, the
-- key that it was refused, whether its take stands, and whether it has given up a claim to a key.
-- `take` has id, ticket, callers, owner, proposal, and for how many milliseconds it would `stand`.
--
-- A waiter for several names keeps its place for the blocker. If it kept the others too, one long
-- hold would stop them all; if it never did, it could starve. So whenever it meets a new `rival`, it
-- reserves the others for as long again as it has waited.
function queue.join(op, take, blocker, rival)
  for i = op.first, op.last do
    on_queue('ZADD', KEYS[i], take.ticket, take.id)
    on_queue('PEXPIRE', KEYS[i], LIFE)
  end
  batch.has_queues = true
  local ahead, reservation, gives_way = on_queue('ZRANK', blocker, take.id) or 0, '0 0  ', false
  if op.last > op.first then
    look_up({take.id})
    local before = known[take.id] or {arrived = now}
    -- A take that is given back has met nobody, so the waiter's blocker and reservation stay.
    if rival == '' and before.rival then
      rival, blocker = before.rival, before.blocker
    end
    rival = string.gsub(rival, '%s', '')
    local reserves = before.rival == rival and before.reserves
      or now + math.max(now - before.arrived, LEAST_RESERVATION)
    gives_way = reserves <= now
    reservation = before.arrived .. ' ' .. reserves .. ' ' .. rival .. ' ' .. blocker
  end
  local stands = op.last == op.first and take.stand + 0 > 0 and ahead < MOST_STANDING + op.permits
  local listens = take.stand + 0 > 0 or take.owner ~= '' and (tell(take.owner, '') or 0) > 0
  known[take.id] = nil
  redis.call('SET', namespace .. 'waiter:' .. take.id, table.concat({
    now, take.ticket, take.callers, take.owner, stands and now + take.stand or listens and 1 or 0, op.kind, op.permits,
    op.lease, take.proposal, ARGV[op.first + 2], op.note, reservation,
  }, ' '), 'PX', LIFE)
  return ahead, stands, gives_way
end

function queue.leave(op, id)
  for i = op.first, op.last do
    on_queue('ZREM', KEYS[i], id)
  end
  forget(id)
end

local function send(waiter, text, granted_key)
  if waiter.owner ~= '' then
    messages[#messages + 1] = {waiter = waiter, text = waiter.owner .. text, granted_key = granted_key}
  end
end

-- An ACL may deny the channels. Nobody would then hear of a grant, so the waiters are left to poll.
local grants
local function may_grant()
  if grants == nil then
    grants = batch.serves and not batch.full and type(redis.pcall('PUBLISH', namespace .. 'wake:', '')) ~= 'table'
  end
  return grants
end

-- Lets in the waiters that can have the key now: by a grant if their takes stand, and else by a
-- wake-up. `cause` may have these fields:
--
--   quiet        a waiter that needs no wake-up
--   loser        a waiter that has given back a partial grant. Only those ahead of it can have been
--                kept out by that, and no reader by a reader. Waking others would never end.
--   terms        those of the op, and `freed` is the record of a hold that it has ended
--   tells_first  the first waiter is woken even if it cannot come in, to learn of a minimum hold
function queue.serve(key, cause)
  local line, near, has_let_in, from, start = {count = 0}, nil, false, 0, 0
  if cause.loser and cause.terms.kind == 'p' then
    -- It was let in only with a permit to spare for each waiter ahead, and it tries again by itself.
    return
  elseif cause.terms and cause.terms.kind == 'p' and sub(batch.heads[key] or '', 1, 1) == 'p' then
    -- The waiters for the permits that were free before have been woken already.
    from = holds.groups().count_free(key, cause.terms) - 1
    from = from > FIRST_PAGE and from or 0
    line.count, line.kind = from, 'p'
    -- The nodes may differ in which other permits are free.
    start = cause.freed and record.read(cause.freed).place or 0
  end
  walk(key, function(waiter)
    if waiter.id == cause.loser then
      return 'stop'
    elseif not claims(waiter, key) then
      return
    elseif cause.loser and cause.terms.kind == 's' and waiter.kind == 's' then
      return add(line, waiter)
    end
    if not near and (not may_pass(line, key, waiter) or not holds.admits(key, waiter)) then
      if cause.tells_first then
        send(waiter, '')
      end
      near = has_let_in and NEAR or 0
    end
    if near then
      near = near - 1
      if near >= 0 and not waiter.stands and waiter.blocker == '' and waiter.id ~= cause.quiet then
        send(waiter, '')
      end
      return near <= 0 and 'stop'
    end
    if waiter.stands and waiter.lease + 0 <= batch.limit and may_grant() then
      -- A take that has won elsewhere may be here already, by a repair. A grant could shorten that lease.
      if not holds.find(key, waiter.owner) then
        local offer, permit = holds.grant({key}, {[3] = waiter.slot}, 1, 1, waiter, waiter.owner, waiter.proposal, start)
        send(waiter, table.concat({'', batch.incarnation, batch.revision, offer, permit}, ' '), key)
      end
      forget(waiter.id)
      has_let_in = true
      return 'remove'
    end
    if waiter.id ~= cause.quiet and (waiter.blocker == '' or waiter.blocker == key) then
      send(waiter, '')
      has_let_in = true
    end
    add(line, waiter)
  end, from)
end

-- Publishes the wake-ups and grants so far. Returns whether it took back a grant that reached nobody.
function queue.publish()
  local pending, took_back = messages, false
  messages = {}
  for _, message in ipairs(pending) do
    local owner, key = message.waiter.owner, message.granted_key
    local text = (tell(owner, message.text) or 0) == 0 and key and not queue.renewed[owner]
      and holds.find(key, owner)
    if text then
      holds.finish(key, owner, text, 0)
      queue.serve(key, {})
      took_back = true
    end
  end
  return took_back
end

return queue
