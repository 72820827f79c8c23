//! The three tools, each set up for the same job, and the check that each did it.

use std::fmt::Write;
use std::process::Stdio;

use anyhow::{Result, ensure};
use pgretire::{FamilySpec, Interval, Period, Schema};
use pgretire_tests::{Sql, TestDb, pgretire, without_pg_environment};
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio_postgres::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Pgretire,
    Partman,
    Partsmith,
}

/// Keep `kept` past partitions of each table, the current one, and `ahead` more.
#[derive(Clone)]
pub struct Job {
    pub tables: Vec<String>,
    /// A day or a week.
    pub interval: Interval,
    pub kept: u32,
    pub ahead: u32,
}

impl Job {
    pub fn weekly(tables: usize, kept: u32) -> Self {
        Self {
            tables: (0..tables).map(|number| format!("t{number}")).collect(),
            interval: Interval::Week,
            kept,
            ahead: 4,
        }
    }

    fn days_kept(&self) -> u32 {
        self.kept * if self.interval == Interval::Day { 1 } else { 7 }
    }

    /// How pg_partman 4 names partitions, which is how it finds their times.
    fn partman_suffix(&self) -> &str {
        if self.interval == Interval::Day { "YYYY_MM_DD" } else { "IYYY\"w\"IW" }
    }

    /// Creates the tables as the job leaves them, with `expired` more partitions before.
    pub async fn create_tables(&self, db: &TestDb, key: &str, expired: u32) {
        let (unit, suffix, first, last) = (self.interval, self.partman_suffix(), self.kept + expired, self.ahead);
        let client = db.connect().await;
        client.run("SET synchronous_commit = off").await;
        for table in &self.tables {
            client
                .run(&format!(
                    "CREATE TABLE {table} (id bigint, at timestamptz NOT NULL {key}) PARTITION BY RANGE (at)"
                ))
                .await;
            let statements: Vec<String> = client
                .column(&format!(
                    "SELECT format('CREATE TABLE {table}_p%s PARTITION OF {table} FOR VALUES FROM (%L) TO (%L);',
                                   to_char(start, '{suffix}'), start, start + interval '1 {unit}')
                     FROM generate_series(-{first}, {last}) n, LATERAL (SELECT date_trunc('{unit}', now()) + n * interval '1 {unit}') s (start)"
                ))
                .await;
            for statements in statements.chunks(200) {
                client.run(&statements.concat()).await;
            }
        }
    }

    pub fn specs(&self) -> Vec<FamilySpec> {
        let retention = Period::days(self.days_kept()).unwrap();
        self.tables
            .iter()
            .map(|table| {
                FamilySpec::new(table, format!("public.{table}"), self.interval, retention)
                    .premake(self.ahead)
                    .retire(true)
            })
            .collect()
    }

    /// `more` is added to each family.
    pub fn config(&self, more: &str) -> NamedTempFile {
        let (interval, days, ahead) = (self.interval, self.days_kept(), self.ahead);
        let mut config = String::new();
        for table in &self.tables {
            let keys = format!(
                "interval = \"{interval}\"\nretention = \"{days} days\"\npremake = {ahead}\nretire = true\nbrake = false"
            );
            writeln!(config, "[families.{table}]\ntable = \"public.{table}\"\n{keys}\n{more}").unwrap();
        }
        file(".toml", &config)
    }

    pub async fn assert_done(&self, db: &TestDb) {
        self.check_done(db).await.unwrap();
    }

    /// Fails unless each table has exactly the wanted partitions, and no detached one is left.
    pub async fn check_done(&self, db: &TestDb) -> Result<()> {
        let (unit, kept, ahead) = (self.interval, self.kept, self.ahead);
        let client = db.connect().await;
        let wanted: Vec<String> = client
            .column(&format!(
                "SELECT format('FOR VALUES FROM (%L) TO (%L)', start, start + interval '1 {unit}')
                 FROM generate_series(-{kept}, {ahead}) n, LATERAL (SELECT date_trunc('{unit}', now()) + n * interval '1 {unit}') s (start)"
            ))
            .await;
        for table in &self.tables {
            let found = format!(
                "SELECT pg_get_expr(relpartbound, 0) FROM pg_inherits JOIN pg_class ON oid = inhrelid
                 WHERE inhparent = '{table}'::regclass AND NOT inhdetachpending AND pg_get_expr(relpartbound, 0) <> 'DEFAULT' ORDER BY 1"
            );
            let found: Vec<String> = client.column(&found).await;
            ensure!(found == wanted, "{table} has {found:?}");
        }
        let loose = "SELECT relname::text FROM pg_class
                     WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND NOT relispartition AND relname ~ '[0-9]'";
        let loose: Vec<String> = client.column(loose).await;
        ensure!(loose.is_empty(), "{loose:?} are left");
        Ok(())
    }
}

fn file(suffix: &str, contents: &str) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(suffix).unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

/// The `pgretire` command with this database and config.
pub fn command(db: &TestDb, config: &NamedTempFile, arguments: &[&str]) -> Command {
    let mut command = Command::from(pgretire());
    command.env("DATABASE_URL", db.url()).arg("--config").arg(config.path()).args(arguments).kill_on_drop(true);
    command
}

pub async fn succeed(command: &mut Command) -> Result<()> {
    let output = command.stdin(Stdio::null()).output().await.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{command:?}: {stdout}{stderr}");
    Ok(())
}

/// A tool that is ready for its job.
pub enum Ready {
    /// A whole process for each pass, and the config file that it reads.
    Process { command: Box<Command>, _config: NamedTempFile },
    /// An open connection, as its background worker has.
    Partman(Client),
}

impl Ready {
    pub async fn pass(&mut self) {
        self.try_pass().await.unwrap();
    }

    pub async fn try_pass(&mut self) -> Result<()> {
        match self {
            Self::Process { command, .. } => succeed(command).await,
            Self::Partman(client) => {
                Ok(client.batch_execute("SELECT partman.run_maintenance(p_analyze := false)").await?)
            }
        }
    }
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Pgretire, Self::Partman, Self::Partsmith];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pgretire => "pgretire",
            Self::Partman => "pg_partman",
            Self::Partsmith => "pg-partsmith",
        }
    }

    pub async fn set_up(self, db: &TestDb, job: &Job) -> Ready {
        match self {
            Self::Pgretire => run_once(db, job.config(""), &db.url()).await,
            Self::Partman => Ready::Partman(partman(db, job).await),
            Self::Partsmith => partsmith(db, job),
        }
    }
}

/// `pgretire run --once`, which reaches the database at `url`.
pub async fn run_once(db: &TestDb, config: NamedTempFile, url: &str) -> Ready {
    Schema::engine().migrate(&db.pool()).await.unwrap();
    let mut command = command(db, &config, &["run", "--once"]);
    command.env("DATABASE_URL", url);
    Ready::Process { command: Box::new(command), _config: config }
}

/// Configured directly, since `create_parent` would add a DEFAULT partition to every shape.
async fn partman(db: &TestDb, job: &Job) -> Client {
    let client = db.superuser().await;
    client.run("CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman").await;
    let (unit, suffix, days, ahead) = (job.interval, job.partman_suffix(), job.days_kept(), job.ahead);
    // It rounds the time from now to its newest partition, and so would make one more late in an interval.
    let gone =
        format!("extract(epoch FROM now() - date_trunc('{unit}', now())) / extract(epoch FROM interval '1 {unit}')");
    for table in &job.tables {
        client
            .run(&format!(
                "CREATE TABLE partman.template_{table} (LIKE {table});
                 INSERT INTO partman.part_config (parent_table, control, partition_type, partition_interval, datetime_string, premake,
                     retention, retention_keep_table, infinite_time_partitions, jobmon, template_table)
                 VALUES ('public.{table}', 'at', 'native', '1 {unit}', '{suffix}', round({ahead} - {gone}),
                     '{days} days', false, true, false, 'partman.template_{table}')"
            ))
            .await;
    }
    // For `pg_dump`, which runs as the tables' owner.
    client.run("GRANT USAGE ON SCHEMA partman TO PUBLIC; GRANT SELECT ON ALL TABLES IN SCHEMA partman TO PUBLIC").await;
    client
}

fn partsmith(db: &TestDb, job: &Job) -> Ready {
    let lifecycle = json!({
        "creation": { "kind": "create_ahead", "count": job.ahead + 1 },
        "retention": { "kind": "keep_newest", "count": job.kept + 1 },
        "drop": { "kind": "drop_after", "grace": 0 },
    });
    let table = |name| json!({ "schema_name": "public", "table_name": name, "partition_column": "at", "granularity": job.interval, "lifecycle": lifecycle });
    let config = file(".json", &json!({ "tables": job.tables.iter().map(table).collect::<Vec<_>>() }).to_string());
    let mut command = Command::from(without_pg_environment(std::process::Command::new("pg-partsmith")));
    // It does not decode a socket's folder in the place of the host.
    let (name, server) = (db.name(), db.server());
    let url = format!("postgresql://{name}@/{name}?host={}&port={}", server.dir().display(), server.port());
    command.env("PG_PARTSMITH_DSN", url).args(["apply", "--allow-destructive", "--config"]).arg(config.path());
    Ready::Process { command: Box::new(command), _config: config }
}
