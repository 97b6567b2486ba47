//! `Settings`, from text to a client.
#![cfg(feature = "toml")]

use std::error::Error as _;
use std::path::PathBuf;

use harness::{Nodes, eventually};
use redfence::{Client, ClientBuilder, ErrorKind, Lease, RestartPolicy, Settings};
use tempfile::TempDir;

use crate::support::*;

const CLEAN: &str = "# Locks\nnodes = [\n  \"redis://:hunter2@a:1\",\n  \"b:2\",\n]\nprefix = \"shop:\"\nmax_ttl = \"20s\"\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    fn settings(&self, bytes: impl AsRef<[u8]>) -> redfence::Result<Settings> {
        Settings::from_file(self.write("redfence.toml", bytes))
    }

    fn client(&self, text: &str) -> redfence::Result<Client> {
        ClientBuilder::from_settings(self.settings(text)?).node_timeout(LONG / 2).build()
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: redfence::Result<T>, cause: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_says(&error, cause);
    assert!(!format!("{error:?} {:?}", error.source()).contains("hunter2"), "{error}");
}

#[test]
fn each_key_does_what_its_setter_does() {
    let text = r#"
        nodes = ["a:1", "b:2, c:3"]
        prefix = "shop:"
        max_ttl = "1m30s"
        restart_policy = "Strict"
        require_agreement = true
        label = "checkout"
        share_process = false
        node_timeout = "250ms"
        connect_timeout = "7s"
        drift = 0.05
        drift_margin = "9ms"
        dedicated_thread = true
        ttl = "12s"
        fixed = true
        max_hold = "1h"
        min_hold = "5m"
        renew_every = "3s""#;
    let lease = Lease::fixed(12 * SECOND).max_hold(3600 * SECOND).renew_every(3 * SECOND);
    let by_hand = Client::builder(["a:1", "b:2", "c:3"])
        .key_prefix("shop:")
        .max_ttl(90 * SECOND)
        .restart_policy(RestartPolicy::Strict)
        .require_agreement(true)
        .label("checkout")
        .share_process(false)
        .node_timeout(ms(250))
        .connect_timeout(7 * SECOND)
        .drift(0.05, ms(9))
        .dedicated_thread(true)
        .lease(lease.min_hold(300 * SECOND));
    for (text, by_hand) in [(text, by_hand), ("nodes = 'a:1'", Client::builder(["a:1"]))] {
        let read = ClientBuilder::from_settings(toml::from_str::<Settings>(text).unwrap());
        assert_eq!(format!("{read:#?}"), format!("{by_hand:#?}"));
    }
}

#[test]
fn other_formats_and_a_services_own_struct_give_the_same_settings() {
    #[derive(serde::Deserialize)]
    struct Service {
        port: u16,
        locks: Settings,
        #[serde(flatten)]
        flat: Settings,
    }
    let keys = r#""nodes": "a:1", "max-ttl": "2s", "fixed": "TRUE", "drift": "0.5", "ttl": null"#;
    let json = format!(r#"{{"port": 80, "locks": {{{keys}}}, {keys}}}"#);
    let Service { port, locks, flat } = serde_json::from_str(&json).unwrap();
    let toml = "nodes = ['a:1']\nmax_ttl = '2s'\nfixed = true\ndrift = 0.5";
    let expected: Settings = toml::from_str(toml).unwrap();
    assert_eq!((port, &locks, &flat), (80, &expected, &expected));
    assert!(serde_json::from_str::<Service>(&json.replace("port", "pot")).is_err());
}

#[test]
fn an_unknown_key_or_a_bad_value_is_named_and_no_password_is_shown() {
    let folder = Folder::new();
    for (line, cause) in [
        ("node = ['redis://:hunter2@a']", "unknown key \"node\"; the keys are nodes, "),
        ("MaxTtl = '1s'", "max_ttl"),
        ("password = 'hunter2'", "password_file"),
        ("'redis://:hunter2@a' = 1", "unknown key"),
        ("[redfence]", "[heading]"),
        ("ttl = '1s'\nmax_hold = '1s'\nmax-hold = '2s'", "set twice"),
        ("max_ttl = 60", "max_ttl: write a number and a unit"),
        ("max_ttl = 'hunter2'", "max_ttl: write a number and a unit"),
        ("ttl = '5M'", "months"),
        ("node_timeout = '500m'", "500ms"),
        ("fixed = 'hunter2'", "fixed: write true or false"),
        ("drift = 5", "drift: "),
        ("drift = nan", "drift: "),
        ("restart_policy = 'hunter2'", "default or strict"),
        ("prefix = ['hunter2']", "prefix: write text"),
        ("nodes = [['redis://:hunter2@a']]", "nodes: write a list"),
        ("nodes = ['a:1', 'hunter2']", "nodes: entry 2"),
        ("nodes = ['redis://:hunter2@a:0']", "port"),
        (r#"tls_ca = "C:\new\trust.pem""#, "tls_ca: it has a control character"),
    ] {
        let text = format!("label = 'redis://:hunter2@a'\n{line}");
        assert_refused(folder.settings(&text), cause);
        assert_refused(folder.settings(&text), "redfence.toml");
        // The parser adds nothing of the file either.
        let error = toml::from_str::<Settings>(&text).unwrap_err();
        assert_says(&error, cause);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
    }
    let error = serde_json::from_str::<Settings>("\"redis://:hunter2@a\"").unwrap_err();
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[test]
fn debug_shows_the_addresses_and_no_password() {
    let mut settings: Settings = toml::from_str(CLEAN).unwrap();
    assert_says(format!("{settings:?}"), r#"nodes: ["a:1", "b:2"], prefix: "shop:", max_ttl: 20s"#);
    let builder = ClientBuilder::from_settings(&settings);
    settings.nodes.push("hunter2".into());
    settings.password_file = Some("hunter2".into());
    assert!(!format!("{settings:?} {builder:?}").contains("hunter2"));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_settings() {
    let folder = Folder::new();
    let clean = folder.settings(CLEAN).unwrap();
    assert_eq!((clean.nodes.len(), clean.max_ttl), (2, Some(20 * SECOND)));
    for text in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!("\n\n{}", CLEAN.replace('\n', " \t\n\n")),
        CLEAN.trim_end().replace('"', "'").replace(" = ", "\t=\t"),
        CLEAN.replace("max_ttl", "max-ttl").replace("20s", " 20 seconds"),
    ] {
        assert_eq!(folder.settings(&text).unwrap(), clean, "{text:?}");
    }
}

#[test]
fn a_file_that_is_not_toml_gets_its_line_and_cause_but_no_quote() {
    let folder = Folder::new();
    let marked = format!("\u{feff}{CLEAN}");
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes);
    assert_refused(folder.settings(utf16.collect::<Vec<_>>()), "save it as UTF-8");
    assert_refused(folder.settings("#".repeat(2 << 20)), "1 MiB");
    for (text, cause) in [
        (CLEAN.replace("a:1\"", "a:1"), "is not valid TOML"),
        (CLEAN.replace("\"20s\"", "20s"), "line 7 (max_ttl)"),
        (CLEAN.replace('"', "\u{201d}"), "straight quotes"),
        (CLEAN.replace(" = ", "\u{a0}= "), "invisible"),
        (format!("```toml\n{CLEAN}```\n"), "line 1"),
        (CLEAN.replace("hunter2", "\\hunter2"), "single quotes"),
        (format!("{CLEAN}nodes = 'redis://:hunter2@a'"), "line 8 (nodes)"),
        ("nodes: [redis://:hunter2@a]".into(), "key = \"value\""),
    ] {
        assert_refused(folder.settings(text), cause);
    }
}

#[test]
fn what_the_settings_name_is_checked_at_build() {
    let folder = Folder::new();
    folder.write("empty", "\r\n");
    folder.write("two", "shop\nhunter2\n");
    for (text, cause) in [
        ("", "set nodes or nodes_file"),
        ("nodes = 'a:1'\nnodes_file = 'two'", "keep one"),
        ("nodes_file = 'two'", "in nodes_file"),
        ("nodes = 'a:1'\npassword_file = 'hunter2'", "cannot read password_file"),
        ("nodes = 'a:1'\npassword_file = 'empty'", "is empty"),
        ("nodes = 'a:1'\npassword_file = 'two'", "one line"),
        ("nodes = 'a:1'\ntls_key = 'two'", "need each other"),
        ("nodes = 'a:1'\nprefix = '${APP}:'", "verbatim = true"),
        ("nodes = 'a:1'\nttl = '2m'", "max_ttl"),
    ] {
        assert_refused(folder.client(text), cause);
    }
    folder.client("nodes = 'a:1'\nprefix = '${APP}:'\nverbatim = true").unwrap();
    let error = folder.client("nodes_file = 'gone'").unwrap_err();
    let source = error.source().and_then(|it| it.downcast_ref::<std::io::Error>());
    assert_eq!(source.unwrap().kind(), std::io::ErrorKind::NotFound);
}

#[tokio::test]
async fn a_hold_survives_a_password_that_is_rotated_in_its_file() {
    let (nodes, folder) = (Nodes::of(1), Folder::new());
    let (node, address) = (&nodes[0], nodes[0].address());
    for (name, config, form) in [
        ("a", format!("nodes = 'redis://shop:@{address}'\npassword_file = 'a'"), "{}".into()),
        ("b", "nodes_file = 'b'".into(), format!("redis://shop:{{}}@{address}")),
    ] {
        let rotate = |password: &str| {
            let rules = format!("ACL SETUSER shop on ~* &* +@all resetpass >{password}");
            node.run(&rules.split(' ').collect::<Vec<_>>());
            folder.write(name, format!("\u{feff}{}\r\n", form.replace("{}", password)))
        };
        let logs_in_again = async || {
            node.run(&["CLIENT", "KILL", "USER", "shop"]);
            let is_back = || node.cmd::<String>(&["CLIENT", "LIST"]).contains("user=shop");
            eventually("it logs in again", is_back).await;
        };
        rotate("hunter1");
        let client = folder.client(&config).unwrap();
        client.init().await.unwrap();
        let guard = take(&client.mutex(name)).await;
        let file = rotate("hunter2");
        logs_in_again().await;
        std::fs::remove_file(file).unwrap();
        logs_in_again().await;
        harness::eventually_async("it renews", async || guard.extend(LONG).await.is_ok()).await;
        client.shutdown().await;
    }
}

#[test]
fn a_restart_policy_reads_what_it_prints() {
    for policy in [RestartPolicy::Default, RestartPolicy::Strict] {
        assert_eq!(policy.to_string().parse::<RestartPolicy>().unwrap(), policy);
    }
    assert_eq!(" STRICT\r".parse::<RestartPolicy>().unwrap(), RestartPolicy::Strict);
    assert_refused("".parse::<RestartPolicy>(), "default or strict");
}
