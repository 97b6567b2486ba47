//! The `redfence` command line. docs/cli.md is its manual.

#[cfg(not(unix))]
compile_error!("the redfence command line needs a Unix system; the library does not");

mod acquire;
mod args;
mod config;
mod connect;
#[path = "../../config/durations.rs"]
mod durations;
mod examples;
mod exit;
mod hold;
mod inspect;
mod leader;
mod list;
mod members;
mod obstacle;
mod output;
#[path = "../../config/plain.rs"]
mod plain;
mod print;
mod quarantine;
mod run;
mod status;
mod stderr;
mod summary;
mod top;
mod unlock;
mod up;
mod values;
mod warnings;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;

use args::{Action, Cli};
use exit::Failure;
use run::guardian;

fn main() -> ExitCode {
    let outcome = match std::env::args_os().nth(1).as_ref().and_then(|word| word.to_str()) {
        Some(guardian::ARGUMENT) => return guardian::watch::main(),
        Some(guardian::witness::ARGUMENT) => return guardian::witness::main(),
        Some(guardian::launch::ARGUMENT) => Err(guardian::launch::main()),
        _ => start(),
    };
    let status = outcome.unwrap_or_else(|failure| {
        // Cron mails whatever a job prints, and `--busy-exit-code 0` says that all is well.
        if failure.status != exit::OK || std::io::stderr().is_terminal() {
            stderr::say(&failure.message);
        }
        failure.status
    });
    stderr::flush(Duration::MAX);
    ExitCode::from(status)
}

fn start() -> Result<u8, Failure> {
    let cli = Cli::read()?;
    warnings::print_from_now_on(matches!(cli.action, Action::Run(_) | Action::Hold(_)));
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Failure::system("cannot start a runtime", error))?
        .block_on(perform(cli))
}

async fn perform(Cli { options, action }: Cli) -> Result<u8, Failure> {
    match action {
        Action::Run(args) => {
            options.with_client(async |c| run::run(c, &options, &args).await).await
        }
        Action::Hold(args) => {
            options.with_client(async |c| hold::hold(c, &options, &args).await).await
        }
        Action::Init { force } => {
            options.with_client(async |c| members::init(c, force).await).await
        }
        Action::Reconfigure { to } => {
            options.with_client(async |c| members::reconfigure(c, &to).await).await
        }
        Action::Status(args) => options.with_client(async |c| status::status(c, &args).await).await,
        Action::Top { once } => options.with_client(async |c| top::top(c, once).await).await,
        Action::Inspect { json, name } => {
            options.with_client(async |c| inspect::inspect(c, &name, json).await).await
        }
        Action::Leader { json, watch: false, name } => {
            options.with_client(async |c| leader::show(c, &name, json).await).await
        }
        Action::Leader { json, watch: true, name } => {
            options.with_client(async |c| leader::watch(c, &name, json).await).await
        }
        Action::List { json, limit, name_prefix } => {
            let name_prefix = name_prefix.unwrap_or_default();
            options.with_client(async |c| list::list(c, &name_prefix, limit, json).await).await
        }
        Action::Unlock(args) => options.with_client(async |c| unlock::unlock(c, &args).await).await,
        Action::Up { count } => up::up(&options, count).await,
        Action::Print { document } => print::print(document, options.prefix()),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "redfence", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| exit::OK)
        }
    }
}
