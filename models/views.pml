/* Clients with different lists of nodes, which register their views and require agreement.
 * A registration may lapse at any step, unless a round won under it within max_ttl. Any request or
 * reply may be lost, and the nodes in RESTARTS forget everything any number of times.
 * The views are ABC and ABCDE; with -DREPLACE, ABC and ABD; with -DTHREE, also ABE. A node that
 * only one view has always answers and grants, which is the worst case for the others.
 * With -DDELAYS a reply arrives in a step of its own.
 * A client is introduced once it has heard from all its nodes. With -DSEALS or -DREPLACE a sealed
 * majority will do, and a process may end at any step, for a successor that knows nothing.
 * To keep -DTHREE and -DSEALS small, no node restarts there, and a node and a client learn of a
 * registration, and of its lapse, in the same step.
 * Assumes: each majority of a list has a node of the other lists.
 * With -DCOMMON_NODE, instead: there is one node on which all clients are registered when they win.
 * Either way, a client trusts a reply for no longer than a quarantine lasts.
 * Checks: never two valid holders; and for max_ttl after a win, another view's winning set has a
 * node with its mark, which is what tokens.pml needs. After that, clocks order the tokens.
 * Mutants: -DPLAIN_MAJORITY, -DVOTE_UNREGISTERED, -DLAPSE_BEFORE_LEASE, -DLAPSE_AT_RELEASE,
 * -DFORGET_IN_SILENCE, -DTRUST_QUARANTINED, -DTRUST_OLD_REPLY, -DBARE_MAJORITY, -DSEAL_SURVIVES,
 * -DVOUCH_BESIDE_OTHERS, -DNO_GENERATION, -DANSWER_OLD_CHALLENGE, -DINTRODUCE_IN_QUARANTINE,
 * -DSEAL_IN_QUARANTINE, -DSTAY_INTRODUCED, -DADOPT_UNINTRODUCED.
 * Limits of the protocol, which fail too: -DONE_SHARED, where the views are ABC and ADE; and
 * -DNO_CLOCKS. */
#define A 1
#define B 2
#define C 4
#define D 8
#define E 16
#ifdef THREE
#define VIEWS 3
#else
#define VIEWS 2
#endif
#if defined(REPLACE) || defined(THREE)
#define nodes(v) (A | B | C << (v))
#define SHARED (A | B)
#elif defined(ONE_SHARED)
#define nodes(v) ((v) == 0 -> A | B | C : A | D | E)
#define SHARED A
#else
#define nodes(v) ((v) == 0 -> A | B | C : A | B | C | D | E)
#define SHARED (A | B | C)
#endif
#if defined(THREE) || defined(SEALS)
#define LAPSE_AT_ONCE
#elif defined(REPLACE) && !defined(COMMON_NODE)
#define SEALS
#endif
#if defined(LAPSE_AT_ONCE) || defined(DELAYS)
#define RESTARTS 0
#elif defined(REPLACE)
#define RESTARTS SHARED
#else
#define RESTARTS C
#endif

#define bit(i) (1 << (i))
#define ones(m) (((m)&1) + ((m)>>1&1) + ((m)>>2&1) + ((m)>>3&1) + ((m)>>4&1))
#define add(set, m) set = set | (m)
#define remove(set, m) set = set & ~(m)
#define each_view for (v : 0 .. VIEWS - 1)
#define quorum(v) (ones(nodes(v)) / 2 + 1)
#define with_own(m, v) ((m) | nodes(v) & ~SHARED)
#define is_majority(m, v) (ones(with_own(m, v)) >= quorum(v))
#define blocks(m, v) (ones(nodes(v) & ~(m)) < quorum(v))

/* Sets of nodes, for each view's client: those that list its view; those whose latest reply came
 * while they served, and is recent; and of those, the ones that have not restarted since. */
byte listed[VIEWS], answered[VIEWS], registered[VIEWS];
/* The views that a client respects, and for each the nodes whose latest reply listed it. */
byte knows[VIEWS], shown_by[VIEWS * VIEWS];
#define shown(v) shown_by[me * VIEWS + v]
/* The nodes that count to keep a client introduced, and those whose latest reply had a seal. */
byte counted[VIEWS], saw_seal[VIEWS];
/* The nodes that are sealed for a view, and the others whose generation its client knows. */
byte sealed[VIEWS], current[VIEWS];
bool introduced[VIEWS];
#ifdef NO_GENERATION
bool has_vouched[VIEWS];
#endif
/* Replies on their way: a set of views, and whether the node was sealed and its generation lasts. */
byte replies[VIEWS * 3];
#define reply_to(c) replies[(c) * 3 + n / 2]
#define reply reply_to(me)
#define SEAL 8
#define CURRENT 16
/* The latest round that won: its voters, and whether it is valid and max_ttl has yet to pass. */
byte winner, voters;
bool valid, recent;
/* Whether the process that won it still runs. */
bool holds;
byte sits;
hidden byte v;

#ifdef PLAIN_MAJORITY
#define meets(v) true
#else
#define meets(v) (!(knows[me] & bit(v)) || blocks(votes, v))
#endif
#ifdef VOTE_UNREGISTERED
#define MAY_VOTE (SHARED & ~sits)
#else
/* A vote may be counted after its node has restarted. */
#define MAY_VOTE (registered[me] | answered[me] & sits)
#endif
#ifdef COMMON_NODE
#define RESTS_ON (voters | A)
#else
#define RESTS_ON voters
#endif
#if defined(LAPSE_BEFORE_LEASE)
#define MAY_LAPSE true
#elif defined(LAPSE_AT_RELEASE)
#define MAY_LAPSE !(valid && winner == me && (RESTS_ON & n))
#else
#define MAY_LAPSE !(recent && winner == me && (RESTS_ON & n))
#endif
#ifdef FORGET_IN_SILENCE
#define IS_GONE(v) !shown(v)
#else
#define IS_GONE(v) (!shown(v) && (blocks(answered[me], v) || answered[me] == SHARED))
#endif
#ifdef TRUST_QUARANTINED
#define TRUSTED n
#else
#define TRUSTED (n & ~sits)
#endif

#ifdef INTRODUCE_IN_QUARANTINE
#define COUNTED n
#else
#define COUNTED (n & ~sits)
#endif
#ifdef SEAL_IN_QUARANTINE
#define SEALABLE n
#else
#define SEALABLE (n & ~sits)
#endif
#if defined(INTRODUCE_IN_QUARANTINE)
#define HEARD(c) counted[c]
#else
#define HEARD(c) (counted[c] & answered[c])
#endif
#ifdef BARE_MAJORITY
#define HAS_MET(c) is_majority(HEARD(c), c)
#else
#define HAS_MET(c) (HEARD(c) == SHARED || is_majority(HEARD(c) & saw_seal[c], c))
#endif
#ifdef VOUCH_BESIDE_OTHERS
#define VOUCHES introduced[me]
#else
#define VOUCHES (introduced[me] && !knows[me])
#endif
#ifdef ADOPT_UNINTRODUCED
#define RENEWS (valid && winner == me)
#elif defined(COMMON_NODE)
#define RENEWS false
#else
#define RENEWS (valid && winner == me && holds)
#endif
#ifdef COMMON_NODE
#define MAY_WIN (registered[me] & A)
#else
#define MAY_WIN (introduced[me] || RENEWS)
#endif

inline uncount(c) {
  remove(counted[c], n); remove(saw_seal[c], n);
#ifndef ANSWER_OLD_CHALLENGE
  remove(current[c], n);
#endif
  introduced[c] = introduced[c] && is_majority(counted[c], c)
}

inline review() {
  each_view { remove(knows[me], (IS_GONE(v) -> bit(v) : 0)) }
#ifndef COMMON_NODE
  introduced[me] = introduced[me] || HAS_MET(me);
  add(sealed[me], (VOUCHES -> current[me] : 0)); remove(current[me], sealed[me]);
#endif
#ifdef NO_GENERATION
  has_vouched[me] = has_vouched[me] || VOUCHES;
#endif
  skip
}

inline new_generation(c) {
  remove(current[c], n); remove(reply_to(c), CURRENT)
}

inline register() {
  add(listed[me], n);
  each_view {
    if
    :: v != me ->
       new_generation(v);
#ifndef SEAL_SURVIVES
       remove(sealed[v], n)
#endif
    :: else
    fi
  }
  skip
}

/* One script registers the view and lists all. So a reply has the client's own, and is never 0. */
inline probe() {
  register();
#ifdef SEALS
  reply = ((sealed[me] & n) -> SEAL : CURRENT);
#else
  reply = 0;
#endif
  each_view { add(reply, ((listed[v] & n) -> bit(v) : 0)) }
  skip
}

inline hear() {
#ifndef COMMON_NODE
  if :: !(registered[me] & n) -> uncount(me) :: else fi; /* it may have a new id */
  add(counted[me], COUNTED);
  remove(saw_seal[me], n); add(saw_seal[me], ((reply & SEAL) -> COUNTED : 0));
  add(current[me], ((reply & CURRENT) -> SEALABLE : 0));
#endif
  remove(answered[me], n); add(answered[me], TRUSTED); add(registered[me], n & ~sits);
  remove(reply, bit(me) | SEAL | CURRENT); add(knows[me], reply);
  each_view { remove(shown(v), n); add(shown(v), ((reply & bit(v)) -> n : 0)) }
  reply = 0;
  review()
}

inline lapse() {
  remove(answered[me], n); remove(registered[me], n); uncount(me);
  each_view { remove(shown(v), n) }
  review()
}

proctype probes(byte me, n) {
end:
  do
#ifdef DELAYS
  :: d_step { probe() }
  :: d_step { reply -> hear() }
#else
  :: d_step { probe(); hear() }
#endif
#ifdef LAPSE_AT_ONCE
  :: d_step { MAY_LAPSE -> lapse(); remove(listed[me], n) }
#else
  :: d_step { register() }                             /* the reply is lost, or its client gone */
  :: d_step { MAY_LAPSE -> lapse() }                   /* the client's clock ends it first */
  :: d_step { MAY_LAPSE && !(registered[me] & n) -> remove(listed[me], n); reply = 0 }
#endif
#ifdef NO_GENERATION
  :: d_step { has_vouched[me] -> register(); add(sealed[me], n); remove(current[me], n) }
#endif
  od
}

/* The client's process ends, and one that knows nothing takes its place. */
proctype successor(byte me) {
end:
  do
  :: d_step {
       answered[me] = 0; registered[me] = 0; counted[me] = 0; saw_seal[me] = 0; current[me] = 0;
       knows[me] = 0; introduced[me] = false; holds = holds && winner != me;
       each_view { shown(v) = 0 }
       for (v : 0 .. 2) { replies[me * 3 + v] = 0 }
       skip
     }
  od
}

/* A take, a raise or a renewal, decided by the views that the client knows at its end. */
proctype round(byte me, votes) {
end:
  do
  :: d_step { MAY_WIN && !(votes & ~MAY_VOTE) && meets(0) && meets(1) && meets(2) &&
              !(valid && winner != me && (votes & voters)) ->
       assert(winner == me || !valid);
       assert(winner == me || !voters || (votes & voters));
       winner = me; voters = votes; valid = true; recent = true; holds = true
     }
  od
}

proctype node(byte n) {
end:
  do
  :: d_step {                                          /* it forgets, and gets a new id */
       add(sits, n);
       each_view { remove(listed[v], n); remove(registered[v], n); remove(sealed[v], n); new_generation(v) }
       skip
     }
  :: d_step { (sits & n) && !(recent && (RESTS_ON & n)) ->
       remove(sits, n);
#ifndef TRUST_OLD_REPLY
       each_view {
         remove(answered[v], n);
#if !defined(STAY_INTRODUCED) && !defined(INTRODUCE_IN_QUARANTINE)
         uncount(v)
#elif defined(INTRODUCE_IN_QUARANTINE)
         if :: !(listed[v] & n) -> uncount(v) :: else fi
#endif
       }
       skip
#endif
     }
  od
}

init {
  byte me, set;
  atomic {
    for (set : 0 .. SHARED) {
      for (me : 0 .. VIEWS - 1) {
        if :: is_majority(set, me) -> run round(me, set) :: else fi;
        if :: ones(set) == 1 -> run probes(me, set) :: else fi
      }
      if :: ones(set) == 1 && (set & RESTARTS) -> run node(set) :: else fi
    }
#ifdef SEALS
    for (me : 0 .. VIEWS - 1) { run successor(me) }
#endif
  }
end:
  do
  :: d_step { valid = false; holds = false }
  :: d_step {                                          /* max_ttl has passed since the round */
       valid = false; holds = false; recent = false;
#ifndef NO_CLOCKS
       winner = 0; voters = 0
#endif
     }
  od
}
