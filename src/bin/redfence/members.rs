//! `redfence init` and `redfence reconfigure`.

use redfence::Client;

use crate::exit::{self, Failure};
use crate::output::{escape, print};
use crate::run::signals::Signals;
use crate::status::{difference, stored_set, tally};
use crate::stderr::say;

pub async fn init(client: &Client, force: bool) -> Result<u8, Failure> {
    if force { client.force_init().await } else { client.init().await }?;
    let status = client.status().await;
    for set in status.views() {
        print(&format!("{}\n", escape(&stored_set(set))))?;
        if let Some(difference) = difference(set) {
            say(&format!("{difference}; `redfence reconfigure` changes it"));
        }
    }
    if !status.has_quorum() {
        say(&format!(
            "the nodes were a set already, and only {}; `redfence status` says why. If nobody \
             holds a lock, `redfence init --force` starts them anew",
            tally(&status)
        ));
    }
    Ok(exit::OK)
}

pub async fn reconfigure(client: &Client, to: &[String]) -> Result<u8, Failure> {
    // Caught, so that the lock which keeps out a second `reconfigure` is released.
    let mut signals = Signals::listen_unless_ignored()?;
    tokio::select! {
        signal = signals.fatal() => {
            let message = "interrupted; locks still work, and the same command goes on from here";
            return Err(Failure::new(exit::by_signal(signal as i32), message));
        }
        done = client.reconfigure_with_progress(to, say) => done?,
    }
    for set in client.status().await.views() {
        print(&format!("{}\n", escape(&stored_set(set))))?;
    }
    Ok(exit::OK)
}
