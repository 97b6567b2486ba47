//! A builder from settings that came as data.

use super::ClientBuilder;
use crate::config::{Config, Drift, LoginFile, Settings};
use crate::error::Result;
use std::borrow::Borrow;

impl ClientBuilder {
    /// Starts from `settings`, by value or by reference, and reads the files that they name.
    /// Setters that follow override them. Needs the `serde` feature.
    ///
    /// As with [`Client::builder`](crate::Client::builder), whatever is wrong is reported by
    /// [`build`](Self::build).
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let nodes = harness::Nodes::of(1);
    /// # let json = format!(r#"{{"nodes": {:?}, "prefix": "shop:"}}"#, nodes.urls());
    /// let settings: redfence::Settings = serde_json::from_str(&json)?;
    /// let client = redfence::ClientBuilder::from_settings(&settings).label("checkout").build()?;
    /// # client.init().await?;
    /// let guard = client.mutex("order:42").lock().await?;
    /// # assert!(nodes[0].get("shop:order:42").is_some());
    /// # Ok(()) }
    /// ```
    pub fn from_settings(settings: impl Borrow<Settings>) -> Self {
        Self::read(settings.borrow())
            .unwrap_or_else(|fault| Self { fault: Some(fault), ..Self::new([""; 0]) })
    }

    fn read(settings: &Settings) -> Result<Self> {
        let (default, mut endpoints) = (Config::default(), settings.endpoints()?);
        let mut config = Config {
            credentials: LoginFile::open(settings, &mut endpoints)?,
            endpoints,
            prefix: settings.prefix.clone().unwrap_or_default(),
            verbatim: settings.verbatim.unwrap_or(default.verbatim),
            max_ttl: settings.max_ttl.unwrap_or(default.max_ttl),
            node_timeout: settings.node_timeout.unwrap_or(default.node_timeout),
            connect_timeout: settings.connect_timeout,
            drift: Drift {
                factor: settings.drift.unwrap_or(default.drift.factor),
                margin: settings.drift_margin.unwrap_or(default.drift.margin),
            },
            policy: settings.restart_policy.unwrap_or(default.policy),
            require_agreement: settings.require_agreement.unwrap_or(default.require_agreement),
            share_process: settings.share_process.unwrap_or(default.share_process),
            ..default
        };
        config.lease = settings.lease(config.default_lease());
        let dedicated_thread = settings.dedicated_thread.unwrap_or_default();
        let builder = Self { config, fault: None, tls: settings.tls()?, dedicated_thread };
        Ok(builder.label(settings.label.clone().unwrap_or_default()))
    }
}
