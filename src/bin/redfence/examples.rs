//! The examples at the end of each command's help.

pub const ALL: &str = "\
Examples:
  export REDFENCE_NODES=redis-a:6379,redis-b:6379,redis-c:6379
  redfence init                          # once, on new nodes
  redfence run --no-wait nightly-report -- ./report.sh
  redfence status
  redfence inspect nightly-report

D is a duration with a unit, like 500ms, 30s or 1h30m.";

pub const RUN: &str = "\
Examples:
  redfence run --no-wait nightly-report -- ./report.sh
  redfence run --no-wait --min-hold 5m --busy-exit-code 0 invoices -- ./send   # from cron
  redfence run --wait 5m --max-hold 1h schema -- ./migrate up
  redfence run --shared schema -- pg_dump shop
  redfence run --permits 3 provider -- ./charge   # at most 3 at once
  redfence run --lead web-1:8080 scheduler -- ./scheduler
  redfence run account:1 account:2 -- sh -c './transfer --fence $REDFENCE_TOKEN'

D is a duration with a unit, like 500ms, 30s or 1h30m.

The lock is held until the command and all that it started in the background have ended (Linux).

REDFENCE_TOKEN is a number that grows with each holder, so storage can refuse an earlier holder's
writes. With --permits it grows for each permit, whose number, from 0, is in REDFENCE_PERMIT.

Exit status: the command's own if no loss of the lock was seen, or
  75  the lock is busy      69  too few nodes answer (no quorum)
  76  the lock was lost      2  bad usage or configuration";

pub const HOLD: &str = "\
Examples:
  redfence hold schema                 # by hand: Ctrl-D releases
  redfence hold --wait 5s order:42     # from a program, with pipes as stdin and stdout

Read the token from stdout, do the work, close stdin, and check the exit status. If stdout ends
before a token, the lock was not taken. If it ends after, the lock is gone. The token is a number
that grows with each holder, so storage can refuse an earlier holder's writes.

D is a duration with a unit, like 500ms, 30s or 1h30m.

Exit status: 0 if the lock held until stdin ended, or
  75  the lock is busy      69  too few nodes answer (no quorum)
  76  the lock was lost      2  bad usage or configuration";

pub const INIT: &str = "\
Examples:
  redfence init --nodes redis-a:6379,redis-b:6379,redis-c:6379

Blank nodes may be old ones that were wiped under a holder, so they grant no lock for --max-ttl.
Run init only on nodes that are new. On nodes that are a set already it changes nothing.

Exit status: 0, 69 if a new node does not answer, 2 if the nodes are misconfigured";

pub const RECONFIGURE: &str = "\
Examples:
  redfence reconfigure --nodes a:6379,b:6379,c:6379,d:6379,e:6379                      # add d and e
  redfence reconfigure --nodes a:6379,b:6379,c:6379,d:6379 --to a:6379,b:6379,d:6379   # d for c

Each node that is added or removed takes --max-ttl. If it is interrupted, run it again.

Exit status: 0, 69 if too few nodes answer or another reconfigure runs, 2 for a bad list";

pub const TOP: &str = "\
Examples:
  redfence top --prefix shop:
  redfence top --once | mail -s locks ops

A hung holder has a high AGE, and waiters that have WAITED nearly as long. A busy name has waiters,
and a low AGE. It writes nothing to the nodes. q quits, and NO_COLOR=1 turns colour off.";

pub const STATUS: &str = "\
Examples:
  redfence status --nodes-file /etc/redfence/nodes
  redfence status --wait 5m    # after a node's restart, and before the next

A node that has restarted or lost its data is quarantined: it does not vote for --max-ttl, since it
may have forgotten a lock. A quorum is a majority of the nodes.

Exit status: 0 if all nodes serve, 1 if only a quorum does or --agreed is not met, 69 otherwise";

pub const INSPECT: &str = "\
Examples:
  redfence inspect --prefix shop: order:42

Exit status: 0 if the lock is held, 1 if it is free, 69 if too few nodes answer";

pub const LIST: &str = "\
Examples:
  redfence list --prefix shop: order:

Exit status: 0, or 69 if too few nodes answer";

pub const LEADER: &str = "\
Examples:
  redfence run --lead web-1:8080 scheduler -- ./scheduler   # on each host
  redfence leader scheduler                                 # prints web-1:8080
  redfence leader --watch --json scheduler

Exit status: 0 if there is a leader, 1 if there is none, 69 if too few nodes answer";

pub const UNLOCK: &str = "\
Examples:
  redfence unlock --revoke nightly-report
  redfence unlock --revoke --if-owner rf:5f2b7c0e9a1d4e8f6b3a000000000007 nightly-report
  redfence unlock --force nightly-report    # only if its holder is known to be dead

Exit status: 0 if it was revoked, unlocked or free, 75 if another owner has it, 69 if too few nodes answer";

pub const UP: &str = "\
Examples:
  redfence up                                          # until Ctrl-C
  redfence --config redfence.toml run job -- ./job     # in another terminal

It needs redis-server or valkey-server. The nodes listen on 127.0.0.1, and keep nothing on disk.";

pub const PRINT: &str = "\
Examples:
  redfence print fence-sql | psql shop
  redfence print acl --prefix shop:        # put your own password in place of PASSWORD
  redfence print alerts > redfence.rules.yml
  redfence print man | man -l -";

pub const COMPLETIONS: &str = "\
Examples:
  redfence completions bash > /etc/bash_completion.d/redfence";
