//! A throwaway PostgreSQL.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::programs::{on_path, output};
use crate::{Child, PATIENCE, Port, scratch};

const NOBODY: u32 = 65534;
const SETTINGS: [&str; 5] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "max_connections=200",
    "dynamic_shared_memory_type=mmap",
];

/// An empty database of its own, in a local server that this process starts once.
#[derive(Debug)]
pub struct Postgres {
    server: &'static Server,
    database: String,
}

impl Postgres {
    /// Creates the database.
    pub fn start() -> Self {
        Self::try_start().unwrap_or_else(|why| panic!("no PostgreSQL: {why}"))
    }

    /// Creates the database, or says why it cannot.
    pub fn try_start() -> Result<Self, String> {
        static SERVER: LazyLock<Result<Server, String>> = LazyLock::new(Server::start);
        static DATABASES: AtomicU32 = AtomicU32::new(0);
        let server = SERVER.as_ref()?;
        let database = format!("db{}", DATABASES.fetch_add(1, Ordering::Relaxed));
        server.psql("postgres", &format!("CREATE DATABASE {database} TEMPLATE template0"))?;
        Ok(Self { server, database })
    }

    /// `postgres://postgres:PASSWORD@127.0.0.1:PORT/DATABASE`, as the superuser.
    pub fn url(&self) -> String {
        self.url_through(&self.server.port.address())
    }

    /// The same, for a proxy at `address`.
    pub fn url_through(&self, address: &str) -> String {
        format!("postgres://postgres:{}@{address}/{}", self.password(), self.database)
    }

    /// The server's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port.number()
    }

    pub(crate) fn password(&self) -> &str {
        &self.server.password
    }

    /// Runs `sql`, which must succeed. Rows come back as lines, with `|` between columns.
    pub fn psql(&self, sql: &str) -> String {
        self.server.psql(&self.database, sql).unwrap_or_else(|why| panic!("{why}"))
    }
}

#[derive(Debug)]
struct Server {
    programs: PathBuf,
    port: Port,
    /// Random, since a superuser can run programs as us and any local user can reach the port.
    password: String,
    process: Mutex<Child>,
}

impl Server {
    fn start() -> Result<Self, String> {
        let programs = find_programs().ok_or("initdb was not found; `./dev test` installs it")?;
        let (home, port) = (scratch::directory().keep(), Port::reserve());
        let password = random_password();
        fs::write(home.join("password"), &password).map_err(|error| error.to_string())?;
        let log = File::create(home.join("log")).map_err(|error| error.to_string())?;
        let command = |name: &str| {
            let mut command = Command::new(programs.join(name));
            without_root(&mut command, &home).map_err(|error| error.to_string())?;
            command.env("LC_ALL", "C").args(["-D", "data"]);
            Ok::<_, String>(command)
        };
        output(command("initdb")?.args([
            "-U",
            "postgres",
            "-A",
            "password",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
        ]))?;
        let mut postgres = command("postgres")?;
        postgres
            .args(["-p", &port.number().to_string()])
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        let process = Mutex::new(Child::ended_by(Signal::SIGQUIT, postgres.stderr(log)));
        let server = Self { programs, port, password, process };
        server.await_answer(&home.join("log"))?;
        Ok(server)
    }

    fn await_answer(&self, log: &Path) -> Result<(), String> {
        let start = Instant::now();
        while self.psql("postgres", "SELECT 1").is_err() {
            if start.elapsed() > PATIENCE
                || self.process.lock().expect("the server").try_wait().is_some()
            {
                return Err(format!(
                    "it did not start:\n{}",
                    fs::read_to_string(log).unwrap_or_default()
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn psql(&self, database: &str, sql: &str) -> Result<String, String> {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.args([
            "-XAtq",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.number().to_string(),
            "-U",
            "postgres",
        ]);
        output(psql.args(["-d", database, "-c", sql]).env("PGPASSWORD", &self.password))
    }
}

/// Has `command` run in `home`. PostgreSQL and PgBouncer refuse to run as root, so root gives that
/// directory and its files to another user.
pub(crate) fn without_root(command: &mut Command, home: &Path) -> std::io::Result<()> {
    command.current_dir(home);
    if scratch::root().metadata()?.uid() == 0 {
        chown(home, Some(NOBODY), Some(NOBODY))?;
        for file in fs::read_dir(home)? {
            chown(file?.path(), Some(NOBODY), Some(NOBODY))?;
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    Ok(())
}

fn random_password() -> String {
    use std::hash::{BuildHasher, RandomState};
    format!("{:016x}", RandomState::new().hash_one(()))
}

/// Debian keeps the server's programs off `PATH`, in a directory for each version.
fn find_programs() -> Option<PathBuf> {
    let debian = || {
        let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        versions
            .map(|version| version.path().join("bin/initdb"))
            .filter(|initdb| initdb.exists())
            .max()
    };
    let initdb = on_path("initdb").or_else(debian)?.canonicalize().ok()?;
    initdb.parent().map(Path::to_owned)
}
