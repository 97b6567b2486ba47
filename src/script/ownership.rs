//! An owner id, the keys that it is for, and which nodes may have them.

use super::spec::LockSpec;
use crate::proto::Moment;
use crate::token::FencingToken;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

/// A hand-off's id has this digit at this index of its text. In an ordinary owner id that is the
/// first digit of the client's counter, which never gets so high. So a forged hand-off cannot name
/// a live holder's id.
const HANDOFF_DIGIT: (usize, u8) = (23, b'e');

/// A leader's token and value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Leadership {
    pub(crate) token: FencingToken,
    pub(crate) value: Arc<str>,
}

/// An attempt and, if that wins, the hold.
#[derive(Debug)]
pub(crate) struct Ownership {
    pub(crate) spec: Arc<LockSpec>,
    /// `rf:` and 32 hex digits.
    pub(super) id: [u8; 35],
    pub(crate) number: u128,
    /// The id whose keys it takes over, in a transfer.
    pub(crate) former: OnceLock<Arc<Self>>,
    /// How many still use this id: the attempt, and each hold that came of it. There can be several
    /// holds, since readers who arrive together share one attempt.
    users: AtomicU32,
    /// The nodes that may have the keys, as a bit mask: the take was sent there, and not refused.
    reached: AtomicU64,
    /// The nodes that were sent a repair, which can set the keys even where the take was refused.
    repaired: AtomicU64,
    /// The nodes that are known to have granted the take.
    granted: AtomicU64,
    /// The end of its minimum hold, in microseconds, or 0.
    kept_until: AtomicU64,
    /// The number of a semaphore's permit, once it is won.
    pub(crate) permit: OnceLock<u16>,
    /// The token and value that observers see, once this owner has won an election.
    pub(crate) leader: OnceLock<Box<Leadership>>,
}

pub(crate) fn is_handoff_id(id: &str) -> bool {
    id.as_bytes().get(HANDOFF_DIGIT.0) == Some(&HANDOFF_DIGIT.1)
}

impl Ownership {
    pub(crate) fn new(spec: Arc<LockSpec>, number: u128) -> Self {
        let mut id = *b"rf:00000000000000000000000000000000";
        for (place, digit) in id.iter_mut().rev().take(32).enumerate() {
            let value = (number >> (4 * place)) as u8 & 15;
            *digit = if value < 10 { b'0' + value } else { b'a' + value - 10 };
        }
        let (former, reached, repaired, granted, kept_until, permit, leader) = Default::default();
        let users = 1.into();
        Self {
            spec,
            id,
            number,
            former,
            users,
            reached,
            repaired,
            granted,
            kept_until,
            permit,
            leader,
        }
    }

    /// The id of a hand-off that is made from a fresh owner id's `number`.
    pub(crate) fn handoff(spec: Arc<LockSpec>, number: u128) -> Self {
        Self::new(spec, number & !(0xf << 44) | 0xe << 44)
    }

    /// A hand-off that another process has made, and that any node may have.
    pub(crate) fn received(spec: Arc<LockSpec>, number: u128) -> Self {
        Self { reached: u64::MAX.into(), ..Self::new(spec, number) }
    }

    /// The hand-off that this owner adopts, if it adopts one.
    pub(crate) fn adopted(&self) -> Option<&Arc<Self>> {
        self.former.get().filter(|former| is_handoff_id(former.id()))
    }

    pub(crate) fn id(&self) -> &str {
        std::str::from_utf8(&self.id).unwrap_or_default()
    }

    /// Has every later op of this owner keep the name taken until `end`.
    pub(crate) fn keep_until(&self, end: Moment) {
        self.kept_until.fetch_max(end.as_micros(), SeqCst);
    }

    pub(crate) fn keep_no_longer(&self) {
        self.kept_until.store(0, SeqCst);
    }

    pub(crate) fn kept_until(&self) -> Moment {
        Moment::from_micros(self.kept_until.load(SeqCst))
    }

    /// Only call this while another user remains, since an id whose count has reached zero is
    /// released.
    pub(crate) fn add_user(&self) {
        self.users.fetch_add(1, SeqCst);
    }

    /// Returns whether this was the last user, which must then send the release. Nothing else is
    /// sent for this owner afterwards.
    pub(crate) fn remove_user(&self) -> bool {
        self.users.fetch_sub(1, SeqCst) == 1
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.users.load(SeqCst) == 0
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached.load(SeqCst) | self.repaired.load(SeqCst)
    }

    pub(crate) fn granted(&self) -> u64 {
        self.granted.load(SeqCst)
    }

    pub(crate) fn set_granted(&self, node: usize) {
        self.granted.fetch_or(1 << node, SeqCst);
    }

    pub(crate) fn set_repaired(&self, node: usize) {
        self.repaired.fetch_or(1 << node, SeqCst);
    }

    pub(crate) fn set_reached(&self, node: usize, reached: bool) {
        if reached {
            self.reached.fetch_or(1 << node, SeqCst);
        } else {
            self.reached.fetch_and(!(1 << node), SeqCst);
        }
    }
}
