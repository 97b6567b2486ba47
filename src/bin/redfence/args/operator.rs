//! The options of `status` and `unlock`.

use std::time::Duration;

use clap::{ArgGroup, Args};

use super::lock_name;
use crate::values::duration;

#[derive(Args)]
pub struct StatusArgs {
    /// Wait up to this long for exit status 0, and print the table once, at the end
    #[arg(long, value_name = "D", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Write nothing; a restarted node then needs another client to end its quarantine
    #[arg(long)]
    pub read_only: bool,
    /// Also exit 1 unless --nodes and --max-ttl are what the nodes store
    #[arg(long)]
    pub agreed: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group = ArgGroup::new("how").required(true))]
pub struct Unlock {
    /// The safe way: renewals fail, and the next holder comes in when the lease has run out
    #[arg(long, group = "how")]
    pub revoke: bool,
    /// Free it now, though the holder works on until it notices, perhaps beside the next one
    #[arg(long, group = "how")]
    pub force: bool,
    /// Only from the holder with this owner id, which `inspect` shows
    #[arg(long, value_name = "ID")]
    pub if_owner: Option<String>,
    /// The lock, without the prefix
    #[arg(value_parser = lock_name)]
    pub name: String,
}
