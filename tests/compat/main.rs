//! What the last release promised: its programs keep working, and its data keeps opening.
//!
//! The release's own programs come from `scripts/released`, which also compares the library's API.

mod agreement;
mod command_line;
mod crowd;
#[allow(dead_code)]
#[path = "../cli/driver.rs"]
mod driver;
mod futures;
mod holders;
mod side_by_side;
mod site;
mod stored;
