//! A process that forks while it has clients and locks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use harness::{Child, Nodes, PATIENCE, Route, eventually_blocking, this_test};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};
use redfence::blocking::Client;
use redfence::fence::redis::Store;
use redfence::{Error, ErrorKind, Lease, LossReason};

const NAME: &str = "order:42";
const LONG: Duration = Duration::from_secs(60);

/// Runs `body` with a route to one node, in a process where no other test can hold a mutex.
fn in_own_process(test: &str, body: impl FnOnce(&Route)) {
    if let Some(port) = harness::child_argument() {
        return body(&Route::to([port.parse().unwrap()]));
    }
    let nodes = Nodes::of(1);
    client(&nodes.route()).init().unwrap();
    assert!(Child::test(test, &nodes[0].port().to_string()).wait_for(LONG).success());
}

/// Runs `body` in a forked child, which gets its own copy of `inherited`. Fails if it panics or hangs.
fn in_fork<T>(inherited: T, body: impl FnOnce(T)) -> T {
    // SAFETY: the child uses the allocator, which the C library keeps sound across a fork, and the
    // library under test.
    match unsafe { fork() }.unwrap() {
        ForkResult::Child => {
            alarm::set(PATIENCE.as_secs().try_into().unwrap());
            let failed = catch_unwind(AssertUnwindSafe(|| body(inherited))).is_err();
            // SAFETY: it only ends the process.
            unsafe { nix::libc::_exit(failed.into()) }
        }
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            inherited
        }
    }
}

fn client(route: &Route) -> Client {
    Client::builder(route.urls()).node_timeout(LONG / 2).build().unwrap()
}

#[track_caller]
fn assert_forked(error: Error) {
    assert_eq!(format!("{:?}", error.kind()), "Forked");
    assert!(error.to_string().contains("fork"), "{error}");
}

#[test]
fn a_new_client_works_in_a_child_and_in_its_child() {
    fn use_new_client(route: &Route, name: &str) {
        let client = client(route);
        assert!(client.mutex(NAME).try_lock().unwrap().is_none());
        let lease = Lease::fixed(Duration::from_secs(1));
        assert_eq!(
            client.mutex(name).with_lease(lease).lock().unwrap().lost(),
            LossReason::Expired
        );
    }
    in_own_process(this_test!(), |route| {
        let guard = client(route).mutex(NAME).lock().unwrap();
        assert_eq!(guard.lost_timeout(Duration::ZERO), None);
        in_fork((), |()| {
            use_new_client(route, "child");
            in_fork((), |()| use_new_client(route, "grandchild"));
        });
    });
}

#[test]
fn each_child_has_an_id_and_a_record_of_its_own() {
    fn holder_id(route: &Route, name: &str) -> String {
        let client = client(route);
        std::mem::forget(client.mutex(name).lock().unwrap());
        let holder = client.inspect(name).unwrap().holders()[0].clone();
        assert_eq!(holder.pid(), Some(std::process::id()));
        holder.owner_id()[..23].to_owned()
    }
    in_own_process(this_test!(), |route| {
        let parents = holder_id(route, NAME);
        for name in ["first", "second"] {
            in_fork((), |()| assert_ne!(holder_id(route, name), parents));
        }
        let client = client(route);
        let [first, second] = ["first", "second"].map(|name| client.inspect(name).unwrap());
        assert_ne!(first.holders()[0].owner_id()[..23], second.holders()[0].owner_id()[..23]);
        assert_eq!(client.inspect(NAME).unwrap().holders()[0].pid(), Some(std::process::id()));
    });
}

#[test]
fn an_inherited_client_fails_at_once_and_leaves_the_parents_locks_alone() {
    in_own_process(this_test!(), |route| {
        let client = client(route);
        let owner = client.owner();
        let guards = [NAME, "other"].map(|name| owner.mutex(name).lock().unwrap());
        let (client, _, guards) =
            in_fork((client, owner, guards), |(client, owner, [one, two])| {
                assert!(!one.is_held() && one.remaining().is_zero());
                assert_eq!(format!("{:?}", one.lost()), "Forked");
                assert_eq!(one.extend(LONG).unwrap_err().kind(), ErrorKind::Lost);
                assert_eq!(one.release().unwrap_err().kind(), ErrorKind::Lost);
                assert_forked(owner.mutex("other").lock().unwrap_err());
                assert_forked(client.mutex("free").lock().unwrap_err());
                assert_forked(client.rwlock("free").try_read().unwrap_err());
                assert_forked(client.inspect(NAME).unwrap_err());
                assert_forked(client.force_unlock(NAME).unwrap_err());
                let status = client.status();
                assert!(status.nodes()[0].problem().unwrap().contains("fork"), "{status:?}");
                client.drain(LONG).unwrap();
                client.shutdown();
                drop(two);
            });
        assert_eq!(route[0].connections(), 1);
        guards.iter().for_each(|guard| guard.extend(LONG).unwrap());
        assert!(client.mutex("free").try_lock().unwrap().is_some());
    });
}

#[test]
fn a_child_that_runs_and_drops_its_parents_runtime_sends_nothing() {
    in_own_process(this_test!(), |route| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client =
            redfence::Client::builder(route.urls()).node_timeout(LONG / 2).build().unwrap();
        let period = Duration::from_millis(100);
        let mutex = client.mutex(NAME).with_lease(Lease::renewing(LONG / 2).renew_every(period));
        let guard = runtime.block_on(mutex.lock()).unwrap();
        // The parent's runtime stands idle from here on, so its traffic comes to an end.
        let mut sent = 0;
        eventually_blocking("the route is quiet", || {
            thread::sleep(period * 2);
            std::mem::replace(&mut sent, route[0].commands()) == sent
        });
        let (runtime, guard) = in_fork((runtime, guard), |(runtime, guard)| {
            runtime.block_on(async { tokio::time::sleep(period * 3).await });
            drop(guard);
            runtime.block_on(async { tokio::time::sleep(period).await });
            runtime.shutdown_background();
        });
        assert_eq!(route[0].commands(), sent);
        runtime.block_on(guard.extend(LONG)).unwrap();
        assert_eq!(route[0].connections(), 1);
    });
}

#[test]
fn a_child_does_not_hang_on_what_other_threads_had_locked_at_the_fork() {
    in_own_process(this_test!(), |route| {
        let (client, done) = (client(route), AtomicBool::new(false));
        let owner = client.owner();
        let mut guard = client.mutex("dropped").lock().unwrap();
        let shared = owner.mutex(NAME).lock().unwrap();
        let keep_mutexes_busy = || {
            assert_eq!(owner.mutex(NAME).lock().unwrap().lost_timeout(Duration::ZERO), None);
            assert!((0..100).all(|_| shared.is_held()));
        };
        // What is set up once for the whole process is then not caught halfway.
        keep_mutexes_busy();
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    keep_mutexes_busy();
                }
            });
            let forks = catch_unwind(AssertUnwindSafe(|| {
                for _ in 0..30 {
                    guard = in_fork(guard, |guard| {
                        assert!(!shared.is_held());
                        assert_forked(owner.mutex(NAME).lock().unwrap_err());
                        drop(guard);
                    });
                }
                guard.extend(LONG).unwrap();
                drop(guard);
            }));
            done.store(true, SeqCst);
            assert!(forks.is_ok());
        });
    });
}

#[test]
fn an_inherited_fence_fails_at_once_and_leaves_the_parents_connection_alone() {
    in_own_process(this_test!(), |route| {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (parents, store) = (runtime(), Store::new(route[0].url()).unwrap());
        let token = 7_u64.try_into().unwrap();
        drop(parents.block_on(store.claim(NAME, token)).unwrap());
        let store = in_fork(store, |store| {
            let error = runtime().block_on(store.claim(NAME, token)).unwrap_err();
            assert!(error.to_string().contains("fork"), "{error}");
        });
        drop(parents.block_on(store.claim(NAME, token)).unwrap());
    });
}
