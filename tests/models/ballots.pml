/* Reconfigures that race, or stop at any step, agree on the next roster.
 *
 * Each has its own ballot and wants its own roster. The lock that gave the ballot may be lost at any
 * time, so nothing else keeps them apart. Nodes know no rule and store whatever they are sent.
 * Meanwhile the seats of RETURNS get new servers, and their old ones go on answering. */
#include "membership.h"

#ifndef BALLOTS
#define BALLOTS 2
#endif

/* More facts that a membership may contain. */
#define PROMISED(b) bit(6 + (b))
#define PROPOSED(b) bit(9 + (b))
#define MOVED_ON bit(12)          /* the next roster, and a proposal for the one after, which hides all others */

#define has_higher_promise(text) ((text) >> 7 + me & 3 >> me)
#define proposal_in(text) \
  ((text) & PROPOSED(2) -> proposal[2] : ((text) & PROPOSED(1) -> proposal[1] : ((text) & PROPOSED(0) -> proposal[0] : 0)))

byte proposal[3], next_roster;

#ifdef IGNORE_NEWER_ROSTER
#define must_stop(text) has_higher_promise(text)
#elif defined(IGNORE_HIGHER_PROMISE)
#define must_stop(text) ((text) & MOVED_ON)
#else
#define must_stop(text) (has_higher_promise(text) || (text) & MOVED_ON)
#endif

/* Writes `news` to seated servers of the set `among`, and merges what they show, until `enough`. */
inline gather(among, news, stop, enough) {
  do
  :: atomic {
       pick(n, SERVERS);
       if
       :: has(seated & among, n) && acknowledges(n, heard, known) && !stop ->
            stored[n] = stored[n] | news; known = known | stored[n]; heard = heard | bit(n)
       :: else
       fi;
       n = 0;
       if :: enough -> heard = 0; break :: else fi
     }
  od
}

proctype reconfigure(byte me) {
  short known;
  byte n, heard;
#ifndef NO_PROMISE
  gather(members[0], PROMISED(me), must_stop(stored[n]), is_quorum(heard, 0));
#endif
  atomic {
    /* Other clients may have carried any earlier proposal to the nodes that it asked. */
    pick(n, me + 1);
    known = known | (proposal[n] -> PROPOSED(n) : 0); n = 0;
#ifdef IGNORE_PROPOSAL
    proposal[me] = me + 1;
#else
    proposal[me] = (proposal_in(known) && !(known & MOVED_ON) -> proposal_in(known) : me + 1);
#endif
    known = known & EPOCHS
  }
#ifdef USED_BEFORE_ACCEPTED
  gather(members[0], PROMISED(me) | PROPOSED(me), must_stop(stored[n]), true);
#else
  gather(members[0], PROMISED(me) | PROPOSED(me), must_stop(stored[n]), is_quorum(heard, 0));
#endif
  atomic {
    goal(proposal[me] != me + 1 && next_roster == 0);                 /* it finishes another's step */
    assert(next_roster == 0 || next_roster == proposal[me]);
    next_roster = proposal[me]; known = 0
  }
#if NEWCOMERS == 0
  gather(members[0], MOVED_ON, false, false)
#endif
}

proctype return_of(byte me) {
  short known = EPOCH(me);
  byte n, heard;
  gather(members[0] & ~rivals[me], EPOCH(me), false, is_quorum(heard, 0));
  atomic {
#ifdef RETURN_WITHOUT_MERGE
    known = known & EPOCHS;
#endif
    stored[me] = known; seated = seated | bit(me); known = 0
  }
}

init {
  byte n;
  atomic {
    d_step { lay_out() }
    for (n : 0 .. BALLOTS - 1) { run reconfigure(n) }
    for (n : SEATS .. SERVERS - 1) { run return_of(n) }
  }
}
