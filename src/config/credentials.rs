//! Logins that a program supplies at each connect, in place of those in the URLs.

use super::{Endpoint, parse_list};
use crate::error::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, io};

/// What a provider gives.
type Provided<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A login for one connection, from the provider given to
/// [`ClientBuilder::credentials`](crate::ClientBuilder::credentials). `Debug` shows none of it.
///
/// ```
/// let login = redfence::Credentials::new("shop", "hunter2");
/// assert!(!format!("{login:?}").contains("hunter2"));
/// ```
#[derive(Clone)]
pub struct Credentials {
    username: Option<String>,
    password: Option<String>,
}

impl Credentials {
    /// A user of the server's ACL, with a password or token.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        let username = Some(user.into()).filter(|name| !name.is_empty());
        Self { username, password: Some(password.into()) }
    }

    /// The password of the default user, as `requirepass` sets it.
    pub fn password(password: impl Into<String>) -> Self {
        Self::new("", password)
    }

    /// For a node that needs no login.
    pub fn none() -> Self {
        Self { username: None, password: None }
    }

    /// Finds the node `address`, given as `host:port`, in `list`, and returns its login. The list
    /// is written as for [`Client::builder`](crate::Client::builder). A provider can use this to
    /// read a file of URLs again at each connect.
    ///
    /// ```
    /// let list = "redis://:hunter2@redis-a, redis://:swordfish@redis-b";
    /// assert!(redfence::Credentials::from_nodes(list, "redis-b:6379").is_ok());
    /// assert!(redfence::Credentials::from_nodes(list, "redis-c:6379").is_err());
    /// # let error = redfence::Credentials::from_nodes(list, list).unwrap_err();
    /// # assert!(!error.to_string().contains("hunter2"));
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the list is malformed or lacks that node.
    pub fn from_nodes(list: &str, address: &str) -> Result<Self> {
        let node = parse_list(list)?.into_iter().find(|node| node.label() == address);
        node.map(Self::of).ok_or_else(|| {
            let address = super::plain::shown(address);
            Error::invalid(format!("{address} is not in the list of nodes; name it as host:port"))
        })
    }

    pub(super) fn of(Endpoint { username, password, .. }: Endpoint) -> Self {
        Self { username, password }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

type Ask<T> = dyn Fn(String) -> BoxFuture<'static, Provided<T>> + Send + Sync;

/// The program's callback for logins or certificates. If it panics, that one attempt to connect
/// fails, and the next attempt calls it again.
pub(crate) struct Provider<T = Credentials>(AssertUnwindSafe<Arc<Ask<T>>>);

impl<T> Provider<T> {
    pub(crate) fn new<F: Future<Output = Provided<T>> + Send + 'static>(
        ask: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self {
        Self(AssertUnwindSafe(Arc::new(move |address| ask(address).boxed())))
    }

    /// The provider's answer for the node at `address`, or else "failed" or "panicked". The text of
    /// its error is dropped, as it may hold a secret that we cannot recognise and hide.
    pub(crate) async fn ask(&self, address: String) -> Result<T, String> {
        match AssertUnwindSafe(async { (self.0.0)(address).await }).catch_unwind().await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => Err(match error.downcast_ref::<io::Error>() {
                Some(error) => format!("failed ({})", error.kind()),
                None => "failed".to_owned(),
            }),
            Err(_) => Err("panicked".to_owned()),
        }
    }
}

impl Provider {
    /// `endpoint` with the provider's login.
    pub(crate) async fn apply(&self, endpoint: &Endpoint) -> Result<Endpoint, String> {
        let Credentials { username, password } = self.ask(endpoint.label()).await?;
        Ok(Endpoint { username, password, ..endpoint.clone() })
    }
}

impl<T> Clone for Provider<T> {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(Arc::clone(&self.0.0)))
    }
}

impl<T> fmt::Debug for Provider<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provider").finish_non_exhaustive()
    }
}
