-- The verbs on a hold that exists: renewing it, passing it on, and ending it once it has been
-- watched for a whole lease. Each gets the op, as main.lua describes it, and its own arguments, and
-- returns a report or nothing.
--
-- Given    batch.lua, record.lua, holds.lua and takes.lua
-- Returns  the verbs
local batch, record, holds, takes = ...
local KEYS, values, now = KEYS, batch.values, batch.now
local renewals = {}

-- Stores the record with its lease begun anew, and never shortened.
local function restart(key, r, op)
  r.lease = op.millis > r.lease + 0 and op.lease or r.lease
  r.ends = math.max(now + op.millis, math.min(r.ends + 0, now + r.lease))
  r.tick, r.watched, r.watched_tick = batch.tick, '0', '0'
  r.keep = op.keep > 0 and now + op.keep or r.keep
  holds.store(key, r.owner, r.kind, record.write(r), math.max(r.ends - now, r.keep - now, 1))
  if batch.queues then
    -- A grant of this batch that reaches nobody is taken back, but not once a vote rests on it.
    batch.queues.renewed[r.owner] = true
  end
  if r.value ~= '' then
    holds.tell_observers(key, r.token .. ' ' .. r.ends - now)
  end
end

-- The owner's record for the key, if it has one; or else nil and a report, if that can never count.
local function own_record(key, owner)
  local text = holds.find(key, owner)
  local r = text and record.read(text)
  if not r then
    return
  elseif r.state ~= 'held' then
    return nil, {r.state == 'revoked' and 'revoked' or 'other'}
  end
  local head = batch.heads[key]
  if values[key] and values[key] ~= (holds.is_group(head) and holds.groups().value_of(head) or owner) then
    return nil, {'other'}
  end
  return r
end

-- The renewal. A `token` raises the token counters and goes into the record, with a leader's
-- `value`. With `repairs`, the owner is given the keys that it lacks if they are free.
--
-- Reports {'free'} if the owner lacks a key and could have it, {'other'} if it could not,
-- {'revoked'}, or {'rewritten'} if it has renewed a record whose key was gone.
local function renew(op, owner, permit, token, value, repairs)
  local records, lacks, rewritten, refusal = {}, false, false, takes.no_vote(op)
  permit = permit ~= '' and permit or nil
  for i = op.first, refusal and 0 or op.last do
    local key = KEYS[i]
    local r, report = own_record(key, owner)
    if r and permit and r.place ~= permit then
      r.permit = permit
      report = not repairs and {'free'} or not holds.groups().move(key, r) and {'other'}
    elseif not (r or report) then
      -- A key that has outlived its record is in nobody's way but a stranger's.
      if repairs and not batch.heads[key] then
        batch.delete_key(key, owner)
      end
      local is_own = values[key] == owner and not batch.heads[key]
      report, lacks = not (is_own or holds.admits(key, op, permit)) and takes.refusals().holder(key, op) and {'other'}, true
    end
    if report then
      return report
    end
    records[i], rewritten = r, rewritten or r and not values[key]
  end
  if refusal or lacks and (not repairs or batch.full) then
    return refusal or {'free'}
  end
  if token and permit then
    holds.offer({holds.groups().slot(ARGV[op.first + 2], permit)}, 1, 1, token, 0)
  elseif token then
    holds.offer(ARGV, op.first + 2, op.last + 2, token, 0)
  end
  for i = op.first, op.last do
    local r = records[i]
    if not r then
      local place = (op.kind == 's' or permit) and holds.groups().join(KEYS[i], op, owner, permit or 0)
      r = record.read(record.new(op, batch, owner, token, place or '0'))
    end
    r.token, r.value = token or r.token, value and value ~= '' and value or r.value
    restart(KEYS[i], r, op)
  end
  return rewritten and {'rewritten'}
end

renewals.renew, renewals.confirm = renew, renew

function renewals.repair(op, owner, permit, token, value)
  return renew(op, owner, permit, token, value, true)
end

-- Format 1 kept a name's readers in a sorted set. They get records when one of them is handed off.
local function convert_readers(key)
  local readers = batch.namespace .. 'readers:' .. string.sub(key, batch.prefix_length + 1)
  local terms = {kind = 's', permits = '0', lease = tostring(math.max(redis.call('PTTL', key), 1)), note = ''}
  local ends = redis.call('ZRANGE', readers, 0, -1, 'WITHSCORES')
  batch.delete_key(key, 'rf:shared')
  redis.call('DEL', readers)
  for i = 1, #ends, 2 do
    if ends[i + 1] + 0 > now then
      local place = holds.groups().join(key, terms, ends[i], 0)
      holds.store(key, ends[i], 's', record.new(terms, batch, ends[i], '0', place), terms.lease)
    end
  end
end

-- Passes all the keys from one owner to another of the op's kind, or none, so that they are never
-- free. It serves a hand-off, its adoption, the undoing of that, and a downgrade.
-- With a `proposal` it reports as a take does, and without one the token stays. With `copies`, the
-- former owner stays too, since readers of one client share an owner id.
function renewals.transfer(op, owner, former, proposal, copies)
  -- Undoing an adoption has no lease, and needs no vote.
  local records, refusal = {}, (op.lease ~= '0' or not batch.writes) and takes.no_vote(op)
  for i = op.first, refusal and 0 or op.last do
    local key = KEYS[i]
    if values[key] == 'rf:shared' and not batch.heads[key] then
      convert_readers(key)
    end
    records[i] = own_record(key, former)
    -- A reader that became anything else would be that beside the other readers.
    if records[i] and records[i].kind == 's' and op.kind ~= 's'
      or not records[i] and (values[key] ~= former or batch.heads[key]) then
      return {'held', string.sub(values[key] or '', 1, 64), 0, 0, 0, {}}
    end
  end
  if refusal then
    return refusal
  end
  local offer = proposal ~= '' and holds.offer(ARGV, op.first + 2, op.last + 2, proposal, 1)
  for i = op.first, op.last do
    local key, r = KEYS[i], records[i] or record.read(record.new(op, batch, former, '0', '0'))
    if records[i] and offer and r.ends + 0 <= now then
      -- The adopter decides whether this hand-off has lapsed.
      takes.refusals().report(op, key, record.write(r))
    end
    if records[i] and copies == '' then
      holds.finish(key, former, record.write(r), 0)
    end
    batch.delete_key(key, former)
    -- A reader can be here already, if its repair came first. It keeps that place and that lease.
    local present = holds.find(key, owner)
    if present then
      r = record.read(present)
    else
      r.owner, r.kind, r.place = owner, op.kind, op.kind == 's' and holds.groups().join(key, op, owner, 0) or 0
      r.token = offer or r.token
    end
    restart(key, r, op)
    takes.serve(key)
  end
  return offer and offer ~= proposal and {'offer', offer}
end

-- A client's word that it has watched `watched` milliseconds of the lease that began at `tick`, on
-- this `incarnation`. That ends the hold if it is the whole lease, and is stored for other clients
-- if not. A record that has been renewed since has another tick. Reports {'free'} unless it stays.
function renewals.credit(op, owner, incarnation, tick, watched)
  local key = KEYS[op.first]
  local text = incarnation == batch.incarnation and holds.find(key, owner)
  local r = text and record.read(text)
  if not r or r.tick ~= tick then
    return {'free'}
  elseif watched + 0 >= r.lease + 0 then
    holds.finish(key, owner, text, r.keep + 0)
    takes.serve(key)
    return {'free'}
  elseif watched + 0 > r.watched + 0 then
    r.watched, r.watched_tick = watched, batch.tick
    holds.store(key, owner, r.kind, record.write(r))
  end
end

-- One step of a walk over all records. It shows the client those that the node's clock takes for
-- dead, and those from up to `old_tick`. Reports {'cursor', where to go on}.
function renewals.sweep(op, cursor, count, old_tick)
  local step = redis.call('HSCAN', KEYS[1], cursor, 'MATCH', '*@*', 'COUNT', count)
  for i = 1, #step[2], 2 do
    local r = record.read(step[2][i + 1])
    if r and (r.ends + 0 <= now or r.state ~= 'kept' and r.tick + 0 <= old_tick + 0) then
      takes.refusals().report(op, string.match(step[2][i], '@(.*)'), step[2][i + 1])
    end
  end
  return {'cursor', step[1]}
end

return renewals
