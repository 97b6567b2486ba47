-- Runs one batch on a node. Plain releases, takes and renewals (one name, exclusive, no ticket)
-- come first and share their commands. General ops follow. What neither this file nor
-- handover.lua can do goes through general(), which is queue.lua and ops.lua, and is dear to enter.
--
-- KEYS  the marker; a key per plain release, take and renewal; the keys of each general op
-- ARGV  1 how the marker must begin for the node to vote, or '' if the batch needs no vote
--       2, 3, 4 the numbers of plain releases, takes and renewals
--       per plain release: owner
--       per plain take, in the order of their bids: owner, lease in ms, slot, bid
--       per plain renewal: owner, lease in ms
--       before general ops: the node's floor, and how far a proposal may reach past its time
--       per general op: verb, number of keys, kind, owner, lease in ms, proposal or token, ticket,
--       waiter, and a slot per key. An owner, ticket or waiter may be ''.
-- Reply {1 if the marker matched, the node's time or 0, exception...}, or just the first of these.
--       An exception is {position of the op, what happened, details...}. A take with none was
--       granted and offers its bid; any other op with none succeeded.
--
-- A bid is the proposal, which the client has found to lie between the node's floor and its cap.
-- For one exclusive name, the verb 'step' is 'wait' with a bid, and 'pass' is 'release' with no token.

local call, sub, KEYS, ARGV = redis.call, string.sub, KEYS, ARGV
local marker, releases, takes = KEYS[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local namespace, name_at = sub(marker, 1, -5), #marker - 12
local serving = ARGV[1] ~= '' and call('GETRANGE', marker, '0', '26') == ARGV[1]
local reply = {serving and 1 or 0, 0}
local plain, ops = releases + takes, nil

if plain > 0 then
  local queues, wanted = namespace .. 'queue:', {}
  for i = 1, plain do
    wanted[i] = queues .. (name_at == 1 and KEYS[i + 1] or sub(KEYS[i + 1], name_at))
  end
  for i = 1, releases do
    wanted[plain + i] = KEYS[i + 1]
  end
  local found = call('MGET', unpack(wanted))

  if releases > 0 then
    local mine, count = {}, 0
    for i = 1, releases do
      local key, owner = KEYS[i + 1], ARGV[4 + i]
      if found[plain + i] == owner then
        if not found[i] then
          count = count + 1
          mine[count] = key
        elseif not pass_on(reply, namespace, wanted[i], key, owner, '', '') then
          ops = ops or general(serving, reply)
          ops.plain(i, 'release', key, owner)
        end
      end
    end
    if count > 0 then
      call('DEL', unpack(mine, 1, count))
    end
  end

  if takes > 0 and serving then
    local swap, granted, count, at = {}, {}, 0, 5 + releases
    for i = releases + 1, plain do
      local key, owner, ttl, slot, bid = KEYS[i + 1], ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
      at = at + 4
      local set = not found[i] and redis.pcall('SET', key, owner, 'NX', 'PX', ttl)
      if not set then
        ops = ops or general(serving, reply)
        ops.plain(i, 'take', key, owner, ttl, slot, bid)
      elseif set.err then
        reply[#reply + 1] = {i, 'error', set.err}
      else
        local last = count * 4
        swap[last + 1], swap[last + 2], swap[last + 3], swap[last + 4] = 'SET', 'i64', slot, bid
        count = count + 1
        granted[count] = i
      end
    end

    if count > 0 then
      -- Swap the bids in as the marks. Where a mark had reached the least bid, as it has for each
      -- repeat of a slot, work out the true offer and write again. Nothing that can fail lies
      -- between the two writes.
      local marks, least = call('BITFIELD', marker, unpack(swap)), tonumber(swap[4])
      local latest, again
      for j = 1, count do
        if marks[j] >= least then
          latest, again = latest or {}, again or {}
          local slot, bid, last = swap[j * 4 - 1], tonumber(swap[j * 4]), #again
          local offer = math.max((latest[slot] or marks[j]) + 1, bid)
          latest[slot] = offer
          again[last + 1], again[last + 2], again[last + 3] = 'SET', 'i64', slot
          again[last + 4] = string.format('%d', offer)
          if offer ~= bid then
            reply[#reply + 1] = {granted[j], 'offer', offer}
          end
        end
      end
      if again then
        call('BITFIELD', marker, unpack(again))
      end
    end
  end
end

local position, at = plain + 1, 5 + releases + takes * 4

if ARGV[4] ~= '0' then
  local renewals = tonumber(ARGV[4])
  local owners = serving and call('MGET', unpack(KEYS, position + 1, position + renewals))
  -- GT never shortens a key's life. It came with Redis 7, as did this field.
  local has_gt = redis.REDIS_VERSION_NUM
  for i = 1, serving and renewals or 0 do
    local key, owner, ttl = KEYS[position + i], ARGV[at + 2 * i - 2], ARGV[at + 2 * i - 1]
    if not (has_gt and owners[i] == owner and redis.pcall('PEXPIRE', key, ttl, 'GT') == 1) then
      ops = ops or general(serving, reply)
      ops.plain(plain + i, 'renew', key, owner, ttl)
    end
  end
  position, at = position + renewals, at + renewals * 2
end

local key_at, bounds_at = position + 1, at
at = at + 2
while ARGV[at] do
  local verb, count, _, owner, ttl, bid, ticket, waiter, slot = unpack(ARGV, at, at + 8)
  local key, done = KEYS[key_at], false
  if verb == 'pass' or verb == 'step' and serving then
    local queue_key = namespace .. 'queue:' .. sub(key, name_at)
    if verb == 'pass' then
      done = pass_on(reply, namespace, queue_key, key, owner, ticket, waiter)
    else
      done = step_up(reply, position, queue_key, key, owner, ticket, waiter, ttl, slot, bid)
    end
  end
  count = tonumber(count)
  if not done then
    ops = ops or general(serving, reply)
    ops.general(position, count, key_at, at, bounds_at)
  end
  position, key_at, at = position + 1, key_at + count, at + 8 + count
end

return (reply[2] > 0 or reply[3]) and reply or reply[1]
