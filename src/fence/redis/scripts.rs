//! Running the fence's scripts, and creating the fence when one of them finds none.

use std::sync::LazyLock;

use redis::{Cmd, InfoDict, ToRedisArgs, Value};

use super::server::Repeat;
use super::{Error, Store};
use crate::resp;

pub(super) struct Script {
    source: &'static str,
    hash: LazyLock<String>,
}

macro_rules! script {
    ($file:literal) => {{
        const SOURCE: &str = concat!(include_str!("state.lua"), include_str!($file));
        let hash = || redis::Script::new(SOURCE).get_hash().to_owned();
        Script { source: SOURCE, hash: LazyLock::new(hash) }
    }};
}

pub(super) static STEP: Script = script!("step.lua");
pub(super) static PRUNE: Script = script!("prune.lua");
static CREATE: Script = script!("create.lua");

impl Store {
    /// Runs `script` on the fence and `keys`. A script replies nil if there is no fence yet; the
    /// fence is then created, and the script run again.
    pub(super) async fn run(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: &impl ToRedisArgs,
        repeat: Repeat,
    ) -> Result<Value, Error> {
        let work = async {
            match self.evaluate(script, keys, arguments, repeat).await? {
                Value::Nil => self.create().await?,
                reply => return Ok(reply),
            }
            self.evaluate(script, keys, arguments, repeat).await
        };
        self.server.within(self.timeout, work).await
    }

    /// Sends the script's hash, and its text only to a server that lacks it and so ran nothing.
    async fn evaluate(
        &self,
        script: &Script,
        keys: &[&str],
        arguments: &impl ToRedisArgs,
        repeat: Repeat,
    ) -> Result<Value, Error> {
        let command = |verb, script: &str| {
            let mut command = redis::cmd(verb);
            command
                .arg(script)
                .arg(1 + keys.len())
                .arg(self.key("tokens"))
                .arg(keys)
                .arg(arguments);
            command
        };
        match self.send(&command("EVALSHA", &script.hash), repeat).await {
            Err(Error::Refused(why)) if why.contains("answered NOSCRIPT") => {
                self.send(&command("EVAL", script.source), repeat).await
            }
            outcome => outcome,
        }
    }

    async fn create(&self) -> Result<(), Error> {
        self.refuse_eviction().await?;
        let old_keys = ["writers", "readers", "floor", "claims"].map(|name| self.key(name));
        let (old_keys, none) = (old_keys.each_ref().map(String::as_str), Vec::<&str>::new());
        while self.evaluate(&CREATE, &old_keys, &none, Repeat::Harmless).await? == Value::Int(0) {}
        Ok(())
    }

    /// Fails if the server's eviction policy could evict the fence. An evicted fence looks like one
    /// that never existed, and a new one would accept stale tokens.
    ///
    /// Only creating the fence needs this check: it is one key, so while it exists, it is complete.
    async fn refuse_eviction(&self) -> Result<(), Error> {
        let info = match self.send(redis::cmd("INFO").arg("memory"), Repeat::Harmless).await {
            Ok(reply) => resp::text(&reply).unwrap_or_default(),
            Err(Error::Refused(why)) => {
                return Err(Error::Refused(format!(
                    "{why}; INFO is needed to create the fence, as it shows whether keys are evicted"
                )));
            }
            Err(error) => return Err(error),
        };
        let problem = match InfoDict::new(&info).get::<String>("maxmemory_policy") {
            Some(policy) if policy == "noeviction" || policy.starts_with("volatile-") => {
                return Ok(());
            }
            Some(policy) => format!("has the maxmemory-policy {}", resp::printable(&policy)),
            None => "shows no maxmemory-policy in INFO".to_owned(),
        };
        Err(Error::Refused(self.server.says(&format!(
            "{problem}, so it may evict the fence and then accept stale tokens; \
             use noeviction or a volatile-* policy"
        ))))
    }

    async fn send(&self, command: &Cmd, repeat: Repeat) -> Result<Value, Error> {
        self.server.call(command, repeat, self.timeout).await
    }

    fn key(&self, name: &str) -> String {
        format!("{}redfence:fence:{name}", self.prefix)
    }
}
