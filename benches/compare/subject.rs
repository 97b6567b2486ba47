//! The locks under comparison, behind one interface.

use crate::etcd;
use distributed_lock_core::traits::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_redis::{RedisLockHandle, RedisLockProvider};
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// redfence's default lease, which the others are given too.
pub const LEASE: Duration = Duration::from_secs(30);

pub const DISTRIBUTED_LOCK: &str = "distributed-lock-redis";

#[derive(Clone)]
pub enum Subject {
    Redfence(redfence::Client),
    /// Takes redfence's read locks.
    Reader(redfence::Client),
    /// Takes a permit of this semaphore, whatever the name.
    Permit(redfence::Semaphore),
    Rslock(rslock::LockManager),
    /// Only for free names, since its `acquire` does not wait for a busy one.
    DistributedLock(Arc<RedisLockProvider>),
    /// A member's port.
    Etcd(u16),
}

/// One task's use of a subject.
pub enum Session {
    Redfence(redfence::Client, Option<redfence::Guard>),
    Reader(redfence::Client, Option<redfence::Guard>),
    Permit(redfence::Semaphore, Option<redfence::Guard>),
    Rslock(rslock::LockManager, Option<rslock::Lock>),
    DistributedLock(Arc<RedisLockProvider>, Option<RedisLockHandle>),
    Etcd(etcd::Session),
}

impl Subject {
    /// With its defaults, and connected.
    pub async fn redfence(urls: &[String]) -> Self {
        let client = redfence::Client::builder(urls).build().unwrap();
        assert!(client.status().await.has_quorum());
        Self::Redfence(client)
    }

    /// It retries for as long as it takes, after a random pause of up to `retry_delay`.
    pub async fn rslock(urls: &[String], retry_delay: Duration) -> Self {
        static CLIENTS: AtomicU64 = AtomicU64::new(0);
        let mut manager = rslock::LockManager::new(urls.to_vec());
        manager.set_retry(u32::MAX, retry_delay);
        let subject = Self::Rslock(manager);
        let mut session = subject.session().await;
        session.lock(&format!("connect:{}", CLIENTS.fetch_add(1, Relaxed))).await;
        session.unlock().await;
        subject
    }

    pub async fn distributed_lock(urls: &[String]) -> Self {
        let provider = RedisLockProvider::builder().urls(urls).expiry(LEASE).build().await;
        Self::DistributedLock(Arc::new(provider.unwrap()))
    }

    pub async fn session(&self) -> Session {
        match self.clone() {
            Self::Redfence(client) => Session::Redfence(client, None),
            Self::Rslock(manager) => Session::Rslock(manager, None),
            Self::Reader(client) => Session::Reader(client, None),
            Self::Permit(semaphore) => Session::Permit(semaphore, None),
            Self::DistributedLock(provider) => Session::DistributedLock(provider, None),
            Self::Etcd(port) => Session::Etcd(etcd::Session::open(port).await),
        }
    }
}

impl Session {
    pub async fn lock(&mut self, name: &str) {
        match self {
            Self::Redfence(client, held) => *held = Some(client.mutex(name).lock().await.unwrap()),
            Self::Rslock(manager, held) => {
                *held = Some(manager.lock(name.as_bytes(), LEASE).await.unwrap())
            }
            Self::Reader(client, held) => *held = Some(client.rwlock(name).read().await.unwrap()),
            Self::Permit(semaphore, held) => *held = Some(semaphore.acquire().await.unwrap()),
            Self::DistributedLock(provider, held) => {
                *held = Some(provider.create_lock(name).acquire(None).await.unwrap())
            }
            Self::Etcd(session) => session.lock(name).await,
        }
    }

    pub async fn unlock(&mut self) {
        self.try_unlock().await.unwrap();
    }

    /// Waits for the nodes, as far as the subject does.
    pub async fn try_unlock(&mut self) -> Result<(), Box<dyn Error + Send + Sync>> {
        match self {
            Self::Redfence(_, held) | Self::Reader(_, held) | Self::Permit(_, held) => {
                held.take().unwrap().release().await?
            }
            Self::DistributedLock(_, held) => held.take().unwrap().release().await?,
            Self::Rslock(manager, held) => manager.unlock(&held.take().unwrap()).await,
            Self::Etcd(session) => session.unlock().await,
        }
        Ok(())
    }
}
