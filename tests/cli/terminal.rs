//! An interactive shell on a pseudo-terminal, as a person would have.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use harness::{Nodes, PATIENCE, eventually_blocking};

use crate::driver::*;

pub struct Terminal {
    shell: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    pub fn open(nodes: &Nodes) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        // The copies close on exec, so that other tests' processes do not keep the terminal open.
        let keyboard = File::from(pty.master.try_clone().unwrap());
        let tty = pty.slave.try_clone().unwrap();
        drop(pty);
        let shell = clean("setsid")
            .args(["--ctty", "bash", "--norc", "--noediting", "+o", "history", "-i"])
            .envs([("R", BINARY), ("REDFENCE_NODES", &nodes.urls().join(",")), ("PS1", "prompt>")])
            .stdin(tty.try_clone().unwrap())
            .stdout(tty.try_clone().unwrap())
            .stderr(tty)
            .spawn()
            .unwrap();
        let (sender, screen) = mpsc::channel();
        let mut output = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(size @ 1..) = output.read(&mut bytes) {
                sender.send(bytes[..size].to_vec()).ok();
            }
        });
        let mut terminal = Self { shell, keyboard, screen, unread: String::new() };
        terminal.sees("prompt>").types("stty -echo rows 30 cols 200\n").sees("prompt>");
        terminal
    }

    pub fn types(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        self.read_until(text);
        self
    }

    /// What is printed before `text`.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some((before, rest)) = self.unread.split_once(text) {
                let before = before.to_owned();
                self.unread = rest.to_owned();
                return before;
            }
            match self.screen.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(bytes) => self.unread += &String::from_utf8_lossy(&bytes),
                Err(_) => panic!("no {text:?} in {:?}", self.unread),
            }
        }
    }

    #[track_caller]
    pub fn exits_with(&mut self, code: u8) -> &mut Self {
        self.sees("prompt>")
            .types("echo status $?.\n")
            .sees(&format!("status {code}."))
            .sees("prompt>")
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The kernel hangs up on whatever is still in the foreground.
        self.shell.kill().ok();
        self.shell.wait().ok();
    }
}

const ASK: &str = "sh -c 'echo name?; read name </dev/tty; echo hello $name'";

#[test]
fn the_command_reads_the_terminal_and_then_its_caller_does() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    // Without job control, nobody but redfence can give the terminal back.
    terminal.types(&format!("(set +m; $R run job -- {ASK}; read next; echo then $next)\n"));
    terminal.sees("name?").types("one\n").sees("hello one").types("two\n").sees("then two");
    terminal.exits_with(0);
}

#[test]
fn a_command_in_a_pipeline_gets_the_terminal_when_it_asks() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    terminal.types(&format!("true | $R run job -- {ASK} | cat\n"));
    terminal.sees("name?").types("one\n").sees("hello one").exits_with(0);
}

#[test]
fn a_pager_keeps_the_terminal() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    terminal.types(&format!("$R run job -- yes | (read first; {ASK})\n"));
    terminal.sees("name?").types("one\n").sees("hello one").exits_with(0);
}

#[test]
fn ctrl_c_ends_the_command_and_frees_the_lock() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    for input in ["/dev/tty", "/dev/null"] {
        terminal.types(&format!("$R run job -- sh -c 'echo ready; exec sleep 60' <{input}\n"));
        terminal.sees("ready").types("\x03").exits_with(130);
        assert!(!is_held(&nodes, "job"));
    }
}

#[test]
fn ctrl_z_does_not_leave_a_suspended_holder() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    terminal.types(&format!("$R run job -- {ASK}\n")).sees("name?");
    terminal.types("\x1a").sees("not suspended").types("one\n").sees("hello one").exits_with(0);
}

#[test]
fn a_background_job_leaves_the_terminal_alone_until_fg() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    terminal.types(&format!("$R run job -- {ASK} &\n")).sees("use fg");
    terminal.types("fg\n").sees("run job").types("one\n").sees("hello one").exits_with(0);
}

#[test]
fn a_long_wait_says_what_it_is_for_and_ctrl_c_ends_it() {
    let nodes = initialised(1);
    let _holder = script(&nodes, "job", HOLD).ready();
    let mut terminal = Terminal::open(&nodes);
    terminal.types("$R run job -- true\n").sees("waiting for \"job\", held by ");
    terminal.types("\x03").exits_with(130);
    nodes[0].kill();
    terminal.types("$R run job -- true\n").sees("no quorum").sees(&nodes[0].address());
    terminal.types("\x03").exits_with(130);
}

#[test]
fn a_person_can_hold_a_lock_until_ctrl_d_but_not_in_the_background() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    terminal.types("$R hold job\n").sees("Ctrl-D").types("\x1a").sees("not suspended");
    assert!(is_held(&nodes, "job"));
    terminal.types("\x04").exits_with(0);
    terminal.types("$R hold job & wait $!\n").sees("cannot read stdin").exits_with(71);
    assert!(!is_held(&nodes, "job"));
}

#[test]
fn a_hang_up_ends_the_command_and_frees_the_lock() {
    let nodes = initialised(1);
    let mut terminal = Terminal::open(&nodes);
    terminal.types("$R run --ttl 60s job -- sh -c 'echo ready; exec sleep 60'\n").sees("ready");
    drop(terminal);
    eventually_blocking("the lock is free", || !is_held(&nodes, "job"));
}
