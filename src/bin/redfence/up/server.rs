//! One Redis or Valkey server on 127.0.0.1 that keeps nothing on disk.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::exit::{self, Failure};
use crate::run::guardian::launch;
use crate::stderr::say;

const PROGRAMS: [&str; 2] = ["redis-server", "valkey-server"];

pub struct Server {
    pub address: String,
    child: Child,
}

impl Server {
    /// Returns once the server says that it listens, so whatever answers on its port is this one.
    pub async fn start() -> Result<Self, Failure> {
        let program = find_program()?;
        let cannot = |error| Failure::system(&format!("cannot start {program:?}"), error);
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr());
        let address = free.map_err(cannot)?;
        let port = address.port().to_string();
        let mut command = Command::from(launch::dying_with_this_process(&program).map_err(cannot)?);
        command.args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--appendonly", "no"]);
        // The folder may have another server's dump.rdb, which this one would load.
        command.args(["--dbfilename", &format!("redfence-up-{}-{port}.rdb", std::process::id())]);
        // In a group of its own, so that Ctrl-C reaches redfence alone.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(cannot)?;

        let (mut log, mut last) = (child.stdout.take().map(|it| BufReader::new(it).lines()), None);
        while let Some(log) = &mut log
            && let Some(line) = log.next_line().await.map_err(cannot)?
        {
            if line.to_lowercase().contains("ready to accept connections") {
                // This closes the pipe of the server's log. The server ignores SIGPIPE, so it runs
                // on.
                return Ok(Self { address: address.to_string(), child });
            }
            last = Some(line);
        }
        let last = last.unwrap_or_else(|| "nothing".to_owned());
        Err(Failure::system(&format!("{program:?} ended at its start, and last said"), last))
    }

    /// Returns if the server ends, and says so.
    pub async fn watch(&mut self) {
        if let Ok(status) = self.child.wait().await {
            say(&format!("the server at {} has ended ({status})", self.address));
        }
    }

    pub async fn stop(mut self) {
        // It fails only if the server has ended already.
        let _ = self.child.kill().await;
    }
}

fn find_program() -> Result<PathBuf, Failure> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let places = |name| std::env::split_paths(&path).map(move |folder| folder.join(name));
    PROGRAMS.into_iter().flat_map(places).find(|file| file.is_file()).ok_or_else(|| {
        Failure::new(
            exit::NOT_FOUND,
            "neither redis-server nor valkey-server is on PATH; install one, as with `apt install \
             redis-server` or `brew install redis`, or run `./dev up` in a checkout",
        )
    })
}
