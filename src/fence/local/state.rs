//! The tokens that a `local::Fence` remembers, the rule by which it refuses one, and what it
//! forgets when it is full.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use tokio::sync::RwLock;

use crate::FencingToken;
use crate::fence::StaleToken;

pub(super) struct State<K> {
    pub(super) resources: HashMap<K, Resource>,
    capacity: usize,
    /// No token below this passes.
    pub(super) floor: Option<FencingToken>,
    /// The highest token of any resource that was forgotten.
    pub(super) forgotten: Option<FencingToken>,
    /// How many claims have passed. It serves as a clock, to tell which resources were used last.
    claims: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Tokens {
    pub(super) writer: Option<FencingToken>,
    pub(super) reader: Option<FencingToken>,
    /// The value of [`State::forgotten`] when this entry was made. If the resource had an earlier
    /// entry that was forgotten, its tokens were at most this, so lower ones are refused.
    pub(super) forgotten: Option<FencingToken>,
}

#[derive(Default)]
pub(super) struct Resource {
    pub(super) tokens: Tokens,
    /// [`State::claims`] at its last claim.
    pub(super) last_claim: u64,
    /// The lock that claims of this resource wait for. Each claim that holds or awaits it has a
    /// clone, made under the state's mutex, so an `Arc` with no clones means that the resource is
    /// idle.
    turn: Arc<RwLock<()>>,
}

impl<K: Clone + Eq + Hash> State<K> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { resources: HashMap::new(), capacity, floor: None, forgotten: None, claims: 0 }
    }

    pub(super) fn raise_floor(&mut self, token: FencingToken) {
        self.floor = self.floor.max(Some(token));
    }

    pub(super) fn turn(&mut self, name: &K) -> Arc<RwLock<()>> {
        if let Some(resource) = self.resources.get(name) {
            return Arc::clone(&resource.turn);
        }
        if self.resources.len() >= self.capacity {
            self.forget_some();
        }
        let tokens = Tokens { forgotten: self.forgotten, ..Tokens::default() };
        let resource = Resource { tokens, ..Resource::default() };
        Arc::clone(&self.resources.entry(name.clone()).or_insert(resource).turn)
    }

    /// Checks and records a token. The caller must hold the resource's `turn`. Returns the
    /// resource's tokens if they changed.
    pub(super) fn advance(
        &mut self,
        name: &K,
        offered: FencingToken,
        shared: bool,
    ) -> Result<Option<Tokens>, StaleToken> {
        let before = self.resources.get(name).map(|resource| resource.tokens).unwrap_or_default();
        let highest = if shared { before.writer } else { before.highest() };
        let highest = highest.max(before.forgotten).max(self.floor);
        if let Some(current) = highest.filter(|&current| offered < current) {
            return Err(StaleToken::new(offered, current));
        }
        let mut after = before;
        let seen = if shared { &mut after.reader } else { &mut after.writer };
        *seen = Some(offered).max(*seen);
        self.record(name.clone(), after);
        Ok((after != before).then_some(after))
    }

    pub(super) fn record(&mut self, name: K, tokens: Tokens) {
        self.claims += 1;
        let resource = self.resources.entry(name).or_default();
        (resource.tokens, resource.last_claim) = (tokens, self.claims);
    }

    /// Of the idle resources, takes the half that were claimed longest ago, and forgets the half of
    /// those with the lowest tokens.
    ///
    /// Low tokens go first because new resources will refuse anything below a forgotten token.
    /// Tokens of different lock names have no order, so forgetting one that is far ahead of the
    /// rest would shut out every new resource.
    pub(super) fn forget_some(&mut self) {
        let idle = || self.resources.values().filter(|resource| resource.is_idle());
        let Some(long_ago) = median(idle().map(|resource| resource.last_claim)) else { return };
        let old = |resource: &Resource| resource.is_idle() && resource.last_claim <= long_ago;
        let low = median(idle().filter(|it| old(it)).map(|it| it.tokens.highest())).flatten();
        self.forgotten = self.forgotten.max(low);
        self.resources.retain(|_, resource| !old(resource) || resource.tokens.highest() > low);
    }
}

fn median<T: Copy + Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.collect();
    let last = values.len().checked_sub(1)?;
    Some(*values.select_nth_unstable(last / 2).1)
}

impl Tokens {
    fn highest(&self) -> Option<FencingToken> {
        self.writer.max(self.reader)
    }
}

impl Resource {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.turn) == 1
    }
}
