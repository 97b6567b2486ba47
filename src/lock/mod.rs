//! The public kinds of lock, their guard, and `Owner` for reentrant locking. They are thin handles:
//! `engine` does the work.

mod election;
mod guard;
mod handoff;
mod mutex;
mod owner;
mod rwlock;
mod semaphore;

pub use election::{Election, Leader, Observer};
pub use guard::{Guard, Outcome};
pub use handoff::Handoff;
pub use mutex::Mutex;
pub use owner::Owner;
pub use rwlock::RwLock;
pub use semaphore::Semaphore;
