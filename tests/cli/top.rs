//! `redfence top`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use harness::eventually_blocking;
use redfence::blocking::Client;

use crate::driver::*;
use crate::terminal::Terminal;

const GREEN: &str = "\x1b[38;5;10m";
const LEAVE_SCREEN: &str = "\x1b[?1049l";

/// The number in `column` of the last row of `name`, under the last header that has that column.
fn number(table: &str, name: &str, column: &str) -> Option<f64> {
    let start = table.lines().rev().find_map(|header| header.find(&format!(" {column} ")))?;
    let row = table.lines().rev().find(|row| row.starts_with(name))?;
    row[start..].split_whitespace().next()?.trim_end_matches('s').parse().ok()
}

#[test]
fn top_and_list_tell_a_hung_holder_from_a_busy_name() {
    let nodes = initialised(3);
    let _hung = script(&nodes, "--note stuck hung", HOLD).ready();
    let client = Client::builder(nodes.urls()).build().unwrap();
    let done = AtomicBool::new(false);
    let work = |name| {
        while let (false, Ok(_guard)) = (done.load(SeqCst), client.mutex(name).lock()) {
            std::thread::sleep(Duration::from_millis(100));
        }
    };
    let tells_them_apart = |words| {
        let table = redfence(&nodes, words).end().stdout;
        let [hung, busy] = ["hung", "busy"]
            .map(|name| ["AGE", "WAITED", "WAITERS"].map(|column| number(&table, name, column)));
        matches!(hung, [Some(3.0..), Some(3.0..), Some(300.0)])
            && matches!(busy, [Some(..1.5), Some(..1.5), Some(1.0..)])
            && table.contains("stuck")
    };
    std::thread::scope(|scope| {
        for name in [["hung"; 300].as_slice(), &["busy"; 4]].concat() {
            scope.spawn(move || work(name));
        }
        let checked = scope.spawn(|| {
            for words in ["top --once", "list"] {
                eventually_blocking(words, || tells_them_apart(words));
            }
        });
        // Whether it passed or not, the workers must end.
        let checked = checked.join();
        done.store(true, SeqCst);
        client.shutdown();
        checked.unwrap();
    });
}

#[test]
fn a_pipe_gets_one_plain_frame_and_an_outage_gives_69() {
    let nodes = initialised(3);
    let _holders = ["old", "new"].map(|name| script(&nodes, name, HOLD).ready());
    let frame = redfence(&nodes, "top").end().expect(0, "").stdout;
    assert!(frame.contains("3 of 3 nodes serve") && !frame.contains('\x1b'), "{frame}");
    assert!(frame.find("\nold").unwrap() < frame.find("\nnew").unwrap(), "{frame}");
    nodes[0].pause();
    assert!(redfence(&nodes, "top --once").end().expect(0, "").stdout.contains("\nold"));
    nodes.iter().for_each(|node| node.kill());
    assert!(redfence(&nodes, "top --once").end().expect(69, "quorum").stdout.contains("failing"));
}

#[test]
fn a_terminal_follows_the_locks_and_the_nodes_and_is_given_back() {
    let nodes = initialised(3);
    let mut terminal = Terminal::open(&nodes);
    terminal.types("before=$(stty -g); $R top\n").sees(GREEN).sees("WANTED MOST");
    let _holder = script(&nodes, "--note closing-the-books job", HOLD).ready();
    terminal.sees("closing-the-books");
    nodes[0].kill();
    terminal.sees("2 of 3 nodes serve").types("q").sees(LEAVE_SCREEN).exits_with(0);

    terminal.types("$R top\n").sees("q quits").types("\x03").sees(LEAVE_SCREEN).exits_with(0);
    terminal.types("timeout --foreground 3 $R top\n").sees(LEAVE_SCREEN).exits_with(124);
    terminal.types("[ $(stty -g) = $before ]\n").exits_with(0);
}

#[test]
fn no_color_is_respected() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    let frame = terminal.types("NO_COLOR=1 $R top --once\n").read_until("prompt>");
    assert!(frame.contains("serving") && !frame.contains('\x1b'), "{frame:?}");
    terminal.types("NO_COLOR= $R top --once\n").sees(GREEN);
}

#[test]
fn a_costly_frame_slows_the_refresh() {
    let nodes = initialised(1);
    let route = nodes.route();
    route[0].delay(Duration::from_millis(200));
    let mut terminal = Terminal::open(&nodes);
    terminal.types(&format!("$R top --node-timeout 10s --nodes {}\n", route[0].url()));
    let seconds: u64 = terminal.sees("every ").read_until("s;").parse().unwrap();
    assert!(seconds >= 4, "{seconds}");
}
