//! The options of every command: which nodes, and how to reach them.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, EnumValueParser};
use clap::{Args, ValueEnum};
use redfence::Settings;

use crate::values::{Tidy, drift, duration, timeout};

const SHARED: &str = "The same for every client of a lock";

#[derive(Args)]
pub struct Options {
    /// The Redis servers: URLs or host:port, separated by commas or spaces
    #[arg(
        long,
        global = true,
        env = "REDFENCE_NODES",
        hide_env_values = true,
        value_name = "LIST"
    )]
    #[arg(help_heading = SHARED)]
    pub nodes: Vec<String>,
    /// A file with that list, which keeps passwords out of `ps`; # opens a comment
    #[arg(long, global = true, env = "REDFENCE_NODES_FILE", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    #[arg(help_heading = SHARED)]
    pub nodes_file: Option<PathBuf>,
    /// Put before every key, to keep applications apart, as in shop:
    #[arg(long, global = true, env = "REDFENCE_PREFIX", value_name = "P")]
    #[arg(help_heading = SHARED)]
    pub prefix: Option<String>,
    /// The longest --ttl of any client, and so how long a restarted node grants no lock
    /// [default: 60s]
    #[arg(long, global = true, env = "REDFENCE_MAX_TTL", value_name = "D")]
    #[arg(value_parser = duration)]
    #[arg(help_heading = SHARED)]
    pub max_ttl: Option<Duration>,
    /// With strict, only init starts blank nodes, and a node that denies INFO has no vote
    #[arg(long, global = true, env = "REDFENCE_RESTART_POLICY", value_name = "POLICY")]
    #[arg(ignore_case = true)]
    #[arg(value_parser = Tidy(EnumValueParser::<Policy>::new()))]
    #[arg(help_heading = SHARED)]
    pub restart_policy: Option<Policy>,
    /// A TOML file of these options, as in max_ttl = "60s"; options and variables beat it
    #[arg(long, global = true, env = "REDFENCE_CONFIG", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// That file, with the options laid over it.
    #[arg(skip)]
    pub settings: Settings,
    /// What inspect and list show beside this client's locks, such as the job's name
    #[arg(long, global = true, env = "REDFENCE_LABEL", value_name = "TEXT")]
    pub label: Option<String>,
    /// Take no lock unless --nodes lists exactly the members
    #[arg(long, global = true, env = "REDFENCE_REQUIRE_AGREEMENT")]
    #[arg(value_parser = Tidy(BoolishValueParser::new()))]
    pub require_agreement: bool,
    /// Take the prefix and names exactly as given, even with quotes or invisible characters
    #[arg(long, global = true, env = "REDFENCE_VERBATIM", value_parser = Tidy(BoolishValueParser::new()))]
    pub verbatim: bool,
    /// A file with the password of every node that has none in its URL
    #[arg(long, global = true, env = "REDFENCE_PASSWORD_FILE", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Root certificates (PEM) to trust for rediss://
    #[arg(long, global = true, env = "REDFENCE_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The client's certificate chain (PEM)
    #[arg(long, global = true, env = "REDFENCE_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The client's private key (PEM)
    #[arg(long, global = true, env = "REDFENCE_TLS_KEY", hide_env_values = true)]
    #[arg(value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// How long a node may take to answer [default: 1s]
    #[arg(long, global = true, env = "REDFENCE_NODE_TIMEOUT", value_name = "D")]
    #[arg(value_parser = timeout)]
    pub node_timeout: Option<Duration>,
    /// How long connecting to a node may take, with DNS, TLS and the login [default: 10s, or
    /// three --node-timeouts if longer]
    #[arg(long, global = true, env = "REDFENCE_CONNECT_TIMEOUT", value_name = "D")]
    #[arg(value_parser = timeout)]
    pub connect_timeout: Option<Duration>,
    /// How much the clocks' speeds may differ; a holder gives up this share of its lease
    /// [default: 0.01]
    #[arg(long, global = true, env = "REDFENCE_DRIFT", value_name = "FACTOR")]
    #[arg(value_parser = drift)]
    pub drift: Option<f64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Policy {
    Default,
    Strict,
}

impl Options {
    pub fn prefix(&self) -> &str {
        self.settings.prefix.as_deref().unwrap_or_default()
    }
}
