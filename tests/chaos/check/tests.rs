//! The checker must find each kind of bad history, and excuse no more than the assumptions do.

use super::Promise::{self, *};
use super::check;
use crate::history::History;

/// Each finding, and whether it is a violation. Events are separated by `;`.
fn judge(events: &str) -> Vec<(Promise, bool)> {
    let text =
        format!("0 run setup 5 2 2; 0 db balance a 0; {events}; 99 run end").replace(';', "\n");
    check(&History::parse(&text).unwrap())
        .iter()
        .map(|found| (found.promise, found.excuse.is_none()))
        .collect()
}

const IN_TURN: &str = "10 w1 wait a; 10 w2 wait a; 10.1 w1 hold 5 12; 11 w1 release; 11.1 w2 hold 6 13; 12 w2 release";
const OVERLAP: &str = "10 w1 wait a; 10 w2 wait a; 10.1 w1 hold 5 12; 11.2 w1 release; 11.1 w2 hold 6 13; 12 w2 release";
const FALLING: &str = "10 w1 wait a; 10.1 w1 hold 5 12; 11 w1 release; 20 w2 wait a; 20.1 w2 hold 4 22; 21 w2 release";
const STARVED: &str = "10 w1 wait a; 20 w1 gave-up";

#[test]
fn a_good_history_passes() {
    let rows = "0 db read w1 0 0; 0 db wrote w1 0 1; 0 db read w2 0 1; 0 db wrote w2 0 2; 0 db balance a 2";
    assert_eq!(judge(&format!("{IN_TURN}; 11.9 w2 write accepted; {rows}")), []);
}

#[test]
fn overlapping_guards_are_found() {
    assert_eq!(judge(OVERLAP), [(OneHolder, true)]);
}

#[test]
fn a_killed_holder_keeps_its_renewed_validity() {
    let killed = "10 w1 wait a; 10.1 w1 hold 5 12; 11 w1 valid 13; 11 w2 wait a";
    assert_eq!(judge(&format!("{killed}; 12.9 w2 hold 6 14")), [(OneHolder, true)]);
    assert_eq!(judge(&format!("{killed}; 13.1 w2 hold 6 14")), []);
}

#[test]
fn no_fault_excuses_an_overlap() {
    for fault in [
        "10.5 run fault jump-clock n1 30 5",
        "1 run fault jump-clock n1 10.5 -5",
        "8 run fault slew-clock n1 12 0.083",
        "10.5 run fault wrong-clock n1 30 86400",
        "10.5 run fault evict-volatile n1 12 40",
        "10.5 run fault evict-any n1 12 40",
        "10.5 run fault demote-node n1 10.9",
        "10.5 run fault wipe-node n1 10.9",
        "10.5 run fault stop-worker w1 11.15",
    ] {
        let on_all = ["n1", "n2", "n3", "n4", "n5"].map(|node| fault.replace("n1", node)).join(";");
        assert_eq!(judge(&format!("{OVERLAP}; {on_all}")), [(OneHolder, true)], "{fault}");
    }
}

#[test]
fn a_token_that_falls_or_repeats_is_found() {
    assert_eq!(judge(FALLING), [(RisingTokens, true)]);
    assert_eq!(judge(&IN_TURN.replace("hold 6", "hold 5")), [(RisingTokens, true)]);
}

#[test]
fn only_a_majority_without_its_data_and_a_stray_clock_excuse_a_falling_token() {
    let far = "1 run fault wrong-clock n4 5 86400";
    let two = "15 run fault wipe-node n1 15.1; 16 run fault demote-node n2 16.1";
    let three = format!("{two}; 17 run fault evict-any n3 18 9");
    for (faults, violation) in [
        (format!("{far}; {three}"), false),
        (format!("16 run fault jump-clock n4 21 -0.6; {three}"), false),
        (format!("1 run fault slew-clock n4 14 0.083; {three}"), false),
        (three.clone(), true),
        (format!("16 run fault jump-clock n4 21 0.4; {three}"), true),
        (format!("1 run fault jump-clock n4 2 5; {three}"), true),
        (format!("30 run fault jump-clock n4 31 9; {three}"), true),
        (format!("{far}; {two}"), true),
        (format!("{far}; {two}; 17 run fault wipe-node n2 18"), true),
        (format!("{far}; {two}; 19 run fault wipe-node n3 19.1"), true),
        (format!("{far}; {two}; 5 run fault wipe-node n3 6"), true),
        (format!("{far}; {two}; 17 run fault restart-node n3 18"), true),
        (format!("{far}; {two}; 17 run fault cut-node n3 19"), true),
        (format!("{far}; {two}; 17 run fault evict-volatile n3 18 9"), true),
    ] {
        assert_eq!(judge(&format!("{FALLING}; {faults}")), [(RisingTokens, violation)], "{faults}");
    }
}

#[test]
fn a_hold_that_is_lost_to_dropped_flows_or_a_new_password_is_found() {
    let lost = "10 w1 wait a; 10.1 w1 hold 5 12; 12.01 w1 lost 11.99 expired; 14 w1 release";
    let (one, rival) = ("10 run fault pause-node n1 13", "30 w2 wait a");
    for cause in ["10.5 run fault drop-flows w1 10.5", "10.5 run fault rotate-password all 10.6"] {
        for (others, violation) in [
            (String::new(), true),
            (rival.into(), true),
            (one.into(), true),
            ("11 run fault stop-worker w2 13; 1 run fault cut-worker w1 5".into(), true),
            (format!("{one}; {rival}"), false),
            (format!("{one}; 8 run fault wipe-node n2 8.1"), false),
            ("11 run fault cut-worker w1 13".into(), false),
            ("11 w1 stall 11.9".into(), false),
        ] {
            let found = judge(&format!("{lost}; {cause}; {others}"));
            assert_eq!(found, [(HoldsSurvive, violation)], "{cause}; {others}");
        }
    }
    for unrelated in ["10.5 run fault drop-flows w2 10.5", "13 run fault drop-flows w1 13"] {
        assert_eq!(judge(&format!("{lost}; {unrelated}")), [], "{unrelated}");
    }
}

#[test]
fn a_stale_write_is_found_whatever_the_clocks_did() {
    let faults = "10.5 run fault jump-clock n1 11 9; 10.5 run fault wipe-node n2 11";
    let rows = "0 db read w1 0 0; 0 db read w2 0 0; 0 db wrote w1 0 1; 0 db balance a 1";
    assert_eq!(judge(&format!("{IN_TURN}; {faults}; {rows}")), [(FencedWrites, true)]);
}

#[test]
fn a_lost_update_is_found_without_tokens() {
    let holds = IN_TURN.replace("hold 5", "hold -").replace("hold 6", "hold -");
    let rows = "0 db read w1 0 0; 0 db read w2 0 0; 0 db wrote w2 0 1; 0 db wrote w1 0 1; 0 db balance a 1";
    assert_eq!(judge(&format!("{holds}; {rows}")), [(FencedWrites, true)]);
}

#[test]
fn a_database_that_disagrees_with_its_answers_is_found() {
    for events in [
        "12 w2 write accepted",
        "12 w2 write refused; 0 db wrote w2 0 1; 0 db balance a 1",
        "0 db wrote w2 0 1; 0 db wrote w2 0 2; 0 db balance a 2",
        "0 db balance a 7",
    ] {
        assert_eq!(judge(&format!("{IN_TURN}; {events}")), [(FencedWrites, true)], "{events}");
    }
}

#[test]
fn a_running_holder_that_is_told_late_or_never_is_found() {
    let hold = "10 w1 wait a; 10.1 w1 hold 5 12";
    let late = format!("{hold}; 14 w1 lost 11.9 expired");
    assert_eq!(judge(&late), [(LossIsTold, true)]);
    assert_eq!(judge(&format!("{hold}; 14 w1 release")), [(LossIsTold, true)]);
    assert_eq!(judge(&format!("{late}; 11 run fault stop-worker w1 13")), [(LossIsTold, true)]);
    assert_eq!(judge(&format!("{late}; 11 run fault stop-worker w2 14")), [(LossIsTold, true)]);
    assert_eq!(judge(&format!("{late}; 11 run fault stop-worker w1 13.9")), []);
    assert_eq!(judge(&format!("{hold}; 12.01 w1 lost 11.99 expired; 14 w1 release")), []);
}

#[test]
fn a_lock_that_stays_taken_by_nobody_is_found() {
    assert_eq!(judge(STARVED), [(LocksComeFree, true)]);
    assert_eq!(
        judge(&format!("9 w2 wait a; 9.1 w2 hold 5 11; {STARVED}")),
        [(LocksComeFree, true)]
    );
    assert_eq!(judge(&format!("9 w2 wait a; 9.1 w2 hold 5 11; 17 w2 valid 19; {STARVED}")), []);
}

#[test]
fn only_the_lack_of_a_quorum_excuses_waiting() {
    let two = "10 run fault cut-node n1 20; 10 run fault pause-node n2 20";
    assert_eq!(judge(&format!("{STARVED}; {two}")), [(LocksComeFree, true)]);
    assert_eq!(
        judge(&format!("{STARVED}; {two}; 10 run fault cut-node n2 20")),
        [(LocksComeFree, true)]
    );
    assert_eq!(judge(&format!("{STARVED}; {two}; 10 run fault wipe-node n3 12")), []);
    assert_eq!(judge(&format!("{STARVED}; {two}; 10 run fault demote-node n3 12")), []);
    for harmless in [
        "wrong-clock n3 20 86400",
        "slew-clock n3 20 0.083",
        "jump-clock n3 20 -5",
        "evict-volatile n3 20 9",
    ] {
        let faults = format!("{two}; 10 run fault {harmless}");
        assert_eq!(judge(&format!("{STARVED}; {faults}")), [(LocksComeFree, true)], "{harmless}");
    }
    assert_eq!(
        judge(&format!("{STARVED}; 10 run fault cut-worker w2 20")),
        [(LocksComeFree, true)]
    );
    assert_eq!(judge(&format!("{STARVED}; 10 run fault cut-worker w1 20")), []);
}

const TWO_PERMITS: &str = "10 w1/p wait s permits 2; 10.1 w1/p hold 5 12 0; 10 w2/p wait s permits 2; 10.2 w2/p hold 4 12 1";

#[test]
fn more_holders_than_permits_are_found() {
    let third = |hold| format!("{TWO_PERMITS}; 10 w3/p wait s permits 2; {hold}");
    assert_eq!(judge(&third("12.1 w3/p hold 6 14 0")), []);
    let crowded = third("11 w3/p hold 6 13 0");
    assert_eq!(judge(&crowded), [(OneHolder, true), (BoundedPermits, true)]);
    assert_eq!(
        judge(&format!("{crowded}; 10.5 run fault jump-clock n1 30 5")),
        [(OneHolder, true), (BoundedPermits, true)]
    );
    for unknown in ["12.1 w3/p hold 6 14 2", "12.1 w3/p hold 6 14"] {
        assert_eq!(judge(&third(unknown)), [(BoundedPermits, true)], "{unknown}");
    }
}

#[test]
fn each_permit_has_one_holder_and_its_own_order_of_tokens() {
    assert_eq!(judge(&TWO_PERMITS.replace("4 12 1", "6 12 0")), [(OneHolder, true)]);
    let again = format!("{TWO_PERMITS}; 13 w3/p wait s permits 2; 13.1 w3/p hold 5 15");
    assert_eq!(judge(&format!("{again} 1")), []);
    assert_eq!(judge(&format!("{again} 0")), [(RisingTokens, true)]);
}

const TWO_LEADERS: &str = "10 w1/c wait e campaign x; 10.1 w1/c hold 5 12; 11 w1/c release; 10 w2/c wait e campaign y; 11.1 w2/c hold 6 13";

#[test]
fn two_leaders_at_once_are_found() {
    assert_eq!(judge(&TWO_LEADERS.replace("11 w1/c", "11.2 w1/c")), [(OneHolder, true)]);
}

#[test]
fn an_observer_that_goes_back_to_a_smaller_token_is_found() {
    let seen = format!("{TWO_LEADERS}; 10.5 w3/o saw 5 x; 11.2 w3/o saw 6 y");
    assert_eq!(judge(&format!("{seen}; 11.3 w3/o saw 6 y; 11.3 w4/o saw 5 x")), []);
    assert_eq!(judge(&format!("{seen}; 11.3 w3/o saw 5 x")), [(TrueLeaders, true)]);
}

#[test]
fn a_leader_that_never_led_is_found_unless_a_fault_struck_its_campaign() {
    for sighting in
        ["11.2 w3/o saw 6 x", "11.2 w3/o saw 7 y", "11.2 w3/o saw 6 z", "9 w3/o saw 5 x"]
    {
        assert_eq!(
            judge(&format!("{TWO_LEADERS}; {sighting}")),
            [(TrueLeaders, true)],
            "{sighting}"
        );
    }
    let loser = "10 w1/c wait e campaign x; 10.5 w3/o saw 5 x; 11 w1/c gave-up";
    for (fault, violation) in [
        ("10.4 run fault cut-worker w1 13", false),
        ("10.4 run fault pause-node n1 13", false),
        ("10.4 w1 stall 10.9", false),
        ("10.4 run fault cut-worker w3 13", true),
        ("11.5 run fault cut-worker w1 13", true),
        ("5 run fault pause-node n1 8", true),
    ] {
        assert_eq!(judge(&format!("{loser}; {fault}")), [(TrueLeaders, violation)], "{fault}");
    }
}

const GIVEN: &str = "10 w1 wait a; 10.1 w1 hold 5 12; 11 w1 release";

#[test]
fn a_second_adopter_is_found_however_late_it_comes() {
    let adopted = format!("{GIVEN}; 11 w2/a wait a adopt 5; 11.1 w2/a hold 6 13; 12 w2/a release");
    let again = format!("{adopted}; 20 w3/a wait a adopt 5");
    assert_eq!(judge(&format!("{again}; 20.1 w3/a gave-up")), []);
    assert_eq!(judge(&format!("{again}; 20.1 w3/a hold 7 22")), [(OneAdopter, true)]);
    assert_eq!(judge(&adopted.replace("hold 6", "hold 5")), [(RisingTokens, true)]);
    assert_eq!(judge(&adopted.replace("adopt 5", "adopt 4")), [(NoGap, true)]);
}

#[test]
fn a_writer_within_a_downgrade_or_a_hand_off_is_found() {
    let between = format!("{GIVEN}; 10 w2 wait a; 11.1 w2 hold 6 13; 11.2 w2 release");
    for (role, token) in [("downgrade", 5), ("adopt", 7)] {
        let ends = format!("11 w1 wait a {role} 5; 11.3 w1 hold {token}");
        assert_eq!(judge(&format!("{GIVEN}; {ends} 13")), [], "{role}");
        assert_eq!(judge(&format!("{between}; {ends} 13")), [(NoGap, true)], "{role}");
        assert_eq!(judge(&format!("{between}; {ends} 11.3")), [], "{role}, lapsed");
        let jump = "10.5 run fault jump-clock n1 30 5";
        assert_eq!(judge(&format!("{between}; {ends} 13; {jump}")), [(NoGap, true)], "{role}");
    }
}

#[test]
fn a_downgraded_writer_shares_with_readers_only() {
    let reader = format!("{GIVEN}; 11 w1 wait a downgrade 5; 11.1 w1 hold 5 13");
    assert_eq!(judge(&format!("{reader}; 10 w2 wait a read; 11.05 w2 hold 6 13")), []);
    assert_eq!(judge(&format!("{reader}; 10 w2 wait a; 12 w2 hold 6 14")), [(OneHolder, true)]);
}

#[test]
fn a_damaged_history_is_refused() {
    for text in
        ["", "0 run setup 5 2 2", "0 run setup 5 2 2\n1 w1 release\n2 run end", "0 run setup five"]
    {
        assert!(History::parse(text).is_err(), "{text}");
    }
}
