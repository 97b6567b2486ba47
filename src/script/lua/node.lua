-- The node script: reads a node's state, and changes it as the client asks. It decides nothing.
-- Each change names what the client saw, and is skipped if that has changed since.
--
-- KEYS   the node's hash, the client's record, and the list of recent clients
-- ARGV   pairs of a name and a value, all optional:
--
--   writes                  given unless the client only looks
--   replace                 the incarnation to replace, or '' for a blank node, by...
--     fresh, run, promotion, database
--   incarnation             the one for which the next two lines are meant
--     began, watched        the client has watched so many milliseconds of the quarantine from that tick
--     announce              the quarantine that the client's own leases need
--   revision                the one for which these are meant, on that incarnation
--     membership, limit, floor, state, seat
--   client, host, pid, version, started, label, life     the client's record, and how long it lasts
--   sweep                   the client offers to sweep, if nobody has for so many milliseconds
--   clients                 given to list the recent clients
--
-- Reply  {'not a hash'}, or pairs of a name and a value: the fields in FIELDS, and `time`, `scripts`,
--        `write_error`, `sweep` and `clients`
local call, node = redis.call, KEYS[1]
local FIELDS = {
  'format', 'incarnation', 'run', 'promotion', 'database', 'tick', 'top', 'floor', 'revision',
  'membership', 'limit', 'state', 'seat', 'began', 'began_at', 'watched', 'watched_tick', 'announced',
  'serving_at', 'swept_at',
}
local MOST_CLIENTS = 8

local ask, stored, changes, reply = {}, {}, {}, {}
for i = 1, #ARGV, 2 do
  ask[ARGV[i]] = ARGV[i + 1]
end

local found = redis.pcall('HMGET', node, unpack(FIELDS))
if found.err then
  return string.find(found.err, 'WRONGTYPE', 1, true) and {'not a hash'} or found
end
for i, field in ipairs(FIELDS) do
  stored[field] = found[i] or nil
end
if not stored.format and call('EXISTS', node) == 1 then
  return {'not a hash'}
end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function set(field, value)
  stored[field] = value
  changes[#changes + 1] = field
  changes[#changes + 1] = value
end

local function raise(field, value)
  if value and value + 0 > (stored[field] or 0) + 0 then
    set(field, value)
  end
end

local function add_to_reply(name, value)
  reply[#reply + 1] = name
  reply[#reply + 1] = value
end

local function begin_quarantine()
  set('began', stored.tick)
  set('began_at', now)
  set('watched', '0')
  set('watched_tick', '0')
end

-- A new incarnation has no records, since they may be from before later grants. It keeps what
-- cannot mislead: the membership, which only grows, and the highest counter, as a floor.
local function replace_incarnation()
  local old = stored
  call('UNLINK', node)
  stored = {}
  for field, value in pairs({
    format = '2', incarnation = ask.fresh, run = ask.run, promotion = ask.promotion, tick = '1',
    database = ask.database, state = 'unseated', revision = '0', membership = old.membership,
    seat = old.seat, floor = old.floor,
  }) do
    set(field, value)
  end
  raise('floor', old.top and string.format('%.0f', old.top + 1))
  begin_quarantine()
end

local function store_membership()
  if ask.state and ask.state ~= stored.state then
    -- A node that never sat out has no holders to wait for, and counts as having served for long.
    set('serving_at', stored.state == 'seated' and now or '0')
    set('state', ask.state)
    set('seat', ask.seat)
    begin_quarantine()
  end
  set('membership', ask.membership)
  set('limit', ask.limit)
  set('revision', stored.revision + 1)
  raise('floor', ask.floor)
end

local function store_client()
  call('HSET', KEYS[2], 'host', ask.host, 'pid', ask.pid, 'version', ask.version, 'started',
    ask.started ~= '' and string.format('%.0f', clock[1] * 1000000 + clock[2] - ask.started) or '', 'label', ask.label)
  call('PEXPIRE', KEYS[2], ask.life)
  call('ZADD', KEYS[3], now, ask.client)
  call('PEXPIRE', KEYS[3], math.max(ask.life + 0, call('PTTL', KEYS[3])))
  for _, id in ipairs(call('ZRANGE', KEYS[3], 0, -MOST_CLIENTS - 1)) do
    call('ZREM', KEYS[3], id)
  end
end

if ask.writes and (stored.format or '2') == '2' then
  -- Redis refuses a script for lack of memory only at its first write, which is this one.
  local tick = stored.incarnation and redis.pcall('HINCRBY', node, 'tick', '1')
  if type(tick) == 'table' then
    add_to_reply('write_error', tick.err)
    call('HDEL', node, '')
    tick = call('HINCRBY', node, 'tick', '1')
  end
  stored.tick = tick
  if ask.replace == (stored.incarnation or '') then
    replace_incarnation()
  end
  if stored.incarnation and ask.incarnation == stored.incarnation then
    if ask.began == tostring(stored.began) and ask.watched + 0 > stored.watched + 0 then
      set('watched', ask.watched)
      set('watched_tick', stored.tick)
    end
    raise('announced', ask.announce)
    if ask.revision == tostring(stored.revision) then
      store_membership()
    end
  end
  if stored.incarnation and ask.sweep and math.abs(now - (stored.swept_at or 0)) >= ask.sweep + 0 then
    set('swept_at', now)
    add_to_reply('sweep', '1')
  end
  if changes[1] then
    call('HSET', node, unpack(changes))
  end
  if stored.incarnation and ask.client then
    store_client()
  end
end

for _, field in ipairs(FIELDS) do
  if stored[field] then
    add_to_reply(field, tostring(stored[field]))
  end
end
add_to_reply('time', string.format('%.0f', clock[1] * 1000000 + clock[2]))
-- Before Redis 7 a server can save its scripts with its data.
add_to_reply('scripts', redis.REDIS_VERSION_NUM and 'volatile' or 'saved')

if ask.clients then
  local clients = {}
  for _, id in ipairs(call('ZRANGE', KEYS[3], -MOST_CLIENTS, -1)) do
    local key = string.sub(node, 1, -5) .. 'client:' .. id
    clients[#clients + 1] = {id, unpack(call('HMGET', key, 'host', 'pid', 'version', 'started', 'label'))}
  end
  add_to_reply('clients', clients)
end
return reply
