//! What the engine asks of a store for exports.

use std::fmt;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio_postgres::Client;

use super::{Bucket, Ident, Moment, Result, printable};

/// Keeps a copy of each bucket before it is dropped. The crate `pgretire-export` has one that writes Parquet.
///
/// The engine decides when an export is written, whether it still matches its table, and when it is deleted.
/// An error keeps the bucket, and its text is shown to operators. Every call must end by itself, also if the
/// store is silent.
#[async_trait]
pub trait Exporter: Send + Sync {
    /// Names the store, without credentials. The registry records it as one of the family's rules.
    fn location(&self) -> &str;

    /// Fails, within seconds, if the store cannot be used. No bucket is sealed while it does.
    async fn probe(&self) -> Result<()>;

    /// Where in the store the export will be. No other export has the same `source.id`.
    fn key(&self, source: &ExportSource) -> String;

    /// Copies the rows of `source.bucket.table`. It runs in a read-only REPEATABLE READ transaction with
    /// `row_security = off`, and is dropped if the application queues behind it.
    ///
    /// The future that it returns runs with nothing locked. It reads the copy back and commits it.
    async fn write(&self, db: &Client, source: &ExportSource) -> Result<BoxFuture<'static, Result<Verified>>>;

    /// A text that stays the same for as long as the export's files do, or `None` if it has none. It takes a few seconds at most.
    /// It fails if this is plainly not the store that took the export, as when a disk is not mounted.
    async fn stamp(&self, key: &str) -> Result<Option<String>>;

    /// Deletes an export, or as much of one as there is.
    async fn delete(&self, key: &str) -> Result<()>;
}

/// What is to be exported.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportSource {
    /// Hexadecimal digits that tell this export from every other.
    pub id: String,
    /// The name of the database.
    pub database: String,
    /// Its [`database_id`](crate::database_id).
    pub database_id: String,
    /// The family's name.
    pub family: String,
    /// The bucket, which is sealed.
    pub bucket: Bucket,
    /// The partition key, unless that is an expression.
    pub column: Option<Ident>,
    /// The zone that a `date` or `timestamp` key is in.
    pub time_zone: String,
    /// The engine's clock.
    pub now: Moment,
}

/// An export that was read back, and matched.
#[derive(Clone, Debug)]
pub struct Verified {
    /// How many rows it holds.
    pub rows: i64,
    /// The size of its files.
    pub bytes: i64,
    /// The [`stamp`](Exporter::stamp) of the files that were read.
    pub stamp: String,
}

/// A verified export, as the registry has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ExportRecord {
    /// The store, and the export's folder in it.
    pub location: String,
    /// How many rows it holds.
    pub rows: i64,
    /// The size of its files.
    pub bytes: i64,
    /// Until when it is promised.
    pub keep_until: Moment,
}

impl fmt::Display for ExportRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} row{} in {}", self.rows, if self.rows == 1 { "" } else { "s" }, printable(&self.location))
    }
}
