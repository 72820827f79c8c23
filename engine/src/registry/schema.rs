//! Installing and upgrading a schema, safely from any number of replicas.

use std::time::Duration;

use deadpool_postgres::Pool;
use futures_util::TryFutureExt;
use postgres_protocol::escape::escape_literal;
use refinery::{Migration, Runner, Target};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use crate::db::{Commit, Connection, LockBudget, LockOptions, Session, Stop, with_lock_budget};
use crate::model::{Error, Ident, Problem, Result, Step};

const ENGINE_MIGRATIONS: &[(&str, &str)] = &[
    ("V1__registry", include_str!("../../migrations/V1__registry.sql")),
    ("V2__sweeps", include_str!("../../migrations/V2__sweeps.sql")),
    ("V3__admit", include_str!("../../migrations/V3__admit.sql")),
    ("V4__seal", include_str!("../../migrations/V4__seal.sql")),
    ("V5__history", include_str!("../../migrations/V5__history.sql")),
    ("V6__exports", include_str!("../../migrations/V6__exports.sql")),
];

/// A migration must get through, so on a busy table its stall budget may grow this far.
const MIGRATION: LockOptions = LockOptions {
    step: Step::Migrate,
    commit: Commit::Durable,
    max_stall: Duration::from_secs(10),
    urgent: false,
    first_patience: Duration::from_secs(1),
    deadline: None,
    shared: false,
};

/// A PostgreSQL schema and the migrations that build it.
#[derive(Clone, Debug)]
pub struct Schema {
    name: Ident,
    migrations: Vec<Migration>,
}

/// A finished migration. Other replicas wait to migrate until this is dropped.
#[derive(Debug)]
pub struct Migrated {
    /// The names of the migrations that ran: none if the schema was current.
    pub applied: Vec<String>,
    db: Connection,
}

impl Migrated {
    /// The connection that holds the lock, for work that cannot run inside a migration's
    /// transaction, such as `CREATE INDEX CONCURRENTLY`.
    pub fn connection(&self) -> &Client {
        &self.db
    }
}

impl Schema {
    /// The engine's own schema, `pgretire`.
    pub fn engine() -> Self {
        Self::new(Ident::new("pgretire"), ENGINE_MIGRATIONS).expect("the engine's migrations are named well")
    }

    /// A family's schema, from pairs of a name such as `V1__tables` and its SQL, oldest first.
    pub fn new(name: Ident, migrations: &[(&str, impl AsRef<str>)]) -> Result<Self> {
        let parsed = migrations.iter().map(|(name, sql)| Migration::unapplied(name, sql.as_ref()));
        Ok(Self { name, migrations: parsed.collect::<Result<_, _>>().map_err(migration_error)? })
    }

    /// Creates the schema if need be and applies the migrations that it lacks. It steps aside for
    /// the application as the engine does, and waits for as long as other transactions are in its way.
    pub async fn migrate(&self, pool: &Pool) -> Result<Migrated> {
        let mut session = Session::open_with(pool, "").await?;
        // Polled, because a waiting statement holds a snapshot, and another replica's concurrent
        // index build would wait for that in turn.
        while !session.row(sql!("migration_try_lock"), &[]).await?.get::<_, bool>(0) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let installed = match self.require(&session).await {
            Ok(()) => self.version(),
            Err(Error::NotMigrated { found, .. }) => found,
            Err(error) => return Err(error),
        };
        session.run(&self.create_schema()).await?;
        // Applies nothing: it refuses a history whose checksums are not those of these migrations.
        let mut runner = Runner::new(&self.migrations).set_target(Target::Version(installed));
        runner
            .set_migration_table_name(self.history())
            .run_async(&mut **session.worker)
            .await
            .map_err(migration_error)?;
        let mut applied = Vec::new();
        for migration in self.after(installed) {
            self.apply(&session, migration).await?;
            applied.push(migration.to_string());
        }
        Ok(Migrated { applied, db: session.worker })
    }

    async fn apply(&self, session: &Session, migration: &Migration) -> Result<()> {
        let (script, mut budget, mut reported) = (self.script(migration), LockBudget::default(), None);
        loop {
            match with_lock_budget(session, MIGRATION, &mut budget, session.commit(&script).err_into()).await {
                Err(Stop::Waiting(blockers)) => {
                    let wait = blockers.describe(session).await;
                    if reported.replace(wait.pids.clone()) != reported {
                        tracing::info!("{migration}: {wait}");
                    }
                    tokio::time::sleep(blockers.pause()).await;
                }
                Err(Stop::Failed(error)) => return Err(Error::Failed(format!("migration {migration}: {error}"))),
                _ => return Ok(()),
            }
        }
    }

    /// The SQL that takes the schema from version `installed` (0 for none) to this release, for a
    /// host's own migration tool. It records the versions as [`migrate`](Self::migrate) does.
    pub fn sql(&self, installed: i32) -> String {
        let start = format!(
            "{};\nCREATE TABLE IF NOT EXISTS {} (\n    \
             version integer PRIMARY KEY, name varchar(255), applied_on varchar(255), checksum varchar(255)\n);\n",
            self.create_schema(),
            self.history()
        );
        self.after(installed).fold(start, |sql, migration| sql + &self.script(migration))
    }

    fn after(&self, installed: i32) -> impl Iterator<Item = &Migration> {
        self.migrations.iter().filter(move |migration| migration.version() > installed)
    }

    /// One migration, and its row in the history.
    fn script(&self, migration: &Migration) -> String {
        let (version, name, checksum) = (migration.version(), migration.name(), migration.checksum());
        let applied_on = r#"to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#;
        format!(
            "\n-- {migration}\n{}\n;\nINSERT INTO {} VALUES\n    ({version}, '{name}', {applied_on}, '{checksum}');\n",
            migration.sql().unwrap_or_default(),
            self.history()
        )
    }

    /// Fails, naming the command to run, unless the installed version is this release's.
    pub async fn require(&self, db: &Client) -> Result<()> {
        let history = self.history();
        let names = [(&history as _, Type::TEXT), (&self.name.to_string() as _, Type::TEXT)];
        let schema = db.query_typed_one(sql!("schema_describe"), &names).await?;
        expect_loaded(&schema)?;
        if !schema.get::<_, bool>("exists") {
            return expect_version(&self.name, 0, self.version());
        }
        let newest = db.query_typed_one(&format!("SELECT coalesce(max(version), 0) FROM {history}"), &[]).await?;
        expect_version(&self.name, newest.get(0), self.version())
    }

    fn version(&self) -> i32 {
        self.migrations.last().map_or(0, Migration::version)
    }

    fn history(&self) -> String {
        format!("{}.pgretire_migrations", self.name)
    }

    /// `IF NOT EXISTS` would ask for the right to create schemas even when this one is there.
    fn create_schema(&self) -> String {
        let exists = format!("to_regnamespace({})", escape_literal(&self.name.to_string()).trim_start());
        let body = format!("BEGIN IF {exists} IS NULL THEN CREATE SCHEMA {}; END IF; END", self.name);
        format!("DO {}", escape_literal(&body).trim_start())
    }
}

/// Refuses a registry that is not this release's, or not whole, by the columns `version` and `loaded`.
pub(super) fn expect_registry(row: &Row) -> Result<()> {
    expect_loaded(row)?;
    expect_version(&Ident::new("pgretire"), row.get("version"), ENGINE_MIGRATIONS.len() as i32)
}

fn expect_loaded(row: &Row) -> Result<()> {
    let problem = Problem::new(
        "a dump is still being loaded into this database",
        "if every row and key is there, run `REFRESH MATERIALIZED VIEW pgretire.dump_loaded`",
    );
    if row.get("loaded") { Ok(()) } else { Err(Error::Failed(problem.to_string())) }
}

fn expect_version(schema: &Ident, found: i32, needed: i32) -> Result<()> {
    match found.cmp(&needed) {
        std::cmp::Ordering::Less => Err(Error::NotMigrated { schema: schema.to_string(), found, needed }),
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Greater => Err(Error::SchemaTooNew { schema: schema.to_string(), found, needed }),
    }
}

fn migration_error(error: refinery::Error) -> Error {
    let driver = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<tokio_postgres::Error>());
    match (error.kind(), driver.and_then(tokio_postgres::Error::as_db_error)) {
        (refinery::error::Kind::Connection(step, _), Some(server)) => {
            Error::Failed(format!("{step}: {}", server.message()))
        }
        _ => Error::Failed(error.to_string()),
    }
}
