//! Opening a connection: racing a name's addresses, logging in, and choosing the database.

use super::{Connection, NodeError, TOO_MANY_CLIENTS, hang_up};
use crate::config::{Endpoint, Provider};
use crate::host::{Dial, Host, before};
use crate::resp;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::time::Duration;

/// How long one address of a name has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

/// What a server says when it has no such database, in lower case. Any other error from `SELECT`
/// may be temporary.
const NO_DATABASE: [&str; 4] = ["db index", "not allowed", "not support", "unknown command"];

/// `endpoint`, with the login to use now.
pub(crate) async fn with_login(
    endpoint: &Endpoint,
    provider: Option<&Provider>,
) -> Result<Endpoint, NodeError> {
    match provider {
        Some(provider) => provider.apply(endpoint).await.map_err(|what| NodeError::no_login(&what)),
        None => Ok(endpoint.clone()),
    }
}

/// Connects, logs in, selects the database and runs `greet`. The caller sets the time limit.
///
/// The first address to get through all of that wins, since one can accept and then say nothing.
pub(crate) async fn open<T, F: Future<Output = Result<T, NodeError>>>(
    host: &dyn Host,
    endpoint: &Endpoint,
    greet: impl Fn(Connection) -> F,
) -> Result<T, NodeError> {
    let greet = &greet;
    let attempt = |dial: Dial| async move {
        let wire = dial.await.map_err(|error| NodeError::io(&error))?;
        let mut connection = Connection::new(wire, endpoint.clone());
        log_in(&mut connection, endpoint).await?;
        select(&mut connection, endpoint).await?;
        greet(connection).await
    };
    let mut untried = host.dial(endpoint).await.map_err(|error| NodeError::io(&error))?.into_iter();
    let (mut racing, mut cause) = (FuturesUnordered::new(), NodeError::refused());
    loop {
        racing.extend(untried.next().map(attempt));
        let ended = match untried.len() {
            0 => Some(racing.next().await),
            _ => before(host, host.now() + HEAD_START, racing.next()).await,
        };
        match ended {
            None => {}
            Some(None) if cause == NodeError::closed() => {
                return Err(hang_up::explain(host, endpoint).await.unwrap_or(cause));
            }
            Some(None) => return Err(cause),
            // A server that listens on one of its addresses refuses the others, which is no news.
            Some(Some(Err(error))) if error == NodeError::refused() => {}
            Some(Some(Err(error))) if !error.is_misconfigured() => cause = error,
            Some(Some(outcome)) => return outcome,
        }
    }
}

async fn log_in(connection: &mut Connection, endpoint: &Endpoint) -> Result<(), NodeError> {
    match (endpoint.username.as_deref(), endpoint.password.as_deref()) {
        (None, None) => return Ok(()),
        (None, Some(password)) => resp::command(&mut connection.out, &["AUTH", password]),
        (Some(user), password) => {
            resp::command(&mut connection.out, &["AUTH", user, password.unwrap_or_default()]);
        }
    }
    resp::error(&connection.reply().await?).map_or(Ok(()), |reply| Err(failed_login(&reply)))
}

/// A reply to AUTH may quote a part of the password, so none of its text is passed on. Only replies
/// that are known to be permanent count as misconfigured, since managed services report temporary
/// faults under `ERR` too.
fn failed_login(reply: &str) -> NodeError {
    let reply = reply.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reply.contains(phrase));
    if says(&["unknown command"]) {
        NodeError::misconfigured("was given a password, but has no AUTH command")
    } else if says(&["without any password configured", "no password is set"]) {
        NodeError::misconfigured("was given a password, but has none; remove it, or set one there")
    } else if says(&["wrongpass", "noauth", "invalid password", "invalid username"]) {
        NodeError::misconfigured("refused the user name or password")
    } else if says(&["wrong number of arguments"]) {
        NodeError::misconfigured("takes no user name, only a password")
    } else if says(&[TOO_MANY_CLIENTS]) {
        NodeError::passing("has reached its maximum number of clients")
    } else if says(&["not available", "unavailable"]) {
        NodeError::passing("could not check the password, as its service is not available")
    } else if reply.starts_with("loading") {
        NodeError::passing("could not check the password, as it is loading its data")
    } else if says(&["protected mode"]) {
        NodeError::passing("is in protected mode, and takes only local connections")
    } else {
        NodeError::passing("could not check the password")
    }
}

async fn select(connection: &mut Connection, endpoint: &Endpoint) -> Result<(), NodeError> {
    let db = endpoint.db;
    if db == 0 {
        return Ok(());
    }
    resp::command(&mut connection.out, &["SELECT", &db.to_string()]);
    let Some(reply) = resp::error(&connection.reply().await?) else { return Ok(()) };
    let error = NodeError::answered(endpoint, &reply);
    Err(match NO_DATABASE.iter().any(|phrase| reply.to_lowercase().contains(phrase)) {
        true => NodeError::misconfigured(format!("has no database {db}: it {error}")),
        false => error,
    })
}
