/* Fencing tokens, with no assumption about clocks: a lease may end at any step, any reply may be
 * late or lost, and proposals and the starting token counters are arbitrary.
 * Checks that two holders never share a token, and that a later acquire gets a larger one. */
#include "sets.h"

#ifndef N
#define N 3
#endif
#define Q (N / 2 + 1)
#define CLIENTS 2

byte owner[N], counter[N], token[CLIENTS];

proctype client(byte me) {
  byte offer[N], n, t, proposal, before, heard, confirmed;
  atomic { before = token[1 - me]; if :: proposal = 0 :: proposal = 3 fi }
  do
  :: atomic {
       pick(n, N);
       if
       :: !offer[n] && owner[n] == 0 ->            /* node grants */
            owner[n] = me + 1;
            counter[n] = max(counter[n] + 1, proposal); offer[n] = counter[n]
       :: offer[n] && !(heard & bit(n)) && t == 0 ->      /* reply arrives */
            heard = heard | bit(n)
       :: t && offer[n] == t -> confirmed = confirmed | bit(n)
#if defined(NO_RAISE)
       :: t && (heard & bit(n)) -> confirmed = confirmed | bit(n)
#elif defined(RAISE_ANY_OWNER)
       :: t && offer[n] && offer[n] < t ->
            counter[n] = max(counter[n], t); confirmed = confirmed | bit(n)
#elif defined(COUNT_HIGHER_OFFER)
       :: t && owner[n] == me + 1 ->
            counter[n] = max(counter[n], t); confirmed = confirmed | bit(n)
#else
       :: t && offer[n] && offer[n] < t && owner[n] == me + 1 ->
            counter[n] = max(counter[n], t); confirmed = confirmed | bit(n)
#endif
       :: owner[n] == me + 1 -> owner[n] = 0              /* lease ends */
       :: true
       fi;
       n = 0
     }
  :: d_step { t == 0 && ones(heard) >= Q ->
       for (n : 0 .. N - 1) { t = ((heard & bit(n)) -> max(t, offer[n]) : t) }
       n = 0
     }
  :: atomic { ones(confirmed) >= Q && token[me] == 0 ->
       goal(before > 0);
       assert(t > before && t != token[1 - me]); token[me] = t;
       /* Leases that last and takes that come late could only hold the other back, or raise its token. */
       for (n : 0 .. N - 1) { offer[n] = 0; owner[n] = (owner[n] == me + 1 -> 0 : owner[n]) }
       n = 0; t = 0; proposal = 0; before = 0; heard = 0; confirmed = 0;
       break
     }
  od
}

init {
  byte i, least;
  atomic {
    /* The nodes are alike, so their counters may as well start in order. */
    for (i : 0 .. N - 1) {
      if :: least == 0 :: least <= 1 -> least = 1 :: least = 4 fi;
      counter[i] = least
    }
    run client(0); run client(1)
  }
}
