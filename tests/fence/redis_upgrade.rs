//! Redis fences that earlier releases wrote, with the scripts that they sent.

use redfence::fence::redis::Error;
use redis::{RedisResult, Value};

use crate::redis_prune::Fence;
use crate::token;

#[derive(Clone, Copy, Debug)]
enum Release {
    First,
    Second,
}
use Release::{First, Second};

macro_rules! second {
    ($file:literal) => {
        concat!(
            include_str!("released/0.1.1/state.lua"),
            include_str!(concat!("released/0.1.1/", $file))
        )
    };
}

impl Release {
    fn run(self, fence: &Fence, script: &str, arguments: &[&str]) -> RedisResult<Value> {
        let keys =
            ["writers", "readers", "floor", "claims"].map(|it| format!("redfence:fence:{it}"));
        let mut words = vec!["EVAL", script, "4"];
        words.extend(keys.iter().map(String::as_str).chain(arguments.iter().copied()));
        fence.server.try_cmd(&words)
    }

    fn try_claim(
        self,
        fence: &Fence,
        role: &str,
        resource: &str,
        offered: u64,
    ) -> RedisResult<Value> {
        let script = match self {
            First => include_str!("released/0.1.0/step.lua"),
            Second => second!("step.lua"),
        };
        self.run(fence, script, &[resource, &offered.to_string(), role, "claim"])
    }

    fn claim(self, fence: &Fence, role: &str, resource: &str, offered: u64) {
        let reply = self.try_claim(fence, role, resource, offered).unwrap();
        assert_eq!(reply, Value::Array(vec![Value::Int(offered.cast_signed())]));
    }

    /// The first forgets the lowest token of each set, and the second what was idle for an hour.
    fn prune(self, fence: &Fence) {
        let hour = "3600000000";
        match self {
            First => self.run(fence, include_str!("released/0.1.0/prune.lua"), &["1", "1"]),
            Second => self
                .run(fence, second!("survey.lua"), &["0", hour, "1"])
                .and_then(|_| self.run(fence, second!("prune.lua"), &["0", hour, "1e15", "100"])),
        }
        .unwrap();
    }
}

/// Each resource with the lowest token that a writer, and that a reader, passes with.
async fn assert_lowest(fence: &Fence, expected: &[(&str, u64, u64)]) {
    for &(resource, writer, reader) in expected {
        for (role, lowest) in [("reader", reader), ("writer", writer)] {
            assert!(!fence.passes(role, resource, lowest - 1).await, "{role} of {resource}");
            assert!(fence.passes(role, resource, lowest).await, "{role} of {resource}");
        }
    }
}

#[tokio::test]
async fn a_fence_of_either_release_keeps_its_tokens_its_floor_and_its_data() {
    let large = (1 << 53) - 1;
    for release in [First, Second] {
        let fence = Fence::start();
        release.claim(&fence, "writer", "pruned", 10);
        fence.set_hour(2);
        release.prune(&fence);
        release.claim(&fence, "writer", "written", large);
        release.claim(&fence, "reader", "read", 30);
        release.claim(&fence, "writer", "both", 20);
        release.claim(&fence, "reader", "both", 40);
        fence.server.run(&["SET", "balance", "70"]);

        let expected =
            [("written", large, large), ("read", 30, 10), ("both", 40, 20), ("pruned", 10, 10)];
        assert_lowest(&fence, &expected).await;
        assert_eq!(
            fence.server.keys(),
            ["balance", "redfence:fence:floor", "redfence:fence:tokens"]
        );
    }
}

#[tokio::test]
async fn a_long_holder_below_the_floor_goes_on_and_idle_times_are_kept() {
    let fence = Fence::start();
    Second.claim(&fence, "writer", "leader", 5);
    Second.claim(&fence, "writer", "pruned", 90);
    fence.set_hour(2);
    Second.claim(&fence, "writer", "leader", 5);
    Second.prune(&fence);
    Second.claim(&fence, "writer", "idle", 95);
    Second.claim(&fence, "writer", "untimed", 96);
    fence.set_hour(4);
    First.claim(&fence, "writer", "untimed", 97);

    assert_lowest(&fence, &[("leader", 5, 5)]).await;
    assert!(!fence.passes("writer", "pruned", 89).await);
    assert_eq!(fence.prune().await, 1, "only the idle one");
}

#[tokio::test]
async fn a_resource_of_which_the_first_release_forgot_half_lets_no_stale_token_in() {
    for (pruned_again, floor) in [(false, 50), (true, 90)] {
        let fence = Fence::start();
        Second.claim(&fence, "writer", "lowest", 1);
        Second.claim(&fence, "writer", "order", 5);
        Second.claim(&fence, "reader", "order", 50);
        // This takes the reader of "order", and leaves its writer.
        First.prune(&fence);
        if pruned_again {
            Second.claim(&fence, "writer", "idle", 90);
            fence.set_hour(2);
            Second.claim(&fence, "reader", "order", 50);
            fence.server.run(&["ZREM", "redfence:fence:readers", "order"]);
            Second.prune(&fence);
        }
        assert_lowest(&fence, &[("order", 50, 50), ("unseen", floor, floor)]).await;
    }
}

#[tokio::test]
async fn a_conversion_that_is_cut_short_at_any_command_loses_nothing() {
    for denied in ["-set", "-zscore", "-hset", "-zrem", "-hdel", "-del"] {
        let fence = Fence::start();
        let fill = "for n = 1, 1200 do
            redis.call('ZADD', KEYS[1], n + 10, n) redis.call('ZADD', KEYS[2], n + 20, n) end
            redis.call('SET', KEYS[3], 7)";
        First.run(&fence, fill, &[]).unwrap();
        fence.server.run(&["ACL", "SETUSER", "default", denied]);
        let refused = fence.store.claim("1", token(99)).await;
        assert!(matches!(refused, Err(Error::Refused(_))), "{denied}: {refused:?}");
        fence.server.run(&["ACL", "SETUSER", "default", "+@all"]);
        let expected = [("1", 21, 11), ("501", 521, 511), ("1200", 1220, 1210), ("unseen", 7, 7)];
        assert_lowest(&fence, &expected).await;
    }
}

#[tokio::test]
async fn no_earlier_release_passes_a_token_beside_this_one() {
    for release in [First, Second] {
        let (converted, new) = (Fence::start(), Fence::start());
        release.claim(&converted, "writer", "order", 33);
        for fence in [converted, new] {
            assert!(fence.passes("writer", "order", 34).await);
            assert!(release.try_claim(&fence, "writer", "order", 33).is_err(), "{release:?}");
        }
    }
}

#[tokio::test]
async fn a_later_format_is_left_alone() {
    let fence = Fence::start();
    fence.server.run(&["HSET", "redfence:fence:tokens", "", "3 0"]);
    let error = fence.store.claim("order", token(1)).await.unwrap_err();
    assert!(error.to_string().contains("format"), "{error}");
    assert_eq!(fence.server.cmd::<u64>(&["HLEN", "redfence:fence:tokens"]), 1);
}
