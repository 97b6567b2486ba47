-- Finds the fast path for an op that shares no commands with others. A batch that is one such op
-- ends here, before the functions of the later files are built.

local run_permit, run_reader

-- Tries the op whose fields follow place `at` in ARGV. Returns whether it ran, and how many it has.
local function run_single(signature, position, key, at)
  if signature == 'release: owner' then
    return release_to_next(key, ARGV[at + 1]), 1
  elseif signature == 'release: owner waiter' then
    return release_to_next(key, ARGV[at + 1], ARGV[at + 2]), 2
  elseif signature == 'release: owner waiter ticket' then
    return release_to_next(key, unpack(ARGV, at + 1, at + 3)), 3
  elseif signature == 'take enqueue: owner lease proposal slots waiter ticket' and serving then
    return take_in_turn(position, key, unpack(ARGV, at + 1, at + 6)), 6
  end
  -- These give the number of fields, and what pcall makes of whether the op ran, and of its report.
  local width, ok, done, report
  if string.find(signature, ': permits', 1, true) then
    run_permit = run_permit or load_permits()
    width, ok, done, report = run_permit(signature, key, at)
  elseif string.find(signature, '^%l+ shared: owner') then
    run_reader = run_reader or load_readers()
    width, ok, done, report = run_reader(signature, key, at)
  end
  if ok == false then
    report = {'error', type(done) == 'table' and done.err or tostring(done)}
  end
  if report then
    reply[#reply + 1] = {position, unpack(report)}
  end
  return done, width
end

if #KEYS == 2 and run_single(ARGV[2], 1, KEYS[2], 3) then
  reply[1] = 1
  -- The node's time alone is not worth a list, which costs the node a twentieth of such a call.
  return (reply[2] > 0 or reply[4]) and reply or 1
end

