-- The lease record: one holder's entry in the node's hash. It never expires.
--
-- Given    nothing
-- Returns  functions between a record's text and a table of its fields. The fields are parted by
--          spaces, and the last may contain some:
--
--   owner         the owner id
--   tick          the tick of the batch that granted the lease, or last renewed it
--   lease         how many milliseconds a client must watch, from that tick on, before it may end
--   ends          when the node's clock expects that. It only tells clients where to look.
--   watched       how many of those milliseconds clients have watched...
--   watched_tick  ...by this tick
--   state         held; revoked, so that no renewal counts; or kept, for a minimum hold alone
--   kind          x, l, s or p, as in main.lua
--   since         when it was granted, by the node's clock
--   keep          when its minimum hold ends, by the node's clock, or 0
--   token         the token, or this node's offer for it
--   place         its number among the name's readers or permits on this node
--   permit        the permit that its owner has won, if that differs from `place`; or else empty
--   note          percent-encoded
--   value         what a leader shows, after a `=`; or else empty
return {
  write = function(r)
    return r.owner .. ' ' .. r.tick .. ' ' .. r.lease .. ' ' .. r.ends .. ' ' .. r.watched .. ' '
      .. r.watched_tick .. ' ' .. r.state .. ' ' .. r.kind .. ' ' .. r.since .. ' ' .. r.keep .. ' '
      .. r.token .. ' ' .. r.place .. ' ' .. r.permit .. ' ' .. r.note .. ' ' .. r.value
  end,

  -- Every field stays text. Returns nil for anything but a record.
  read = function(text)
    local owner, tick, lease, ends, watched, watched_tick, state, kind, since, keep, token, place,
      permit, note, value = string.match(text,
        '^(rf:%x+) (%d+) (%d+) (%d+) (%d+) (%d+) (%l+) (%l) (%d+) (%d+) (%d+) (%d+) (%d*) (%S*) (.*)')
    return owner and {
      owner = owner, tick = tick, lease = lease, ends = ends, watched = watched,
      watched_tick = watched_tick, state = state, kind = kind, since = since, keep = keep,
      token = token, place = place, permit = permit, note = note, value = value,
    }
  end,

  -- The text of a grant's record. All grants with the same `terms` in a batch share most of it.
  new = function(terms, batch, owner, token, place)
    terms.shared_text = terms.shared_text or string.format(' %.0f %s %.0f 0 0 held %s %.0f 0 ',
      batch.tick, terms.lease, batch.now + terms.lease, terms.kind, batch.now)
    return owner .. terms.shared_text .. token .. ' ' .. place .. '  ' .. terms.note .. ' '
  end,
}
