-- What Redis gives a script.
-- Argument: a function that runs one command, and returns an error as {err = text}.
-- Returns: a function that runs a compiled script with its keys and arguments.
local command = ...
local type, error, pcall, rawset, globals = type, error, pcall, rawset, _G

redis = {
  REDIS_VERSION_NUM = 0x070000,
  pcall = command,
  call = function(...)
    local reply = command(...)
    if type(reply) == 'table' and reply.err then error(reply) end
    return reply
  end,
  error_reply = function(text) return { err = text } end,
  status_reply = function(text) return { ok = text } end,
}

-- One interpreter serves every node of a thread, so a script must leave nothing in it.
dofile, loadfile, print = nil, nil, nil
setmetatable(globals, {
  __index = function(_, name) error("Script attempted to access nonexistent global variable '" .. name .. "'", 2) end,
  __newindex = function() error('Attempt to modify a readonly table', 2) end,
})

return function(script, keys, args)
  rawset(globals, 'KEYS', keys)
  rawset(globals, 'ARGV', args)
  local ok, reply = pcall(script)
  if ok or type(reply) == 'table' then return reply end
  return { err = 'ERR ' .. tostring(reply) }
end
