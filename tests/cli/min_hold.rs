//! `--min-hold`: a cron job on several hosts.

use std::time::{Duration, Instant};

use crate::driver::*;
use crate::restricted::Restricted;

const JOB: &str = "sleep 0.01; echo ran";

#[test]
fn three_hosts_that_start_3_s_apart_run_a_short_job_once() {
    let site = Restricted::initialised(3);
    let start = Instant::now();
    let hosts = [0, 1500, 3000].map(|late| {
        std::thread::sleep(Duration::from_millis(late).saturating_sub(start.elapsed()));
        let ended = site.script("--no-wait --min-hold 5s job", JOB).end();
        (ended.code, ended.stdout)
    });
    // Each has ended before the next starts, so the first did not wait for the minimum.
    assert_eq!(hosts, [(0, "ran\n".into()), (75, String::new()), (75, String::new())]);

    assert_eq!(site.script("job", JOB).end().expect(0, "").stdout, "ran\n");
    assert!(start.elapsed() >= Duration::from_millis(4900));
    site.assert_nothing_was_denied();
}

#[test]
fn it_outlasts_max_ttl_a_failed_command_and_the_end_of_hold() {
    let nodes = initialised(1);
    script(&nodes, "--min-hold 1h failed", "exit 3").end().expect(3, "");
    redfence(&nodes, "hold held").env("REDFENCE_MIN_HOLD", "1h").start().close().expect(0, "");
    for name in ["failed", "held"] {
        assert!(nodes[0].cmd::<i64>(&["PTTL", name]) > 3_500_000, "{name}");
        redfence(&nodes, &format!("unlock --force {name}")).end().expect(0, "");
        script(&nodes, &format!("--no-wait {name}"), "true").end().expect(0, "");
    }
}
