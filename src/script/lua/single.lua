-- Finds the fast path for an op that shares no commands with others. A batch that is one such op
-- ends here, before the functions of the later files are built.

local run_permit

-- Tries the op whose fields follow place `at` in ARGV. Returns whether it ran, and how many it has.
local function run_single(signature, position, key, at)
  if signature == 'release: owner waiter' then
    return release_to_next(key, ARGV[at + 1], ARGV[at + 2]), 2
  elseif signature == 'release: owner waiter ticket' then
    return release_to_next(key, unpack(ARGV, at + 1, at + 3)), 3
  elseif signature == 'take enqueue: owner lease proposal slots waiter ticket' and serving then
    return take_in_turn(position, key, unpack(ARGV, at + 1, at + 6)), 6
  elseif string.find(signature, ': permits', 1, true) then
    run_permit = run_permit or load_permits()
    return run_permit(signature, position, key, at)
  end
end

if #KEYS == 2 and run_single(ARGV[2], 1, KEYS[2], 3) then
  reply[1] = 1
  -- The node's time alone is not worth a list, which costs the node a twentieth of such a call.
  return (reply[2] > 0 or reply[4]) and reply or 1
end

