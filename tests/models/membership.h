/* Seats, epochs and rosters, for members.pml and ballots.pml.
 *
 * A server is one incarnation of a node. Server s is the first in seat s + 1, and the servers from
 * SEATS on are the later ones that RETURNS lists, in the order of their epochs.
 * A membership is a set of facts, so merging two is their union. */
#include "sets.h"

#ifndef RETURNS
#define RETURNS 0
#endif
#if RETURNS > 99
#define NEWCOMERS 3
#elif RETURNS > 9
#define NEWCOMERS 2
#elif RETURNS > 0
#define NEWCOMERS 1
#else
#define NEWCOMERS 0
#endif

#if defined(ROSTER3)
#define STEPS 3
#elif defined(ROSTER2)
#define STEPS 2
#elif defined(ROSTER1)
#define STEPS 1
#else
#define STEPS 0
#endif

#define SEATS 5
#define SERVERS (SEATS + NEWCOMERS)

#define EPOCH(n) bit((n) - SEATS) /* the later server n was offered its seat */
#define EPOCHS 7
#define VERSION(v) bit(2 + (v))   /* the roster of version v, from 1 on */
#define VERSIONS 56
#define version(text) (has(text, 3) + has(text, 4) + has(text, 5))

/* These are constant after `lay_out`. */
hidden byte seat_count[256];      /* for each set of servers, how many seats they have */
hidden byte rivals[8];            /* for each server, all servers of its seat */
hidden byte outdated[8];          /* for each set of epochs, the servers that it supersedes */
hidden byte members[4], seats[4]; /* for each version, the servers of its seats, and N */
hidden int digits, i, j;

short stored[SERVERS];
byte seated;

#define superseded(text) outdated[(text) & EPOCHS]
#define seats_of(servers) seat_count[servers]
#define is_quorum(servers, v) (seats_of((servers) & members[v]) > seats[v] / 2)

/* The answer of n is for a seat not yet heard, and leaves none of the answers superseded. */
#define fits(n, heard, known) \
  (!(rivals[n] & (heard)) && !(((heard) | bit(n)) & superseded((known) | stored[n])))

/* The acknowledgements that a return or a step takes. */
#ifdef COUNT_SUPERSEDED
#define acknowledges(n, heard, known) (!(rivals[n] & (heard)))
#else
#define acknowledges(n, heard, known) fits(n, heard, known)
#endif

/* The choices of a loop: `step(n)` for each server. This searches several times faster than `pick`. */
#if NEWCOMERS == 0
#define any_newcomer(step)
#elif NEWCOMERS == 1
#define any_newcomer(step) :: step(5)
#elif NEWCOMERS == 2
#define any_newcomer(step) :: step(5) :: step(6)
#else
#define any_newcomer(step) :: step(5) :: step(6) :: step(7)
#endif
#define any_server(step) :: step(0) :: step(1) :: step(2) :: step(3) :: step(4) any_newcomer(step)

inline lay_out_roster(v, list) {
  digits = list;
  do
  :: digits -> members[v] = members[v] | rivals[digits % 10 - 1]; seats[v]++; digits = digits / 10
  :: else -> break
  od
}

inline lay_out() {
  for (i : 0 .. SEATS - 1) { rivals[i] = bit(i) }
  digits = RETURNS;
  for (i : SEATS .. SERVERS - 1) {
    rivals[i] = rivals[digits % 10 - 1];
    for (j : 0 .. EPOCHS) { outdated[j] = outdated[j] | (j & EPOCH(i) -> rivals[i] : 0) }
    for (j : 0 .. i) { rivals[j] = rivals[j] | (has(rivals[j], digits % 10 - 1) -> bit(i) : 0) }
    digits = digits / 10
  }
  for (i : 1 .. 255) {
    for (j : 0 .. SEATS - 1) { seat_count[i] = seat_count[i] + ((i & rivals[j]) != 0) }
  }
  lay_out_roster(0, ROSTER0);
#if STEPS > 0
  lay_out_roster(1, ROSTER1);
#endif
#if STEPS > 1
  lay_out_roster(2, ROSTER2);
#endif
#if STEPS > 2
  lay_out_roster(3, ROSTER3);
#endif
  seated = members[0] & (bit(SEATS) - 1)
}
