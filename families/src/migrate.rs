//! Installing the families' schema.

use deadpool_postgres::Pool;
use pgretire::{Error, Problem, Result, Schema};
use tokio_postgres::Client;

use crate::Batches;
use crate::indexes::{self, Columns};

const TABLES: &str = include_str!("../migrations/V1/tables.sql");
const CHECKS: &str = include_str!("../migrations/V1/checks.sql");
const WRITERS: &str = include_str!("../migrations/V1/writers.sql");
const READERS: &str = include_str!("../migrations/V1/readers.sql");
const SWEEPS: &str = include_str!("../migrations/V1/sweeps.sql");

/// The columns that the rules read.
const VIEWS: [(&str, &[&str]); 2] = [
    ("files", &["id", "created_at", "deleted_at"]),
    (
        "batches",
        &["id", "file_id", "created_at", "counts_frozen_at", "deleted_at", "archive_bucket", "retention_expired_at"],
    ),
];

/// What [`Batches::migrate`] did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MigrationReport {
    /// The migrations that ran: none if the schema was current.
    pub applied: Vec<String>,
    /// The indexes that were built, because they were missing or invalid.
    pub built: Vec<String>,
    /// The indexes that the service has to build itself.
    pub notices: Vec<Problem>,
}

impl Batches {
    /// Installs or upgrades the schema, safely from any number of replicas. Then it builds the guards'
    /// indexes that are missing or invalid, without blocking writers.
    ///
    /// The engine's own schema is separate: see [`Schema::engine`]. A service with its own tables
    /// creates its two views first.
    pub async fn migrate(&self, pool: &Pool) -> Result<MigrationReport> {
        if self.config.own_tables.is_some() {
            self.require_views(&**pool.get().await?).await?;
        }
        let migrated = self.schema().migrate(pool).await?;
        let mut report = MigrationReport { applied: migrated.applied.clone(), ..MigrationReport::default() };
        indexes::ensure(self, migrated.connection(), &mut report).await?;
        Ok(report)
    }

    /// The SQL that takes the schema from version `installed` (0 for none) to this release. It builds
    /// no index on a service's own tables.
    pub fn sql(&self, installed: i32) -> String {
        self.schema().sql(installed)
    }

    /// Fails, naming the command to run, unless the installed version is this release's.
    pub async fn require(&self, db: &Client) -> Result<()> {
        self.schema().require(db).await
    }

    fn schema(&self) -> Schema {
        let first = match self.config.own_tables {
            Some(_) => ("V1__checks", self.names.place(CHECKS)),
            None => ("V1__batches", self.names.place(&[TABLES, CHECKS, WRITERS, READERS, SWEEPS].join("\n"))),
        };
        Schema::new(self.names.schema.clone(), &[first]).expect("the migrations are named well")
    }

    async fn require_views(&self, db: &Client) -> Result<()> {
        for (name, needed) in VIEWS {
            let view = self.names.table(name);
            let columns = Columns::of(db, &view).await?;
            let Some(absent) = needed.iter().find(|column| !columns.has(column)) else { continue };
            let found = if columns.is_empty() { "does not exist".to_owned() } else { format!("lacks {absent}") };
            let remedy = format!("create it as a view of the service's table, with the columns {}", needed.join(", "));
            return Err(Error::Refused(Problem::new(format!("{} {found}", view.label()), remedy)));
        }
        Ok(())
    }
}
