//! Finding out why a server hung up on the first commands. A port that wants TLS, a proxy that
//! does not pass `INFO` on, and a proxy whose server is down all do, so each is put to a test.

use super::{Connection, NodeError};
use crate::config::Endpoint;
use crate::host::{Host, before};
use std::time::Duration;

const LIMIT: Duration = Duration::from_millis(500);
/// A TLS record with an empty ClientHello, which a TLS server answers with an alert.
const TLS_HELLO: &[u8] = b"\x16\x03\x01\x00\x04\x01\x00\x00\x00";

/// The cause, if at most two more connections show one. They send no login.
pub(super) async fn explain(host: &dyn Host, endpoint: &Endpoint) -> Option<NodeError> {
    let tests = async {
        let mut plain = connect(host, endpoint).await?;
        super::command(&mut plain.out, &["PING"]);
        if plain.reply().await.is_ok() {
            super::command(&mut plain.out, &["INFO"]);
            return (plain.reply().await.err()? == NodeError::closed()).then(|| {
                NodeError::passing(
                    "answers PING but hangs up on INFO, as a proxy such as twemproxy does; list \
                     the Redis servers themselves",
                )
            });
        }
        let mut secure = connect(host, endpoint).await?;
        secure.out.extend(TLS_HELLO);
        secure.reply().await.err().filter(|error| *error == NodeError::wants_tls())
    };
    before(host, host.now() + LIMIT, tests).await?
}

async fn connect(host: &dyn Host, endpoint: &Endpoint) -> Option<Connection> {
    for dial in host.dial(endpoint).await.ok()? {
        if let Ok(wire) = dial.await {
            return Some(Connection::new(wire, endpoint.clone()));
        }
    }
    None
}
