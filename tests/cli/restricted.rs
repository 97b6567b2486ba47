//! Nodes on which the binary has only the smallest ACL of docs/operations.md.

use std::process::Command;

use harness::Nodes;

use crate::driver::*;

pub struct Restricted {
    pub nodes: Nodes,
}

impl Restricted {
    /// `count` nodes that serve.
    pub fn initialised(count: usize) -> Self {
        let mut manual = include_str!("../../docs/operations.md").lines();
        let acl = manual.find(|line| line.starts_with("ACL SETUSER ")).unwrap();
        let site = Self { nodes: Nodes::of(count) };
        site.nodes.iter().for_each(|node| node.run(&acl.split(' ').collect::<Vec<_>>()));
        site.redfence("init --node-timeout 10s").end().expect(0, "");
        site
    }

    /// `redfence WORDS`, as the manual's user and under its prefix.
    pub fn redfence(&self, words: &str) -> Command {
        let urls = self.nodes.urls().join(",").replace("://", "://redfence:PASSWORD@");
        let mut command = bare(words);
        command.env("REDFENCE_NODES", urls).env("REDFENCE_PREFIX", "shop:");
        command
    }

    /// `redfence run WORDS -- sh -c SCRIPT`.
    pub fn script(&self, words: &str, script: &str) -> Command {
        let mut command = self.redfence(&format!("run {words} -- sh -c"));
        command.arg(script);
        command
    }

    pub fn await_waiters(&self, name: &str, count: usize) {
        await_waiters(&self.nodes, &format!("--prefix shop: {name}"), count);
    }

    /// A client gets by without some commands, so its success alone does not show this.
    #[track_caller]
    pub fn assert_nothing_was_denied(&self) {
        assert_eq!(self.nodes[0].cmd::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    }
}
