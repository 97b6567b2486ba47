//! Pruning the fence in Redis.

use std::time::Duration;

use harness::{Node, Spec};
use redfence::fence::redis::{Error, Store};

use crate::{hours_ago, token};

const HOUR: Duration = Duration::from_secs(3600);

pub struct Fence {
    pub server: Node,
    pub store: Store,
}

impl Fence {
    pub fn start() -> Self {
        Self::on(Spec::new().movable_clock())
    }

    fn on(spec: Spec) -> Self {
        let server = Node::start(spec);
        Self { store: Store::new(server.url()).unwrap().timeout(harness::PATIENCE), server }
    }

    pub fn set_hour(&self, hour: i64) {
        self.server.set_clock_offset_ms(hour * 3_600_000);
    }

    pub async fn prune(&self) -> u64 {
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
async fn one_prune_forgets_everything_idle_with_work_in_proportion_to_the_fence() {
    let mut pages = Vec::new();
    for size in [2000, 20_000] {
        // A movable clock makes scripts ten times slower.
        let fence = Fence::on(Spec::new());
        let fill = format!("for n = 1, {size} do redis.call('ZADD', KEYS[1], n, n) end");
        fence.server.run(&["EVAL", &fill, "1", "redfence:fence:writers"]);
        assert_eq!(fence.prune().await, 0);
        let prune = async || fence.store.prune(Duration::from_nanos(1)).await.unwrap();
        let before = fence.server.calls("hscan");
        assert_eq!([prune().await, prune().await], [size, 0]);
        pages.push(fence.server.calls("hscan") - before);
        assert!(!fence.passes("writer", "1", size - 1).await);
    }
    assert!(pages[1] <= 12 * pages[0], "{pages:?}");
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
