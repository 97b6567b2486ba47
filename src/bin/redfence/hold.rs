//! `redfence hold`: keep a lock for the program at the other end of stdin and stdout.

use std::io::{self, ErrorKind, IsTerminal};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGTSTP, SIGTTIN};
use redfence::Guard;
use serde_json::json;
use tokio::sync::watch;

use crate::acquire::{Request, quoted};
use crate::args::{Hold, Options};
use crate::connect::Session;
use crate::exit::{self, Failure};
use crate::output::{deliver, json_line};
use crate::run::TICK;
use crate::run::signals::{FATAL, Signals};
use crate::stderr::{self, say};

/// The pause between reads of a stdin that does not block.
const POLL: Duration = Duration::from_millis(10);
/// How long the exit after a loss waits for a full stderr.
const LAST_WORDS: Duration = Duration::from_millis(100);

pub async fn hold(client: &Session, options: &Options, args: &Hold) -> Result<u8, Failure> {
    let (request, name) = (Request::new(client, options, &args.lock), quoted(&args.lock.names));
    let mut signals = Signals::listen_unless_ignored()?;
    let stdin = Stdin::drain()?;
    let guard = tokio::select! {
        biased;
        signal = signals.fatal() => return Ok(exit::by_signal(signal as i32)),
        guard = acquire(&request, &stdin) => guard?,
    };
    let granted = Instant::now();
    signals.listen_for_job_control()?;
    if guard.remaining() <= request.margin() {
        return Err(request.too_late());
    }
    if !deliver(&announcement(&guard, args.json))? {
        let message = format!("nobody reads the token from stdout, so {name} was released");
        return Err(Failure::new(exit::SYSTEM, message));
    }
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        say(&format!("holding {name}; Ctrl-D releases it"));
    }

    let status = match keep(&guard, request.margin(), &stdin, &mut signals).await {
        Ending::Stdin(ended) => ended.map(|()| exit::OK),
        Ending::Signal(signal) => Ok(exit::by_signal(signal as i32)),
        Ending::Lost(reason) => exit_lost(format!("lost {name}: {reason}")),
        Ending::RunningOut => {
            exit_lost(format!("lost {name}: {}", request.why_running_out(granted.elapsed())))
        }
    };
    client.end_with(guard).await?;
    status
}

/// The end of stdin calls off the wait. One try is still made, so that the outcome with an empty
/// stdin depends on the lock and not on a race.
async fn acquire(request: &Request<'_>, stdin: &Stdin) -> Result<Guard, Failure> {
    tokio::select! {
        biased;
        ended = stdin.ended() => ended?,
        guard = request.acquire() => return guard,
    }
    request.acquire_within(Duration::ZERO).await.map_err(|mut failure| {
        if failure.status != exit::USAGE {
            failure.message += "; not waiting, as stdin has ended";
        }
        failure
    })
}

fn announcement(guard: &Guard, as_json: bool) -> String {
    match as_json {
        true => json_line(&json!({ "token": u64::from(guard.token()), "permit": guard.permit() })),
        false => format!("{}\n", guard.token()),
    }
}

enum Ending {
    Stdin(Result<(), Failure>),
    Signal(Signal),
    Lost(redfence::LossReason),
    RunningOut,
}

async fn keep(guard: &Guard, margin: Duration, stdin: &Stdin, signals: &mut Signals) -> Ending {
    let mut lost = std::pin::pin!(guard.lost());
    loop {
        let time_left = guard.remaining().saturating_sub(margin);
        tokio::select! {
            biased;
            reason = &mut lost => return Ending::Lost(reason),
            ended = stdin.ended() => return Ending::Stdin(ended),
            () = std::future::ready(()), if time_left.is_zero() => return Ending::RunningOut,
            signal = signals.next() => match signal {
                SIGTSTP => say("a process that holds a lock is not suspended; Ctrl-C ends it"),
                signal if FATAL.contains(&signal) => return Ending::Signal(signal),
                _ => {}
            },
            () = tokio::time::sleep(TICK.min(time_left)) => {}
        }
    }
}

/// The exit is how the caller learns of the loss, so it does not wait for the nodes.
/// Nothing is released: the caller is still at work, and what is left of the lease covers it.
fn exit_lost(message: String) -> ! {
    say(&message);
    stderr::flush(LAST_WORDS);
    std::process::exit(exit::LOST.into())
}

/// Stdin, which a thread reads to its end and discards.
struct Stdin(watch::Receiver<Option<io::Result<()>>>);

impl Stdin {
    fn drain() -> Result<Self, Failure> {
        let (sender, receiver) = watch::channel(None);
        std::thread::Builder::new()
            .spawn(move || sender.send(Some(read_to_end())).is_ok())
            .map_err(|error| Failure::system("cannot start a thread", error))?;
        Ok(Self(receiver))
    }

    async fn ended(&self) -> Result<(), Failure> {
        match self.0.clone().wait_for(Option::is_some).await.as_deref() {
            Ok(Some(Err(error))) => Err(Failure::system(
                "cannot read stdin, which should be a pipe from the program that needs the lock",
                error,
            )),
            _ => Ok(()),
        }
    }
}

fn read_to_end() -> io::Result<()> {
    // With TTIN blocked, a background job that reads the terminal gets an error. It would otherwise
    // be stopped, and lose the lock without a word.
    nix::sys::signal::SigSet::from(SIGTTIN).thread_block()?;
    loop {
        match io::copy(&mut io::stdin().lock(), &mut io::sink()) {
            // Some runtimes hand their children pipes that do not block.
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(POLL),
            // A socket whose other end was closed with the token unread.
            Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(()),
            ended => return ended.map(drop),
        }
    }
}
