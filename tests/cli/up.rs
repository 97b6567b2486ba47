//! `redfence up`.

use std::path::PathBuf;
use std::process::Command;

use harness::eventually_blocking;
use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::driver::*;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn redfence(&self, words: &str) -> Command {
        let mut command = bare(words);
        command.current_dir(&self.0).envs(std::env::vars().filter(|it| it.0 == "LD_LIBRARY_PATH"));
        command
    }

    /// Returns once the nodes serve, with the servers' process ids.
    fn up(&self, words: &str) -> (Running, Vec<u32>) {
        let mut up = self.redfence(&format!("up {words}")).start();
        assert!(up.child.line().is_some_and(|it| it.contains("serve")), "{}", up.stderr());
        let servers = children(up.child.id());
        (up, servers)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

#[test]
fn five_nodes_give_a_first_lock_at_once_and_leave_nothing_behind() {
    let folder = Folder::new();
    let (up, servers) = folder.up("");
    assert_eq!(servers.len(), 5);
    folder.redfence("--config redfence.toml run --no-wait job -- true").end().expect(0, "");
    let status = folder.redfence("--config redfence.toml status --json").end().json();
    assert_eq!(status["serving"], 5);
    up.signal(SIGINT);
    assert_eq!(up.end().expect(0, "").stderr, "");
    assert!(!servers.into_iter().any(is_alive));
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 0);
}

#[test]
fn a_killed_up_leaves_no_server_and_the_next_replaces_its_file() {
    let folder = Folder::new();
    let (first, servers) = folder.up("--count 2 --config dev.toml");
    first.signal(SIGKILL);
    eventually_blocking("the servers are gone", || !servers.iter().copied().any(is_alive));
    assert!(folder.path("dev.toml").exists());

    let (_second, _) = folder.up("--count 3 --config dev.toml --prefix shop: --max-ttl 5m");
    let settings = redfence::Settings::from_file(folder.path("dev.toml")).unwrap();
    assert_eq!((settings.nodes.len(), settings.prefix.as_deref()), (3, Some("shop:")));
    folder.redfence("--config dev.toml run --no-wait --ttl 4m job -- true").end().expect(0, "");
}

#[test]
fn a_file_that_somebody_else_wrote_or_edited_is_kept() {
    let folder = Folder::new();
    let (up, _) = folder.up("--count 1");
    let file = folder.path("redfence.toml");
    let edited = std::fs::read_to_string(&file).unwrap() + "label = 'mine'\n";
    std::fs::write(&file, &edited).unwrap();
    up.signal(SIGTERM);
    up.end().expect(0, "");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), edited);
    for text in [&edited, "nodes = ['a:1']", ""] {
        std::fs::write(&file, text).unwrap();
        folder.redfence("up").end().expect(2, "--config");
        assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
    }
}

#[test]
fn it_outlives_one_server_but_not_all() {
    let folder = Folder::new();
    let (up, servers) = folder.up("--count 3");
    let end = |pid: &u32| kill(Pid::from_raw(pid.cast_signed()), SIGKILL).unwrap();
    end(&servers[0]);
    eventually_blocking("it says so", || up.stderr().contains("has ended"));
    assert!(is_alive(up.child.id()));
    servers[1..].iter().for_each(end);
    up.end().expect(69, "all the servers");
}

#[test]
fn what_keeps_it_from_starting_is_named() {
    let folder = Folder::new();
    folder.redfence("up").env("PATH", folder.0.path()).end().expect(127, "valkey-server");
    folder.redfence("up --count 0").end().expect(2, "--count");
    folder.redfence("up --count 1 --config gone/a.toml").end().expect(2, "gone/a.toml");
    std::os::unix::fs::symlink("/bin/false", folder.path("valkey-server")).unwrap();
    folder.redfence("up").env("PATH", folder.0.path()).end().expect(71, "ended at its start");
}

#[test]
fn servers_that_cannot_be_initialised_end_it_with_the_cause() {
    let folder = Folder::new();
    // Not written here, as a process that another test forks meanwhile would keep the file busy.
    let write = r##"echo "#!/bin/sh
exec $(command -v redis-server) \"\$@\" --requirepass secret" >redis-server; chmod +x redis-server"##;
    clean("sh").args(["-c", write]).current_dir(&folder.0).end().expect(0, "");
    let mut up = folder.redfence("up --count 1");
    up.env("PATH", folder.0.path()).end().expect(2, "not initialised").expect(2, "password");
    assert!(!folder.path("redfence.toml").exists());
}
