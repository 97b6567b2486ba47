//! Finding out why a server hung up on the first commands. A port that wants TLS, a proxy that
//! does not pass `INFO` on, and a proxy whose server is down all do, so each is put to a test.

use super::{Connection, NodeError};
use crate::config::{Address, Endpoint};
use crate::host::{HangUp, Host, before};
use std::time::Duration;

const LIMIT: Duration = Duration::from_millis(500);
/// How long a result is cached, so that the tests add few connections to a node that is down.
const STANDS: Duration = Duration::from_secs(60);
/// A TLS record with an empty ClientHello, which a TLS server answers with an alert.
const TLS_HELLO: &[u8] = b"\x16\x03\x01\x00\x04\x01\x00\x00\x00";

/// The cause, if the tests show one.
pub(super) async fn explain(host: &dyn Host, endpoint: &Endpoint) -> Option<NodeError> {
    let is_plain = matches!(endpoint.address, Address::Tcp { tls: false, .. });
    let (findings, label) = (host.hang_ups().filter(|_| is_plain)?, endpoint.label());
    let known = findings.lock().get(&label).copied().filter(|(at, _)| host.now() < *at + STANDS);
    let (at, finding) = match known {
        Some(known) => known,
        None => {
            (host.now(), before(host, host.now() + LIMIT, test(host, endpoint)).await.flatten())
        }
    };
    findings.lock().insert(label, (at, finding));
    Some(match finding? {
        HangUp::WantsTls => NodeError::wants_tls(),
        HangUp::OnInfo => NodeError::passing(
            "answers PING but hangs up on INFO, as a proxy such as twemproxy does; list the Redis \
             servers themselves",
        ),
    })
}

/// Takes at most two connections, and sends no login.
async fn test(host: &dyn Host, endpoint: &Endpoint) -> Option<HangUp> {
    let mut plain = connect(host, endpoint).await?;
    super::command(&mut plain.out, &["PING"]);
    if plain.reply().await.is_ok() {
        super::command(&mut plain.out, &["INFO"]);
        return (plain.reply().await.err()? == NodeError::closed()).then_some(HangUp::OnInfo);
    }
    let mut secure = connect(host, endpoint).await?;
    secure.out.extend(TLS_HELLO);
    (secure.reply().await.err()? == NodeError::wants_tls()).then_some(HangUp::WantsTls)
}

async fn connect(host: &dyn Host, endpoint: &Endpoint) -> Option<Connection> {
    for dial in host.dial(endpoint).await.ok()? {
        if let Ok(wire) = dial.await {
            return Some(Connection::new(wire, endpoint.clone()));
        }
    }
    None
}
