//! Runs the service as processes, against real nodes and a real database.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, ExitCode};

use harness::{Child, Nodes, PATIENCE, PgBouncer, Postgres, eventually_blocking};
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};

/// A period in which the scheduler finishes no payment during a test.
const HOURLY: u32 = 3600;

/// Makes the service one that does not claim.
const SKIP_CLAIMS: &str = "CREATE OR REPLACE FUNCTION redfence_claim(resource text, token bigint)
                           RETURNS void LANGUAGE sql AS ''";

#[test]
#[ignore = "the service itself, which the other tests start"]
fn service() -> ExitCode {
    if std::env::var_os("ORDERS_CONFIG").is_some() { super::main() } else { ExitCode::SUCCESS }
}

/// The service, with a config file that lasts as long as the second value.
fn command(config: &str) -> (Command, tempfile::NamedTempFile) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(config.as_bytes()).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["tests::service", "--exact", "--ignored", "--nocapture", "--quiet"]);
    command.env("ORDERS_CONFIG", file.path());
    command.env_remove("REDFENCE_NODES").env_remove("DATABASE_URL");
    (command, file)
}

struct Site {
    nodes: Nodes,
    db: Postgres,
    pool: Option<PgBouncer>,
}

impl Site {
    fn start() -> Self {
        let nodes = Nodes::of(3);
        let operator = redfence::blocking::Client::builder(nodes.urls()).key_prefix("shop:");
        operator.node_timeout(PATIENCE).build().unwrap().init().unwrap();
        Self { nodes, db: Postgres::start(), pool: None }
    }

    /// The instances reach the database through PgBouncer.
    fn pooled() -> Self {
        let site = Self::start();
        Self { pool: Some(PgBouncer::start(&site.db)), ..site }
    }

    fn instance(&self, lease: &str, scheduler_seconds: u32) -> Instance {
        let (command, _file) = &mut command(&format!(
            "listen = '127.0.0.1:0'\ndatabase_url = {:?}\nscheduler_seconds = {scheduler_seconds}
             [locks]\nnodes = {:?}\nprefix = 'shop:'\nttl = '{lease}'\nnode_timeout = '10s'",
            self.pool.as_ref().map_or(self.db.url(), |pool| pool.url().to_owned()),
            self.nodes.urls(),
        ));
        Instance::start(command)
    }

    fn is_locked(&self, name: &str) -> bool {
        self.nodes.iter().filter(|node| node.get(&format!("shop:{name}")).is_some()).count() >= 2
    }

    /// Sends payments, and runs `meanwhile` when each has read its order and waits for its charge.
    fn during_charges(
        &self,
        instance: &Instance,
        orders: &[i64],
        meanwhile: impl FnOnce(&mut Vec<TcpStream>),
    ) -> Vec<TcpStream> {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let mut db = runtime.block_on(PgConnection::connect(&self.db.url())).unwrap();
        runtime.block_on(db.execute("BEGIN; LOCK gateway_charges")).unwrap();
        let mut requests = orders.iter().map(|order| instance.pay(*order)).collect();
        let waiting = "SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
                       WHERE NOT granted AND datname = current_database()
                         AND relation = 'gateway_charges'::regclass";
        eventually_blocking("the charges wait", || {
            self.db.psql(waiting) == orders.len().to_string()
        });
        meanwhile(&mut requests);
        runtime.block_on(db.execute("COMMIT")).unwrap();
        requests
    }

    /// The order of each entry.
    fn ledger(&self) -> Vec<i64> {
        let entries = self.db.psql("SELECT order_id FROM ledger ORDER BY 1");
        entries.lines().map(|order| order.parse().unwrap()).collect()
    }
}

struct Instance {
    process: Child,
    address: String,
}

impl Instance {
    fn start(command: &mut Command) -> Self {
        let mut process = Child::spawn(command);
        Self { address: process.expect("listening on "), process }
    }

    fn send(&self, request: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers = format!("Content-Type: application/json\r\nContent-Length: {}", body.len());
        stream
            .write_all(format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())
            .unwrap();
        stream
    }

    fn get(&self, path: &str) -> (u16, Value) {
        answer(self.send(&format!("GET {path}"), ""))
    }

    fn order(&self) -> i64 {
        answer(self.send("POST /orders", r#"{"cents": 1999}"#)).1["id"].as_i64().unwrap()
    }

    fn pay(&self, order: i64) -> TcpStream {
        self.send(&format!("POST /orders/{order}/pay"), "")
    }

    fn leads(&self) -> bool {
        self.get("/leader").1["leader"] == self.address
    }
}

/// The status, and the body as JSON or else as a string.
fn answer(mut request: TcpStream) -> (u16, Value) {
    let mut response = String::new();
    request.read_to_string(&mut response).unwrap();
    let body = response.split_once("\r\n\r\n").unwrap().1;
    let status = response.split(' ').nth(1).unwrap().parse().unwrap();
    (status, serde_json::from_str(body).unwrap_or(body.into()))
}

/// Stops the first instance in the middle of a payment until the second has made the same one.
/// Gives the status of the first one's answer.
fn overtake(site: &Site, [first, second]: &[Instance; 2], order: i64) -> u16 {
    let stopped = site.during_charges(first, &[order], |_| first.process.stop()).remove(0);
    eventually_blocking("its lease ends", || !site.is_locked(&format!("order:{order}")));
    assert_eq!(answer(second.pay(order)), (200, json!({ "result": "paid" })));
    first.process.resume();
    answer(stopped).0
}

#[test]
fn each_payment_is_booked_once_though_it_is_sent_to_two_instances_and_one_is_stopped() {
    pay_each_order_many_times(Site::start());
}

#[test]
fn each_payment_is_booked_once_through_pgbouncer() {
    pay_each_order_many_times(Site::pooled());
}

fn pay_each_order_many_times(site: Site) {
    let both = [site.instance("2s", HOURLY), site.instance("2s", HOURLY)];
    let orders: Vec<_> = (0..10).map(|_| both[0].order()).collect();
    eventually_blocking("it is ready", || both[0].get("/health").0 == 200);
    let late = overtake(&site, &both, orders[0]);

    let duplicates =
        orders.iter().flat_map(|order| both.iter().cycle().take(4).map(|to| to.pay(*order)));
    let answers: Vec<_> = duplicates.collect::<Vec<_>>().into_iter().map(answer).collect();
    assert_eq!(site.ledger(), orders);
    assert_eq!(site.db.psql("SELECT count(*) FROM gateway_charges"), "10");
    assert_eq!(late, 409);
    assert!(answers.iter().all(|(status, _)| [200, 409].contains(status)), "{answers:?}");
    assert_eq!(answers.iter().filter(|(_, body)| body["result"] == "paid").count(), 9);
}

#[test]
fn without_the_fence_the_stopped_instance_books_its_payment_again() {
    let site = Site::start();
    let both = [site.instance("2s", HOURLY), site.instance("2s", HOURLY)];
    site.db.psql(&format!("{SKIP_CLAIMS}; ALTER TABLE ledger DISABLE TRIGGER USER"));
    let order = both[0].order();
    assert_eq!(overtake(&site, &both, order), 200);
    assert_eq!(site.ledger(), [order, order]);
}

#[test]
fn the_ledger_refuses_a_service_that_does_not_claim() {
    let site = Site::start();
    let instance = site.instance("60s", HOURLY);
    site.db.psql(SKIP_CLAIMS);
    assert_eq!(answer(instance.pay(instance.order())).0, 503);
    assert_eq!(site.db.psql("SELECT count(*) FROM gateway_charges"), "1");
    assert!(site.ledger().is_empty());
}

#[test]
fn the_next_leader_finishes_the_payment_of_an_instance_that_was_killed() {
    let site = Site::pooled();
    let mut first = site.instance("2s", HOURLY);
    eventually_blocking("the first leads", || first.leads());
    let (second, order) = (site.instance("2s", 1), first.order());
    site.during_charges(&first, &[order], |_| first.process.stop());
    first.process.kill();
    eventually_blocking("the payment is booked", || site.ledger() == [order]);
    eventually_blocking("the second leads", || second.leads());
    assert_eq!(site.db.psql("SELECT count(*) FROM gateway_charges"), "1");
}

#[test]
fn shutdown_resigns_at_once_and_finishes_the_payments_in_flight() {
    let site = Site::start();
    // Longer than any wait here, so a lock that goes away was released.
    let mut first = site.instance("60s", HOURLY);
    eventually_blocking("the first leads", || first.leads());
    let second = site.instance("60s", HOURLY);
    let orders = [first.order(), first.order()];

    let mut patient = site.during_charges(&first, &orders, |requests| {
        drop(requests.pop());
        first.process.terminate();
        eventually_blocking("it stops listening", || TcpStream::connect(&first.address).is_err());
        eventually_blocking("the second leads", || second.leads());
        assert!(site.is_locked("order:1") && site.is_locked("order:2"));
    });
    assert_eq!(answer(patient.remove(0)).0, 200);
    assert!(first.process.wait().success());
    assert_eq!(site.ledger(), orders);
    assert!(!site.is_locked("order:1") && !site.is_locked("order:2"));
}

#[test]
fn with_the_shipped_settings_it_reports_its_health_and_pays_nothing_without_a_quorum() {
    let site = Site::start();
    // As Notepad saves it.
    let shipped = format!("\u{feff}{}", include_str!("orders.toml").replace('\n', "\r\n"));
    let (command, _file) = &mut command(&shipped.replace(":3000", ":0"));
    command.env("REDFENCE_NODES", site.nodes.urls().join(",")).env("DATABASE_URL", site.db.url());
    let instance = Instance::start(command);
    let (paid, unavailable) = (instance.order(), instance.order());

    assert_eq!(answer(instance.pay(paid)).1["result"], "paid");
    assert_eq!(answer(instance.pay(paid)).1["result"], "already_paid");
    assert_eq!(answer(instance.pay(404)).0, 404);
    assert_eq!(answer(instance.send("POST /orders", r#"{"cents": 0}"#)).0, 422);
    let (status, health) = instance.get("/health");
    assert_eq!((status, health["locks"]["nodes"].as_array().unwrap().len()), (200, 3), "{health}");
    let metrics = instance.get("/metrics").1;
    let series = r#"redfence_wait_seconds_bucket{outcome="acquired",le="10"}"#;
    assert!(metrics.as_str().unwrap().contains(series), "{metrics}");

    site.nodes[0].kill();
    site.nodes[1].kill();
    assert_eq!(answer(instance.pay(unavailable)).0, 503);
    let (status, health) = instance.get("/health");
    assert_eq!((status, &health["database"]), (503, &json!(true)), "{health}");
    assert_eq!(site.ledger(), [paid]);
}

#[test]
fn an_order_that_another_holds_is_a_conflict() {
    let site = Site::start();
    let instance = site.instance("60s", HOURLY);
    let order = instance.order();
    eventually_blocking("it is ready", || instance.get("/health").0 == 200);
    let key = format!("shop:order:{order}");
    site.nodes.iter().for_each(|node| node.run(&["SET", &key, "another holder"]));
    assert_eq!(answer(instance.pay(order)).0, 409);
    assert!(site.ledger().is_empty());
}

#[test]
fn a_bad_config_file_is_named_with_its_line_and_without_its_passwords() {
    for (config, cause) in [
        ("\ndatabase_url = 'postgres://shop:hunter2@127.0.0.1:1/shop", "line 2"),
        ("[locks]\nnodes = ['redis://:hunter2@127.0.0.1:1' 'b']", "line 2"),
        ("database_uri = 'postgres://shop:hunter2@127.0.0.1:1/shop'", "database_uri"),
        ("[locks]\nnode = ['redis://:hunter2@127.0.0.1:1']", "node"),
    ] {
        let (command, file) = &mut command(config);
        let output = command.output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && !error.contains("hunter2"), "{error}");
        assert!(error.contains(cause) && error.contains(file.path().to_str().unwrap()), "{error}");
    }
}
