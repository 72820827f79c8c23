//! The command of release 0.1.0, and the places where tests stop it.

use std::process::{Command, Stdio};

use pgretire_tests::{Deployment, Ran, binary, within_deadline, without_pg_environment};
use tokio::process::Child;

use crate::gate::{Gate, Point};

/// The bucket is fenced and still attached.
pub const BEFORE_DETACH: Point = &["DETACH PARTITION"];
/// The bucket is detached, its guard has not been asked again, and no transaction is open.
pub const AFTER_DETACH: Point = &["DETACH PARTITION", "BEGIN"];
/// The drop's transaction has its locks, and has marked the bucket as retired.
pub const BEFORE_DROP_TABLE: Point = &["DROP TABLE"];
/// The drop's transaction lacks only its commit.
pub const BEFORE_DROP_COMMITS: Point = &["DROP TABLE", "COMMIT"];

pub fn command(site: &Deployment, url: &str, arguments: &str) -> Command {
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

/// Installs the release with this config, and has it register the tables without retiring anything.
pub async fn install(site: &Deployment, config: &str) {
    let flags = ["retire", "retire_archive", "retire_templates", "enabled"];
    let switch_off = |config: String, flag| config.replace(&format!("{flag} = true"), &format!("{flag} = false"));
    site.configure(flags.into_iter().fold(config.to_owned(), switch_off));
    released(site, "migrate").await.exits(0);
    released(site, "run --once").await.exits(0);
    site.configure(config);
}

/// Has the release place a hold on one day of a family.
pub async fn hold(site: &Deployment, family: &str, day: i32) {
    let (from, before) = (site.date(day).await, site.date(day + 1).await);
    released(site, &format!("hold {family} --from {from} --before {before} --note audit")).await.exits(0);
}

/// The released daemon, behind a gate.
pub struct Daemon {
    pub gate: Gate,
    child: Child,
}

impl Daemon {
    pub fn start(site: &Deployment, point: Point) -> Self {
        let gate = Gate::new(site, point);
        let mut command = tokio::process::Command::from(command(site, &gate.url(site), "run"));
        Self { gate, child: command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap() }
    }

    /// Starts it, and returns once it has come to `point`.
    pub async fn paused(site: &Deployment, point: Point) -> Self {
        let daemon = Self::start(site, point);
        daemon.gate.reached().await;
        daemon
    }

    /// Kills it, and waits until the server has noticed.
    pub async fn kill(mut self, site: &Deployment) {
        self.child.kill().await.unwrap();
        drop(self.gate);
        site.wait_until(
            "SELECT count(*) = 0 FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'pgretire'",
        )
        .await;
    }

    /// Waits until it ends by itself.
    pub async fn ended(self) -> Ran {
        let output = within_deadline("the released daemon ends", self.child.wait_with_output()).await.unwrap();
        Ran { code: output.status.code(), stdout: String::new(), stderr: String::from_utf8(output.stderr).unwrap() }
    }
}
