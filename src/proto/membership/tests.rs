//! The rules of membership, on nodes that are plain values.

use super::chores::{self, Change, Chore, Policy};
use super::survey::{Listed, Standing, Survey};
use super::{Electorate, Membership, Reading, Stage};
use std::time::Duration;

const MAX_TTL: Duration = Duration::from_secs(60);
const POLICY: Policy =
    Policy { max_ttl: MAX_TTL, wanted_lease: Duration::ZERO, blank_wait: Some(MAX_TTL) };

fn blank(incarnation: u64) -> Option<Reading> {
    Some(Reading { incarnation, ..Reading::at(Stage::Unseated) })
}

fn survey(nodes: &[Option<Reading>]) -> Survey {
    let listed = |(at, reading): (usize, &Option<Reading>)| Listed {
        address: format!("node-{at}"),
        reading: reading.clone(),
        ..Listed::default()
    };
    Survey::of(None, nodes.iter().enumerate().map(listed).collect())
}

fn apply(nodes: &mut [Option<Reading>], changes: Vec<(usize, Change)>) {
    for (at, change) in changes {
        let (Change::Store(store), Some(node)) = (change, &mut nodes[at]) else { panic!() };
        node.membership = Some(store.membership.into());
        node.next_token = node.next_token.max(store.floor);
        if let Some((stage, seat, count)) = store.advance {
            (node.stage, node.seat, node.watched) = (stage, Some((seat, count)), Duration::ZERO);
        }
    }
}

/// Does all chores, as a new client would.
fn tend(nodes: &mut [Option<Reading>]) -> Survey {
    let mut seen = survey(nodes);
    while let Some(chore) = chores::next(&seen, &POLICY) {
        let mut known = seen.known.clone();
        match chore {
            Chore::Init => panic!("no test waits that long"),
            Chore::Learn(learnt) => known = Some(*learnt),
            Chore::Write(changes) => apply(nodes, changes),
            Chore::Floor(due) => apply(nodes, chores::floors(&seen, &due, u64::MAX, u64::MAX)),
        }
        seen = Survey::of(known, survey(nodes).nodes);
    }
    seen
}

fn started(count: u64) -> Vec<Option<Reading>> {
    let mut nodes: Vec<_> = (1..=count).map(blank).collect();
    let set = chores::new_set(&survey(&nodes), MAX_TTL, u64::MAX);
    nodes.iter_mut().flatten().for_each(|node| node.membership = Some(set.clone().into()));
    tend(&mut nodes);
    nodes
}

fn stages(nodes: &[Option<Reading>]) -> Vec<Option<Stage>> {
    nodes.iter().map(|node| node.as_ref().map(|it| it.stage)).collect()
}

#[test]
fn blank_nodes_start_by_themselves_only_once_all_have_sat_out() {
    let mut nodes = [1, 2, 3].map(blank);
    nodes.iter_mut().flatten().skip(1).for_each(|node| node.watched = MAX_TTL);
    assert_eq!(chores::next(&survey(&nodes), &POLICY), None);
    nodes.iter_mut().flatten().for_each(|node| node.watched = MAX_TTL);
    assert_eq!(chores::next(&survey(&nodes), &POLICY), Some(Chore::Init));
    assert_eq!(chores::next(&survey(&nodes), &Policy { blank_wait: None, ..POLICY }), None);
    nodes[0] = None;
    assert_eq!(chores::next(&survey(&nodes), &POLICY), None);
}

#[test]
fn a_new_set_serves_only_once_all_have_stored_it() {
    let mut nodes = [1, 2, 3].map(blank);
    let set = chores::new_set(&survey(&nodes), MAX_TTL, u64::MAX);
    nodes.iter_mut().flatten().for_each(|node| node.membership = Some(set.clone().into()));
    let third = nodes[2].take();
    tend(&mut nodes);
    assert_eq!(stages(&nodes)[..2], [Some(Stage::Unseated); 2]);
    nodes[2] = third;
    tend(&mut nodes);
    assert_eq!(stages(&nodes), [Some(Stage::Serving); 3]);
}

#[test]
fn a_member_returns_with_a_quorum_of_others_and_its_old_server_stops_counting() {
    for count in 3..=6 {
        let quorum = count as usize / 2 + 1;
        let mut nodes = started(count);
        let (old, mut spare) = (nodes[0].clone().unwrap(), nodes.clone());
        nodes[0] = blank(100);
        nodes[quorum..].fill(None);
        tend(&mut nodes);
        assert_eq!(stages(&nodes)[0], Some(Stage::Unseated), "{count}");

        nodes[quorum] = spare[quorum].take();
        nodes[1].as_mut().unwrap().next_token = 77;
        let seen = tend(&mut nodes);
        assert_eq!(stages(&nodes)[0], Some(Stage::Seated), "{count}");
        assert!(!Electorate::of(seen.known.as_ref(), 0).admits(&old.voter().unwrap()));

        nodes[0].as_mut().unwrap().watched = MAX_TTL;
        assert_eq!(tend(&mut nodes).standings[0], Standing::Serving(0));
        assert_eq!(nodes[0].as_ref().unwrap().next_token, 77);
    }
}

#[test]
fn a_majority_that_lost_its_data_returns_only_once_all_answer() {
    let mut nodes = started(3);
    (nodes[0], nodes[1]) = (blank(100), None);
    tend(&mut nodes);
    assert_eq!(stages(&nodes)[0], Some(Stage::Unseated));
    nodes[1] = blank(101);
    tend(&mut nodes);
    assert_eq!(stages(&nodes)[..2], [Some(Stage::Seated); 2]);
}

#[test]
fn a_stranger_is_not_adopted_for_being_the_only_one_to_answer() {
    let mut stranger = Reading { seat: Some((0, 0)), ..Reading::at(Stage::Serving) };
    stranger.membership = Some(Membership::new(vec![(0, "node-4".into())], MAX_TTL, 0).into());
    assert_eq!(survey(&[None, None, None, None, Some(stranger.clone())]).known, None);

    let mut nodes = started(5);
    nodes[4] = Some(stranger);
    assert_eq!(survey(&nodes).standings[3..], [Standing::Serving(3), Standing::Stranger]);
}

#[test]
fn a_blank_server_at_a_new_address_is_offered_no_seat() {
    let mut nodes = started(3);
    nodes[2] = None;
    nodes.push(blank(100));
    assert_eq!(tend(&mut nodes).standings[3], Standing::Outsider);
    assert_eq!(nodes[3], blank(100));
}

#[test]
fn a_member_that_was_restored_from_a_copy_of_another_gets_its_own_seat_back() {
    for other_restarts in [false, true] {
        let mut nodes = started(5);
        let original = nodes[1].clone().unwrap();
        let restarted =
            |incarnation| Some(Reading { incarnation, stage: Stage::Unseated, ..original.clone() });
        nodes[0] = restarted(100);
        if other_restarts {
            nodes[1] = restarted(101);
        }
        let seats: Vec<_> = tend(&mut nodes).standings.iter().map(|it| it.seat()).collect();
        assert_eq!(seats, [0, 1, 2, 3, 4].map(Some));
    }
}

#[test]
fn a_member_that_has_moved_keeps_its_seat_though_a_stranger_at_its_address_has_that_number() {
    let mut nodes = started(3);
    let moved = Reading { incarnation: 100, stage: Stage::Unseated, ..nodes[1].clone().unwrap() };
    nodes[1] = started(5).swap_remove(1).map(|it| Reading { incarnation: 200, ..it });
    nodes.push(Some(moved));
    assert_eq!(survey(&nodes).standings[3], Standing::Returning(1));
}

#[test]
fn a_lower_limit_shortens_the_quarantine_only_once_it_is_settled() {
    let old = Membership::new(vec![(1, "a".into())], MAX_TTL, 0);
    let mut new = old.clone();
    new.merge(&Membership { roster: old.roster.next(MAX_TTL / 2), ..old.clone() });
    assert_eq!((new.limit(), new.longest_lease()), (MAX_TTL / 2, MAX_TTL));
    new.merge(&Membership { settled: 2, ..old.clone() });
    new.merge(&old);
    assert_eq!(new.longest_lease(), MAX_TTL / 2);
    assert!(new.contains(&old) && !old.contains(&new));
}

#[test]
fn all_nodes_return_from_a_restart_in_the_middle_of_a_removal() {
    for fate in ["restarted", "wiped", "wiped and told of the set", "from an older snapshot"] {
        let mut nodes = started(4);
        let mut known = survey(&nodes).known.unwrap();
        known.roster = known.roster.next(MAX_TTL).without(3);
        known.merge(&known.clone());
        for node in nodes.iter_mut().flatten() {
            (node.stage, node.incarnation) = (Stage::Unseated, node.incarnation + 10);
            node.membership = Some(known.clone().into());
        }
        let removed = nodes[3].take();
        tend(&mut nodes);
        assert_eq!(stages(&nodes)[..3], [Some(Stage::Unseated); 3]);
        nodes[3] = match fate {
            "restarted" => removed,
            "wiped" => blank(20),
            "wiped and told of the set" => removed.map(|it| Reading { seat: None, ..it }),
            _ => removed.map(|it| Reading { seat: Some((9, 0)), ..it }),
        };
        tend(&mut nodes);
        assert_eq!(stages(&nodes)[..3], [Some(Stage::Seated); 3], "{fate}");
    }
}

#[test]
fn a_stranger_is_not_adopted_while_the_members_are_silent_or_blank() {
    let set = Membership::new(vec![(9, "node-3".into())], MAX_TTL, 0);
    let mut stranger = blank(9).unwrap();
    (stranger.stage, stranger.seat) = (Stage::Serving, Some((0, 0)));
    stranger.membership = Some(set.into());
    for members in [[None, None, blank(1)], [None, blank(1), blank(2)]] {
        let nodes = [&members[..], &[Some(stranger.clone())]].concat();
        assert_eq!(survey(&nodes).known, None);
    }
    // Members are found beside as many addresses that are yet to be added, and are not up.
    assert!(survey(&[started(3), vec![None; 3]].concat()).known.is_some());
}
