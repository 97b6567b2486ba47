-- The marks of an op's slots, from which its token comes. ops.lua explains the op's fields.

-- Reads the marks of the op's slots, or sets them all to `token`.
local function marks(op, token)
  local words = {}
  for slot in string.gmatch(op.slots, '%d+') do
    local last = #words
    words[last + 1], words[last + 2], words[last + 3] = token and 'SET' or 'GET', 'i64', slot
    words[last + 4] = token
  end
  return call('BITFIELD', marker, unpack(words))
end

local function raise_marks(op)
  local old, i = marks(op), 0
  for slot in string.gmatch(op.slots, '%d+') do
    i = i + 1
    if old[i] < tonumber(op.token) then
      call('BITFIELD', marker, 'SET', 'i64', slot, op.token)
    end
  end
end

-- Works out this node's offer for a take, and makes it the mark of each slot.
local function make_offer(op)
  local offer = tonumber(op.proposal)
  if op.reach then
    offer = math.max(math.min(offer, time() + op.reach), tonumber(op.floor))
  end
  offer = math.max(offer, math.max(unpack(marks(op))) + 1)
  marks(op, digits(offer))
  return offer
end

