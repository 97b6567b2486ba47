/* Init: racing clients make one set, while all nodes but one may restart or fail over.
 *
 * A server is one incarnation of a node, and a set is named by its servers. An old server may go on
 * answering a client that has reached it. A server that serves may grant at once, so a set can have
 * a holder once a quorum of its servers have served. Checks that only one set gets that far.
 * A restarted node that comes back by a quarantine is the subject of members.pml. */
#include "sets.h"

#ifndef N
#define N 3
#endif
#define Q (N / 2 + 1)
#define RESTARTS 3
#define SERVERS (N + RESTARTS)

byte server_at[N], born = N;
byte running = bit(N) - 1;
byte set_of[SERVERS];             /* the set that each has stored, or 0 */
byte winner;

active proctype world() {
  byte n;
  d_step { for (n : 0 .. N - 1) { server_at[n] = n } n = 0; }
  atomic { run initialise(); run initialise() }
  do
  :: atomic { born < SERVERS ->
       pick(n, N - 1);
#ifdef OLD_SERVERS_END
       running = running & ~bit(server_at[n]);
#endif
       server_at[n] = born; running = running | bit(born); born++; n = 0
     }
  od
}

#if defined(ONE_PASS) || defined(SECOND_PASS_ONLY_READS)
#define STORES false
#else
#define STORES true
#endif
#if defined(ONE_PASS)
#define NEEDED 0
#elif defined(STORED_ON_A_QUORUM)
#define NEEDED Q
#else
#define NEEDED N
#endif
#define accepts(n) (has(set & running, n) && (set_of[n] == 0 || set_of[n] == set))

proctype initialise() {
  byte asked, set, confirmed, seated, n;
  do
  :: atomic { ones(asked) < N ->                                      /* every address is blank */
       pick(n, N);
       if
       :: !has(asked, n) && set_of[server_at[n]] == 0 -> asked = asked | bit(n); set = set | bit(server_at[n])
       :: else
       fi;
       n = 0
     }
  :: atomic { ones(asked) == N ->
       pick(n, SERVERS);
       if
       :: accepts(n) && ones(confirmed) < NEEDED ->                   /* the second pass stores the set */
            set_of[n] = (STORES -> set : set_of[n]); confirmed = confirmed | bit(n)
       :: accepts(n) && ones(confirmed) >= NEEDED ->                  /* an original seat serves at once */
            set_of[n] = set; seated = seated | bit(n);
            if
            :: ones(seated) >= Q ->
                 goal(set >> N != 0);
                 assert(winner == 0 || winner == set); winner = set
            :: else
            fi
       :: else
       fi;
       n = 0
     }
  od
}
