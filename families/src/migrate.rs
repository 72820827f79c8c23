//! Installing the families' schema.

use deadpool_postgres::Pool;
use pgretire::{Error, Problem, Result, Schema};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::Batches;
use crate::indexes::{self, Columns};

/// Parts of a migration, joined by line breaks.
macro_rules! parts {
    ($version:literal: $($part:literal),+) => {
        [$(include_str!(concat!("../migrations/", $version, "/", $part, ".sql"))),+].join("\n")
    };
}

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
    /// Installs or upgrades the schema, safely from any number of replicas. Then it
    /// [stores the settings](Self::store_settings), and builds the indexes that are missing or invalid,
    /// without blocking writers.
    ///
    /// The engine's own schema is separate: see [`Schema::engine`]. A service with its own tables
    /// creates its two views first.
    pub async fn migrate(&self, pool: &Pool) -> Result<MigrationReport> {
        if self.config.own_tables.is_some() {
            self.require_views(&**pool.get().await?).await?;
        }
        let migrated = self.schema().migrate(pool).await?;
        let mut report = MigrationReport { applied: migrated.applied.clone(), ..MigrationReport::default() };
        migrated.connection().batch_execute(&self.settings_statement(true)).await?;
        indexes::ensure(self, migrated.connection(), &mut report).await?;
        Ok(report)
    }

    /// The SQL that takes the schema from version `installed` (0 for none) to this release, and stores
    /// the settings. It builds no index on a service's own tables, or on a table that has rows.
    pub fn sql(&self, installed: i32) -> String {
        format!("{}\n{};\n", self.schema().sql(installed), self.settings_statement(true))
    }

    /// Stores the maximum expiry, the flags and `erase_after` in the database, where they bind every
    /// caller. Only [`migrate`](Self::migrate) lowers `erase_after`. On a standby it does nothing.
    pub async fn store_settings(&self, db: &Client) -> Result<()> {
        Ok(db.batch_execute(&self.settings_statement(false)).await?)
    }

    /// Says so if the settings in force are not these.
    pub async fn compare_settings(&self, db: &Client) -> Result<Option<Problem>> {
        let config = &self.config;
        let given = [
            (&config.max_expiry_seconds as _, Type::INT8),
            (&config.retires() as _, Type::BOOL),
            (&config.erase_after.as_secs_f64() as _, Type::FLOAT8),
        ];
        let stored = db.query_typed_opt(&self.names.place(sql!("settings_compare")), &given).await?;
        let remedy = "give every replica the same config, and run `pgretire migrate`";
        Ok(stored
            .map(|row| Problem::new(format!("the database has other settings: {}", row.get::<_, &str>(0)), remedy)))
    }

    /// Fails, naming the command to run, unless the installed version is this release's.
    pub async fn require(&self, db: &Client) -> Result<()> {
        self.schema().require(db).await
    }

    fn settings_statement(&self, may_shorten: bool) -> String {
        let (config, (archive, templates)) = (&self.config, self.partitioned_tables());
        format!(
            "SELECT {}.store_settings({}, {}, {}, {}, {}, {}, {may_shorten})",
            self.names.schema,
            config.max_expiry_seconds,
            config.retires(),
            config.erase_after.as_secs_f64(),
            config.clock.now().is_some(),
            escape_literal(&archive),
            escape_literal(&templates),
        )
    }

    fn schema(&self) -> Schema {
        let migrations = match self.config.own_tables {
            Some(_) => [("V1__checks", parts!("V1": "checks")), ("V2__settings", parts!("V2": "settings", "checks"))],
            None => [
                ("V1__batches", parts!("V1": "tables", "checks", "writers", "readers", "sweeps")),
                (
                    "V2__leases",
                    parts!("V2": "tables", "settings", "checks", "host_columns", "writers", "deletion", "leases", "readers", "sweeps"),
                ),
            ],
        };
        let migrations = migrations.map(|(name, sql)| (name, self.names.place(&sql)));
        Schema::new(self.names.schema.clone(), &migrations).expect("the migrations are named well")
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
