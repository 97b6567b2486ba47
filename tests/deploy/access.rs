//! Passwords and ACLs.

use crate::support::*;
use crate::workout;
use harness::{Child, Node, Nodes, Spec};
use redfence::{Client, NodeState};

const ACL: &str = include_str!("../../src/bin/redfence/acl.txt");
const SECRET: &str = "hunter2";

/// Adds the user of `redfence print acl`, for the prefix `shop:`.
fn add_documented_user(node: &Node) {
    node.run(&ACL.replace("{prefix}", "shop:").split_whitespace().collect::<Vec<_>>());
}

fn documented_user(nodes: &Nodes) -> Client {
    let urls = nodes.iter().map(|node| format!("redis://redfence:PASSWORD@{}", node.address()));
    builder(urls).key_prefix("shop:").build().unwrap()
}

/// Nothing is denied to that user, and it is granted nothing that goes unused.
pub async fn documented_acl_is_exact(nodes: &Nodes) {
    nodes.iter().for_each(add_documented_user);
    workout::everything(&documented_user(nodes), &documented_user(nodes)).await;
    for node in nodes.iter() {
        assert_eq!(node.cmd::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    }
    for command in ACL.split_whitespace().filter_map(|rule| rule.strip_prefix('+')) {
        assert!(nodes.iter().any(|node| node.calls(command) > 0), "{command} is not needed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_with_only_the_documented_acl_can_do_everything() {
    documented_acl_is_exact(&Nodes::of(3)).await;
}

/// The error names what is missing, rather than passing for an outage.
pub async fn a_short_acl_is_a_refusal(node: &Node) {
    let optional = ["+info", "+subscribe", "+unsubscribe", "+publish"];
    let needed = ACL.split_whitespace().filter(|it| it.starts_with('+') && !optional.contains(it));
    let denials = needed.map(|rule| (rule.replace('+', "-"), format!("needs: {rule};")));
    let keys = ("resetkeys ~other:*".to_owned(), format!("{} answered", node.address()));
    for (rules, cause) in denials.chain([keys]) {
        let client = client([url_with_rules(node, &rules)]);
        assert_says(refusal(&client).await, &cause);
        client.shutdown().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_acl_that_lacks_a_needed_rule_fails_at_once() {
    a_short_acl_is_a_refusal(&Node::start(Spec::new())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn first_contact_names_commands_that_were_renamed_away() {
    for (commands, missing) in [
        (&["EVAL"][..], "+eval"),
        (&["EVALSHA"], "+evalsha"),
        (&["EVAL", "EVALSHA"], "+eval +evalsha"),
        (&["HSCAN", "UNLINK"], "+hscan +unlink"),
    ] {
        let renamed = commands.iter().flat_map(|command| ["--rename-command", command, ""]);
        let node = Node::start(Spec::new().args(renamed));
        assert_says(refusal(&client([node.url()])).await, &format!("needs: {missing};"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_denies_eval_never_serves_by_the_scripts_that_others_have_left() {
    let node = Node::start(Spec::new());
    drop(lock(&connect(vec![node.url()]).await).await);
    let denied = client([url_with_rules(&node, "-eval")]);
    for _ in 0..3 {
        assert_eq!(states(&denied).await, [NodeState::Misconfigured]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn locking_works_where_info_config_wait_and_channels_are_denied() {
    let nodes = Nodes::of(3);
    let rules = "-@dangerous -wait resetchannels";
    let urls: Vec<_> = nodes.iter().map(|node| url_with_rules(node, rules)).collect();
    let blind = client(&urls);
    workout::everything(&blind, &client(&urls)).await;
    for node in blind.status().await.nodes() {
        assert_eq!(node.version(), None);
    }
    nodes[0].flush();
    assert_eq!(states(&blind).await[0], NodeState::Quarantined);
}

#[tokio::test(flavor = "multi_thread")]
async fn locking_works_where_info_hello_and_config_are_unknown() {
    let hidden = ["INFO", "HELLO", "CONFIG"].map(|command| ["--rename-command", command, ""]);
    let nodes = Nodes::with(vec![Spec::new().args(hidden.concat()); 3]);
    workout::everything(&client(nodes.urls()), &client(nodes.urls())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_with_and_without_info_share_a_node_and_each_notices_its_restart() {
    let user = "--user app on >pw ~* &* +@all -info".split(' ');
    let node = Node::start(Spec::new().args(user));
    let urls = [format!("redis://app:pw@{}", node.address()), node.url()];
    for (first, second) in [(0, 1), (1, 0)] {
        let first = client([&urls[first]]);
        first.force_init().await.unwrap();
        first.shutdown().await;
        assert_eq!(states(&client([&urls[second]])).await, [NodeState::Serving]);
        node.restart_with_data();
        assert_eq!(states(&client([&urls[second]])).await, [NodeState::Quarantined]);
    }
}

fn guarded(password: &str) -> Spec {
    Spec::new().args(["--requirepass", password]).login("default", password)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_missing_or_needless_password_fails_at_once() {
    let nodes = Nodes::with([guarded("p@ss, /#word"), Spec::new()]);
    let url = |login, node: usize| format!("redis://{login}{}", nodes[node].address());
    for (url, cause) in [
        (url(":wrong@", 0), "refused the user name or password"),
        (url("nobody:wrong@", 0), "refused the user name or password"),
        (url("", 0), "needs a password"),
        (url("", 0) + "/1", "NOAUTH"),
        (url(":needless@", 1), "was given a password, but has none"),
    ] {
        assert_says(refusal(&client([url])).await, cause);
    }
    assert!(!is_busy(&connect([url(":p%40ss%2C%20%2F%23word@", 0)]).await, NAME).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_minority_that_refuses_the_password_is_outvoted_and_returns_once_it_is_set() {
    let nodes = Nodes::of(3);
    let urls: Vec<_> = nodes.iter().map(|node| url_with_rules(node, "")).collect();
    ready_at_once(builder(&urls)).await;
    url_with_rules(&nodes[0], "resetpass >other");
    let client = client(&urls);
    let _guard = lock(&client).await;
    assert_eq!(states(&client).await[0], NodeState::Misconfigured);
    url_with_rules(&nodes[0], "");
    until_held(&nodes, NAME).await;
}

/// Prints every error, `Debug` form and event that using `url` gives.
async fn print_everything(url: &str) {
    let builder = builder([url]);
    println!("{builder:?}");
    let client = match builder.build() {
        Ok(client) => client,
        Err(error) => return println!("{error} {error:?}"),
    };
    let (mutex, owner) = (client.mutex(NAME), client.owner());
    println!("{:?}", client.init().await);
    println!("{client:#?} {mutex:?} {owner:?} {:?}", client.rwlock(NAME));
    println!("{:?} {:?}", client.status().await, client.inspect(NAME).await);
    match mutex.try_lock().await {
        Ok(guard) => println!("{guard:?}"),
        Err(error) => println!("{error} {error:?}"),
    }
    client.shutdown().await;
}

#[tokio::test]
async fn no_password_is_in_any_error_debug_output_or_trace_log() {
    if let Some(urls) = harness::child_argument() {
        tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).init();
        for url in urls.lines() {
            print_everything(url).await;
        }
        return;
    }
    // A server that does not know AUTH quotes its arguments, and cuts a long one short.
    let quoting = Spec::new().args(["--rename-command", "AUTH", ""]);
    let (nodes, dead) =
        (Nodes::with([guarded(SECRET), Spec::new(), quoting]), harness::Port::reserve());
    let long = SECRET.repeat(40);
    let mut urls = vec![format!("unix://{}?pass={SECRET}", nodes[0].unix_socket().display())];
    for address in nodes.iter().map(Node::address).chain([dead.address()]) {
        urls.extend([
            format!("redis://:{SECRET}@{address}"),
            format!("redis://:{SECRET}@{address}/99"),
            format!("redis://:{long}@{address}"),
            format!("redis://user:{SECRET}@{address}"),
            format!("redis://{SECRET}:@{address}"),
            format!("redis://{SECRET}@{address}"),
            format!("redis://:a/{SECRET}@{address}"),
            format!("redis://{address}?password={SECRET}"),
            format!("http://:{SECRET}@{address}"),
        ]);
    }
    let mut child = Child::test(harness::this_test!(), &urls.join("\n"));
    let output = std::iter::from_fn(|| child.line()).collect::<Vec<_>>().join("\n");
    assert!(child.wait().success());
    for expected in ["DEBUG", "WARN", "acquired", "refused the user name", "has no database 99"] {
        assert_says(&output, expected);
    }
    assert_eq!(output.lines().find(|line| line.contains(SECRET)), None);
}
