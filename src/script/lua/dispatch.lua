-- Reads an op's signature, and runs its verb.

-- Mutexes and read-write locks need no word of the files in load_kinds, so those are built only for
-- a word that is missing. One that they lack too ends the batch, so that no op in it counts as a vote.
local function known(word, meanings, more)
  if load_kinds and not (meanings[word] or more and more[word]) then
    load_kinds()
    load_kinds = nil
  end
  return meanings[word] or more and more[word] or error({err = 'ERR redfence does not know the word ' .. tostring(word)})
end

-- Runs the op whose first key and first field are at these places in KEYS and ARGV. Returns the
-- places of its last ones.
return function(signature, position, key_at, at)
  local verb, flags, fields = string.match(signature, '^(%l+)([%l ]*):([%l ]*)$')
  local act, op = known(verb, voting, others), {}
  for flag in string.gmatch(flags, '%l+') do
    op[flag] = known(flag, FLAGS)
  end
  for field in string.gmatch(fields, '%l+') do
    op[field], at = known(field, FIELDS) and assert(ARGV[at], 'ERR redfence lacks a field'), at + 1
  end
  local last_key = key_at + (op.names or 1) - 1
  op.keys = {unpack(KEYS, key_at, last_key)}
  op.mode = op.shared and shared or op.permits and modes.permit or op.leader and modes.leader or exclusive
  if op.waiter then
    -- The op's entry in a queue, without its ticket and expiry, and without its expiry.
    op.member = op.waiter .. ' ' .. (op.names and string.upper(op.mode.letter) or op.mode.letter)
    op.place = op.ticket and op.ticket .. ' ' .. op.member
  end

  local ok, report = false, 'the node does not serve'
  if serving or others[verb] then
    -- One bad key must not fail the rest of the batch.
    ok, report = pcall(op.mode.verbs and op.mode.verbs[verb] or act, op)
  end
  if not ok then
    report = {'error', type(report) == 'table' and report.err or tostring(report)}
  end
  if report then
    reply[#reply + 1] = {position, unpack(report)}
  end
  return last_key, at - 1
end
