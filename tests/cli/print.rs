//! `redfence print`.

use crate::driver::*;

fn printed(words: &str) -> String {
    bare(&format!("print {words}")).end().expect(0, "").stdout
}

#[test]
fn the_sql_and_the_alerts_are_those_of_the_checkout() {
    assert_eq!(printed("fence-sql"), redfence::fence::postgres::SQL);
    assert_eq!(printed("fence-upgrade-sql"), redfence::fence::postgres::UPGRADE_SQL);
    assert_eq!(printed("alerts"), include_str!("../../docs/alerts.yml"));
}

#[test]
fn the_acl_is_that_of_the_manual() {
    let acl = printed("acl --prefix shop:");
    assert!(include_str!("../../docs/operations.md").contains(&format!("\n{acl}")), "{acl}");
    bare("print acl --prefix").arg("my shop:").end().expect(2, "white space");
}

#[test]
fn the_acl_piped_to_redis_cli_admits_its_prefix_and_no_other() {
    let nodes = initialised(1);
    let url = format!("redis://redfence:PASSWORD@{}", nodes[0].address());
    for (prefix, other) in [("shop:", "bank:"), ("a*:", "ab:"), ("[x]\\'\":", "x'\":")] {
        nodes[0].run(&["ACL", "DELUSER", "redfence"]);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", r#""$0" print acl --verbatim --prefix "$1" | redis-cli -u "$2""#]);
        assert_eq!(shell.args([BINARY, prefix, &nodes[0].url()]).end().stdout, "OK\n");
        let run = |prefix| {
            let words =
                format!("run --nodes {url} --verbatim --prefix {prefix} --no-wait job -- true");
            bare(&words).end()
        };
        redfence(&nodes, &format!("init --verbatim --prefix {prefix}")).end().expect(0, "");
        run(prefix).expect(0, "");
        assert_ne!(run(other).code, 0);
    }
}

#[test]
fn the_manual_page_has_every_command_and_no_value_from_the_environment() {
    let page = printed("man").replace("\\-", "-");
    for part in
        [".TH redfence 1", "REDFENCE RUN", "REDFENCE UP", "--leave-children", "--nodes-file"]
    {
        assert!(page.contains(part), "{part} is not in {page}");
    }
    let page = bare("print man").env("REDFENCE_LEAD", "mine").env("REDFENCE_PREFIX", "mine").end();
    assert!(!page.stdout.contains("mine"));
}
