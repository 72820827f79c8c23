//! Installing and upgrading a schema, safely from any number of replicas.

use std::fmt::Write;
use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Pool};
use postgres_protocol::escape::escape_literal;
use refinery::{Migration, Runner};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::{Error, Ident, Result, connection};

const ENGINE_MIGRATIONS: &[(&str, &str)] = &[
    ("V1__registry", include_str!("../migrations/V1__registry.sql")),
    ("V2__sweeps", include_str!("../migrations/V2__sweeps.sql")),
];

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
    db: ClientWrapper,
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

    /// Creates the schema if need be and applies the migrations that it lacks.
    pub async fn migrate(&self, pool: &Pool) -> Result<Migrated> {
        let mut db = connection::open(pool).await?;
        // Polled, because a waiting statement holds a snapshot, and another replica's concurrent
        // index build would wait for that in turn.
        while !db.query_typed_one(sql!("migration_try_lock"), &[]).await?.get::<_, bool>(0) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        match self.require(&db).await {
            Ok(()) | Err(Error::NotMigrated { .. }) => {}
            Err(error) => return Err(error),
        }
        db.batch_execute(&self.create_schema()).await?;
        let mut runner = Runner::new(&self.migrations);
        let report =
            runner.set_migration_table_name(self.history()).run_async(&mut *db).await.map_err(migration_error)?;
        Ok(Migrated { applied: report.applied_migrations().iter().map(ToString::to_string).collect(), db })
    }

    /// The SQL that takes the schema from version `installed` (0 for none) to this release, for a
    /// host's own migration tool. It records the versions as [`migrate`](Self::migrate) does.
    pub fn sql(&self, installed: i32) -> String {
        let history = self.history();
        let mut script = format!(
            "{};\nCREATE TABLE IF NOT EXISTS {history} (\n    \
             version integer PRIMARY KEY, name varchar(255), applied_on varchar(255), checksum varchar(255)\n);\n",
            self.create_schema()
        );
        for migration in self.migrations.iter().filter(|migration| migration.version() > installed) {
            let (version, name, checksum) = (migration.version(), migration.name(), migration.checksum());
            let applied_on = r#"to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#;
            let _ = write!(
                script,
                "\n-- {migration}\n{}\nINSERT INTO {history} VALUES\n    ({version}, '{name}', {applied_on}, '{checksum}');\n",
                migration.sql().unwrap_or_default()
            );
        }
        script
    }

    /// Fails, naming the command to run, unless the installed version is this release's.
    pub async fn require(&self, db: &Client) -> Result<()> {
        let history = self.history();
        let exists = db.query_typed_one("SELECT to_regclass($1) IS NOT NULL", &[(&history, Type::TEXT)]).await?;
        if !exists.get::<_, bool>(0) {
            return self.expect_version(0);
        }
        let newest = db.query_typed_one(&format!("SELECT coalesce(max(version), 0) FROM {history}"), &[]).await?;
        self.expect_version(newest.get(0))
    }

    pub(crate) fn expect_version(&self, found: i32) -> Result<()> {
        let needed = self.migrations.last().map_or(0, Migration::version);
        let schema = self.name.to_string();
        match found.cmp(&needed) {
            std::cmp::Ordering::Less => Err(Error::NotMigrated { schema, found, needed }),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(Error::SchemaTooNew { schema, found, needed }),
        }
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

fn migration_error(error: refinery::Error) -> Error {
    let driver = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<tokio_postgres::Error>());
    match (error.kind(), driver.and_then(tokio_postgres::Error::as_db_error)) {
        (refinery::error::Kind::Connection(step, _), Some(server)) => {
            Error::Failed(format!("{step}: {}", server.message()))
        }
        _ => Error::Failed(error.to_string()),
    }
}
