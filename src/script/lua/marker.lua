-- Reads a node's marker. Stamps a node that has none or has restarted, and does one errand for it.
--
-- KEYS  1 the marker
-- ARGV  1 a fresh id, used if the node is stamped
--       2 the id under which the client knew this node, or ''
--       3 the server's run_id, or '-' if INFO is denied
--       4 the client's quarantine, in microseconds
--       5 '1' under the strict policy
--       6 '1' to test that the node accepts writes
--       7 what the client does: 'look' writes nothing, 'stamp' announces no quarantine, or 'lock'
--       8 the server's master_replid2, '0' if it has none, or '-' if that is hidden
--       9 the errand: ''
--                     'found'  to found the node, if it is new and among the ids
--                     'claim'  to become the client that finds its floor, if that is due
--                     'marks'  to find its highest mark
--                     'floor'  to store its floor, if that is due and it is among the ids
--      10 the ids, parted by commas
--      11 the floor
--      12 '1' if the client has only just read the master_replid2
--      13 the longest quarantine of the live views, if that is longer than the client's, or 0
--      14 the view to register, or ''
--      15 the client's id
--      16 how long a registration lasts, in milliseconds
--      17 '1' to list who has each view
--      18 the digest of the view's list
--      19 the challenge that seals the node for that list, or ''
-- Reply {'format', version} for a marker of another format, {'foreign'} for any other value,
--       {'clock'} if the node's time is of no use, or
--       {state, id, time, the end of its quarantine for this client, floor, roster, write error,
--        the seal or '', standing, the highest mark or 0, when it was stamped, the reply of views.lua}
-- The standing is 'serves', 'sits' out its quarantine, is 'due' its floor, has been 'claimed' by
-- this call, or is 'unstamped': the reply shows a stamp that this call may not write.

local HEADER, SIZE = 2048, 2048 + 16384 * 8
-- As proto/clock.rs has it.
local HORIZON = 2 ^ 53 - 2 ^ 48
-- For how many microseconds a claim keeps other clients from reading all the marks too.
local CLAIM = 250000

local key, fresh, known, run_id = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local quarantine, strict, role = tonumber(ARGV[4]), ARGV[5] == '1', ARGV[7]
local promotion, errand, ids = ARGV[8], ARGV[9], ARGV[10]

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000000 + tonumber(clock[2])
if now >= HORIZON then
  return {'clock'}
end

local stored = redis.pcall('GETRANGE', key, '0', tostring(HEADER - 1))
if type(stored) == 'table' then
  return string.find(stored.err, 'WRONGTYPE', 1, true) and {'foreign'} or stored
end

local marker, stamped
local function stamp(state)
  stamped = true
  marker = {id = fresh, state = state, run_id = run_id, born = now, announced = 0, served = 0,
            floor = 0, roster = '-', promotion = promotion, claim = 0}
end

if stored == '' then
  stamp(known == '' and 'new' or 'recovering')
else
  local version = string.match(stored, '^redfence (%d+) ')
  if version and version ~= '1' then
    return {'format', version}
  end
  local id, state, run, born, announced, served, floor, roster, rest =
    string.match(stored, '^redfence 1 (%x+) (%l+) (%S+) (%d+) (%d+) (%d+) (%d+) (%S+) ()')
  if not id then
    return {'foreign'}
  end
  -- Release 0.1.0 writes neither of these.
  local promoted, claim = string.match(stored, '^(%S+) (%d+) ', rest)
  marker = {id = id, state = state, run_id = run, born = tonumber(born),
            announced = tonumber(announced), served = tonumber(served), floor = tonumber(floor),
            roster = roster, promotion = promoted or '-', claim = tonumber(claim or '0')}
end

if marker.run_id == '-' then
  marker.run_id = run_id
end
if marker.promotion == '-' then
  marker.promotion = promotion
end
-- A server drops its master_replid2 for harmless reasons, and gets a new one only by a promotion.
local was_promoted = promotion ~= '-' and promotion ~= '0' and promotion ~= marker.promotion
local has_restarted = run_id ~= '-' and run_id ~= marker.run_id
if was_promoted or has_restarted then
  -- Its data may be an old snapshot, or another server's. The marks stay.
  stamp('recovering')
  if not has_restarted and ARGV[12] ~= '1' then
    -- The marker may know of a later promotion than the client does.
    role = 'look'
  end
end

if marker.state == 'new' and known ~= '' and known ~= marker.id then
  marker.state, stamped = 'recovering', true
end

local is_meant = string.find(ids, marker.id, 1, true)
if errand == 'found' and is_meant and marker.state == 'new' then
  marker.state, marker.roster, marker.floor = 'founded', ids, tonumber(ARGV[11])
end

local standing, ends = 'serves', 0
if strict or marker.state ~= 'founded' then
  if marker.floor == 0 or marker.served < math.max(marker.announced, quarantine) then
    -- A clock that was set back would otherwise keep the node out for as much longer. The node is
    -- at least as old as the quarantine that it has served, so this cuts none short.
    marker.born = math.min(marker.born, math.max(now - marker.served, 0))
  end
  if marker.served == 0 then
    if role == 'lock' and (marker.announced == 0 or now < marker.born + marker.announced) then
      marker.announced = math.max(marker.announced, quarantine)
    end
    -- The node may have lost the leases of a client that cannot tell it so.
    marker.announced = math.max(marker.announced, tonumber(ARGV[13]))
  end
  local length = math.max(marker.announced, quarantine)
  ends = marker.born + length
  if marker.served >= length then
    ends = math.min(ends, now)
  end

  if now < ends then
    standing = 'sits'
  elseif marker.served < length or marker.floor == 0 then
    standing = 'due'
    if errand == 'floor' and is_meant then
      standing, marker.claim = 'serves', 0
      marker.served = math.max(marker.served, length)
      marker.floor = math.max(marker.floor, tonumber(ARGV[11]))
      if marker.state == 'new' then
        marker.state = 'recovering'
      end
    elseif errand == 'claim' and math.abs(now - marker.claim) >= CLAIM then
      standing, marker.claim = 'claimed', now
    end
  end
end

local write_error = ''
if role == 'look' then
  standing = stamped and 'unstamped' or standing
else
  -- Not %d, which goes through a C long of perhaps 32 bits.
  local header = string.format('redfence 1 %s %s %s %.0f %.0f %.0f %.0f %s %s %.0f ', marker.id,
    marker.state, marker.run_id, marker.born, marker.announced, marker.served, marker.floor,
    marker.roster, marker.promotion, marker.claim)
  if header ~= string.sub(stored, 1, #header) then
    if stored == '' then
      redis.call('SETRANGE', key, tostring(SIZE - 1), '\0')
    end
    -- This breaks the seal too.
    stored = header .. string.rep(' ', HEADER - #header)
    redis.call('SETRANGE', key, '0', stored)
  elseif ARGV[6] == '1' then
    local written = redis.pcall('SETRANGE', key, '0', 'r')
    write_error = type(written) == 'table' and written.err or ''
  end
end

-- Leaves out a mark that no token can follow, which would hide the others. It goes by the bytes'
-- values, since Lua orders strings by the server's locale.
local function highest_mark()
  local marks = redis.call('GETRANGE', key, tostring(HEADER), '-1')
  local byte, unused, highest = string.byte, string.rep('\0', 512), 0
  for from = 1, #marks, #unused do
    local block = string.sub(marks, from, from + #unused - 1)
    if block ~= unused then
      for at = 1, #block - 7, 8 do
        local a, b, c, d, e, f, g, h = byte(block, at, at + 7)
        local mark = a * 2 ^ 56 + b * 2 ^ 48 + c * 2 ^ 40 + d * 2 ^ 32
                     + e * 2 ^ 24 + f * 2 ^ 16 + g * 2 ^ 8 + h
        if mark > highest and mark < 2 ^ 53 - 1 then
          highest = mark
        end
      end
    end
  end
  return highest
end

local mark = errand == 'marks' and highest_mark() or 0
local views = update_views(string.sub(key, 1, -5), math.floor(now / 1000), ARGV[15], ARGV[14],
  tonumber(ARGV[16]), ARGV[17] == '1')
local is_registered = ARGV[14] ~= '' and views[1] == ''
local seal = is_registered and update_seal(key, stored, ARGV[18], ARGV[19], fresh) or ''
return {marker.state, marker.id, now, ends, marker.floor, marker.roster, write_error, seal, standing,
        mark, marker.born, views}
