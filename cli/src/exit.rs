//! How a command ends.

use std::process::ExitCode;

use crate::config::Mistakes;

/// The exit codes, as `--help` and `docs/commands.md` list them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// The same code as for the arguments that clap refuses.
    BadInput = 2,
    Attention = 3,
}

/// An argument that parses and is still wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadArgument(pub String);

impl Exit {
    pub fn of(error: &anyhow::Error) -> Self {
        let setting = matches!(error.downcast_ref(), Some(pgretire::Error::Config(_)));
        if setting || error.is::<Mistakes>() || error.is::<BadArgument>() { Self::BadInput } else { Self::Failed }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
