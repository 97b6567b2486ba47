use super::{Options, run};

#[test]
fn the_same_seed_gives_the_same_history() {
    let history =
        |seed| run(seed, Options { history: true, wire: true, ..Options::default() }).history;
    // Backwards on another thread, so that neither earlier runs nor a thread's own state can matter.
    let again = std::thread::spawn(move || (0..12).rev().map(history).collect::<Vec<_>>());
    let first: Vec<_> = (0..12).map(history).collect();
    for (seed, (first, again)) in first.iter().zip(again.join().unwrap().iter().rev()).enumerate() {
        assert!(first == again, "seed {seed} gave two histories");
    }
    assert!(first.iter().any(|history| history.contains(" holds h")));
    assert!(first[0] != first[1]);
}
