/* Validity, renewal and repair, on nodes that may restart any number of times.
 *
 * Checks that two holds are never valid at once, and that a renewed hold was never overtaken.
 * A record or a quarantine ends no sooner than its length in true time, which watch.pml shows.
 * A reply that is late is a vote that is counted late. */
#include "sets.h"

#ifndef N
#define N 3
#endif
#define Q (N / 2 + 1)
#define LEASE 2

/* Each of these times counts down to 0. */
byte owner[N], lease_left[N], quarantine_left[N];
byte validity[2];                 /* of each client's hold */
byte round_validity[2];           /* what its present round would give, counted from the round's start */
bool holds[2], overtaken[2];

#define count_down(time) time = max(time, 1) - 1

active proctype world() {
  byte n;
  do
  :: d_step {
       for (n : 0 .. N - 1) { count_down(lease_left[n]); count_down(quarantine_left[n]) }
       for (n : 0 .. 1) { count_down(validity[n]); count_down(round_validity[n]) }
       n = 0
     }
  :: atomic {
       pick(n, N);
       if
       :: lease_left[n] == 0 -> owner[n] = 0
       :: owner[n] = 0; lease_left[n] = 0;                            /* a restart */
#ifndef NO_QUARANTINE
          quarantine_left[n] = LEASE
#endif
       fi;
       n = 0
     }
  od
}

#ifdef VALID_FROM_REPLY
#define new_validity LEASE
#else
#define new_validity round_validity[me]
#endif
#ifdef RENEWAL_AFTER_VALIDITY
#define in_time true
#else
#define in_time (!holds[me] || validity[me] > 0)
#endif
#ifdef REPAIR_IN_QUARANTINE
#define serves(n) (quarantine_left[n] == 0 || holds[me])
#else
#define serves(n) (quarantine_left[n] == 0)
#endif

active [2] proctype client() {
  byte me = _pid - 1, votes, n;
  do
  :: d_step { votes = 0; round_validity[me] = LEASE }                 /* a round begins */
  :: atomic { round_validity[me] > 0 ->
       pick(n, N);
       if
       /* A take, a renewal or a repair. The client repairs only if N - Q + 1 nodes have its
        * record; safety does not rest on that, so here it may always. */
       :: serves(n) && (owner[n] == 0 || owner[n] == me + 1) ->
            goal(holds[me] && validity[me] > 0 && owner[n] == 0);
            owner[n] = me + 1; lease_left[n] = LEASE; votes = votes | bit(n)
       :: else
       fi;
       n = 0
     }
  :: d_step { ones(votes) >= Q && new_validity > 0 && in_time ->
       assert(validity[1 - me] == 0 && !overtaken[me]);
       validity[me] = new_validity; holds[me] = true; overtaken[1 - me] = holds[1 - me];
       votes = 0; round_validity[me] = 0
     }
  :: d_step { validity[me] == 0 -> holds[me] = false; overtaken[me] = false }
  od
}
