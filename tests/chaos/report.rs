//! The summary of a run.

use std::collections::BTreeMap;

use crate::check::{Finding, Promise, survival};
use crate::history::{Attempt, History, Role, Write};

const PROMISES: [(Promise, &str); 10] = [
    (Promise::OneHolder, "P1 one valid holder"),
    (Promise::RisingTokens, "P2 tokens rise"),
    (Promise::FencedWrites, "P3 no stale or lost write"),
    (Promise::LossIsTold, "P4 a loss is told in time"),
    (Promise::LocksComeFree, "P5 locks come free"),
    (Promise::HoldsSurvive, "holds survive reconnects"),
    (Promise::BoundedPermits, "no more holders than permits"),
    (Promise::TrueLeaders, "observers see true leaders"),
    (Promise::OneAdopter, "a hand-off has one adopter"),
    (Promise::NoGap, "no writer comes between"),
];

/// Prints the counts and the findings, and says whether the run passed.
pub fn print(history: &History, findings: &[Finding]) -> bool {
    let holds: Vec<_> = history.holds().map(|(_, hold)| hold).collect();
    let writes = |answer| holds.iter().filter(|hold| hold.write == Some(answer)).count();
    let mut faults = BTreeMap::new();
    for fault in &history.faults {
        *faults.entry(fault.kind).or_insert(0) += 1;
    }
    let faults: Vec<_> =
        faults.iter().map(|(kind, count)| format!("{count} {}", kind.name())).collect();

    println!("\n{:.0} s, {} faults: {}", history.end, history.faults.len(), faults.join(", "));
    println!(
        "{} holds, {} lost, {} waits given up",
        holds.len(),
        holds.iter().filter(|hold| hold.loss.is_some()).count(),
        history
            .attempts
            .iter()
            .filter(|attempt| attempt.returned.is_some() && attempt.hold.is_none())
            .filter(|attempt| !matches!(attempt.role, Role::Adopter(_)))
            .count(),
    );
    println!(
        "writes: {} accepted, {} refused as stale, {} with no answer",
        writes(Write::Accepted),
        writes(Write::Refused),
        writes(Write::Unknown)
    );

    let evictions = history.faults.iter().filter(|fault| fault.kind.evicts());
    let evicted = evictions.map(|fault| fault.size as u64).sum::<u64>();
    println!("{evicted} of the library's keys were evicted");

    let held = |is: fn(&Role) -> bool| history.holds().filter(|(it, _)| is(&it.role)).count();
    let in_vain = |it: &&Attempt| matches!(it.role, Role::Adopter(_)) && it.hold.is_none();
    let kinds = [
        (held(|role| matches!(role, Role::Permits(_))), "permits"),
        (held(|role| matches!(role, Role::Candidate(_))), "leaders"),
        (history.sightings.len(), "sightings of them"),
        (held(|role| matches!(role, Role::Adopter(_))), "adoptions"),
        (history.attempts.iter().filter(in_vain).count(), "deliveries in vain"),
        (held(|role| matches!(role, Role::Downgraded(_))), "downgrades"),
    ];
    println!("{}", kinds.map(|(count, what)| format!("{count} {what}")).join(", "));

    let trials = survival::trials(history);
    let fair_trials = trials.iter().filter(|trial| trial.excuse.is_none()).count();
    println!(
        "{} holds needed renewal after dropped flows or a new password, {} with no other fault to blame\n",
        trials.len(),
        fair_trials
    );

    // A library with no tokens has no signal of loss either: those rows would judge our wrapper.
    let has_tokens = holds.iter().any(|hold| hold.token.is_some());
    let judged =
        |promise| has_tokens || matches!(promise, Promise::OneHolder | Promise::FencedWrites);
    println!("{:28}{:>10}{:>26}", "promise", "violations", "outside its assumptions");
    for (promise, name) in PROMISES.into_iter().filter(|(promise, _)| judged(*promise)) {
        let count = |excused| {
            findings
                .iter()
                .filter(|f| f.promise == promise && f.excuse.is_some() == excused)
                .count()
        };
        println!("{name:28}{:>10}{:>26}", count(false), count(true));
    }
    let violations: Vec<_> =
        findings.iter().filter(|found| found.excuse.is_none() && judged(found.promise)).collect();
    for violation in violations.iter().take(10) {
        println!("  at {:.3} s: {}", violation.at, violation.what);
    }

    let idle = writes(Write::Accepted) == 0
        || (has_tokens && history.end >= 60.0 && writes(Write::Refused) == 0)
        || (history.end >= 60.0 && evicted == 0)
        || (has_tokens && kinds.iter().any(|(count, _)| *count == 0));
    if idle {
        println!(
            "The run shows nothing: it needs accepted writes, stale ones to refuse, evictions, and each kind of lock."
        );
    }
    violations.is_empty() && !idle
}
