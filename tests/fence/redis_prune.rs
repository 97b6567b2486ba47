//! Pruning the fence in Redis, also beside the scripts of release 0.1.0.

use std::time::Duration;

use harness::{Node, Spec};
use redfence::fence::redis::{Error, Store};

use crate::{hours_ago, token};

const HOUR: Duration = Duration::from_secs(3600);

pub struct Fence {
    server: Node,
    pub store: Store,
}

impl Fence {
    pub fn start() -> Self {
        let server = Node::start(Spec::new().movable_clock());
        Self { store: Store::new(server.url()).unwrap().timeout(harness::PATIENCE), server }
    }

    fn set_hour(&self, hour: i64) {
        self.server.set_clock_offset_ms(hour * 3_600_000);
    }

    async fn prune(&self) -> u64 {
        self.store.prune(HOUR).await.unwrap()
    }

    pub async fn passes(&self, role: &str, resource: &str, offered: u64) -> bool {
        let result = match role {
            "writer" => self.store.claim(resource, token(offered)).await.map(drop),
            _ => self.store.claim_shared(resource, token(offered)).await.map(drop),
        };
        assert!(matches!(result, Ok(()) | Err(Error::Stale(_))), "{result:?}");
        result.is_ok()
    }

    fn released<T: redis::FromRedisValue>(&self, script: &str, arguments: &[&str]) -> T {
        let keys = ["redfence:fence:writers", "redfence:fence:readers", "redfence:fence:floor"];
        self.server.cmd(&[&["EVAL", script, "3"], &keys[..], arguments].concat())
    }

    pub fn released_passes(&self, role: &str, resource: &str, offered: u64) -> bool {
        let arguments = [resource, &offered.to_string(), role, "claim"];
        self.released::<Vec<u64>>(include_str!("released/0.1.0/step.lua"), &arguments) == [offered]
    }

    /// Forgets the lowest token of the writers, and of the readers.
    pub fn released_prune(&self) -> u64 {
        self.released(include_str!("released/0.1.0/prune.lua"), &["1", "1"])
    }
}

#[tokio::test]
async fn idle_tokens_go_whatever_their_size_and_no_stale_token_comes_back() {
    let (fence, ahead) = (Fence::start(), hours_ago(0) * 2 + 1);
    assert!(fence.passes("writer", "written", 7).await);
    assert!(fence.passes("reader", "read", ahead).await);
    assert_eq!(fence.prune().await, 0);
    fence.set_hour(2);
    assert_eq!(fence.store.prune(Duration::MAX).await.unwrap(), 0);
    assert_eq!(fence.prune().await, 2);
    assert!(!fence.passes("writer", "read", ahead - 1).await);
    assert!(!fence.released_passes("writer", "read", ahead - 1));
    assert!(fence.passes("reader", "written", ahead).await);
    assert!(!fence.passes("reader", "written", 6).await);
}

#[tokio::test]
async fn long_holders_that_go_on_claiming_outlast_a_prune_of_later_tokens() {
    let fence = Fence::start();
    assert!(fence.passes("writer", "order", 90).await);
    assert!(fence.passes("reader", "prices", 8).await);
    for (hour, forgotten) in [(0, 0), (2, 1), (4, 0)] {
        fence.set_hour(hour);
        assert!(fence.passes("writer", "leader", 5).await);
        assert!(fence.passes("reader", "prices", 6).await);
        assert_eq!(fence.prune().await, forgotten);
    }
    assert!(!fence.passes("writer", "leader", 4).await);
    assert!(!fence.passes("writer", "order", 89).await);
}

#[tokio::test]
async fn a_token_far_ahead_is_kept_while_lower_ones_still_arrive() {
    let fence = Fence::start();
    assert!(fence.passes("writer", "ahead", 1 << 52).await);
    assert!(fence.passes("writer", "old", 10).await);
    fence.set_hour(2);
    assert!(fence.passes("writer", "recent", 20).await);
    assert_eq!(fence.prune().await, 1);
    assert!(fence.passes("writer", "new", 21).await);
}

#[tokio::test]
async fn what_released_clients_claimed_is_timed_from_the_prune_that_finds_it() {
    let fence = Fence::start();
    let fill = "for n = 1, 10500 do redis.call('ZADD', KEYS[1], n, n) end";
    fence.released::<()>(fill, &[]);
    assert_eq!(fence.prune().await, 0);
    fence.set_hour(2);
    assert!(fence.released_passes("reader", "1", 20_000));
    assert_eq!([fence.prune().await, fence.prune().await, fence.prune().await], [10_000, 499, 0]);
    assert!(fence.released_passes("reader", "1", 20_000));
    assert!(!fence.passes("writer", "1", 19_999).await);
    assert!(!fence.passes("writer", "10500", 10_499).await);
}

#[tokio::test]
async fn a_released_prune_that_forgets_half_a_resource_lets_no_stale_token_in() {
    let fence = Fence::start();
    assert!(fence.passes("writer", "idle", 90).await);
    assert!(fence.passes("writer", "lowest", 1).await);
    assert!(fence.passes("writer", "order", 5).await);
    assert!(fence.passes("reader", "order", 50).await);
    fence.set_hour(2);
    assert!(fence.passes("writer", "lowest", 1).await);
    assert!(fence.passes("reader", "order", 5).await);
    assert_eq!(fence.prune().await, 1);
    // This takes the reader of "order" and leaves its writer. The floor stays at 90.
    assert_eq!(fence.released_prune(), 2);
    assert!(!fence.passes("writer", "order", 5).await);
    fence.set_hour(4);
    assert!(fence.passes("writer", "later", 95).await);
    assert!(fence.passes("reader", "order", 96).await);
    fence.prune().await;
    assert!(!fence.passes("reader", "order", 5).await, "a later prune keeps the common floor");

    fence.set_hour(6);
    fence.prune().await;
    assert_eq!(fence.server.cmd::<Vec<String>>(&["HKEYS", "redfence:fence:claims"]), [""]);
}

#[tokio::test]
async fn claims_need_no_command_that_the_release_did_not() {
    let fence = Fence::start();
    fence.server.run(&["ACL", "SETUSER", "default", "-@hash", "-time"]);
    assert!(fence.passes("writer", "order", 5).await);
    assert!(!fence.passes("writer", "order", 4).await);
}

/// `%d` goes through 32 bits on some servers, and the other two round from 10^14 up.
#[test]
fn no_script_turns_a_number_into_text_in_a_way_that_loses_digits() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/fence/redis")).unwrap();
    let scripts: Vec<_> = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "lua"))
        .collect();
    assert!(!scripts.is_empty());
    for path in scripts {
        for line in std::fs::read_to_string(&path).unwrap().lines() {
            let code = line.split("--").next().unwrap();
            assert!(!["%d", "tostring", ".."].iter().any(|way| code.contains(way)), "{line}");
        }
    }
}
