//! Waiters that call the script as clients would, but share their connections and send no probes.

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, PushInfo, Value};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::sync::Notify;
use tokio::time::timeout;

const TAKE: &str = "take enqueue: owner lease proposal slots waiter ticket";
const RELEASE: &str = "release: owner waiter";
/// They all pass for local queues of the client with the id 0.
const CHANNEL: &str = "redfence:wake:0000000000000000";
/// How often a client looks from the head of the queue, and from its tail.
const POLLS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

#[derive(Clone)]
pub struct Puppet {
    number: usize,
    connection: MultiplexedConnection,
    /// A real client's plain take of the name, word by word.
    model: Arc<[Vec<u8>]>,
    wake_ups: Arc<[Notify]>,
}

pub async fn connect(url: &str, model: Vec<Vec<u8>>, count: usize) -> Vec<Puppet> {
    let wake_ups: Arc<[Notify]> = (0..count).map(|_| Notify::new()).collect();
    let to_wake = wake_ups.clone();
    let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(
        move |push: PushInfo| {
            if let Some(Ok(number)) = push.data.get(1).map(usize::from_redis_value_ref)
                && push.kind == redis::PushKind::Message
            {
                to_wake[number].notify_one();
            }
            Ok::<_, ()>(())
        },
    );
    let client = redis::Client::open(format!("{url}?protocol=resp3")).unwrap();
    let mut connection =
        client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
    connection.subscribe(CHANNEL).await.unwrap();
    let model: Arc<[_]> = model.into();
    let puppet = |number| {
        let (connection, model, wake_ups) = (connection.clone(), model.clone(), wake_ups.clone());
        Puppet { number, connection, model, wake_ups }
    };
    (0..count).map(puppet).collect()
}

impl Puppet {
    pub async fn lock(&self) {
        let (ticket, slot) = (now(), self.model.last().unwrap());
        loop {
            let mut take = self.call(TAKE);
            take.arg(30_000).arg(now()).arg(slot).arg(self.waiter()).arg(ticket);
            let reply = take.query_async(&mut self.connection.clone()).await.unwrap();
            let Some(is_far) = refusal(reply) else { return };
            timeout(POLLS[usize::from(is_far)], self.wake_ups[self.number].notified()).await.ok();
        }
    }

    pub async fn release(&self) {
        let mut connection = self.connection.clone();
        self.call(RELEASE).arg(self.waiter()).exec_async(&mut connection).await.unwrap();
    }

    /// A batch of one op, up to its owner id.
    fn call(&self, signature: &str) -> redis::Cmd {
        let mut call = redis::Cmd::new();
        call.arg(&self.model[..6]).arg(signature).arg(1).arg(format!("rf:{:032x}", self.number));
        call
    }

    fn waiter(&self) -> String {
        format!("{:032}", self.number)
    }
}

/// If the take was refused, whether the waiter is in the tail.
fn refusal(reply: Value) -> Option<bool> {
    let Value::Array(items) = reply else { return None };
    assert_eq!(items[..2], [Value::Int(1), Value::Int(0)], "the take did not run");
    let report = items.get(3)?.as_sequence().unwrap();
    match &*String::from_redis_value_ref(&report[1]).unwrap() {
        "offer" => None,
        "held" | "queued" => Some(report.last() == Some(&Value::Int(2))),
        _ => panic!("the script reported {report:?}"),
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}
