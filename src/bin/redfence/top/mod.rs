//! `redfence top`: the nodes, and the locks that are held longest and wanted most.

mod frame;
mod screen;

use std::io::IsTerminal;
use std::time::Duration;

use redfence::Client;

use crate::exit::{self, Failure};
use crate::output::print;
use crate::run::signals::Signals;
use frame::Frame;
use screen::{Input, Screen};

/// The locks in each table of a frame that is printed, rather than fitted to a screen.
const ROWS_PRINTED: usize = 10;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause between frames is at least this many times what reading the locks took, so `top` keeps
/// a node busy for at most a twentieth of the time.
const PAUSE_PER_COST: u32 = 20;

pub async fn top(client: &Client, once: bool) -> Result<u8, Failure> {
    let is_terminal = std::io::stdout().is_terminal();
    let colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    if is_terminal && !once {
        return live(client, colour).await;
    }
    let frame = Frame::read(client, |_| ROWS_PRINTED).await;
    print(&(frame.lines(ROWS_PRINTED, colour).join("\n") + "\n"))?;
    frame.locks.map(|_| exit::OK).map_err(Failure::from)
}

/// Goes on through outages, until a key or a signal ends it.
async fn live(client: &Client, colour: bool) -> Result<u8, Failure> {
    let mut signals = Signals::listen_unless_ignored()?;
    let mut screen = Screen::open()?;
    let read_after = async |pause| {
        tokio::time::sleep(pause).await;
        Frame::read(client, |nodes| Frame::rows_within(Screen::height(), nodes)).await
    };
    let (mut next, mut shown) = (Box::pin(read_after(Duration::ZERO)), None);
    loop {
        tokio::select! {
            signal = signals.fatal() => return Ok(exit::by_signal(signal as i32)),
            input = screen.input() => if input == Input::Quit {
                return Ok(exit::OK);
            },
            frame = &mut next => {
                next = Box::pin(read_after(pause_after(&frame)));
                shown = Some(frame);
            }
        }
        if let Some(frame) = &shown {
            let rows = Frame::rows_within(Screen::height(), frame.status.nodes().len());
            let title = format!("redfence top, every {:.0?}; q quits", pause_after(frame));
            screen.draw([title, String::new()].into_iter().chain(frame.lines(rows, colour)))?;
        }
    }
}

fn pause_after(frame: &Frame) -> Duration {
    let cost = if frame.locks.is_ok() { frame.cost } else { Duration::ZERO };
    SHORTEST_PAUSE.max(cost * PAUSE_PER_COST)
}
