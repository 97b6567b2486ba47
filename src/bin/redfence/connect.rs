//! From settings to a client.

use redfence::{Client, ClientBuilder};

use crate::args::Options;
use crate::exit::Failure;

impl Options {
    /// Runs `action`, then shuts the client down so that the nodes keep nothing of it.
    pub async fn with_client(
        &self,
        action: impl AsyncFnOnce(&Client) -> Result<u8, Failure>,
    ) -> Result<u8, Failure> {
        let client = self.client()?;
        let result = action(&client).await;
        client.shutdown().await;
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
