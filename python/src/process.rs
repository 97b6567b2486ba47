//! What each process has of its own, so that a forked child touches nothing of its parent's.
//!
//! A child has none of its parent's threads, and a mutex that one of them held stays locked there
//! for ever. Python forks while it holds the GIL, so what is locked only under the GIL is safe.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Locks a mutex, also after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A static whose value starts anew in each process. Python's thread must be the first to ask
/// for it there, so that no fork finds it half made.
pub struct PerProcess<T>(OnceLock<Box<Generation<T>>>);

struct Generation<T> {
    pid: u32,
    value: T,
    child: PerProcess<T>,
}

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> &T {
        let pid = std::process::id();
        let new = || Box::new(Generation { pid, value: T::default(), child: Self::new() });
        let generation = self.0.get_or_init(new);
        // Process ids are reused, so an earlier generation with our id may be a dead ancestor's.
        // Only the last generation can be ours.
        match generation.pid == pid && generation.child.0.get().is_none() {
            true => &generation.value,
            false => generation.child.get(),
        }
    }
}

/// A value that only the process which made it can reach. A forked child does not even drop it.
pub struct Local<T> {
    pid: u32,
    value: Option<T>,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { pid: std::process::id(), value: Some(value) }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.pid == std::process::id())
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if self.get().is_none() {
            std::mem::forget(self.value.take());
        }
    }
}

/// A value that is made at its first use, and again in a forked child. Use it under the GIL.
pub struct Remade<T>(Mutex<Option<Local<T>>>);

impl<T: Clone> Remade<T> {
    pub fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut slot = lock(&self.0);
        if let Some(value) = slot.as_ref().and_then(Local::get) {
            return Ok(value.clone());
        }
        let value = make()?;
        *slot = Some(Local::new(value.clone()));
        Ok(value)
    }
}
