//! The SQL that docs/fencing.md shows for other stores, run by their own command-line clients.

use std::fs::File;
use std::process::{Command, Stdio};

use harness::{Child, Postgres, eventually_blocking};
use tempfile::TempDir;

use crate::manual::block;

/// A database with the recipe's table, and one named `stock`.
struct Recipe {
    heading: &'static str,
    client: Vec<String>,
    server: Option<Child>,
    _home: TempDir,
}

impl Recipe {
    fn sqlite() -> Self {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join("shop.db").display().to_string();
        let client = ["sqlite3", "-bail", "-cmd", ".timeout 20000", &file].map(String::from).into();
        Self { heading: "SQLite", client, server: None, _home: home }.with_tables()
    }

    fn mariadb(isolation: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join("shop")).unwrap();
        let (data, log) = (home.path().display(), home.path().join("log"));
        let socket = format!("--socket={data}/socket");
        let mut command = Command::new("mariadbd");
        // The socket's directory is private. `--user` has no effect unless root runs this.
        command.args(["--no-defaults", "--skip-networking", "--skip-grant-tables", "--user=root"]);
        command.args([&socket, "--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0"]);
        command.args([format!("--datadir={data}"), format!("--transaction-isolation={isolation}")]);
        std::fs::set_permissions(&home, std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .unwrap();
        let server = Some(Child::spawn(command.stderr(File::create(&log).unwrap())));
        let client = ["mariadb", "--no-defaults", "-nNB", &socket, "shop"].map(String::from).into();
        let mut recipe = Self { heading: "MariaDB", client, server, _home: home };
        eventually_blocking("MariaDB answers", || {
            let ended = recipe.server.as_mut().and_then(Child::try_wait);
            assert!(ended.is_none(), "{:?}", std::fs::read_to_string(&log));
            recipe.run("SELECT 1;").is_ok()
        });
        recipe.with_tables()
    }

    fn with_tables(self) -> Self {
        self.run(block(self.heading, "CREATE TABLE")).unwrap();
        self.run("CREATE TABLE stock (sku varchar(20), quantity int);").unwrap();
        self
    }

    fn client(&self) -> Command {
        let mut command = Command::new(&self.client[0]);
        command.args(&self.client[1..]);
        command
    }

    /// Starts a session, which stops at the first error and so rolls back.
    fn start(&self, sql: &str) -> std::process::Child {
        let mut script = tempfile::NamedTempFile::new().unwrap();
        std::io::Write::write_all(&mut script, sql.as_bytes()).unwrap();
        let mut client = self.client();
        client.stdin(script.reopen().unwrap()).stdout(Stdio::piped()).stderr(Stdio::piped());
        client.spawn().unwrap()
    }

    fn run(&self, sql: &str) -> Result<String, String> {
        outcome(self.start(sql))
    }

    /// The page's transaction, with `work` in the place that it leaves for it.
    fn transaction(&self, resource: &str, token: u64, work: &str) -> String {
        let (claim, rest) =
            block(self.heading, ":token").split_once("-- Read and write here.").unwrap();
        let claim = claim.replace(":resource", &format!("'{resource}'"));
        format!("{}{work}{rest}", claim.replace(":token", &token.to_string()))
    }

    fn passes(&self, resource: &str, token: u64, work: &str) -> bool {
        passed(self.run(&self.transaction(resource, token, work)))
    }
}

fn outcome(session: std::process::Child) -> Result<String, String> {
    let output = session.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn passed(outcome: Result<String, String>) -> bool {
    outcome.inspect_err(|error| assert!(error.contains("stale_token"), "{error}")).is_ok()
}

fn check(recipe: &Recipe) {
    // The later holder finds no row, and the earlier one must not be able to insert it.
    let insert = "INSERT INTO stock VALUES ('tea', 10);";
    assert!(recipe.passes("tea", 33, ""));
    assert!(recipe.passes("tea", 34, ""));
    assert!(!recipe.passes("tea", 33, insert));
    assert!(recipe.passes("tea", 34, insert), "an equal token passes");
    assert!(!recipe.passes("tea", 33, "DELETE FROM stock;"));
    assert_eq!(recipe.run("SELECT count(*) FROM stock;").unwrap(), "1");

    for other in ["Tea", "tea ", "007", "7", &"n".repeat(1024)] {
        assert!(recipe.passes(other, 5, ""), "{other:?} is a resource of its own");
        assert!(recipe.passes(other, (1 << 53) - 1, ""));
        assert!(!recipe.passes(other, (1 << 53) - 2, ""));
    }
    assert!(recipe.passes("undone", 9, "ROLLBACK; BEGIN;"));
    assert!(recipe.passes("undone", 8, ""), "a rollback leaves no trace");

    // Two first claims of a resource overlap. The second must wait, and then see the first's work.
    for (resource, token, sees) in [("stale", 4, None), ("later", 6, Some("12"))] {
        let work = "UPDATE stock SET quantity = quantity + 1; SELECT 'claimed';\nCOMMIT HERE";
        let sql = recipe.transaction(resource, 5, work);
        let (begin, commit) = sql.split_once("COMMIT HERE").unwrap();
        let mut first = Child::spawn(&mut recipe.client());
        first.send(begin);
        first.expect("claimed");
        let mut second =
            recipe.start(&recipe.transaction(resource, token, "SELECT quantity FROM stock;"));
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(second.try_wait().unwrap().is_none(), "it did not wait");
        first.send(commit);
        let seen = outcome(second);
        assert_eq!(seen.as_deref().ok(), sees, "{seen:?}");
        assert_eq!(passed(seen), sees.is_some());
    }
}

#[test]
fn the_sqlite_recipe_is_a_fence() {
    check(&Recipe::sqlite());
}

#[test]
fn the_mariadb_recipe_is_a_fence_at_each_isolation_level() {
    for isolation in ["READ-COMMITTED", "REPEATABLE-READ", "SERIALIZABLE"] {
        check(&Recipe::mariadb(isolation));
    }
}

#[test]
fn the_column_recipe_is_a_fence() {
    let server = Postgres::start();
    server.psql("CREATE TABLE stock AS SELECT 'tea' AS sku, 10 AS quantity");
    let statements: Vec<_> = block("A fence column", "ALTER").split(';').collect();
    server.psql(statements[0]);
    let run = |statement: usize, token: u64| {
        let sql =
            statements[statement].replace(":sku", "'tea'").replace(":quantity", "quantity - 1");
        server.psql(&sql.replace(":token", &token.to_string()))
    };
    assert_eq!([run(1, 33), run(1, 34), run(1, 33)], ["10", "10", ""]);
    for (token, left) in [(33, "10"), (34, "9")] {
        run(2, token);
        assert_eq!(server.psql("SELECT quantity FROM stock"), left);
    }
}
