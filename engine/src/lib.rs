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

mod admit;
mod calendar;
mod connection;
mod ddl;
mod engine;
mod error;
mod guard;
mod moment;
mod names;
mod observed;
mod operator;
mod outbox;
mod outcome;
mod pace;
mod period;
mod polite;
mod report;
mod run;
mod schema;
mod session;
mod spec;
mod steps;
mod survey;
mod sweep;
mod table;
mod telemetry;
mod visit;

pub use admit::{AdmitError, BucketState, admit, keep_until, try_admit};
pub use async_trait::async_trait;
pub use engine::Engine;
pub use error::{BoxError, ConfigError, DatabaseError, Error, Problem, Result};
pub use guard::{Bucket, Completion, Guard, SqlGuard, Unfinished, Verdict};
pub use moment::{Bounds, Clock, Moment};
pub use names::{Ident, TableName, printable};
#[cfg(feature = "object-store")]
pub use outbox::DeleteObjects;
pub use outbox::{Handler, Item, Queue, enqueue, requeue};
pub use outcome::{Event, Failure, Held, Outcome, Step, Summary, Tick, Wait};
pub use period::{Grace, Period};
pub use report::{
    BucketRecord, BucketStatus, FamilyStatus, Finding, FindingKind, Hold, Placed, Prospect, Shortened, Status,
    Tolerance,
};
pub use schema::{Migrated, Schema};
pub use spec::{FamilySpec, Interval, Key, Settings};
pub use sweep::{
    Backlog, Cadence, Counted, DeclaredSweep, Pass, Sweep, SweepRules, SweepSettings, SweepTally, Sweeper, Swept, Walk,
};
