//! What earlier releases have stored, from the files in `fixtures`. Those must never change.

use crate::support::*;
use harness::{Node, Nodes, Spec, eventually_async};
use redfence::{Client, ErrorKind, Handoff, NodeState};
use std::time::Duration;

const OF_0_1_0: &str = include_str!("fixtures/5ee7fa3-nodes.tsv");
const OF_0_1_1: &str = include_str!("fixtures/1eab256-nodes.tsv");
const STATE: &str = "shop:redfence:node";
const REGISTRATIONS: &str = "shop:redfence:views";

/// The nodes of a fixture, with the keys of its holders, and its latest token.
fn restored(fixture: &str, spec: Spec) -> (Nodes, u64) {
    let (nodes, mut token) = (Nodes::with(vec![spec; 3]), 0);
    for line in fixture.lines().filter(|line| !line.starts_with('#')) {
        let (first, command) = line.split_once('\t').unwrap();
        let Ok(node) = first.parse().map(|index: usize| &nodes[index]) else {
            token = command.parse().unwrap();
            continue;
        };
        let command = command.replace("RUN_ID", &node.info("run_id").unwrap()).replace("\\n", "\n");
        match command.strip_prefix(&format!("SET\t{STATE}\t")) {
            Some(header) => {
                node.run(&["SET", STATE, &(format!("{header:2048}") + &"\0".repeat(131_072))])
            }
            None => node.run(&command.split('\t').collect::<Vec<_>>()),
        }
    }
    (nodes, token)
}

/// The same, once the registrations of its clients have lapsed.
fn abandoned(fixture: &str, spec: Spec) -> (Nodes, u64) {
    let (nodes, token) = restored(fixture, spec);
    nodes.iter().for_each(|node| node.run(&["DEL", REGISTRATIONS]));
    (nodes, token)
}

fn shop(urls: Vec<String>, max_ttl: Duration) -> Client {
    builder(urls).key_prefix("shop:").max_ttl(max_ttl).build().unwrap()
}

async fn token_of(client: &Client, name: &str) -> u64 {
    take(&client.mutex(name)).await.token().into()
}

fn stored(nodes: &[Node]) -> Vec<Vec<u8>> {
    nodes.iter().map(|node| node.cmd(&["GET", STATE])).collect()
}

/// A first try converts the nodes, with no quarantine. The old holders' keys still count.
pub async fn opens_whole(spec: Spec) {
    for (fixture, held) in
        [(OF_0_1_0, &["held", "stock"][..]), (OF_0_1_1, &["held", "stock", "pool", "scheduler"])]
    {
        let (nodes, latest) = abandoned(fixture, spec.clone());
        let client = shop(nodes.urls(), LONG);
        let first = client.mutex("foobar").try_lock().await.unwrap().unwrap();
        assert!(u64::from(first.token()) > latest);
        for name in held {
            assert!(is_busy(&client, name).await, "{name}");
            assert!(client.semaphore(name, 2).try_acquire().await.unwrap().is_none(), "{name}");
            nodes.iter().for_each(|node| node.run(&["DEL", &format!("shop:{name}")]));
            assert!(token_of(&client, name).await > latest);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_of_both_releases_open_whole_with_tokens_in_order() {
    opens_whole(Spec::new()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn old_nodes_that_were_restarted_or_wiped_sit_out_and_keep_the_tokens_in_order() {
    for forget in [Node::restart_with_data, Node::flush] {
        let (nodes, latest) = abandoned(OF_0_1_1, Spec::new());
        nodes[..2].iter().for_each(forget);
        let began = std::time::Instant::now();
        assert!(token_of(&shop(nodes.urls(), SECOND), "foobar").await > latest);
        assert!(began.elapsed() >= SECOND);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_on_which_an_old_client_is_registered_are_left_alone_until_it_has_gone() {
    for registered in [3, 1] {
        let (nodes, latest) = restored(OF_0_1_1, Spec::new());
        nodes[registered..].iter().for_each(|node| node.run(&["DEL", REGISTRATIONS]));
        let (client, before) = (shop(nodes.urls(), LONG), stored(&nodes));
        for error in [outage(&client).await, client.init().await.unwrap_err()] {
            assert_says(&error, "in use by clients of redfence 0.1; stop them all");
        }
        assert!(stored(&nodes) == before);
        nodes.iter().for_each(|node| node.run(&["DEL", REGISTRATIONS]));
        assert!(token_of(&client, "foobar").await > latest);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_are_converted_only_once_all_answer_or_at_once_by_a_forced_init() {
    let (nodes, latest) = abandoned(OF_0_1_1, Spec::new());
    let (dead, before) = (harness::Port::reserve(), stored(&nodes));
    outage(&shop(vec![nodes[0].url(), nodes[1].url(), dead.url()], LONG)).await;
    shop(nodes.urls(), LONG).status_read_only().await;
    assert!(stored(&nodes) == before);

    let (nodes, _) = restored(OF_0_1_1, Spec::new());
    let client = shop(nodes.urls(), LONG);
    client.force_init().await.unwrap();
    assert!(token_of(&client, "foobar").await > latest);
}

/// What the script of an old client's probe says of the node first.
fn old_probe(node: &Node, script: &str) -> String {
    let script = format!("local function update_views() return {{''}} end\n{script}");
    let run = node.info("run_id").unwrap();
    let arguments =
        ["0123456789abcdef", "", &run, "60602000", "", "", "", "0", "", "", "0", "1", "0", ""];
    let reply: Vec<redis::Value> =
        node.cmd(&[&["EVAL", &script, "1", STATE][..], &arguments].concat());
    redis::from_redis_value(reply[0].clone()).unwrap()
}

const OLD_PROBES: [&str; 2] =
    [include_str!("fixtures/5ee7fa3-marker.lua"), include_str!("fixtures/1eab256-marker.lua")];

#[tokio::test(flavor = "multi_thread")]
async fn the_scripts_of_old_clients_get_no_vote_from_converted_nodes() {
    let (nodes, _) = abandoned(OF_0_1_0, Spec::new());
    let (node, known) = (&nodes[0], nodes[0].cmd::<String>(&["GETRANGE", STATE, "0", "26"]));
    let opening =
        format!("{} return serving and 1 or 0", include_str!("fixtures/1eab256-batch-opening.lua"));
    let votes = |key: &str| {
        let take =
            [&known, "0", "1", "0", "rf:00c0ffee00c0ffee00c0ffee00c0ffee", "60000", "16384", "7"];
        let scripts = [include_str!("fixtures/5ee7fa3-batch.lua"), &opening];
        scripts
            .map(|it| node.try_cmd(&[&["EVAL", it, "2", STATE, key][..], &take].concat()) == Ok(1))
    };
    assert_eq!(OLD_PROBES.map(|script| old_probe(node, script)), ["founded"; 2]);
    assert_eq!(votes("shop:before"), [true; 2]);

    let client = shop(nodes.urls(), LONG);
    let _guard = lock(&client).await;
    assert_eq!(OLD_PROBES.map(|script| old_probe(node, script)), ["foreign"; 2]);
    assert_eq!((votes("shop:after"), node.get("shop:after")), ([false; 2], None));
    assert_eq!(states(&client).await, [NodeState::Serving; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blank_member_that_an_old_client_has_written_to_returns_like_any_other() {
    let nodes = Nodes::of(3);
    ready_at_once(builder(nodes.urls()).key_prefix("shop:").max_ttl(SECOND)).await.shutdown().await;
    nodes[0].restart_empty();
    assert_eq!(old_probe(&nodes[0], OLD_PROBES[1]), "new");
    nodes[0].run(&["SET", REGISTRATIONS, "anything"]);
    let client = shop(nodes.urls(), SECOND);
    eventually_async("it serves", async || client.status().await.serving() == 3).await;
}

/// The keys are those that the hand-off has left on the nodes, with `ID` for its owner id.
async fn resumes_once(text: &str, commands: &[&str]) {
    let (nodes, latest) = abandoned(OF_0_1_1, Spec::new());
    let id = format!("rf:{}", text.split(':').nth(1).unwrap());
    for (node, command) in nodes.iter().flat_map(|node| commands.iter().map(move |it| (node, it))) {
        node.run(&command.replace("ID", &id).split(' ').collect::<Vec<_>>());
    }
    let (client, handoff) = (shop(nodes.urls(), LONG), text.parse::<Handoff>().unwrap());
    assert_eq!(handoff.to_string(), text);
    let guard = client.resume(&handoff).await.unwrap();
    assert!(u64::from(guard.token()) > latest);
    assert_eq!(client.resume(&handoff).await.unwrap_err().kind(), ErrorKind::Lost);
    guard.extend(LONG).await.unwrap();
    for name in handoff.names() {
        assert!(is_busy(&client, name).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_hand_off_of_one_name_or_several_is_resumed_once() {
    let one = "rfh1:00c0ffee00c0ffee00c0e00000000001:x:r:30000000::::shop%3A:export%3A1:2b1bd033";
    resumes_once(one, &["SET shop:export:1 ID PX 30000"]).await;
    let two =
        "rfh1:00c0ffee00c0ffee00c0e00000000002:x:f:20000000::3600000000:1000:shop%3A:a:b:6b363706";
    resumes_once(two, &["SET shop:a ID PX 20000", "SET shop:b ID PX 20000"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_hand_off_of_a_reader_is_resumed_once() {
    let text =
        "rfh1:00c0ffee00c0ffee00c0e00000000003:s:r:30000000:5000000:::shop%3A:prices:5b5f7ecb";
    let keys = [
        "SET shop:prices rf:shared PX 30000",
        "ZADD shop:redfence:readers:prices 4102444800000 ID",
    ];
    resumes_once(text, &keys).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_the_old_smallest_acl_first_contact_names_every_missing_command() {
    let old = "resetkeys ~shop:* resetchannels &shop:redfence:wake:* -@all +eval +evalsha +info \
        +subscribe +publish +time +get +mget +set +del +pttl +pexpire +getrange +setrange +bitfield \
        +zadd +zrem +zscore +zremrangebyscore +zrevrange";
    let (nodes, latest) = abandoned(OF_0_1_1, Spec::new());
    let urls = |rules: &str| nodes.iter().map(|node| url_with_rules(node, rules)).collect();
    let before = stored(&nodes);
    let error = refusal(&shop(urls(old), LONG)).await.to_string();
    assert!(stored(&nodes) == before);

    let missing = error.split_once("needs: ").expect(&error).1.split_once(';').unwrap().0;
    let client = || shop(urls(&format!("{old} {missing}")), LONG);
    assert!(token_of(&client(), "foobar").await > latest);
    nodes.iter().for_each(|node| node.run(&["DEL", "shop:stock", "shop:scheduler"]));
    crate::workout::everything(&client(), &client()).await;
}
