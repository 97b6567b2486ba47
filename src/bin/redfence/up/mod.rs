//! `redfence up`: nodes on this machine, for development, until it is stopped.

mod server;
mod settings_file;

use std::path::Path;
use std::time::Duration;

use redfence::{ClientBuilder, Settings};

use crate::args::Options;
use crate::exit::{self, Failure};
use crate::output::{escape, print};
use crate::run::signals::Signals;
use crate::values;
use server::Server;
use settings_file::SettingsFile;

/// How long the servers may take to start and to serve.
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn up(options: &Options, count: u8) -> Result<u8, Failure> {
    let path = values::path(options.config.as_deref().unwrap_or(Path::new("redfence.toml")));
    SettingsFile::check(&path)?;
    let mut signals = Signals::listen_unless_ignored()?;
    // `up` starts its own nodes, so it ignores the options for reaching nodes. It keeps only those
    // that go into the settings file for other clients.
    let mut settings = Settings::default();
    settings.prefix = options.settings.prefix.clone();
    settings.verbatim = options.settings.verbatim;
    settings.max_ttl = options.settings.max_ttl;

    let mut servers = Vec::new();
    let started = tokio::time::timeout(PATIENCE, async {
        for _ in 0..count {
            servers.push(Server::start().await?);
        }
        settings.nodes = servers.iter().map(|server| server.address.clone()).collect();
        initialise(&settings).await
    });
    let late =
        |_| Failure::new(exit::NO_QUORUM, format!("the servers did not serve within {PATIENCE:?}"));
    let outcome = tokio::select! {
        _ = signals.next() => Ok(()),
        started = started => match started.map_err(late).and_then(|started| started) {
            Ok(()) => serve(&path, &settings, &mut servers, &mut signals).await,
            failed => failed,
        },
    };
    for server in servers {
        server.stop().await;
    }
    outcome.map(|()| exit::OK)
}

/// Makes the blank nodes a set, and returns when all of them serve.
async fn initialise(settings: &Settings) -> Result<(), Failure> {
    let client = ClientBuilder::from_settings(settings).node_timeout(PATIENCE / 4).build()?;
    let outcome = client.init().await;
    client.shutdown().await;
    Ok(outcome?)
}

/// Writes the settings file, and waits for a signal. A user may stop some servers by hand to try
/// out a failure, so it is an error only when all of them have ended.
async fn serve(
    path: &Path,
    settings: &Settings,
    servers: &mut [Server],
    signals: &mut Signals,
) -> Result<(), Failure> {
    let _file = SettingsFile::write(path, settings)?;
    let (nodes, path) = (settings.nodes.join(", "), escape(&format!("{path:?}")));
    print(&format!(
        "The nodes serve until Ctrl-C: {nodes}\n\
         Their settings are in {path}. In another terminal, try:\n  \
         redfence --config {path} run my-lock -- echo hello\n"
    ))?;
    tokio::select! {
        biased;
        _ = signals.next() => Ok(()),
        _ = futures::future::join_all(servers.iter_mut().map(Server::watch)) => {
            Err(Failure::new(exit::NO_QUORUM, "all the servers have ended"))
        }
    }
}
