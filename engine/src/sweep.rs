//! Row work that cannot wait for a drop: what a kind of it provides, and what it is given.

mod backlog;
mod declared;
mod page_limit;
mod pass;
mod progress;
mod savepoint;
mod scheduler;
mod settings;
mod sweeper;
mod transaction;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::ClientWrapper;
use futures_util::FutureExt;
use time::OffsetDateTime;
use tokio_postgres::Row;

pub use backlog::{Backlog, Counted};
pub use declared::{DeclaredSweep, SweepBacklog};
pub use pass::{Pass, SweepTally};
pub use settings::SweepSettings;
pub(crate) use sweeper::IDLE_MARGIN;
pub use sweeper::Sweeper;

use crate::model::{BoxError, ConfigError, Error, within};

/// One kind of row work. The [`Sweeper`] walks its keys a page at a time.
///
/// Each turn is one READ COMMITTED transaction that reads a page, processes it and stores the
/// cursor. One replica at a time has a turn of a kind. The session has `row_security = off`, the
/// time-outs of [`SweepSettings`], ISO dates and the UTC time zone, so a key survives being text.
/// No method may end the transaction.
#[async_trait]
pub trait Sweep: Send + Sync {
    /// The name in logs, metrics and `status`, and under which the cursor is stored.
    fn name(&self) -> &str;

    /// When and how this kind runs.
    fn rules(&self) -> SweepRules;

    /// Returns the first `walk.limit` keys after `walk.after`, in index order. Fewer end the walk.
    ///
    /// Return every key examined, whether or not it needs work. Any of them may come back as
    /// `walk.after`, so a key must hold all the columns of a unique order.
    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError>;

    /// Does a bounded amount of work on these keys, of which there is at least one, checking again
    /// that each needs it.
    ///
    /// An error or a panic rolls the work back. The sweeper then offers fewer keys until it has the one that
    /// fails, which backs off and is later offered alone. [`Error::Refused`], [`Error::Config`] and
    /// errors that no row causes, such as a missing privilege, fail the whole kind instead.
    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError>;

    /// Counts the work that is waiting at `now`, in a read-only transaction.
    async fn backlog(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<Counted, BoxError>;

    /// Refuses a kind that could never run. It is called read-only, also before `migrate`, and
    /// before the first work of each pass.
    async fn validate(&self, _db: &ClientWrapper) -> Result<(), Error> {
        Ok(())
    }

    /// Describes the keys, if they can change. When this does, the walk starts afresh.
    async fn key_format(&self, _db: &ClientWrapper) -> Result<String, Error> {
        Ok(String::new())
    }

    /// While a family with [companions](crate::FamilySpec::companion) is under a hold, work that changes any of its
    /// tables is rolled back. These are exceptions, spelled as in SQL: the kind updates them, leaving held rows
    /// alone by itself, and deletes nothing from them.
    fn updated_tables(&self) -> Vec<String> {
        Vec::new()
    }

    /// The other exceptions: it deletes from these, and counts each such row in [`rows`](Swept#structfield.rows).
    fn emptied_tables(&self) -> Vec<String> {
        Vec::new()
    }

    /// Checks what can be checked without a database. [`Sweeper::new`] calls it.
    fn check(&self) -> Result<(), ConfigError> {
        Ok(())
    }
}

/// When and how a kind runs. For example, `SweepRules::default().enabled(true).page_size(100)`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SweepRules {
    /// While this is off the kind is only counted. Default: off.
    pub enabled: bool,
    /// When a new walk starts. Default: [`Cadence::Usual`].
    pub cadence: Cadence,
    /// The most keys in one transaction, if that is fewer than [`SweepSettings::page_size`].
    pub page_size: Option<u32>,
    /// Whether the kind destroys data. If so, each turn calls `pgretire.pin_holds()` first, and a
    /// hold on everything stops the kind. Work that updates or deletes rows of a bucket under a hold on
    /// its family is rolled back, and that item waits. Default: true.
    pub destroys: bool,
    /// For a kind that destroys nothing but deletes rows that it has copied. It goes on under any hold, but its
    /// work is rolled back if a trigger changes held rows. Default: false.
    pub moves_rows: bool,
    /// Whether the kind keeps to [`Walk::chunk`]. If so, a time-out shrinks the chunk before any item is
    /// blamed. Default: false.
    pub chunked: bool,
    /// It is a [`DeclaredSweep`].
    pub(crate) declared: bool,
}

impl Default for SweepRules {
    fn default() -> Self {
        Self {
            enabled: false,
            cadence: Cadence::Usual,
            page_size: None,
            destroys: true,
            moves_rows: false,
            chunked: false,
            declared: false,
        }
    }
}

impl SweepRules {
    /// Sets [`enabled`](#structfield.enabled).
    #[must_use]
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Sets [`cadence`](#structfield.cadence).
    #[must_use]
    pub fn cadence(self, cadence: Cadence) -> Self {
        Self { cadence, ..self }
    }

    /// Sets [`page_size`](#structfield.page_size).
    #[must_use]
    pub fn page_size(self, page_size: u32) -> Self {
        Self { page_size: Some(page_size), ..self }
    }

    /// Sets [`destroys`](#structfield.destroys).
    #[must_use]
    pub fn destroys(self, destroys: bool) -> Self {
        Self { destroys, ..self }
    }

    /// Sets [`moves_rows`](#structfield.moves_rows).
    #[must_use]
    pub fn moves_rows(self, moves_rows: bool) -> Self {
        Self { moves_rows, ..self }
    }

    /// Sets [`chunked`](#structfield.chunked).
    #[must_use]
    pub fn chunked(self, chunked: bool) -> Self {
        Self { chunked, ..self }
    }

    fn check(self) -> Result<(), ConfigError> {
        if let Cadence::Every(interval) = self.cadence {
            within("every", interval, Duration::ZERO, Duration::from_secs(3_660 * 86_400))?;
        }
        within("page_size", self.page_size.unwrap_or(1), 1, settings::MAX_PAGE_SIZE)
    }

    fn minds_holds(self) -> bool {
        self.destroys || self.moves_rows
    }

    fn full_page(self, settings: &SweepSettings) -> u32 {
        self.page_size.map_or(settings.page_size, |own| own.min(settings.page_size))
    }
}

/// When a kind starts a new walk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cadence {
    /// After [`SweepSettings::pause`], and at every [`Sweeper::run_once`].
    Usual,
    /// The same, but after a second at most, for a kind whose index holds only waiting work.
    /// [`Sweeper::run_once`] comes back to it for the work that other kinds made.
    Prompt,
    /// This long after the last walk began, also for [`Sweeper::run_once`].
    Every(Duration),
}

/// Where a walk stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Walk {
    /// The last key of the previous page; `None` at the start.
    pub after: Option<String>,
    /// How many keys the page may have.
    pub limit: i64,
    /// How many rows one call of [`Sweep::process`] should change: [`SweepSettings::page_size`], or
    /// fewer after a [`chunked`](SweepRules::chunked) kind has timed out.
    pub chunk: i64,
    /// When the walk began. It survives a restart, so a threshold derived from it is fixed.
    pub started_at: OffsetDateTime,
    /// The sweeper's clock at the start of this turn.
    pub now: OffsetDateTime,
    /// The keys of the page that are backing off, and were not passed to [`Sweep::process`].
    pub skipped: Vec<String>,
    pub(crate) settings: SweepSettings,
}

/// What one call of [`Sweep::process`] did. For example, `Swept::default().done(3).rows(120)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// Items that are finished.
    pub done: u64,
    /// Rows that were deleted, moved or corrected.
    pub rows: u64,
    /// Items that must wait for something, and are met again on the next walk.
    pub waiting: u64,
    /// Items that failed, if the kind keeps track of their back-off itself.
    pub failed: u64,
    /// Why one of those failed.
    pub cause: Option<String>,
    /// An item is partly done. The walk moves on, so that a huge item delays no other, and the next
    /// walk starts without a pause. Set it only after making progress.
    pub more: bool,
    /// Only so many of the keys, at least one, were looked at. The next page starts after them.
    pub reached: Option<usize>,
    /// The keys that a DELETE left in place, or whose work met a retiring bucket.
    pub(crate) undeleted: Vec<String>,
}

impl Swept {
    /// Sets [`done`](#structfield.done).
    #[must_use]
    pub fn done(self, done: u64) -> Self {
        Self { done, ..self }
    }

    /// Sets [`rows`](#structfield.rows).
    #[must_use]
    pub fn rows(self, rows: u64) -> Self {
        Self { rows, ..self }
    }

    /// Sets [`waiting`](#structfield.waiting).
    #[must_use]
    pub fn waiting(self, waiting: u64) -> Self {
        Self { waiting, ..self }
    }

    /// Sets [`failed`](#structfield.failed).
    #[must_use]
    pub fn failed(self, failed: u64) -> Self {
        Self { failed, ..self }
    }

    /// Sets [`cause`](#structfield.cause).
    #[must_use]
    pub fn cause(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }

    /// Sets [`more`](#structfield.more).
    #[must_use]
    pub fn more(self, more: bool) -> Self {
        Self { more, ..self }
    }

    /// Sets [`reached`](#structfield.reached).
    #[must_use]
    pub fn reached(self, reached: usize) -> Self {
        Self { reached: Some(reached), ..self }
    }
}

/// Turns a panic in a host's kind into an error. Its message may quote a row, so it is left out.
async fn catch_panic<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(Error::Failed("the sweep panicked".to_owned())))
}

/// Reads a column that `count` made.
pub(crate) fn count(row: &Row, column: &str) -> u64 {
    row.get::<_, i64>(column).unsigned_abs()
}
