//! `--config`, and what beats it.

use std::process::Command;

use harness::{Nodes, Port, Spec, eventually_blocking};
use tempfile::TempDir;

use crate::driver::*;

struct Config(TempDir);

impl Config {
    fn new(text: &str) -> Self {
        let config = Self(tempfile::tempdir().unwrap());
        config.write("redfence.toml", text);
        config
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    /// `redfence --config FILE WORDS`.
    fn redfence(&self, words: &str) -> Command {
        bare(&format!("--config {} {words}", self.0.path().join("redfence.toml").display()))
    }
}

#[test]
fn a_typed_option_beats_the_environment_which_beats_the_file() {
    let nodes = initialised(1);
    let text = format!("\u{feff}nodes = {:?}\r\nprefix = 'file:'\r\nttl = '1h'\r\n", nodes.urls());
    let config = Config::new(&format!("{text}max_ttl = '2h'\r\n"));
    for (words, variable, key) in
        [("", "", "file:job"), ("", "env:", "env:job"), ("--prefix typed:", "env:", "typed:job")]
    {
        config
            .redfence(&format!("init {words}"))
            .env("REDFENCE_PREFIX", variable)
            .end()
            .expect(0, "");
        let mut run = config.redfence(&format!("run {words} job -- sh -c"));
        let run = run.arg(HOLD).env("REDFENCE_PREFIX", variable).ready();
        assert!(nodes[0].cmd::<i64>(&["PTTL", key]) > 3_000_000, "{:?}", nodes[0].keys());
        run.finish().expect(0, "");
    }
    // Typing the default is setting it.
    config.redfence("run --max-ttl 60s job -- true").end().expect(2, "max_ttl, which is 60s");
    config.redfence("run --ttl 3h job -- true").end().expect(2, "max_ttl, which is 7200s");
}

#[test]
fn nodes_from_elsewhere_replace_those_of_the_file() {
    let (nodes, closed) = (initialised(1), Port::reserve());
    let config = Config::new("nodes_file = 'nodes.txt'");
    config.write("nodes.txt", &closed.url());
    config.redfence("inspect job").end().expect(69, &closed.address());
    config.redfence("run job -- true").env("REDFENCE_NODES", nodes[0].url()).end().expect(0, "");
}

#[test]
fn switches_and_the_policy_come_from_the_file_unless_the_environment_says_otherwise() {
    let nodes = initialised(1);
    let keys = "restart_policy = 'strict'\nprefix = '$APP:'\nverbatim = true\nmax_ttl = '3s'";
    let config = Config::new(&format!("nodes = {:?}\n{keys}", nodes.urls()));
    let run = || config.redfence("run --no-wait --node-timeout 10s job -- true");
    run().env("REDFENCE_VERBATIM", "0").end().expect(2, "--verbatim");
    run().end().expect(69, "quarantine");
    run().env("REDFENCE_RESTART_POLICY", "default").end().expect(0, "");
}

#[test]
fn files_are_found_beside_the_config_file() {
    let (certificate, port) = (Certificate::new(), Port::reserve());
    let args = certificate.args(&port);
    let nodes = Nodes::with([Spec::new().args(args.split(' '))]);
    nodes[0].run(&["ACL", "SETUSER", "shop", "on", ">hunter 2#", "~*", "&*", "+@all"]);
    let Certificate { cert, key, .. } = &certificate;
    let config = Config::new(&format!(
        "nodes = 'rediss://shop:@{}'\npassword_file = 'secret'\n\
         tls_ca = 'ca.pem'\ntls_cert = '{cert}'\ntls_key = '{key}'",
        port.address()
    ));
    config.write("ca.pem", &std::fs::read_to_string(cert).unwrap());
    config.write("secret", "hunter 2#\r\n");
    config.redfence("init").end().expect(0, "");
    config.redfence("run job -- true").end().expect(0, "");
}

#[test]
fn a_bad_file_is_bad_usage_that_names_the_cause_and_no_password() {
    for (text, cause) in [
        ("node = ['redis://:hunter2@a']", "unknown key \"node\""),
        ("nodes = ['redis://:hunter2@a]", "line 1 (nodes)"),
        ("nodes = ['redis://:hunter2@a:0']", "port"),
        ("max_ttl = 60", "max_ttl"),
        ("nodes = 'a:1'\nnodes_file = 'b'", "keep one"),
        ("prefix = 'shop: '", "white space"),
        ("", "no nodes"),
    ] {
        let ended = Config::new(text).redfence("status").end().expect(2, cause);
        assert!(!ended.stderr.contains("hunter2") && ended.stdout.is_empty(), "{ended:?}");
    }
    let gone = |words| bare(words).env("REDFENCE_CONFIG", "gone.toml").end();
    gone("status").expect(2, "gone.toml");
    gone("completions bash").expect(0, "");
}

#[test]
fn the_label_reaches_the_nodes_and_the_host_stays_away_on_request() {
    let nodes = initialised(1);
    let keys = "label = 'from the file'\nshare_process = false";
    let config = Config::new(&format!("nodes = {:?}\n{keys}", nodes.urls()));
    for (words, label) in [("a", "from the file"), ("--label typed b", "typed")] {
        let _run = config.redfence(&format!("run {words} -- sh -c")).arg(HOLD).ready();
        let inspect = format!("inspect --json {}", words.rsplit(' ').next().unwrap());
        let holder = || redfence(&nodes, &inspect).end().json()["holders"][0].clone();
        eventually_blocking("it shows the label", || holder()["label"] == label);
        assert!(holder()["host"].is_null());
    }
}

#[test]
fn a_minimum_hold_comes_from_the_file_unless_zero_is_typed() {
    let nodes = initialised(1);
    let config = Config::new(&format!("nodes = {:?}\nmin_hold = '1h'", nodes.urls()));
    config.redfence("run --min-hold 0s job -- true").end().expect(0, "");
    config.redfence("run --wait 20s job -- true").end().expect(0, "");
    config.redfence("run --no-wait job -- true").end().expect(75, "minimum hold");
}
