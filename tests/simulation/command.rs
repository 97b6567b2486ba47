//! The options of `./dev sim`, and running many seeds.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::plan::{Dice, Plan, Scene};
use super::tally::Tally;
use super::{Options, Violation, run};

const USAGE: &str = "\
usage: ./dev sim [--seed S] [--count N] [--scene NAME] [--wire] [--promises-only] [--keep-going]

  --seed S         Replay seed S (0 by default), and print its history
  --count N        Check N seeds from S on, and print how often each thing happened
  --scene NAME     Of those seeds, check only the ones with this scene, such as Reconfigure
  --wire           Add every script call and its reply to the history
  --promises-only  Do not check the rules that the promises rest on
  --keep-going     Do not stop at the first seed that fails";

/// Fewer seeds than this may miss a rare path by chance.
const ENOUGH_SEEDS: u64 = 1000;

#[derive(Default)]
struct Arguments {
    seed: u64,
    count: Option<u64>,
    scene: Option<Scene>,
    keep_going: bool,
    options: Options,
}

pub(crate) fn main() -> ExitCode {
    let arguments = match parse(std::env::args().skip(1)) {
        Ok(Some(arguments)) => arguments,
        Ok(None) => {
            print(&format!("{USAGE}\n"));
            return ExitCode::SUCCESS;
        }
        Err(problem) => {
            eprintln!("{problem}\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    let passed = match arguments.count {
        Some(count) => check_many(&arguments, count),
        None => {
            let report = run(arguments.seed, Options { history: true, ..arguments.options });
            print(&report.history);
            report.violation.map(|violation| complain(arguments.seed, &violation)).is_none()
        }
    };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// `None` asks for help.
fn parse(mut words: impl Iterator<Item = String>) -> Result<Option<Arguments>, String> {
    let mut arguments = Arguments::default();
    while let Some(word) = words.next() {
        let mut number = |least: u64| {
            let number =
                words.next().and_then(|text| text.parse().ok()).filter(|&number| number >= least);
            number.ok_or(format!("{word} takes a whole number from {least} up"))
        };
        match word.as_str() {
            "--seed" => arguments.seed = number(0)?,
            "--count" => arguments.count = Some(number(1)?),
            "--scene" => arguments.scene = Some(scene(&words.next().unwrap_or_default())?),
            "--wire" => arguments.options.wire = true,
            "--promises-only" => arguments.options.promises_only = true,
            "--keep-going" => arguments.keep_going = true,
            "--help" | "-h" => return Ok(None),
            _ => return Err(format!("there is no option '{word}'")),
        }
    }
    Ok(Some(arguments))
}

fn scene(name: &str) -> Result<Scene, String> {
    use Scene::{Failover, Fleet, Lists, Plain, Reconfigure, Start};
    let scenes = [Plain, Start, Lists, Failover, Reconfigure, Fleet];
    let named = scenes.into_iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(name));
    named.ok_or(format!("--scene takes one of {scenes:?}"))
}

/// Whoever reads a history with `head` closes the pipe early, which is no failure.
fn print(text: &str) {
    drop(std::io::stdout().write_all(text.as_bytes()));
}

fn complain(seed: u64, violation: &Violation) {
    eprintln!("seed {seed} breaks {}: {}", violation.check, violation.detail);
}

fn check_many(arguments: &Arguments, count: u64) -> bool {
    let began = Instant::now();
    let (next, end) = (AtomicU64::new(0), AtomicU64::new(count));
    let results = Mutex::new((Tally::default(), Vec::new()));
    let work = || {
        loop {
            let index = next.fetch_add(1, Relaxed);
            if index >= end.load(Relaxed) {
                break;
            }
            if index > 0 && index % 10_000 == 0 {
                eprintln!("{index} of {count} seeds");
            }
            let seed = arguments.seed.wrapping_add(index);
            if arguments.scene.is_some_and(|it| it != Plan::draw(&mut Dice::new(seed)).scene) {
                continue;
            }
            let report = run(seed, arguments.options);
            let (tally, violations) = &mut *results.lock().unwrap();
            tally.add(report.tally);
            tally.count("seeds");
            if let Some(violation) = report.violation {
                if arguments.keep_going {
                    complain(seed, &violation);
                } else {
                    end.fetch_min(index, Relaxed);
                }
                violations.push((seed, violation));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let (tally, violations) = results.into_inner().unwrap();
    // The lowest seed, so that the answer does not depend on which thread was faster.
    if let Some((seed, violation)) = violations.iter().min_by_key(|(seed, _)| *seed) {
        if !arguments.keep_going {
            complain(*seed, violation);
        }
        return false;
    }
    print(&tally.to_string());
    let took = began.elapsed().as_secs_f64();
    if let Some(scene) = arguments.scene {
        eprintln!("no violation in the {scene:?} scenes of {count} seeds, in {took:.1} s");
        return true;
    }
    let missed = tally.never_reached();
    eprintln!("no violation in {count} seeds, in {took:.1} s");
    if !missed.is_empty() {
        eprintln!("never reached: {}", missed.join("; "));
    }
    missed.is_empty() || count < ENOUGH_SEEDS
}
