/* Watched time on one node: it grants a name only after its promise to the last owner has run out.
 *
 * The node's clock may jump either way, so it may call any lease over at any time, or never.
 * The lock key may vanish at any time. The node may restart, blank or from a snapshot.
 * A watcher may end at any step, and a new one then starts with nothing. A quarantine is watched
 * as a lease is, so here it is a record with an owner of its own.
 * A late reply or a late credit only makes a watcher count less, so neither is a step of its own.
 * The clients' clocks are exact: the drift allowance is not modelled. */
#include "sets.h"

#define TICKS 4
#define MAX_TTL 3
#define QUARANTINE 3              /* the other owners are 1 and 2 */

typedef Record { byte owner, lease, tick, watched, watched_tick };

byte incarnation, tick;
Record record, snapshot;
byte snapshot_tick;
bool key, restarted;
byte promised_to, promise;        /* the true time for which that owner may still rely on the node */

/* For each watcher and tick: 0, or 1 and the time since the first reply with that tick or a later one. */
byte log[2 * TICKS];
#define logged(t) log[me * TICKS + (t) - 1]
#define since(t) ((t) && logged(t) -> logged(t) - 1 : 0)

#define set(r, o, l, t, w, wt) r.owner = o; r.lease = l; r.tick = t; r.watched = w; r.watched_tick = wt
#define copy(r, from) set(r, from.owner, from.lease, from.tick, from.watched, from.watched_tick)
inline end_record() { set(record, 0, 0, 0, 0, 0); key = false }
inline forget_log() { for (i : 1 .. TICKS) { logged(i) = 0 } i = 0 }

inline take(who, length) {
  assert(promise == 0 || promised_to == who);
  tick++; set(record, who, length, tick, 0, 0); key = true;
  promised_to = who; promise = max(promise, length)
}

inline renew(length) {
  tick++; record.tick = tick; key = true;
#ifdef RENEWAL_SHORTENS
  record.lease = length;
#else
  record.lease = max(record.lease, length);
#endif
#ifndef RENEWAL_KEEPS_PROGRESS
  record.watched = 0; record.watched_tick = 0;
#endif
  assert(promise == 0 || promised_to == record.owner);
  promised_to = record.owner; promise = max(promise, length)
}

#ifdef KEY_ALONE
#define is_free (!key && record.owner != QUARANTINE)
#else
#define is_free (!key && record.owner == 0)
#endif
#define is_held (record.owner == 1 || record.owner == 2)

active proctype node() {
  byte i;
  do
  :: d_step { tick < TICKS && is_free -> take(1, MAX_TTL) }
  :: d_step { tick < TICKS && is_free -> take(2, 1) }
  :: d_step { tick < TICKS && is_held -> renew(MAX_TTL) }
  :: d_step { tick < TICKS && is_held -> renew(1) }
  :: d_step { is_held -> promise = 0; end_record() }                  /* a release */
  :: key = false
#ifdef CLOCK_ENDS_RECORD
  :: d_step { is_held -> end_record() }
#endif
#ifdef CLOCK_ENDS_QUARANTINE
  :: d_step { record.owner == QUARANTINE -> end_record() }
#endif
  :: d_step { !restarted ->
       snapshot_tick = tick;
#ifdef SNAPSHOT_UNNOTICED
       copy(snapshot, record)
#endif
     }
  :: d_step { !restarted && snapshot_tick < TICKS ->                  /* blank, if no snapshot was made */
       restarted = true; tick = snapshot_tick; snapshot_tick = 0;
#ifdef SNAPSHOT_UNNOTICED
       copy(record, snapshot)
#else
       incarnation++; tick++; set(record, QUARANTINE, MAX_TTL, tick, 0, 0)
#endif
     }
  :: d_step {                                                         /* true time passes */
       promise = max(promise, 1) - 1;
       for (i : 0 .. 2 * TICKS - 1) { log[i] = log[i] + (log[i] && log[i] <= MAX_TTL) }
       i = 0
     }
  od
}

#ifdef PROGRESS_COUNTED_TWICE
#define total (seen.watched + since(seen.tick))
#else
#define total max(since(seen.tick), seen.watched + since(seen.watched_tick))
#endif
#ifdef WATCH_ACROSS_RESTART
#define same_incarnation true
#else
#define same_incarnation (seen_incarnation == incarnation)
#endif
#ifdef CREDIT_AFTER_RENEWAL
#define same_record (seen.owner == record.owner)
#else
#define same_record (seen.owner == record.owner && seen.tick == record.tick)
#endif

active [2] proctype watcher() {
  byte me = _pid - 1, seen_incarnation, i;
  Record seen;
  do
  :: d_step {                                                         /* a reply */
       if :: !same_incarnation -> forget_log() :: else fi;
       seen_incarnation = incarnation; copy(seen, record); seen.lease = 0;
       for (i : 1 .. tick) { logged(i) = max(logged(i), 1) }
       i = 0
     }
  :: d_step { record.owner && same_incarnation && same_record ->      /* a credit */
       if
       :: total >= record.lease ->
            goal(record.lease == MAX_TTL && since(seen.tick) == 1);   /* by what others have watched */
            end_record()
       :: total < record.lease && total > record.watched && tick < TICKS ->
            record.watched = total; tick++; record.watched_tick = tick
       :: else
       fi
     }
  :: d_step { forget_log(); seen_incarnation = 0; set(seen, 0, 0, 0, 0, 0) }
  od
}
