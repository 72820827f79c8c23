//! Deletes expired PostgreSQL data by dropping whole time partitions: never early, never in the
//! application's way, never silently stuck.
//!
//! Describe each partitioned table with a [`FamilySpec`], and run an [`Engine`] beside your own work.
//! Writers that make old data matter again call [`admit`] first. Row work that cannot wait for a
//! drop belongs to a [`Sweeper`].
//!
//! ```no_run
//! use pgretire::{Engine, FamilySpec, Interval, Schema, Settings, Unfinished};
//!
//! async fn retain(pool: deadpool_postgres::Pool, shutdown: impl Future<Output = ()>) -> Result<(), pgretire::BoxError> {
//!     let events = FamilySpec::new("events", "public.events", Interval::Week, "30 days".parse()?)
//!         .guard(Unfinished::new("state <> 'done'"))
//!         .retire(true);
//!     Schema::engine().migrate(&pool).await?;
//!     Ok(Engine::new(pool, vec![events], Settings::default())?.run(shutdown).await?)
//! }
//! ```
//!
//! The library spawns no task, reads no environment, installs no subscriber, recorder or signal
//! handler, and migrates only when asked.

/// The text of a statement in `sql/`.
macro_rules! sql {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/", $name, ".sql"))
    };
}

/// Sends the first statement of each future in one round trip, in order. Binds their results, or
/// returns the first error.
macro_rules! pipeline {
    ($($name:ident = $future:expr),+ $(,)?) => {
        let ($($name,)+) = futures_util::join!($($future),+);
        $(let $name = $name?;)+
    };
}

// Each module uses only those above it.
mod model;

mod telemetry;

mod db;

mod catalog;

mod registry;

mod provision;

mod retire;

mod schedule;

mod operator;
mod outbox;
mod sweep;

pub use async_trait::async_trait;
pub use db::wait_for_database;
pub use model::conversion::{Conversion, ConversionStep, ConvertOptions};
pub use model::{
    Approval, Bounds, BoxError, Bucket, BucketRecord, BucketState, BucketStatus, Clock, Completion, ConfigError,
    DatabaseError, Error, Event, ExportRecord, ExportSource, Exporter, Failure, FamilyOverview, FamilySpec,
    FamilyStatus, Fate, Finding, FindingKind, FoundTable, Grace, Guard, Held, HistoryEntry, Hold, Ident, Interval, Key,
    KeyExpressions, Moment, OtherFamily, Outcome, Overview, PartitionName, Period, Placed, Problem, Proposal,
    ProposedFamily, ProposedSettings, Prospect, Result, Rule, Settings, Shortened, Stake, Status, Step, Summary,
    TableName, TablePattern, Tables, Tick, Tolerance, Verdict, Verified, Wait, printable,
};
#[cfg(feature = "object-store")]
pub use outbox::DeleteObjects;
pub use outbox::{Handler, Item, Queue, enqueue, requeue};
pub use registry::{AdmitError, Migrated, Schema, admit, database_id, keep_until, try_admit};
pub use retire::{SqlGuard, Unfinished};
pub use schedule::Engine;
pub use sweep::{
    Backlog, Cadence, Counted, DeclaredSweep, Pass, Sweep, SweepBacklog, SweepRules, SweepSettings, SweepTally,
    Sweeper, Swept, Walk,
};
pub use {deadpool_postgres, time, tokio_postgres};
