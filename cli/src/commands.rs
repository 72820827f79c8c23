//! The commands. Each calls the library and prints.

mod approve;
mod check;
mod convert;
mod daemon;
mod exports;
mod forget;
mod history;
mod hold;
mod init;
mod migrate;
mod once;
mod report;
mod requeue;
mod shorten;

use anyhow::Result;
use clap::CommandFactory;

pub use self::convert::Convert;
use crate::args::{Cli, Command};
use crate::exit::Exit;
use crate::{demo, output};

pub async fn run(Cli { global, command }: Cli) -> Result<Exit> {
    match command {
        Command::Init => init::run(&global).await,
        Command::Migrate(args) => migrate::run(&global, &args).await,
        Command::Convert(args) => convert::run(&global, &args).await,
        Command::Plan(args) => report::plan(&global, &args).await,
        Command::Run(args) if args.once => once::run(&global, &args).await,
        Command::Run(args) => daemon::run(&global, &args).await,
        Command::Status(args) => report::status(&global, &args).await,
        Command::Check(args) => check::run(&global, &args).await,
        Command::Hold(args) => hold::place(&global, &args).await,
        Command::Release { hold } => hold::release(&global, hold).await,
        Command::Restore(args) => hold::restore(&global, &args).await,
        Command::Shorten(args) => shorten::run(&global, &args).await,
        Command::Approve { family } => approve::run(&global, &family).await,
        Command::Exports(args) => exports::list(&global, &args).await,
        Command::Import(args) => exports::import(&global, &args).await,
        Command::History(args) => history::run(&global, &args).await,
        Command::Forget { family } => forget::run(&global, &family).await,
        Command::Requeue(args) => requeue::run(&global, &args).await,
        Command::Demo => demo::run().await.map(|()| Exit::Done),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    // Into memory, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "pgretire", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(Exit::Done)
}
