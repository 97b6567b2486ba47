//! Runs each example as its own process, and drives it into each way of failing.

#[path = "../../examples/coupon.rs"]
mod coupon;
#[path = "../../examples/election.rs"]
mod election;
#[path = "../../examples/handoff.rs"]
mod handoff;
#[path = "../../examples/payment.rs"]
mod payment;
#[path = "../../examples/semaphore.rs"]
mod semaphore;
#[path = "../../examples/stock.rs"]
mod stock;

use std::process::Command;
use std::time::Duration;

use harness::{Child, Nodes, Port, Postgres};
use redfence::Client;

use crate::support::{builder, ready};

/// Nodes on which `redfence init --prefix example:` has run.
#[tokio::main(flavor = "current_thread")]
async fn example_nodes() -> Nodes {
    let nodes = Nodes::start();
    ready(builder(nodes.urls()).key_prefix("example:")).await;
    nodes
}

/// Runs `test` again, as `example`.
fn example_process(test: &str, example: &str, nodes: &Nodes) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture", "--quiet"]);
    command.env("REDFENCE_EXAMPLE", example).env("REDFENCE_NODES", nodes.urls().join(","));
    command
}

#[test]
fn the_example_of_each_kind_of_lock_ends_as_it_should() {
    match std::env::var("REDFENCE_EXAMPLE").as_deref() {
        Ok("semaphore") => return semaphore::main().unwrap(),
        Ok("election") => return election::main().unwrap(),
        Ok("handoff") => return handoff::main().unwrap(),
        _ => {}
    }
    let nodes = example_nodes();
    for (example, start, rest) in [
        ("semaphore", "refused, of 12 calls: ", "9 without the semaphore, 0 with it"),
        ("election", "leaders: ", "3, with rising tokens: true"),
        ("handoff", "locked while queued: ", "true, deliveries: 2, adopters: 1"),
    ] {
        let mut child = Child::spawn(&mut example_process(harness::this_test!(), example, &nodes));
        assert_eq!(child.expect(start), rest);
        assert!(child.wait().success(), "{example}");
    }
}

#[test]
fn each_example_runs_and_leaves_the_right_rows() {
    match std::env::var("REDFENCE_EXAMPLE").as_deref() {
        Ok("payment") => return payment::main().unwrap(),
        Ok("coupon") => return coupon::main().unwrap(),
        Ok("stock") => return stock::main().unwrap(),
        _ => {}
    }
    let (nodes, db) = (example_nodes(), Postgres::start());
    for (example, start, rest, query, rows) in [
        (
            "payment",
            "charges: ",
            "1, ledger entries: 1",
            "TABLE redfence_example_payment.ledger",
            "42|1999|ch_1",
        ),
        (
            "coupon",
            "coupons granted: ",
            "5, to different users: 5",
            "SELECT count(*), count(DISTINCT user_id) FROM redfence_example_coupon.grants",
            "5|5",
        ),
        (
            "stock",
            "buyers served: ",
            "3, left in stock: 1",
            "SELECT quantity FROM redfence_example_stock.stock",
            "1",
        ),
    ] {
        let mut child = Child::spawn(
            example_process(harness::this_test!(), example, &nodes).env("DATABASE_URL", db.url()),
        );
        assert_eq!(child.expect(start), rest);
        assert!(child.wait().success(), "{example}");
        assert_eq!(db.psql(query), rows);
    }
}

#[tokio::test]
async fn the_examples_tell_busy_from_no_quorum_from_a_stale_token() {
    let (nodes, db, dead) = (Nodes::start(), Postgres::start(), Port::reserve());
    let (url, gateway) = (db.url(), payment::Gateway::default());
    payment::migrate(&payment::connect(&url).await.unwrap()).await.unwrap();
    coupon::migrate(&coupon::connect(&url).await.unwrap()).await.unwrap();
    stock::migrate(&stock::connect(&url).await.unwrap()).await.unwrap();
    db.psql(
        "SELECT redfence_example_payment.redfence_claim('order:42', 9e15::bigint);
         SELECT redfence_example_coupon.redfence_claim('coupon:WELCOME', 9e15::bigint);
         UPDATE redfence_example_stock.stock SET fence = 9e15",
    );
    let ask = async |locks: &Client| {
        let (mut orders, mut coupons) =
            (payment::connect(&url).await.unwrap(), coupon::connect(&url).await.unwrap());
        let items = stock::connect(&url).await.unwrap();
        let answers = tokio::try_join!(
            payment::pay(locks, &mut orders, &gateway, 42),
            coupon::redeem(locks, &mut coupons, "WELCOME", 1),
            stock::take(locks, &items, "tea", 1),
        );
        format!("{:?}", answers.unwrap())
    };

    let locks = ready(Client::builder(nodes.urls())).await;
    assert_eq!(ask(&locks).await, "(Interrupted, Interrupted, Interrupted)");
    let _all = locks.mutex_all(["order:42", "coupon:WELCOME", "stock:tea"]).lock().await.unwrap();
    let cut_off = Client::builder([dead.url()]).build().unwrap();
    let (busy, no_quorum) = tokio::join!(ask(&locks), ask(&cut_off));
    assert_eq!(busy, "(Busy, Busy, Busy)");
    assert_eq!(no_quorum, "(NoQuorum, NoQuorum, NoQuorum)");
    assert!(gateway.charges.lock().await.is_empty());
}

#[tokio::test]
async fn a_payment_that_is_overtaken_during_its_charge_is_charged_and_booked_once() {
    let (nodes, db, gateway) = (Nodes::start(), Postgres::start(), payment::Gateway::default());
    let (mut a, mut b) =
        (payment::connect(&db.url()).await.unwrap(), payment::connect(&db.url()).await.unwrap());
    payment::migrate(&a).await.unwrap();
    let lease = redfence::Lease::fixed(Duration::from_secs(2));
    let locks = ready(Client::builder(nodes.urls()).lease(lease)).await;
    // Only the first request is to outlast its lease.
    let others = ready(builder(nodes.urls())).await;

    let fence = || db.psql("SELECT writer FROM redfence_example_payment.redfence_fence");
    let hung_gateway = gateway.charges.lock().await;
    let second = async {
        harness::eventually("the first request has claimed", || !fence().is_empty()).await;
        let first = fence();
        let unblock = async {
            harness::eventually("the second request has claimed", || fence() != first).await;
            drop(hung_gateway);
        };
        tokio::join!(payment::pay(&others, &mut b, &gateway, 42), unblock).0
    };
    let answers = tokio::try_join!(payment::pay(&locks, &mut a, &gateway, 42), second).unwrap();
    assert_eq!(answers, (payment::Answer::Interrupted, payment::Answer::Paid));
    assert_eq!(gateway.charges.lock().await.len(), 1);
    assert_eq!(db.psql("TABLE redfence_example_payment.ledger"), "42|1999|ch_1");
}

#[tokio::test]
async fn a_buyer_that_is_overtaken_after_its_read_takes_no_stock() {
    let (nodes, db) = (Nodes::start(), Postgres::start());
    let items = stock::connect(&db.url()).await.unwrap();
    stock::migrate(&items).await.unwrap();
    // The trigger plays a later holder, whose claim comes straight after this one's.
    db.psql(
        "CREATE FUNCTION overtake() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.fence := NEW.fence + 1; RETURN NEW; END';
         CREATE TRIGGER overtake BEFORE UPDATE ON redfence_example_stock.stock FOR EACH ROW EXECUTE FUNCTION overtake()",
    );
    let locks = ready(Client::builder(nodes.urls())).await;
    assert_eq!(stock::take(&locks, &items, "tea", 1).await.unwrap(), stock::Answer::Interrupted);
    assert_eq!(db.psql("SELECT quantity, fence > 0 FROM redfence_example_stock.stock"), "10|t");
}
