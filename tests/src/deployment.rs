//! A database and a config file, worked on through the `pgretire` command.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use time::OffsetDateTime;

use crate::{TestDb, pgretire, within_deadline};

/// Longer than a test runs: the command reads the real clock, and "today" must not change under it.
const MIDNIGHT_MARGIN: time::Duration = time::Duration::minutes(5);

/// The family `t`: daily, kept for 30 days, retiring. Lines appended to it belong to it.
pub const DAILY: &str =
    "[families.t]\ntable = \"public.t\"\ninterval = \"day\"\nretention = \"30 days\"\nretire = true\n";

/// Yesterday, today and the four days that [`DAILY`] makes ahead: a run adds nothing to these.
pub const RECENT: [i32; 6] = [-1, 0, 1, 2, 3, 4];

/// [`DAILY`] for another table, under that table's name.
pub fn daily(table: &str) -> String {
    DAILY.replace("families.t", &format!("families.{table}")).replace("public.t", table)
}

/// A [`TestDb`] with a folder for `pgretire.toml`. In its SQL, `day(n)` is midnight UTC, n days from today.
pub struct Deployment {
    db: TestDb,
    folder: TempDir,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    /// The exit code; `None` after a signal.
    pub code: Option<i32>,
    /// What it printed.
    pub stdout: String,
    /// What it complained of.
    pub stderr: String,
}

impl Deployment {
    /// On the shared server, with the config file [`DAILY`].
    pub async fn new() -> Self {
        Self::on(TestDb::new().await).await
    }

    /// In the given database.
    pub async fn on(db: TestDb) -> Self {
        let now = OffsetDateTime::now_utc();
        let today = (now + MIDNIGHT_MARGIN).date();
        if today != now.date() {
            tokio::time::sleep((today.midnight().assume_utc() - now).unsigned_abs()).await;
        }
        db.run(&format!(
            "CREATE FUNCTION public.day(n float8) RETURNS timestamptz LANGUAGE sql IMMUTABLE
             RETURN timestamptz '{today} 00:00+00' + n * interval '24 hours'"
        ))
        .await;
        let deployment = Self { db, folder: TempDir::new().unwrap() };
        deployment.configure(DAILY);
        deployment
    }

    /// The command's working directory.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Replaces the config file.
    pub fn configure(&self, contents: impl AsRef<[u8]>) {
        fs::write(self.folder().join("pgretire.toml"), contents).unwrap();
    }

    /// The command with these arguments, pointed at the database.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = pgretire();
        command.args(arguments).current_dir(self.folder()).env("DATABASE_URL", self.url());
        command
    }

    /// Runs the command with arguments that are separated by spaces.
    pub async fn pgretire(&self, arguments: &str) -> Ran {
        Ran::of(self.command(&arguments.split(' ').collect::<Vec<_>>())).await
    }

    /// Migrates, and runs once.
    pub async fn maintain(&self) -> Ran {
        self.pgretire("migrate").await.exits(0);
        self.pgretire("run --once").await
    }

    /// Fails unless a run succeeds and changes nothing.
    pub async fn assert_settled(&self) {
        assert_eq!(self.pgretire("run --once --json").await.exits(0).json()["changes"], Value::Array(Vec::new()));
    }

    /// Creates `table (id, at, state)` with the partitions of [`Self::add_days`].
    pub async fn daily_table(&self, table: &str, days: impl IntoIterator<Item = i32>) {
        self.run(&format!(
            "CREATE TABLE {table} (id bigint, at timestamptz NOT NULL, state text) PARTITION BY RANGE (at)"
        ))
        .await;
        self.add_days(table, days).await;
    }

    /// Adds a partition with one row for each day, named like `t_m40` for -40 and `t_2` for 2.
    pub async fn add_days(&self, table: &str, days: impl IntoIterator<Item = i32>) {
        let statements = days.into_iter().map(|day| {
            let name = format!("{table}_{day}").replace('-', "m");
            format!(
                "CREATE TABLE {name} PARTITION OF {table} FOR VALUES FROM (day({day})) TO (day({day} + 1));
                 INSERT INTO {table} (id, at, state) VALUES ({day}, day({day} + 0.5), 'done');"
            )
        });
        self.run(&statements.collect::<String>()).await;
    }

    /// The finite bounds of the partitions of a table with a `timestamptz` key, in days from today.
    pub async fn ranges(&self, table: &str) -> Vec<(i32, i32)> {
        let days = |side| {
            format!(
                "(extract(epoch FROM substring(pg_get_expr(relpartbound, 0) FROM $${side} \\('(.*?)'$$)::timestamptz
                                     - public.day(0)) / 86400)::int"
            )
        };
        let (from, to) = (days("FROM"), days("TO"));
        let query = format!(
            "SELECT ARRAY[lower, upper] FROM pg_inherits JOIN pg_class ON oid = inhrelid,
                 LATERAL (SELECT {from} AS lower, {to} AS upper) AS days
             WHERE inhparent = $table${table}$table$::regclass AND lower + upper IS NOT NULL ORDER BY 1"
        );
        self.column::<Vec<i32>>(&query).await.into_iter().map(|range| (range[0], range[1])).collect()
    }

    /// The days on which those partitions start.
    pub async fn days(&self, table: &str) -> Vec<i32> {
        self.ranges(table).await.into_iter().map(|(from, _)| from).collect()
    }

    /// Midnight of a day, as an operator types it.
    pub async fn date(&self, day: i32) -> String {
        self.value(&format!("SELECT (day({day}) AT TIME ZONE 'UTC')::date || 'Z'")).await
    }

    /// Whether there is a table of this name, attached or not.
    pub async fn exists(&self, table: &str) -> bool {
        self.value(&format!("SELECT to_regclass($table${table}$table$) IS NOT NULL")).await
    }

    /// How many buckets are closed to writers.
    pub async fn fences(&self) -> i64 {
        self.value("SELECT count(*) FROM pgretire.buckets WHERE state = 'retiring'").await
    }
}

impl Deref for Deployment {
    type Target = TestDb;

    fn deref(&self) -> &TestDb {
        &self.db
    }
}

impl Ran {
    /// Runs any command to its end.
    pub async fn of(command: Command) -> Self {
        let what = format!("{command:?}");
        let mut command = tokio::process::Command::from(command);
        let output = within_deadline(&what, command.kill_on_drop(true).output()).await.unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    /// Fails unless it ended with this code.
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "it printed:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Fails unless one line, of either stream, holds all these words.
    #[track_caller]
    pub fn says(&self, words: &[&str]) -> &Self {
        let mut lines = self.stdout.lines().chain(self.stderr.lines());
        let said = lines.any(|line| words.iter().all(|word| line.contains(word)));
        assert!(said, "no line has {words:?} in:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Fails if either stream holds this text.
    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Standard output, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}{}", self.stdout, self.stderr))
    }
}
