/* Floors, with no clock at all: one token, and any number of losses of data, at any step.
 * A node knows the token if its token counter or its floor is above it. A floor is found by a reader
 * that sees one node at a time, and may be slow. Time appears only as the quarantine, which
 * cannot end while an attempt that the node took part in can still win.
 * Checks that, once the token is valid, every quorum of serving nodes has one that knows it.
 * Old servers that still run, and rosters that change, are the subject of members.pml. */
#include "sets.h"

#ifndef N
#define N 3
#endif
#define Q (N / 2 + 1)

#ifdef TOO_FEW_WITNESSES
#define WITNESSES (N - Q)
#else
#define WITNESSES Q
#endif

/* Sets of nodes. One that neither serves nor is due sits out. */
byte serves = bit(N) - 1, due, counted, floored, voted;
/* The attempt runs until it has won or its validity is over. */
bool running = true, valid;
/* The reader: whom it reads for, the witnesses so far, and whether any node knew the token. */
byte targets, witnesses;
bool found;

active proctype world() {
  byte n;
  do
  :: atomic {
       pick(n, N);
       if
       :: running && (serves & bit(n)) ->              /* a grant, a raise or a repair */
            counted = counted | bit(n); voted = voted | bit(n)
       :: running && ones(voted) >= Q -> valid = true; running = false
       :: running -> running = false
       :: true ->                                      /* it forgets, as a new incarnation */
            serves = serves & ~bit(n); due = due & ~bit(n);
            counted = counted & ~bit(n); floored = floored & ~bit(n);
#ifndef ANY_INCARNATION
            targets = targets & ~bit(n)
#endif
       :: !(serves & bit(n)) && !(running && (voted & bit(n))) -> due = due | bit(n)
#ifdef READ_IN_QUARANTINE
       :: true -> targets = (bit(N) - 1) & ~serves; witnesses = 0; found = false
#else
       :: true -> targets = due; witnesses = 0; found = false
#endif
       :: targets ->                                   /* the reader reads it */
#ifdef COUNTERS_ALONE
            found = found || (counted & bit(n));
#else
            found = found || ((counted | floored) & bit(n));
#endif
#ifdef WITNESS_WITHOUT_FLOOR
            witnesses = witnesses | (bit(n) & ~targets)
#else
            witnesses = witnesses | (bit(n) & serves)
#endif
       :: (targets & due & bit(n)) && ones(witnesses) >= WITNESSES ->
            goal(valid && found);
            floored = floored | (found -> bit(n) : 0);
            serves = serves | bit(n); due = due & ~bit(n)
       fi;
       n = 0;
       assert(!valid || ones(serves & ~(counted | floored)) < Q)
     }
  od
}
