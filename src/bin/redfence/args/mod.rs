//! The command line's grammar and help.

mod lock;
mod operator;
mod options;

use std::ffi::OsString;
use std::net::SocketAddr;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::examples;
use crate::exit::Failure;
use crate::plain::{self, may_hold_password};
use crate::print::Document;
use crate::values::{self, tidy};
pub use lock::{Hold, Lock, Run};
pub use operator::{StatusArgs, Unlock};
pub use options::{Options, Policy};

/// Run commands under a lock held on a majority of independent Redis nodes
#[derive(Parser)]
#[command(name = "redfence", version, after_help = examples::ALL, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten, next_help_heading = "This client")]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Action {
    /// Take a lock, run a command, and end the command if the lock is lost
    #[command(after_help = examples::RUN, display_order = 0)]
    Run(Run),
    /// Take a lock for another program: print the token, and hold until stdin ends
    #[command(after_help = examples::HOLD, display_order = 1)]
    Hold(Hold),
    /// Make new nodes a set, so that they grant locks at once
    #[command(after_help = examples::INIT)]
    Init {
        /// Reset the nodes and drop all locks. Nobody may hold a lock
        #[arg(long)]
        force: bool,
    },
    /// Add, remove or replace nodes, and store --max-ttl, while locks are held
    #[command(after_help = examples::RECONFIGURE)]
    Reconfigure {
        /// The nodes that are members afterwards; each must be in --nodes too [default: all of --nodes]
        #[arg(long, value_name = "LIST", value_parser = values::node_list)]
        to: Vec<String>,
    },
    /// Show the state of each node, and the members that they store
    #[command(after_help = examples::STATUS)]
    Status(StatusArgs),
    /// Watch the nodes, and the locks that are held longest and wanted most
    #[command(after_help = examples::TOP)]
    Top {
        /// Print one frame and exit, as it does when stdout is no terminal
        #[arg(long)]
        once: bool,
    },
    /// Show who holds a lock, who waits, and what each node has
    #[command(after_help = examples::INSPECT)]
    Inspect {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// The lock, without the prefix
        #[arg(value_parser = lock_name)]
        name: String,
    },
    /// Show the locks that are held
    #[command(after_help = examples::LIST)]
    List {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Show at most this many locks
        #[arg(long, value_name = "N", default_value = "10000")]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
        limit: u32,
        /// Only names that begin with this text; a * in it is no wildcard
        #[arg(value_parser = lock_name)]
        name_prefix: Option<String>,
    },
    /// Show who leads: the value that was given to --lead
    #[command(after_help = examples::LEADER)]
    Leader {
        /// Print JSON objects, which also have the token
        #[arg(long)]
        json: bool,
        /// Go on, and print a line at each change; it is empty while nobody leads
        #[arg(long)]
        watch: bool,
        /// The election, without the prefix
        #[arg(value_parser = lock_name)]
        name: String,
    },
    /// Take a lock away from its holder
    #[command(after_help = examples::UNLOCK)]
    Unlock(Unlock),
    /// Start nodes on this machine for development, and write their settings to --config
    /// [default: redfence.toml]
    #[command(after_help = examples::UP)]
    Up {
        /// How many nodes
        #[arg(long, value_name = "N", default_value = "5")]
        #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
        count: u8,
    },
    /// Print the fence's SQL, the nodes' ACL, the alerts or the manual page
    #[command(after_help = examples::PRINT)]
    Print {
        /// What to print
        document: Document,
    },
    /// Print a shell's completion script
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

impl Action {
    fn names(&self) -> &[String] {
        match self {
            Self::Run(Run { lock, .. }) | Self::Hold(Hold { lock, .. }) => &lock.names,
            Self::Inspect { name, .. }
            | Self::Leader { name, .. }
            | Self::Unlock(Unlock { name, .. }) => std::slice::from_ref(name),
            Self::List { name_prefix, .. } => name_prefix.as_slice(),
            _ => &[],
        }
    }
}

impl Cli {
    /// Parses the process's arguments. Exits after help, and on most kinds of bad usage.
    pub fn read() -> Result<Self, Failure> {
        let grammar = Self::command().mut_args(unset_if_empty);
        let grammar = grammar.mut_subcommands(|command| command.mut_args(unset_if_empty));
        let all = grammar.get_subcommands().chain([&grammar]).flat_map(Command::get_arguments);
        let variables: Vec<OsString> = all.filter_map(Arg::get_env).map(Into::into).collect();
        let matches = grammar.try_get_matches().map_err(refusal)?;
        let mut cli = Self::from_arg_matches(&matches).map_err(refusal)?;
        let options = &mut cli.options;
        options.nodes.retain(|list| !list.is_empty());
        if !options.nodes.is_empty() && options.nodes_file.is_some() {
            if first_wins(&matches, "nodes", "nodes_file")? {
                options.nodes_file = None;
            } else {
                options.nodes.clear();
            }
        }
        let file = match cli.action {
            Action::Up { .. } => redfence::Settings::default(),
            Action::Print { document: Document::Acl } => options.config_file()?,
            Action::Print { .. } | Action::Completions { .. } => return Ok(cli),
            _ => options.config_file()?,
        };
        options.lay_over(file, &matches);
        let verbatim = options.settings.verbatim == Some(true);
        if let Action::Run(Run { lock, .. }) | Action::Hold(Hold { lock, .. }) = &mut cli.action
            && let Some((_, matches)) = matches.subcommand()
        {
            lock.fill_from(&options.settings, matches);
            lock.settle(matches)?;
            if let Some(value) = lock.lead.as_ref().filter(|_| !verbatim && !typed(matches, "lead"))
            {
                plain::check_name("REDFENCE_LEAD", value).map_err(Failure::usage)?;
            }
            if typed(matches, "nodes") && list_ran_into_names(&options.nodes, &lock.names) {
                return Err(Failure::usage(format!("the first name looks like a node: {QUOTE}")));
            }
        }
        if let (Action::Run(run), Some((_, matches))) = (&mut cli.action, matches.subcommand()) {
            run.settle(matches)?;
        }
        if !verbatim {
            values::check_variable_names(&variables)?;
            values::check_keys(cli.options.prefix(), cli.action.names())?;
        }
        Ok(cli)
    }
}

const QUOTE: &str = "give all nodes to --nodes as one argument, in quotes or with commas only";

/// Templates and Compose files leave a variable empty when they have no value for it.
fn unset_if_empty(arg: Arg) -> Arg {
    let value = arg.get_env().and_then(std::env::var_os);
    // Only a truly empty prefix counts as unset. One of just quotes or blanks is still a prefix,
    // which other clients may be using.
    let is_empty = |text: &str| if arg.get_id() == "prefix" { text } else { tidy(text) }.is_empty();
    let is_list = |text: &str| text.trim().contains(['\n', '\r']);
    match value.as_ref().and_then(|value| value.to_str()) {
        Some(text) if is_empty(text) && !is_list(text) => arg.env(None),
        _ => arg,
    }
}

fn typed(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// An option as the user gave it: typed, or as a variable.
fn spelling(matches: &ArgMatches, id: &str) -> String {
    match typed(matches, id) {
        true => format!("--{}", id.replace('_', "-")),
        false => format!("REDFENCE_{}", id.to_uppercase()),
    }
}

/// Of two options that exclude each other, a typed one beats one from the environment.
fn first_wins(matches: &ArgMatches, first: &str, second: &str) -> Result<bool, Failure> {
    if typed(matches, first) != typed(matches, second) {
        return Ok(typed(matches, first));
    }
    let [first, second] = [first, second].map(|id| spelling(matches, id));
    Err(Failure::usage(format!("{first} cannot be used with {second}")))
}

/// Whether the lock names look like the rest of an unquoted node list.
/// `--nodes a:6379 b:6379 c:6379 job` would take three locks on one node, and exclude nobody.
fn list_ran_into_names(nodes: &[String], names: &[String]) -> bool {
    let ([node], [name, _, ..]) = (nodes, names) else { return false };
    let is_one_node = !node.contains([' ', '\n'])
        && node.split(',').skip(1).all(|option| option.is_empty() || option.contains('='));
    let [node, name] = [node, name].map(|word| word.split(',').next().unwrap_or_default());
    let same_port =
        node.rsplit_once(':').is_some_and(|(_, port)| name.ends_with(&format!(":{port}")));
    is_one_node && (same_port || name.parse::<SocketAddr>().is_ok())
}

/// clap quotes the argument that it refuses, which may be a node's URL.
fn refusal(error: clap::Error) -> Failure {
    if !error.context().any(|(_, value)| may_hold_password(&value.to_string())) {
        error.exit();
    }
    Failure::usage(format!(
        "an argument is out of place, and is not shown as it may hold a password: {QUOTE}"
    ))
}

fn lock_name(text: &str) -> Result<String, &'static str> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    match scheme.as_deref() {
        Some(
            "redis" | "rediss" | "valkey" | "valkeys" | "unix" | "redis+unix" | "redis+socket",
        ) => Err(QUOTE),
        _ if text.to_ascii_lowercase().contains(",password=") => Err(QUOTE),
        _ => Ok(text.to_owned()),
    }
}
