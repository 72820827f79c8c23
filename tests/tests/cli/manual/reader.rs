//! Doing what a page says, in a database and a folder of the test's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pgretire_tests::{Deployment, Ran, binary, installed, within_deadline, without_pg_environment};
use time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::output::{matches, shift_dates};
use super::page::{Action, Page, Typed, repository};

/// The manual's "today". Its dates are moved to the real day, so they are compared and not masked.
const WRITTEN_ON: &str = "2027-01-07";
/// The manual's name for the database and its owner.
const DATABASE: &str = "shop";
/// The manual keeps its exports and uploads below this.
const FOLDERS: &str = "/var/lib/";

pub struct Reader<'a> {
    site: &'a Deployment,
    /// The time since [`WRITTEN_ON`].
    later_by: Duration,
    /// Stands for [`FOLDERS`].
    folders: String,
}

impl<'a> Reader<'a> {
    pub async fn at(site: &'a Deployment) -> Self {
        let days = format!("SELECT (day(0) AT TIME ZONE 'UTC')::date - date '{WRITTEN_ON}'");
        let later_by = Duration::days(site.value::<i32>(&days).await.into());
        let (bin, folders) = (site.folder().join("bin"), format!("{}/lib/", site.folder().display()));
        fs::remove_file(site.folder().join("pgretire.toml")).unwrap();
        fs::create_dir(&folders).unwrap();
        fs::create_dir(&bin).unwrap();
        symlink(binary(), bin.join("pgretire")).unwrap();
        symlink(site.server().binaries().program("psql"), bin.join("psql")).unwrap();
        symlink(installed("duckdb-cli", "duckdb"), bin.join("duckdb")).unwrap();
        Self { site, later_by, folders }
    }

    /// Takes the page's steps in order, and describes each that went otherwise than the page says.
    pub async fn follow(&self, page: &Page) -> Vec<String> {
        let name = page.path.rsplit('/').next().unwrap().replace(".md", ".sh");
        let before = repository().join("tests/tests/cli/manual/before");
        if before.join(&name).exists() {
            let mut script = self.shell(&format!(". \"$BEFORE/common.sh\"; . \"$BEFORE/{name}\""));
            script.env("BEFORE", before).env("REPOSITORY", repository());
            Ran::of(script).await.exits(0);
        }
        let mut drift = Vec::new();
        for step in page.steps() {
            let (ran, shown) = match &step.action {
                Action::Configure(config) => {
                    self.configure(config);
                    (self.run("pgretire migrate --print >/dev/null").await, None)
                }
                Action::Sql(sql) => {
                    let psql = format!("psql -Xq -v ON_ERROR_STOP=1 \"$DATABASE_URL\" <<'END_OF_SQL'\n{sql}END_OF_SQL");
                    (self.run(&psql).await, None)
                }
                Action::Script(script) => (self.run(script).await, None),
                Action::Command(typed) if typed.interrupted => (self.run_and_interrupt(typed).await, Some(typed)),
                Action::Command(typed) => (self.run(&typed.command).await, Some(typed)),
            };
            let printed = self.as_in_the_manual(&ran.stdout);
            let code = shown.map_or(0, |typed| typed.code);
            if ran.code != Some(code) || shown.is_some_and(|typed| !matches(&typed.output, &printed)) {
                let (place, ended) = (format!("{}:{}", page.path, step.line), ran.code);
                drift.push(format!("== {place} differs. It exited with {ended:?}, and printed:\n{printed}"));
            }
        }
        drift
    }

    fn configure(&self, config: &str) {
        let earlier = fs::read_to_string(self.site.folder().join("pgretire.toml")).ok();
        let kept = earlier.filter(|_| config.starts_with("# Add to pgretire.toml")).unwrap_or_default();
        self.site.configure(kept + &self.localized(config));
    }

    async fn run(&self, script: &str) -> Ran {
        Ran::of(self.shell(script)).await
    }

    /// Sends SIGINT once the command has printed as many lines as the page shows.
    async fn run_and_interrupt(&self, typed: &Typed) -> Ran {
        let mut command = tokio::process::Command::from(self.shell(&format!("exec {}", typed.command)));
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let (mut pipe, mut stdout) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        for _ in &typed.output {
            within_deadline(&typed.command, pipe.read_line(&mut stdout)).await.unwrap();
        }
        kill(Pid::from_raw(child.id().unwrap().try_into().unwrap()), Signal::SIGINT).unwrap();
        let status = within_deadline(&typed.command, child.wait()).await.unwrap();
        Ran { code: status.code(), stdout, stderr: String::new() }
    }

    /// Both streams go to standard output, as on a terminal.
    fn shell(&self, script: &str) -> Command {
        let mut shell = without_pg_environment(Command::new("bash"));
        shell
            .args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{}", self.localized(script))])
            .current_dir(self.site.folder())
            .env("PATH", format!("{}/bin:/usr/bin:/bin", self.site.folder().display()))
            .env("HOME", self.site.folder())
            .env("DATABASE_URL", self.site.url())
            .stdin(Stdio::null());
        shell
    }

    fn localized(&self, text: &str) -> String {
        shift_dates(text, self.later_by).replace(FOLDERS, &self.folders).replace(":9188", ":0")
    }

    fn as_in_the_manual(&self, output: &str) -> String {
        shift_dates(&output.replace(&self.folders, FOLDERS).replace(self.site.name(), DATABASE), -self.later_by)
    }
}
