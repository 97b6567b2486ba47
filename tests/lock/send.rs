//! The futures are `Send`, which their signatures do not show. A failure here is a
//! compile error.

#![expect(dead_code, reason = "the functions need only compile")]

use std::time::Duration;

use redfence::fence::{local, redis};
use redfence::{Client, FencingToken, Guard, Mutex, RwLock};

const TIME: Duration = Duration::ZERO;

fn send(_: impl Future + Send) {}

fn of_a_client(client: &Client) {
    send(client.status());
    send(client.inspect(""));
    send(client.force_unlock(""));
    send(client.drain(TIME));
    send(client.shutdown());
}

fn of_locks(mutex: &Mutex, rwlock: &RwLock) {
    send(mutex.lock());
    send(mutex.lock_timeout(TIME));
    send(mutex.try_lock());
    send(mutex.with_lock(TIME, |_| async {}));
    send(rwlock.read());
    send(rwlock.read_timeout(TIME));
    send(rwlock.try_read());
    send(rwlock.write());
    send(rwlock.write_timeout(TIME));
    send(rwlock.try_write());
}

fn of_a_guard(guard: Guard) {
    send(guard.lost());
    send(guard.run(async {}));
    send(guard.run_to_end(async {}));
    send(guard.extend(TIME));
    send(guard.release());
}

fn of_the_local_fence(fence: &local::Fence<String>, token: FencingToken) {
    send(fence.claim(String::new(), token));
    send(fence.claim_shared(String::new(), token));
}

#[cfg(feature = "postgres")]
fn of_the_postgres_fence(transaction: &tokio_postgres::Transaction<'_>, token: FencingToken) {
    send(redfence::fence::postgres::claim(transaction, "", token));
    send(redfence::fence::postgres::claim_shared(transaction, "", token));
}

fn of_the_redis_fence(store: &redis::Store, token: FencingToken) {
    send(store.claim("", token));
    send(store.claim_shared("", token));
    send(store.prune(TIME));
}

fn of_its_claims(claim: &redis::Claim, shared: &redis::SharedClaim) {
    send(claim.get(""));
    send(claim.get_all([""]));
    send(claim.set("", ""));
    send(claim.set_all([("", "")]));
    send(claim.delete(""));
    send(shared.get(""));
    send(shared.get_all([""]));
}
