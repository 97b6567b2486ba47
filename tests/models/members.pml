/* Stored membership: seats that return, rosters that change, and max_ttl.
 *
 * Two rounds of votes ask for one name. The model checks that they never both win while the first
 * is valid, and with -DTOKENS that the second meets the token of the first. A renewal needs a
 * quorum of fresh records, as a take does, so a round stands for either.
 *
 *   -DROSTER0=123 -DROSTER1=1234   the seats of each version, up to ROSTER3
 *   -DRETURNS=12                   seats 1 and 2 each get a new server, at any time
 *   -DRECOVERY                     a return may also rest on all N seats. A new server then ends the
 *                                  old one, unless that is the first server of seat OLD_RUNS.
 *                                  Without it, every old server runs and answers for ever.
 *   -DLIMITS                       the first round has a lease for which max_ttl must be raised, and
 *                                  version 1 lowers it again
 *   -DOLDEST_AND_NEWEST            a smaller search: the rounds count by the first and the last roster
 *
 * Time appears only as order: a watch cannot end while a round that began before it is valid.
 * Each client asks one server at a time, and may pause for ever. It writes the least that the
 * protocol allows, and skips answers that it would discard: knowing more only rules out votes.
 * The exception is a newer roster, so each client chooses the version `v` that it will know in the end.
 * That racing reconfigures agree on each roster is shown by ballots.pml. */
#include "membership.h"

/* More facts that a membership may contain. */
#define FLOOR bit(6)              /* a floor above the first round's token */
#define SETTLED bit(7)            /* version 1 is settled, so the limit of version 0 is dropped */
#define RAISED(v) bit(8 + (v))    /* the limit of version v allows the long lease */

byte serving, running;            /* sets of servers */
byte counters;                    /* those whose own counter or floor has reached the first token */
byte voters[2], counts_by[2], won;
byte latest;
short chosen[STEPS + 1], settled; /* the least membership that has each version, and that has SETTLED */

#ifdef TOKENS
#define WITH_TOKENS true
#else
#define WITH_TOKENS false
#endif
#define meets_token(n) (has(counters, n) || stored[n] & FLOOR)

#ifndef LIMITS
#define lasts_long(text) true
#elif defined(LOWER_AT_ONCE)
#define lasts_long(text) ((text) & RAISED(version(text)))
#else
#define lasts_long(text) ((text) & RAISED(1) || ((text) & (RAISED(0) | SETTLED)) == RAISED(0))
#endif

/* A watch that began after the rounds `began`, and lasts as the limits in `text` say, can be over.
 * Only the first round's hold ever ends, and only where the second is to meet its token. */
#define watched(began, text) \
  (!has(began, 1) && (!has(began, 0) || WITH_TOKENS && has(won, 0) || !lasts_long(text)))
#define rounds_begun ((voters[0] != 0) | (voters[1] != 0) << 1)

/* What a client has heard still counts once it knows version v. */
#define holds_under(v) (v <= latest && !(heard & superseded(known | chosen[v])))

/* A vote counts only under the version that the voter has, so a round first updates one that lags. */
#ifdef COUNT_LAGGING_VOTER
#define UPDATE 0
#define may_vote(n) (version(stored[n]) <= v)
#else
#define UPDATE chosen[v]
#define may_vote(n) (version(stored[n]) <= v && v <= latest)
#endif

/* The search drops a run in which one round leaves no quorum to the other. */
#ifdef GOAL
#define leaves_a_quorum(taken) true
#else
#define leaves_a_quorum(taken) is_quorum(~(taken), counts_by[1 - me])
#endif

#define heard voters[me]
inline ask_for_a_vote(n) {
  d_step {
    has(serving & running & members[v] & ~voters[1 - me], n) && !is_quorum(heard, v) && may_vote(n) &&
    fits(n, heard, known) && leaves_a_quorum(heard | bit(n)) && !(me == 1 && (meets_token(n) || UPDATE & FLOOR)) ->
      stored[n] = stored[n] | UPDATE;
#ifdef LIMITS
      /* A client has raised this server's limit, or it would refuse the long lease. */
      stored[n] = stored[n] | (me == 0 -> RAISED(version(stored[n])) : 0);
#endif
      known = known | stored[n] & EPOCHS;
      heard = heard | bit(n);
      counters = counters | (WITH_TOKENS && me == 0 -> bit(n) : 0)
  }
}

proctype round(byte me; byte v) {
  short known;
  do
  any_server(ask_for_a_vote)
  :: atomic { is_quorum(heard, v) && holds_under(v) ->
       goal(v == STEPS && serving >> SEATS == bit(NEWCOMERS) - 1);
       won = won | bit(me); known = 0;
       assert(won != 3);
       break
     }
  od
}
#undef heard

#ifdef FEWER_ACKNOWLEDGEMENTS
#define enough_seated (seats_of(in_good_state & members[v]) >= seats[v] - seats[v] / 2)
#else
#define enough_seated is_quorum(in_good_state, v)
#endif

#ifdef RECOVERY
#ifndef OLD_RUNS
#define OLD_RUNS 0
#endif
#ifdef RECOVER_BY_NEW_ROSTER_ALONE
#define all_seats members[v]
#else
#define all_seats (members[v] | (v == 0 || v == 1 && known & SETTLED -> 0 : members[v - 1]))
#endif
#define all_answered (seats_of((heard | bit(me)) & all_seats) == seats_of(all_seats))
#define may_ask(good, n) has(running & all_seats, n)
#define may_learn_of_settling (v == 1 && settled & ~known)
#else
#define all_answered false
#define may_ask(good, n) has(good & members[v], n)
#define may_learn_of_settling false
#endif

#define is_another_seat(n) (!has(rivals[me], n) && version(stored[n]) <= v)
#define keeps_its_seat (holds_under(v) && has(members[v] & ~superseded(known | chosen[v]), me))

#define may_be_next(good, n) \
  (may_ask(good, n) && is_another_seat(n) && has(members[v], me) && !enough_seated && !all_answered)

inline ask_to_acknowledge(n) {
  d_step { may_be_next(seated, n) && acknowledges(n, heard, known) ->
#ifdef UNSEATED_ONLY_ANSWERS
    stored[n] = stored[n] | (has(seated, n) -> EPOCH(me) : 0);
#else
    stored[n] = stored[n] | EPOCH(me);
#endif
    known = known | stored[n];
    heard = heard | bit(n); in_good_state = in_good_state | seated & bit(n)
  }
}

inline read_and_miss_the_token(n) {
  d_step { may_be_next(serving, n) && fits(n, heard, known) && !meets_token(n) ->
    known = known | stored[n];
    heard = heard | bit(n); in_good_state = in_good_state | serving & bit(n)
  }
}

/* The clients that bring the server `me` back: acknowledgements, quarantine, floor. */
proctype return_of(byte me) {
  short known = EPOCH(me);
  byte v, heard, in_good_state, began;
  atomic {
    pick(v, STEPS + 1);
#ifdef RECOVERY
    running = running & ~(rivals[me] & ~(bit(OLD_RUNS) >> 1));
#endif
    running = running | bit(me);
#ifdef QUARANTINE_FIRST
    began = rounds_begun
#endif
  }
  do
  any_server(ask_to_acknowledge)
  :: atomic { may_learn_of_settling -> known = known | settled }
#ifdef ADDED_SEAT_TWICE
  :: atomic { !has(members[0], me) && keeps_its_seat ->
       stored[me] = known | chosen[v]; seated = seated | bit(me); serving = serving | bit(me)
     }
#endif
#ifdef COUNT_SUPERSEDED
  :: atomic { enough_seated ->
#else
  :: atomic { (enough_seated || all_answered) && keeps_its_seat ->
#endif
       stored[me] = stored[me] | known | chosen[v]; seated = seated | bit(me);
#if !defined(QUARANTINE_FIRST) && !defined(NO_QUARANTINE)
       began = rounds_begun;
#endif
#ifdef QUARANTINE_BY_OWN_LIMIT
       stored[me] = stored[me] & ~(RAISED(0) | RAISED(1));
#endif
       known = 0; heard = 0; in_good_state = 0; v = 0;
       break
     }
  od;
#if defined(TOKENS) && !defined(NO_FLOOR_ON_RETURN)
  atomic { watched(began, stored[me]) -> began = 0; known = stored[me]; pick(v, STEPS + 1); v = max(v, version(known)) }
  do
  any_server(read_and_miss_the_token)
  :: atomic { may_learn_of_settling -> known = known | settled }
  :: atomic {
       if
       :: (enough_seated || all_answered) && holds_under(v) && !((known | chosen[v]) & FLOOR)
       :: heard == 0 && counters -> counters = counters | bit(me)     /* any other pass */
       fi;
       serving = serving | bit(me); known = 0; heard = 0; in_good_state = 0; v = 0;
       break
     }
  od
#else
  atomic { watched(began, stored[me]) -> began = 0; serving = serving | bit(me) }
#endif
}

#if defined(RECOVERY) && !defined(LEAVE_A_MEMBER_BEHIND)
#define staying (members[latest] & members[STEPS])
#define all_that_stay_have_it (seats_of(heard & staying) == seats_of(staying))
#else
#define all_that_stay_have_it true
#endif

/* Those heard include one of every quorum of the former roster. Of two seats, either does. */
#ifdef ANY_FORMER_WITNESS
#define meets_former_quorums (heard & members[latest - 1])
#else
#define meets_former_quorums \
  (is_quorum(heard, latest - 1) || seats_of(heard & members[latest - 1]) >= seats[latest])
#endif

inline tell(n, among, news) {
  d_step { has(running & seated & among, n) && acknowledges(n, heard, known) ->
    stored[n] = stored[n] | news; known = known | stored[n]; heard = heard | bit(n)
  }
}

inline read_counter(n) {
  d_step { has(running & serving & members[latest - 1], n) && fits(n, heard, known) ->
    known = known | stored[n] | (has(counters, n) -> FLOOR : 0); heard = heard | bit(n)
  }
}

#define tell_the_roster(n) tell(n, (members[latest - 1] | members[latest]), chosen[latest])
#define tell_the_floor(n) tell(n, members[latest], news)
#define gather(step, enough) \
  do :: atomic { if any_server(step) fi; if :: enough -> heard = 0; break :: else fi } od

/* The reconfigures. One that is interrupted is finished by another, which repeats these rounds.
 * What follows the choice of the last roster could only rule out votes, unless it drops a limit. */
proctype reconfigure() {
  short known, news;
  byte n, heard, began;
  do
  :: d_step { latest < STEPS ->
       latest++; known = known | VERSION(latest); chosen[latest] = known;
       for (n : 0 .. SEATS - 1) {                                     /* an added node serves at once */
         if
         :: has(members[latest] & ~members[latest - 1], n) ->
              stored[n] = known; seated = seated | bit(n); serving = serving | bit(n); running = running | bit(n)
         :: else
         fi
       }
       n = 0
     }
#ifndef LIMITS
     latest < STEPS;
#endif
#ifdef WATCH_BEFORE_ACKNOWLEDGED
     gather(tell_the_roster, true);
#else
     gather(tell_the_roster, meets_former_quorums && is_quorum(heard, latest) && all_that_stay_have_it);
#endif
#ifndef NO_WATCH_BETWEEN_STEPS
     began = rounds_begun;
#endif
     atomic { watched(began, known) -> began = 0 }
#if defined(TOKENS) && !defined(NO_FLOOR_BETWEEN_STEPS)
     gather(read_counter, meets_former_quorums);
#endif
     atomic { known = known | SETTLED; news = known; settled = (latest == 1 -> known : settled) }
#ifndef LIMITS
     gather(tell_the_floor, is_quorum(heard, latest));
#endif
     news = 0
  od
}

/* Any client may bring any member up to date, and a settled step shortens its quarantine. */
proctype spread() {
  byte n;
  do
  :: atomic {
       pick(n, SERVERS);
       if
       :: has(seated, n) -> stored[n] = stored[n] | chosen[STEPS]
       :: has(seated, n) -> stored[n] = stored[n] | settled
       :: else
       fi;
       n = 0
     }
  od
}

init {
  byte n;
  atomic {
    d_step { lay_out(); serving = seated; running = seated }
#ifdef OLDEST_AND_NEWEST
    counts_by[1] = STEPS;
#else
    pick(counts_by[0], STEPS + 1); pick(counts_by[1], STEPS + 1);
#endif
#if !defined(TOKENS) && !defined(LIMITS)
    counts_by[1] = max(counts_by[0], counts_by[1]);                   /* the rounds are alike */
#endif
    for (n : SEATS .. SERVERS - 1) { run return_of(n) }
    run round(0, counts_by[0]); run round(1, counts_by[1]); run reconfigure();
#ifdef LIMITS
    run spread()
#endif
  }
}
