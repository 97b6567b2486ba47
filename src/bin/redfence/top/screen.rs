//! The whole terminal, for as long as `top` runs.

use std::fs::File;
use std::io::{BufReader, Read, stdout};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::execute;
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::exit::Failure;
use crate::output::print;

/// The height of a terminal that does not tell its own.
const USUAL_HEIGHT: u16 = 24;
const CTRL_C: u8 = 3;

#[derive(PartialEq)]
pub enum Input {
    Quit,
    Resize,
}

/// Gives the terminal back as it was when it is dropped.
pub struct Screen {
    quit: oneshot::Receiver<()>,
    resized: Signal,
}

impl Screen {
    pub fn open() -> Result<Self, Failure> {
        let failed = |error| Failure::system("cannot use the terminal; try --once", error);
        let keys = BufReader::new(File::open("/dev/tty").map_err(failed)?).bytes();
        let (sender, quit) = oneshot::channel();
        let screen = Self { quit, resized: signal(SignalKind::window_change()).map_err(failed)? };
        terminal::enable_raw_mode().map_err(failed)?;
        let read = move || {
            keys.map_while(Result::ok).find(|key| matches!(*key, b'q' | CTRL_C));
            sender.send(())
        };
        std::thread::Builder::new().spawn(read).map_err(failed)?;
        execute!(stdout(), EnterAlternateScreen, DisableLineWrap, Hide).map_err(failed)?;
        Ok(screen)
    }

    pub fn height() -> usize {
        let rows = terminal::window_size().map(|size| size.rows).ok();
        rows.filter(|rows| *rows > 0).unwrap_or(USUAL_HEIGHT).into()
    }

    pub async fn input(&mut self) -> Input {
        tokio::select! {
            _ = &mut self.quit => Input::Quit,
            _ = self.resized.recv() => Input::Resize,
        }
    }

    /// In one write, so that nothing flickers. What does not fit is cut off.
    pub fn draw(&self, lines: impl Iterator<Item = String>) -> Result<(), Failure> {
        let clear = Clear(ClearType::CurrentLine);
        let lines: Vec<_> = lines.take(Self::height()).map(|it| format!("{clear}{it}")).collect();
        print(&format!(
            "{}{}{}",
            MoveTo(0, 0),
            lines.join("\r\n"),
            Clear(ClearType::FromCursorDown)
        ))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(stdout(), Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
