//! `redfence leader`.

use std::time::Duration;

use redfence::{Client, ErrorKind, Leader};
use serde_json::json;

use crate::exit::{self, Failure};
use crate::output::{deliver, escape, json_line, print};
use crate::stderr::say;

/// The pause before a watch asks again nodes that had no quorum.
const RETRY: Duration = Duration::from_secs(1);

pub async fn show(client: &Client, name: &str, as_json: bool) -> Result<u8, Failure> {
    let leader = client.election(name).leader().await?;
    if leader.is_none() && !as_json {
        let message = format!("{name:?} has no leader; `redfence run --lead` starts one");
        return Err(Failure::new(exit::NO, message));
    }
    print(&line(name, leader.as_ref(), as_json))?;
    Ok(if leader.is_some() { exit::OK } else { exit::NO })
}

/// Goes on through outages, until a signal comes or stdout has no reader.
pub async fn watch(client: &Client, name: &str, as_json: bool) -> Result<u8, Failure> {
    let mut observer = client.election(name).observe();
    let mut warned = false;
    loop {
        match observer.next().await {
            Ok(leader) if deliver(&line(name, leader.as_ref(), as_json))? => warned = false,
            Ok(_) => return Ok(exit::OK),
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                if !std::mem::replace(&mut warned, true) {
                    say(&format!("{error}; still watching"));
                }
                tokio::time::sleep(RETRY).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

fn line(name: &str, leader: Option<&Leader>, as_json: bool) -> String {
    if !as_json {
        return escape(leader.map_or("", Leader::value)) + "\n";
    }
    let leader = leader.map(|it| json!({ "value": it.value(), "token": u64::from(it.token()) }));
    json_line(&json!({ "name": name, "leader": leader }))
}
