//! What the commands print.

pub mod events;
pub mod families;
mod fold;
mod forecast;
pub mod holds;
pub mod overview;
mod progress;
pub mod proposal;
pub mod sweeps;
pub mod table;
mod timeline;
pub mod words;

use std::io::{self, ErrorKind, Write};

pub use self::forecast::forecast;
use anyhow::{Context, Result};
pub use progress::Progress;
use serde::Serialize;

use crate::args::Global;
use crate::exit::Exit;

/// Prints a result: as JSON if that was asked for, or else in words.
pub fn show(global: &Global, value: &impl Serialize, words: impl FnOnce() -> String) -> Result<()> {
    print(&if global.json { serde_json::to_string_pretty(value)? + "\n" } else { words() })
}

/// Writes to standard output. A reader that has left, as `head` does, changes neither the work nor
/// the exit code.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn warn(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Reports the failure of one family of a rule, and returns the exit code that the command then has.
pub fn go_on_without(family: &str, error: &pgretire::Error) -> Exit {
    warn(&format!("error: {}: {error}\n", pgretire::printable(family)));
    Exit::Failed
}
