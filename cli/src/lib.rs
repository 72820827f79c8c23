//! The `pgretire` command. For the library, see the crate `pgretire`.

mod args;
mod commands;
mod config;
mod connect;
mod demo;
mod discovery;
mod exit;
mod folder;
mod logs;
mod monitoring;
mod output;
mod reload;
mod server;
mod service;
mod typed;

use std::process::ExitCode;

use crate::exit::Exit;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let exit = args::parse().map_err(Into::into).and_then(run).unwrap_or_else(|error| {
        output::warn(&format!("{error:#}").lines().map(|line| format!("error: {line}\n")).collect::<String>());
        Exit::of(&error)
    });
    exit.into()
}

fn run(cli: args::Cli) -> anyhow::Result<Exit> {
    // The work is waiting for the server, which one thread does for any number of families.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let exit = runtime.block_on(commands::run(cli));
    // A name look-up that hangs must not keep the process from ending.
    runtime.shutdown_background();
    exit
}
