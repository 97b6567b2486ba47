-- The views of the clients that take locks. marker.lua follows this file, and calls `update_views`
-- and `update_seal`.
--
-- The key has a line for each view: when the registrations of its unnamed clients lapse, the named
-- ones as ID:LAPSE parted by commas, and the view, which only clients read. Times are milliseconds.

local MOST_VIEWS, MOST_NAMED = 64, 8
-- By how much a registration outlasts its max_ttl, as proto/views has it.
local SPARE = 10000

local function whole(number)
  return string.format('%.0f', number)
end

-- The views that are live at `now`, leaving out `client`. Nil if a line is not redfence's.
local function parse_views(stored, now, client)
  local views = {}
  for line in string.gmatch(stored, '[^\n]+') do
    local unnamed, list, text, max_ttl = string.match(line, '^(%d+) (%S*) ((%d+) .+)$')
    if not text then
      return nil
    end
    -- A clock that was set back would otherwise keep a view for as much longer.
    local latest = now + math.floor(tonumber(max_ttl) / 1000) + SPARE
    local view = {text = text, unnamed = math.min(tonumber(unnamed), latest), named = {}}
    view.lapses = view.unnamed
    for id, lapses in string.gmatch(list, '(%x+):(%d+)') do
      lapses = math.min(tonumber(lapses), latest)
      if id ~= client and lapses > now then
        table.insert(view.named, {id = id, lapses = lapses})
        view.lapses = math.max(view.lapses, lapses)
      end
    end
    if view.lapses > now then
      table.insert(views, view)
    end
  end
  return views
end

-- Adds `client` to the view `text`, and stores all. Returns what went wrong, or ''.
local function register(key, views, now, client, text, life)
  local own
  for _, view in ipairs(views) do
    own = view.text == text and view or own
  end
  if not own then
    -- No live view makes room, as leases may rest on it.
    if #views >= MOST_VIEWS then
      return 'full'
    end
    own = {text = text, unnamed = 0, named = {}, lapses = 0}
    table.insert(views, own)
  end
  table.insert(own.named, 1, {id = client, lapses = now + life})
  own.lapses = math.max(own.lapses, now + life)
  if #own.named > MOST_NAMED then
    own.unnamed = math.max(own.unnamed, table.remove(own.named).lapses)
  end

  local lines, last = {}, 0
  for i, view in ipairs(views) do
    local named = {}
    for j, it in ipairs(view.named) do
      named[j] = it.id .. ':' .. whole(it.lapses)
    end
    lines[i] = whole(view.unnamed) .. ' ' .. table.concat(named, ',') .. ' ' .. view.text
    last = math.max(last, view.lapses)
  end
  local value, left = table.concat(lines, '\n'), whole(last - now)
  local written = redis.pcall('SET', key, value, 'PX', left)
  if written.err and string.find(written.err, 'OOM', 1, true) then
    -- A full node still renews locks. It allows PEXPIRE, and any write in a script that has made one.
    redis.pcall('PEXPIRE', key, left)
    written = redis.pcall('SET', key, value, 'PX', left)
  end
  return written.err or ''
end

-- Registers the view `text`, unless that is ''. Returns {what went wrong or '', view...}, where a
-- view is {its text, the milliseconds left, and if `with_clients` each named one's id and record}.
local function update_views(namespace, now, client, text, life, with_clients)
  local key = namespace .. 'views'
  local stored = redis.pcall('GETRANGE', key, '0', '-1')
  if type(stored) == 'table' then
    return {string.find(stored.err, 'WRONGTYPE', 1, true) and 'foreign' or stored.err}
  end
  -- A client has one view, so its new one takes the place of its last.
  local views = parse_views(stored, now, text ~= '' and client)
  if not views then
    return {'foreign'}
  end
  local reply = {text ~= '' and register(key, views, now, client, text, life) or ''}
  for i, view in ipairs(views) do
    local entry = {view.text, view.lapses - now}
    for _, it in ipairs(with_clients and view.named or {}) do
      local record = redis.pcall('GETRANGE', namespace .. 'client:' .. it.id, '0', '2047')
      table.insert(entry, it.id)
      table.insert(entry, type(record) == 'string' and record or '')
    end
    reply[i + 1] = entry
  end
  return reply
end


-- Where the marker's header has the seal: a list's digest, and 'sealed' or a challenge.
local SEAL_AT = 1984

-- Gives the seal to `list`, which has just been registered, and returns its second word. Another
-- list's seal or challenge makes way for a `fresh` challenge, and the right `answer` seals.
local function update_seal(key, header, list, answer, fresh)
  local old = string.match(header, '^' .. list .. ' (%w+)', SEAL_AT + 1)
  local new = old == answer and 'sealed' or old or fresh
  if new ~= old then
    redis.call('SETRANGE', key, tostring(SEAL_AT), list .. ' ' .. new .. string.rep(' ', 16 - #new))
  end
  return new
end
