//! The `pgretire` command, as a library so that tests and benchmarks can reach its parts.

use std::process::ExitCode;

pub mod connect;
pub mod demo;
pub mod server;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    ExitCode::FAILURE
}
