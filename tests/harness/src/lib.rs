//! Real servers for tests, examples and benchmarks, and ways to break them.
//!
//! Every call blocks until it has taken effect (milliseconds, as a rule), works inside and outside a
//! runtime, and panics with the cause if it cannot be done. Everything listens on 127.0.0.1, and ends
//! when its handle is dropped or this process dies, by `kill -9` too.
//!
//! # Nodes
//! ```no_run
//! # use std::time::Duration;
//! use harness::{Nodes, Server, Spec};
//!
//! let nodes = Nodes::start(); // five blank nodes; `Nodes::of(3)` for another number
//! let urls: Vec<String> = nodes.urls(); // direct; also nodes[0].url(), .address(), .port(), .unix_socket()
//!
//! nodes[0].kill(); // SIGKILL: the port refuses
//! nodes[0].restart_empty(); // each restart kills first if need be, and waits until the node answers
//! nodes[0].restart_with_data();
//! let old = nodes[0].snapshot();
//! nodes[0].restart_from(&old);
//! nodes[0].flush();
//! nodes[1].pause(); // SIGSTOP: accepts connections, never answers
//! nodes[1].resume();
//!
//! let value: Option<String> = nodes[2].cmd(&["GET", "order:42"]); // `try_cmd` returns the error
//! nodes[2].run(&["CONFIG", "SET", "maxmemory", "1mb"]); // the reply is ignored
//! let keys: Vec<String> = nodes[2].keys(); // sorted; also .get(key), .info(field)
//! let scripts: u64 = nodes[2].calls("eval") + nodes[2].calls("evalsha");
//! let holding: usize = nodes.iter().filter(|node| node.get("order:42").is_some()).count();
//!
//! // A `Spec` for each node chooses its binary, its arguments and whether its clock can move.
//! let nodes = Nodes::with(vec![Spec::new().movable_clock(); 5]);
//! nodes[0].set_clock_offset_ms(-3_600_000);
//! let drifting = Nodes::with([Spec::new().clock_rate(1.01), Spec::new().clock_rate(0.99)]);
//! let tls = harness::Port::reserve();
//! let odd = Nodes::with([
//!     Spec::new().server(Server::Valkey), // or Redis6, Redis7, Redis8
//!     Spec::new().args(["--cluster-enabled", "yes"]),
//!     Spec::new().args(["--replicaof", "127.0.0.1", &nodes[0].port().to_string()]),
//!     Spec::new().args(["--requirepass", "pw"]).login("default", "pw"), // for `cmd`; URLs carry no password
//!     Spec::new().args(["--tls-port", &tls.number().to_string() /* , certificates */]),
//! ]);
//! ```
//! A test that chooses a [`Server`] has `other_servers` in its path, by which `./dev test` leaves it out, saying so,
//! on a machine without `micromamba`.
//! Files named in arguments must be under the system's temporary directory, which containers share.
//! Nodes, routes and PostgreSQL are `Send + Sync`, and their methods take `&self`.
//!
//! # The network
//! A [`Route`] is one client's own way to every node, through a proxy on another thread.
//! ```no_run
//! # use std::time::Duration;
//! # let nodes = harness::Nodes::start();
//! let route = nodes.route(); // as many as you like; keep it for as long as its client
//! let urls: Vec<String> = route.urls();
//! route[0].cut(); // silence: bytes are held, as in a partition
//! route[0].cut_replies(); // commands run, replies are held
//! route[0].heal(); // ends cuts and delays; what was held arrives late
//! route[0].disconnect(); // closes the open connections; what was held is lost
//! route[0].redirect(nodes[1].port()); // the same, and its address now leads to another server
//! route[0].forget(); // the open connections go silent for ever, unclosed; new ones work
//! route[1].delay(Duration::from_millis(30)); // added to each round trip; also `delay_each_way`
//! let (sent, opened) = (route[2].commands(), route[2].connections());
//!
//! let silent = harness::Silent::start(); // .url(): accepts and never answers
//! let dead = harness::Port::reserve(); // .url(): refuses
//! ```
//!
//! # Waiting
//! ```no_run
//! # async fn wait(nodes: harness::Nodes) {
//! harness::eventually("the key is gone", || nodes[0].get("k").is_none()).await; // panics after 20 s
//! harness::eventually_async("the key is gone", async || nodes[0].get("k").is_none()).await;
//! harness::eventually_blocking("the key is gone", || nodes[0].get("k").is_none());
//! # }
//! ```
//!
//! # Other processes
//! ```no_run
//! use harness::Child;
//!
//! fn a_test() {
//!     if let Some(argument) = harness::child_argument() {
//!         println!("holding {argument}"); // this branch is the child
//!         return;
//!     }
//!     let mut child = Child::test(harness::this_test!(), "order:42"); // or Child::spawn(&mut command)
//!     let rest: String = child.expect("holding "); // waits for a line that starts so; also .line()
//!     child.stop(); // SIGSTOP
//!     child.resume();
//!     child.send("a line for its stdin");
//!     assert!(child.wait().success()); // or child.kill()
//! }
//! ```
//!
//! # PostgreSQL
//! ```no_run
//! let postgres = harness::Postgres::start(); // a new, empty database; `try_start` says why not
//! let url: String = postgres.url(); // for any driver, without TLS
//! assert_eq!(postgres.psql("SELECT 1 + 1"), "2");
//! let pool = harness::PgBouncer::start(&postgres); // .url(): the same database, in transaction mode
//! ```
//!
//! # Environment
//! | variable | meaning |
//! |---|---|
//! | `REDFENCE_TEST_BACKEND` | `docker` or `process`, or fail. Unset: containers where Docker runs, else processes |
//! | `REDFENCE_TEST_PULL=0` | Never ask a registry for the official image; build one from the local `redis-server` |
//! | `REDFENCE_TEST_CACHE` | Where other servers are installed; by default `~/.cache/redfence` |
//!
//! Each node has a container to itself, on the host's network. Containers are reused within a process, with a
//! new server, port and directory each time. So use `cargo test`: a process per test would start them anew.

mod backend;
mod background;
mod child;
mod docker;
mod node;
mod pgbouncer;
mod port;
mod postgres;
mod programs;
mod resp;
mod route;
mod scratch;
mod spec;
mod wait;

pub use backend::{Backend, backend};
pub use child::{Child, child_argument};
pub use node::{Node, Nodes, Snapshot};
pub use pgbouncer::PgBouncer;
pub use port::{Port, Silent};
pub use postgres::Postgres;
pub use programs::from_conda;
pub use route::{Link, Route};
pub use spec::{Server, Spec};
pub use wait::{PATIENCE, eventually, eventually_async, eventually_blocking};
