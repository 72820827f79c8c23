//! Help, completions, and output that nobody reads.

use std::io::pipe;

use pgretire_tests::{Ran, pgretire};

use crate::{RECENT, migrated};

async fn ask(arguments: &[&str]) -> Ran {
    let mut command = pgretire();
    command.args(arguments);
    Ran::of(command).await
}

#[tokio::test]
async fn the_help_lists_the_exit_codes_and_a_wrong_command_line_exits_2() {
    ask(&["--help"]).await.exits(0).says(&["3", "needs attention"]);
    ask(&["--version"]).await.exits(0).says(&["pgretire 0."]);
    ask(&["drop"]).await.exits(2);
    ask(&["run", "--timeout", "5s"]).await.exits(2).says(&["--once"]);
    ask(&["run", "--once", "--timeout", "5m"]).await.exits(2).says(&["minutes or months"]);
}

#[tokio::test]
async fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        ask(&["completions", shell]).await.exits(0).says(&["shorten"]).says(&["database-url"]);
    }
}

#[tokio::test]
async fn a_closed_pipe_changes_neither_the_work_nor_the_exit_code() {
    let site = migrated(&[-41, -40]).await;
    for (arguments, code) in [
        ("check", 3),
        ("run --once --log-level debug", 0),
        ("status", 0),
        ("migrate --print", 0),
        ("completions bash", 0),
        ("release 7", 1),
    ] {
        let (_, closed) = pipe().unwrap();
        let mut command = site.command(&arguments.split(' ').collect::<Vec<_>>());
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(tokio::process::Command::from(command).status().await.unwrap().code(), Some(code), "{arguments}");
    }
    assert_eq!(site.days("t").await, RECENT);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn output_that_does_not_fit_on_the_disk_is_a_failure() {
    let site = migrated(&[]).await;
    let output =
        site.command(&["migrate", "--print"]).stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the output"));
}
