//! The command of release 0.1.0.

use std::process::Command;

use pgretire_tests::{Deployment, Ran, binary, without_pg_environment};

fn command(site: &Deployment, url: &str, arguments: &str) -> Command {
    let program = binary().with_file_name("pgretire-16c794f");
    assert!(program.is_file(), "{} is missing; scripts/build-released builds it", program.display());
    let mut command = without_pg_environment(Command::new(program));
    command.args(arguments.split(' ')).current_dir(site.folder()).env("DATABASE_URL", url);
    command
}

/// Runs the released command to its end, with arguments that are separated by spaces.
pub async fn released(site: &Deployment, arguments: &str) -> Ran {
    Ran::of(command(site, &site.url(), arguments)).await
}
