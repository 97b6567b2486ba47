-- Converts a node from format 1, where its state was a string: a header of words, and from byte
-- 2,048 a token counter of 8 bytes for each slot. It becomes a blank node with a floor above them all.
--
-- KEYS   the node's state, and the key under which clients of format 1 registered
-- ARGV   'look'; 'convert', unless a client is registered; or 'force'. Then a fresh incarnation, the
--        server's run_id and master_replid2 or '' for each, the database, and a quarantine in milliseconds.
-- Reply  'foreign' for a value that redfence did not write, 'in use', 'unused', or 'converted'
local node, action, run, promotion = KEYS[1], ARGV[1], ARGV[3], ARGV[4]
local HEADER, TOKEN_LIMIT = 2048, 2 ^ 53

local header = redis.pcall('GETRANGE', node, 0, HEADER - 1)
if type(header) == 'table' then
  local is_other_type = string.find(header.err, 'WRONGTYPE', 1, true)
  return not is_other_type and header or redis.pcall('HGET', node, 'format') == '2' and 'converted' or 'foreign'
end
local state, old_run, born, served, floor, old_promotion =
  string.match(header, '^redfence 1 %x+ (%l+) (%S+) (%d+) %d+ (%d+) (%d+) %S+ (%S*)')
if not state then
  return header == '' and 'converted' or 'foreign'
end
local in_use = redis.call('EXISTS', KEYS[2]) == 1
if action == 'look' or in_use and action ~= 'force' then
  return in_use and 'in use' or 'unused'
end

-- The end of a quarantine was a floor too.
floor = math.max(floor + 0, served ~= '0' and born + served or 1)
local counters = redis.call('GETRANGE', node, HEADER, -1)
for at = 1, #counters - 7, 8 do
  local a, b, c, d, e, f, g, h = string.byte(counters, at, at + 7)
  local counter = a * 2 ^ 56 + b * 2 ^ 48 + c * 2 ^ 40 + d * 2 ^ 32 + e * 2 ^ 24 + f * 2 ^ 16 + g * 2 ^ 8 + h
  -- One that no token can follow would hide the others.
  floor = counter + 1 < TOKEN_LIMIT and math.max(floor, counter + 1) or floor
end

-- A node that served, and has not restarted since, has the keys of all locks that it granted.
local has_forgotten = state ~= 'founded' and served == '0' or run == '' or run ~= old_run
  or promotion ~= '' and promotion ~= '0' and promotion ~= old_promotion
local clock = redis.call('TIME')
redis.call('DEL', node)
redis.call('HSET', node, 'format', '2', 'incarnation', ARGV[2], 'run', run, 'promotion', promotion,
  'database', ARGV[5], 'state', 'unseated', 'revision', '0', 'floor', string.format('%.0f', floor),
  'tick', '1', 'began', '1', 'began_at', clock[1] .. '000', 'watched', has_forgotten and '0' or ARGV[6],
  'watched_tick', '1')
return 'converted'
