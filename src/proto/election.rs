//! Leader elections: deciding who leads from the nodes' answers, and for an observer, when to poll
//! the nodes and when to tell its caller of a change.

use super::Moment;
use super::quorum::Quorum;
use std::time::Duration;

/// How often an observer polls while the nodes can publish changes to it. Each observer adds a
/// random time, up to the jitter below.
const SLOW_POLL: Duration = Duration::from_secs(50);
const SLOW_POLL_JITTER_MICROS: u64 = 20_000_000;
/// How often an observer polls while no quorum can publish to it, or after a poll has failed.
const POLL: Duration = Duration::from_secs(1);
/// An observer polls this long after the leader's lease should end, so that it has ended on all
/// nodes.
const AFTER_LAPSE: Duration = Duration::from_millis(20);

/// One node's answer to who leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shown {
    Pending,
    Silent,
    Nobody,
    Token(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Pending,
    NoQuorum,
    Nobody,
    Leader(u64),
}

/// A leader is one whose token a quorum shows. `known` is the token of the leader that the caller
/// knows already. That leader stays while the nodes that show it and those that have not answered
/// could make a quorum, so that a silent node does not make it come and go.
pub(crate) fn verdict(quorum: Quorum, answers: &[Shown], known: Option<u64>) -> Verdict {
    let count = |wanted| answers.iter().filter(|it| **it == wanted).count();
    let (needed, pending) = (quorum.needed(), count(Shown::Pending));
    let heard = answers.len() - pending - count(Shown::Silent);
    let tokens = answers.iter().filter_map(|it| match it {
        Shown::Token(token) => Some((count(*it), *token)),
        _ => None,
    });
    let may_lead = |token: &u64| {
        let showing = count(Shown::Token(*token));
        showing > 0 && heard - showing + needed <= quorum.members()
    };
    match tokens.max().unwrap_or_default() {
        (showing, token) if showing >= needed => Verdict::Leader(token),
        _ if heard + pending < needed => Verdict::NoQuorum,
        (showing, _) if heard < needed || showing + pending >= needed => Verdict::Pending,
        _ => known.filter(may_lead).map_or(Verdict::Nobody, Verdict::Leader),
    }
}

/// One observer's state.
#[derive(Default)]
pub(crate) struct Watch {
    /// The leader's token, or none, as the caller was last told. Unset at first and after an error.
    told: Option<Option<u64>>,
    highest: u64,
    /// `news` counts the messages that call for a poll. `covered` is what `news` was when the
    /// latest successful poll began, so another poll is due while `news` is higher.
    news: u64,
    covered: u64,
    /// When the latest poll began, and when the leader's lease ends unless it is renewed.
    polled: Moment,
    lapses: Moment,
    jitter: Duration,
    failed: bool,
}

impl Watch {
    pub(crate) fn new(random: u64) -> Self {
        let jitter = Duration::from_micros(random % SLOW_POLL_JITTER_MICROS);
        Self { news: 1, jitter, ..Self::default() }
    }

    pub(crate) fn leader(&self) -> Option<u64> {
        self.told.flatten()
    }

    /// Records a node's message that the leader with this token has a lease until `lapses`. Returns
    /// whether that is news, which calls for a poll: any token but the known leader's is, including
    /// the 0 that a node publishes when a leader's hold ends.
    pub(crate) fn heard(&mut self, token: u64, lapses: Moment) -> bool {
        let is_news = self.leader() != Some(token);
        self.lapses = if is_news { self.lapses } else { self.lapses.max(lapses) };
        self.news += u64::from(is_news);
        is_news
    }

    /// To be passed to [`saw`](Self::saw), from before the poll is sent.
    pub(crate) fn news(&self) -> u64 {
        self.news
    }

    /// `subscribed` says that a quorum of nodes can tell it of a change.
    pub(crate) fn poll_at(&self, subscribed: bool) -> Moment {
        let poll = if subscribed { SLOW_POLL + self.jitter } else { POLL };
        match self.leader() {
            _ if self.failed => self.polled + POLL,
            _ if self.news > self.covered => Moment::default(),
            Some(_) => (self.polled + poll).min(self.lapses + AFTER_LAPSE),
            None => self.polled + poll,
        }
    }

    /// Records a poll that began at `began`, and found this leader with a lease until `lapses`.
    /// Returns whether the caller must be told of [`leader`](Self::leader).
    pub(crate) fn saw(
        &mut self,
        token: Option<u64>,
        lapses: Moment,
        began: Moment,
        news: u64,
    ) -> bool {
        let token = token.filter(|token| *token >= self.highest);
        self.highest = self.highest.max(token.unwrap_or(0));
        (self.polled, self.lapses, self.covered, self.failed) = (began, lapses, news, false);
        self.told.replace(token) != Some(token)
    }

    pub(crate) fn failed(&mut self, now: Moment) {
        (self.told, self.polled, self.failed) = (None, now, true);
    }
}

#[cfg(test)]
mod tests {
    use super::Shown::{Nobody, Pending, Silent, Token};
    use super::*;

    fn verdict_of(answers: &[Shown], known: Option<u64>) -> Verdict {
        verdict(Quorum::of(answers.len()), answers, known)
    }

    fn at(seconds: u64) -> Moment {
        Moment::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_leader_needs_a_quorum_and_a_hung_minority_delays_no_clear_answer() {
        assert_eq!(verdict_of(&[Token(7), Token(7), Pending], None), Verdict::Leader(7));
        assert_eq!(verdict_of(&[Nobody, Nobody, Pending], None), Verdict::Nobody);
        assert_eq!(verdict_of(&[Token(7), Nobody, Pending], None), Verdict::Pending);
        assert_eq!(verdict_of(&[Token(7), Token(8), Silent], None), Verdict::Nobody);
        assert_eq!(verdict_of(&[Token(7), Silent, Silent], Some(7)), Verdict::NoQuorum);
    }

    #[test]
    fn a_known_leader_stays_while_it_may_have_a_quorum() {
        assert_eq!(verdict_of(&[Token(7), Nobody, Silent], Some(7)), Verdict::Leader(7));
        assert_eq!(verdict_of(&[Token(7), Nobody, Nobody], Some(7)), Verdict::Nobody);
    }

    #[test]
    fn an_observer_tells_of_changes_and_never_of_a_smaller_token() {
        let mut watch = Watch::new(0);
        let told = [None, None, Some(5), Some(5), Some(4), Some(6)]
            .map(|token| watch.saw(token, at(9), at(1), 1).then(|| watch.leader()));
        assert_eq!(told, [Some(None), None, Some(Some(5)), None, Some(None), Some(Some(6))]);
    }

    #[test]
    fn renewals_put_off_the_look_and_news_during_a_look_needs_another() {
        let mut watch = Watch::new(0);
        watch.saw(Some(5), at(9), at(1), watch.news());
        assert_eq!(watch.poll_at(true), at(9) + AFTER_LAPSE);
        assert_eq!(watch.poll_at(false), at(2));
        assert!(!watch.heard(5, at(20)));
        assert_eq!(watch.poll_at(true), at(20) + AFTER_LAPSE);

        let news = watch.news();
        assert!(watch.heard(0, at(3)));
        watch.saw(Some(5), at(20), at(3), news);
        assert_eq!(watch.poll_at(true), Moment::default());
    }
}
