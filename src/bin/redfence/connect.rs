//! From settings to a client.

use std::ops::Deref;

use redfence::{Client, ClientBuilder, ErrorKind, Guard};
use tokio::sync::OnceCell;

use crate::args::Options;
use crate::exit::Failure;

/// A client that is shut down at most once, since each shutdown takes a round trip.
pub struct Session {
    client: Client,
    ended: OnceCell<()>,
}

impl Session {
    /// Releases and shuts down in one round trip. It fails only if the lock was lost: the library
    /// warns of a release that the nodes did not confirm, and that is no fault of the work.
    pub async fn end_with(&self, guard: Guard) -> redfence::Result<()> {
        // `join` polls the release first, so the shutdown finds no hold to cut short.
        match futures::future::join(guard.release(), self.end()).await {
            (Err(error), ()) if error.kind() == ErrorKind::Unavailable => Ok(()),
            (released, ()) => released,
        }
    }

    async fn end(&self) {
        self.ended.get_or_init(|| self.client.shutdown()).await;
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Options {
    /// Runs `action`, then shuts the client down so that the nodes keep nothing of it.
    pub async fn with_client(
        &self,
        action: impl AsyncFnOnce(&Session) -> Result<u8, Failure>,
    ) -> Result<u8, Failure> {
        let session = Session { client: self.client()?, ended: OnceCell::new() };
        let result = action(&session).await;
        session.end().await;
        result
    }

    fn client(&self) -> Result<Client, Failure> {
        let mut settings = self.settings.clone();
        if settings.nodes.is_empty() && settings.nodes_file.is_none() {
            return Err(Failure::usage(
                "no nodes: give --nodes or --nodes-file, set REDFENCE_NODES or REDFENCE_NODES_FILE, \
                 or list them in a --config file. `redfence up` starts some to try things on",
            ));
        }
        // Each lock brings its own lease, in which options have overridden the file.
        (settings.ttl, settings.fixed, settings.max_hold, settings.min_hold) = Default::default();
        Ok(ClientBuilder::from_settings(settings).build()?)
    }
}
