//! The membership as text, which the nodes store but never parse. docs/format.md describes it.

use super::namespace::NOT_IN_A_WORD;
use super::source::{from_hex, hex, millis};
use crate::config::{LONGEST_MAX_TTL, MOST_NODES};
use crate::proto::membership::{Epoch, Member, Membership, Proposal, Roster};
use percent_encoding::{percent_decode_str, utf8_percent_encode};
use std::time::Duration;

pub(super) fn encode(membership: &Membership) -> String {
    let Membership { set, roster, epochs, limits, settled, promised, proposal, floor } = membership;
    let mut lines = vec![format!("set {} {settled} {promised} {floor}", hex(*set))];
    let proposed = proposal.iter().map(|it| (format!("proposal {}", it.ballot), &it.roster));
    for (opening, roster) in [("roster".to_owned(), roster)].into_iter().chain(proposed) {
        lines.push(format!("{opening} {} {}", roster.version, millis(roster.max_ttl)));
        for (word, members) in [("member", &roster.members), ("former", &roster.former)] {
            lines.extend(members.iter().map(|Member { seat, first, address }| {
                format!(
                    "{word} {seat} {} {}",
                    hex(*first),
                    utf8_percent_encode(address, NOT_IN_A_WORD)
                )
            }));
        }
    }
    lines.extend(
        epochs
            .iter()
            .map(|(seat, it)| format!("epoch {seat} {} {}", it.count, hex(it.incarnation))),
    );
    lines.extend(
        limits.iter().map(|(version, limit)| format!("limit {version} {}", millis(*limit))),
    );
    lines.join("\n")
}

pub(super) fn decode(text: &str) -> Option<Membership> {
    // No real number gets near 2^60, and refusing larger ones keeps later additions from
    // overflowing.
    let number = |word: &str| word.parse::<u64>().ok().filter(|it| *it < 1 << 60);
    let span = |word| number(word).map(Duration::from_millis).filter(|it| *it <= LONGEST_MAX_TTL);
    let roster = |version, max_ttl| {
        let (members, former) = Default::default();
        Some(Roster { version: number(version)?, members, former, max_ttl: span(max_ttl)? })
    };
    let mut read = Membership::new(Vec::new(), Duration::ZERO, 0);
    read.limits.clear();
    for line in text.lines() {
        match *line.split(' ').collect::<Vec<_>>() {
            ["set", set, settled, promised, floor] => {
                (read.set, read.settled) = (from_hex(set)?, number(settled)?);
                (read.promised, read.floor) = (number(promised)?, number(floor)?);
            }
            ["roster", version, max_ttl] => read.roster = roster(version, max_ttl)?,
            ["proposal", ballot, version, max_ttl] => {
                read.proposal =
                    Some(Proposal { ballot: number(ballot)?, roster: roster(version, max_ttl)? });
            }
            [word @ ("member" | "former"), seat, first, address] => {
                let latest = read.proposal.as_mut().map_or(&mut read.roster, |it| &mut it.roster);
                let list = if word == "member" { &mut latest.members } else { &mut latest.former };
                let address = percent_decode_str(address).decode_utf8().ok()?.into_owned();
                list.push(Member { seat: number(seat)?, first: from_hex(first)?, address });
                (list.len() <= MOST_NODES).then_some(())?;
            }
            ["epoch", seat, count, incarnation] => {
                let epoch = Epoch { count: number(count)?, incarnation: from_hex(incarnation)? };
                read.raise_epoch(number(seat)?, epoch);
            }
            ["limit", version, limit] => read.raise_limit(number(version)?, span(limit)?),
            _ => return None,
        }
    }
    (!read.roster.members.is_empty()).then_some(read)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    fn sample() -> Membership {
        let nodes = vec![(1, "a:6379".to_owned()), (u64::MAX, "/run/my redis%.sock".to_owned())];
        let mut set = Membership::new(nodes, Duration::from_secs(60), 17);
        let roster = set.roster.next(Duration::from_secs(5)).with("c:6379", 3);
        set.proposal = Some(Proposal { ballot: 9, roster });
        set.raise_epoch(1, Epoch { count: 2, incarnation: 4 });
        set
    }

    #[test]
    fn a_membership_is_read_as_it_was_written() {
        assert_eq!(decode(&encode(&sample())), Some(sample()));
    }

    #[test]
    fn a_damaged_text_is_refused_or_read_as_something_that_can_be_written_again() {
        let (mut rng, mut refused) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..5000 {
            let mut bytes = encode(&sample()).into_bytes();
            let at = rng.random_range(0..bytes.len());
            bytes[at] = b" \n09%x"[rng.random_range(0..6)];
            match decode(&String::from_utf8_lossy(&bytes)) {
                Some(read) => assert_eq!(decode(&encode(&read)), Some(read)),
                None => refused += 1,
            }
        }
        assert!(refused > 1000, "{refused}");
    }
}
