//! A fence in one Redis server, for data that is kept in that server.

mod prune;
mod scripts;
mod server;
mod settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Value};

use super::StaleToken;
use crate::FencingToken;
use scripts::STEP;
use server::{Repeat, Server};

const LONGEST_RESOURCE: usize = 1024;
/// Lua's `unpack` takes only a few thousand values.
const MOST_KEYS: usize = 500;

/// Why a call on a [`Store`] failed.
///
/// ```
/// use redfence::fence::redis::Error;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = harness::Node::start(harness::Spec::new());
/// # let store = redfence::fence::redis::Store::new(server.url())?;
/// let earlier = store.claim("seat:7", "33".parse()?).await?;
/// store.claim("seat:7", "34".parse()?).await?;
///
/// let refused = earlier.set("seat:7:buyer", "user:9").await;
/// assert!(matches!(refused, Err(Error::Stale(_))));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A later holder has claimed the resource. Or the fence was pruned, and has forgotten a higher
    /// token that may have been this resource's. Nothing was read or changed.
    #[error(transparent)]
    Stale(StaleToken),
    /// A bad URL, name or key. Nothing was sent.
    #[error("{0}")]
    InvalidInput(String),
    /// There was no connection, or no answer in time. A write may have happened, or may still
    /// happen, but not after a later holder's claim.
    #[error("{0}")]
    Unavailable(String),
    /// The server answered with an error, has lost this claim, or may evict the fence. No data was changed.
    #[error("{0}")]
    Refused(String),
}

/// String keys in one Redis server, read and written under a fencing token.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let (nodes, server) = (harness::Nodes::start(), harness::Node::start(harness::Spec::new()));
/// # let (client, url) = (redfence::Client::builder(nodes.urls()).build()?, server.url());
/// # client.init().await?;
/// let store = redfence::fence::redis::Store::new(url)?;
///
/// let guard = client.mutex("seat:7").lock().await?;
/// let claim = store.claim("seat:7", guard.token()).await?;
/// if claim.get("seat:7:buyer").await?.is_none() {
///     claim.set_all([("seat:7:buyer", "user:9"), ("user:9:seat", "7")]).await?;
/// }
/// # assert_eq!(server.get("user:9:seat").as_deref(), Some("7"));
/// # Ok(()) }
/// ```
///
/// Clones share one pipelined connection. Calls need a tokio runtime with I/O and timers enabled. A
/// cancelled write may still happen, like one that timed out: see [`Error::Unavailable`].
///
/// The fence is a key in the same server, so the server must keep its data. No fence is created on
/// a server with an `allkeys-*` eviction policy, which could evict it.
#[derive(Clone)]
pub struct Store {
    server: Arc<Server>,
    prefix: Arc<str>,
    timeout: Duration,
}

/// An exclusive holder's access to a resource. Every call checks the token again.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = harness::Node::start(harness::Spec::new());
/// # let store = redfence::fence::redis::Store::new(server.url())?;
/// let claim = store.claim("cart:9", "34".parse()?).await?;
/// claim.set("cart:9:tea", "2").await?;
/// assert_eq!(claim.get("cart:9:tea").await?, Some(b"2".to_vec()));
/// claim.delete("cart:9:tea").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Claim(Access);

/// A shared holder's access to a resource. Every call checks the token again.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = harness::Node::start(harness::Spec::new());
/// # let store = redfence::fence::redis::Store::new(server.url())?;
/// let reader = store.claim_shared("prices", "33".parse()?).await?;
/// store.claim_shared("prices", "34".parse()?).await?;
/// assert!(reader.get("prices:tea").await.is_ok(), "a later reader changes nothing");
///
/// store.claim("prices", "35".parse()?).await?;
/// assert!(reader.get("prices:tea").await.is_err(), "a later writer does");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SharedClaim(Access);

#[derive(Clone, Debug)]
struct Access {
    store: Store,
    resource: String,
    token: FencingToken,
    role: &'static str,
}

impl Store {
    /// Claims `resource` (1 to 1,024 bytes) for an exclusive holder, which shuts out all earlier ones.
    pub async fn claim(&self, resource: &str, token: FencingToken) -> Result<Claim, Error> {
        self.access(resource, token, "writer").await.map(Claim)
    }

    /// Claims `resource` for the holder of a read lock, which shuts out earlier writers only.
    pub async fn claim_shared(
        &self,
        resource: &str,
        token: FencingToken,
    ) -> Result<SharedClaim, Error> {
        self.access(resource, token, "reader").await.map(SharedClaim)
    }

    async fn access(
        &self,
        resource: &str,
        token: FencingToken,
        role: &'static str,
    ) -> Result<Access, Error> {
        if !(1..=LONGEST_RESOURCE).contains(&resource.len()) {
            let length = resource.len();
            return Err(Error::InvalidInput(format!(
                "a resource name has 1 to {LONGEST_RESOURCE} bytes, not {length}"
            )));
        }
        let access = Access { store: self.clone(), resource: resource.to_owned(), token, role };
        access.step("claim", &[], &[]).await?;
        Ok(access)
    }

    fn decode<T: FromRedisValue>(&self, reply: Value) -> Result<T, Error> {
        T::from_redis_value(reply).map_err(|_| self.garbled())
    }

    fn garbled(&self) -> Error {
        Error::Unavailable(self.server.says("gave a reply of the wrong form"))
    }
}

impl Claim {
    /// The value at `key`.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.0.get(key).await
    }

    /// The values at up to 500 keys, in order and from one moment.
    pub async fn get_all(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.0.get_all(keys).await
    }

    /// Sets `key`, with no expiry.
    pub async fn set(&self, key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.0.step("set", &[key], &[value.as_ref()]).await.map(drop)
    }

    /// Sets up to 500 keys: all of them, or none.
    pub async fn set_all<K: AsRef<str>, V: AsRef<[u8]>>(
        &self,
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Result<(), Error> {
        let entries: Vec<_> = entries.into_iter().take(MOST_KEYS + 1).collect();
        let (keys, values): (Vec<_>, Vec<_>) =
            entries.iter().map(|(key, value)| (key.as_ref(), value.as_ref())).unzip();
        self.0.step(if keys.is_empty() { "get" } else { "set" }, &keys, &values).await.map(drop)
    }

    /// Deletes `key`, if it exists. The resource's token stays.
    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.0.step("delete", &[key], &[]).await.map(drop)
    }
}

impl SharedClaim {
    /// The value at `key`.
    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        self.0.get(key).await
    }

    /// The values at up to 500 keys, in order and from one moment.
    pub async fn get_all(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        self.0.get_all(keys).await
    }
}

impl Access {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.get_all([key]).await?.pop().flatten())
    }

    async fn get_all(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let keys: Vec<_> = keys.into_iter().take(MOST_KEYS + 1).collect();
        let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
        self.step("get", &keys, &[]).await?.map(|value| self.store.decode(value)).collect()
    }

    /// Runs `step.lua`, and returns what follows the token in its reply.
    async fn step(
        &self,
        action: &str,
        keys: &[&str],
        values: &[&[u8]],
    ) -> Result<std::vec::IntoIter<Value>, Error> {
        if keys.len() > MOST_KEYS {
            return Err(Error::InvalidInput(format!("one call takes at most {MOST_KEYS} keys")));
        }
        if let Some(key) = keys.iter().find(|key| key.contains("redfence:")) {
            return Err(Error::InvalidInput(format!(
                "the key {key:?} contains \"redfence:\", which is reserved"
            )));
        }
        let (store, offered) = (&self.store, self.token);
        let arguments = (&self.resource, u64::from(offered), self.role, action, values);
        let repeat =
            if matches!(action, "claim" | "get") { Repeat::Harmless } else { Repeat::Never };
        let Value::Array(reply) = store.run(&STEP, keys, &arguments, repeat).await? else {
            return Err(store.garbled());
        };
        let mut reply = reply.into_iter();
        let Some(Value::Int(current)) = reply.next() else { return Err(store.garbled()) };
        let current = FencingToken::try_from(current).map_err(|_| store.garbled())?;
        if current == offered {
            Ok(reply)
        } else {
            Err(Error::Stale(StaleToken::new(offered, current)))
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("server", &self.server.label())
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
