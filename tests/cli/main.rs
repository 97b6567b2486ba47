//! The built binary, driven as a shell would.

mod config;
mod connections;
mod container;
mod descendants;
mod driver;
mod hold;
mod holders;
mod leader;
mod loss;
mod members;
mod min_hold;
mod obstacles;
mod permits;
mod print;
mod race;
mod replies;
mod reports;
mod restricted;
mod run;
mod settings;
mod signals;
mod snippets;
mod terminal;
mod top;
mod up;
mod usage;
