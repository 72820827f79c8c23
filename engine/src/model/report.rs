//! What the operator's calls return.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::{
    Bounds, BucketState, ExportRecord, Fate, Held, Interval, Moment, Period, Problem, Rule, TableName, printable,
};

/// Every family as it stands, and what a run would do now.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The engine's clock.
    pub now: Moment,
    /// Whether the `pgretire` schema is installed. Only a plan can do without.
    pub migrated: bool,
    /// By how many hours the database's clock is ahead of this host's, if they are more than one apart.
    pub clock_skew: Option<i64>,
    /// Whether the server is a standby.
    pub standby: bool,
    /// The families, in the order in which the engine was given them.
    pub families: Vec<FamilyStatus>,
    /// The legal holds, oldest first.
    pub holds: Vec<Hold>,
}

/// One family as it stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FamilyStatus {
    /// Its name.
    pub name: String,
    /// Its table, as the spec spells it.
    pub table: String,
    /// The width of new buckets. `None` if it creates none.
    pub interval: Option<Interval>,
    /// How long a bucket stays after its upper bound. `None` is for ever.
    pub retention: Option<Period>,
    /// The enable flag.
    pub retire: bool,
    /// The store that buckets are exported to before they are dropped.
    pub export: Option<String>,
    /// How long an export stays after its bucket's upper bound. `None` is for ever.
    pub export_retention: Option<Period>,
    /// How many verified exports the registry has.
    pub exports: usize,
    /// Their size.
    pub exported_bytes: i64,
    /// Why a run could not use the store. Only a plan asks.
    pub cannot_export: Option<String>,
    /// Since when the oldest export that no hold keeps is past its date.
    #[serde(skip)]
    pub(crate) export_expired_at: Option<Moment>,
    /// The rules in force: those that the registry holds, and this engine's own.
    pub rules: Vec<Rule>,
    /// The rules in force that this engine lacks. While there are any, it drops nothing here.
    pub missing_rules: Vec<Rule>,
    /// Why the engine cannot work on it at all. It then lists no buckets.
    pub refused: Option<String>,
    /// When an engine last looked at it, to within a minute.
    pub ticked_at: Option<Moment>,
    /// The first instant, from now on, that no partition covers.
    pub covered_until: Moment,
    /// Its buckets, oldest first.
    pub buckets: Vec<BucketStatus>,
    /// The ranges for which a run would create partitions.
    pub to_create: Vec<Bounds>,
    /// Why a run would fail to create the other missing ones.
    pub cannot_create: Vec<Problem>,
    /// Where the registry and the catalog disagree in a way that no run mends.
    pub disagreements: Vec<Problem>,
    /// Whatever else an operator should know, such as that pg_partman manages the table too.
    pub notices: Vec<Problem>,
    /// The notice that explains short coverage.
    #[serde(skip)]
    pub(crate) creation_trouble: Option<String>,
    /// The publications that miss new partitions.
    #[serde(skip)]
    pub(crate) partial_publications: Vec<Problem>,
    /// The notice about expired rows in the DEFAULT partition.
    #[serde(skip)]
    pub(crate) expired_strays: Option<Problem>,
}

/// One bucket as it stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BucketStatus {
    /// The partition.
    pub table: TableName,
    /// The time that it covers.
    pub bounds: Bounds,
    /// Its state. A partition that is yet to be adopted counts as active.
    pub state: BucketState,
    /// Its size with indexes. `None` if it is gone, or locked just now.
    pub bytes: Option<i64>,
    /// The latest of its upper bound plus the retention, its `keep_until`, and the end of a running
    /// grace. For a retired bucket, when it went.
    pub due_at: Moment,
    /// What became of its table, if that has gone. Release 0.1.0 did not record it.
    pub fate: Option<Fate>,
    /// If it goes, a run only detaches it, and it waits out a grace.
    pub enters_grace: bool,
    /// Its verified export, if it has one.
    pub export: Option<ExportRecord>,
    /// What becomes of it, and why.
    #[serde(flatten)]
    pub prospect: Prospect,
}

/// What becomes of a bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "prospect", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Prospect {
    /// It is within its retention.
    Young,
    /// It is due and nothing keeps it: a run drops it, detaches it for a grace, or closes a bucket without a table.
    Goes,
    /// It is past its retention and kept on purpose.
    Held(Held),
    /// It is due and nothing keeps it, but the last try had to wait or failed.
    Delayed {
        /// The step and the sessions in its way, or the failure's cause.
        cause: String,
        /// Since when, on the server's own clock.
        since: Moment,
        /// How long that has been, in seconds.
        seconds: u64,
    },
    /// It was retired at this date.
    Gone(Moment),
}

/// A legal hold: nothing that overlaps it is dropped or swept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hold {
    /// The number by which it is released.
    pub id: i64,
    /// The family that it binds. `None` binds every family and every sweep.
    pub family: Option<String>,
    /// The time that it covers.
    pub bounds: Bounds,
    /// Why it was placed.
    pub note: String,
    /// When it was placed.
    pub placed_at: Moment,
    /// The role that placed it.
    pub placed_by: String,
}

/// A hold that now stands, and what it came too late for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Placed {
    /// The hold.
    pub hold: Hold,
    /// The buckets in its range that still exist. None of them is dropped until it is released.
    pub kept: Vec<BucketRecord>,
    /// The 100 newest buckets in its range that had already gone.
    pub gone: Vec<BucketRecord>,
    /// How many had gone in all.
    pub gone_count: usize,
}

/// A row of the registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BucketRecord {
    /// The family's name.
    pub family: String,
    /// The partition.
    pub table: TableName,
    /// The time that it covers.
    pub bounds: Bounds,
    /// Its state.
    pub state: BucketState,
    /// What became of its table, if it is retired. Release 0.1.0 did not record that.
    pub fate: Option<Fate>,
}

/// What the brake stopped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stake {
    /// The family's name.
    pub family: String,
    /// How many partitions are due.
    pub partitions: usize,
    /// How many the family has.
    pub all_partitions: usize,
    /// The size of the due ones, with indexes.
    pub bytes: i64,
    /// The size of all.
    pub all_bytes: i64,
    /// From the start of the oldest due one to the end of the newest.
    pub bounds: Bounds,
    /// No row of the table is outside them.
    pub every_row: bool,
    /// Exports that are past `export_retention` would be deleted too.
    pub expired_exports: bool,
    /// The two sizes, as the server words them.
    #[serde(skip)]
    pub(crate) sizes: String,
}

impl fmt::Display for Stake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partitions, all_partitions, sizes, bounds, .. } = self;
        let rows = if self.every_row { ", with every row of the table" } else { "" };
        let exports = if self.expired_exports { ", and the expired exports" } else { "" };
        write!(f, "{partitions} of {all_partitions} partitions ({sizes}), from {bounds}{rows}{exports}")
    }
}

/// What [`crate::Engine::approve`] let go.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Approval {
    /// The figures.
    pub stake: Stake,
    /// The buckets, oldest first.
    pub buckets: Vec<BucketRecord>,
}

/// A bucket or an export that a shorter retention, or a shorter grace, lets go sooner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Shortened {
    /// The bucket.
    pub bucket: BucketRecord,
    /// Whether this concerns the export of a bucket, and not its partition.
    pub export: bool,
    /// The date until which it was promised.
    pub was: Moment,
    /// Its new date.
    pub becomes: Moment,
    /// Whether the new date has passed, so that the next run drops it unless something keeps it.
    pub due_now: bool,
}

/// How much [`crate::Engine::check`] lets pass.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tolerance {
    /// How long a bucket may stay after it is due. Default: 1 day.
    pub overdue: Duration,
    /// How long a family may go without a tick. Default: 2 hours.
    pub silence: Duration,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self { overdue: Duration::from_secs(86_400), silence: Duration::from_secs(7_200) }
    }
}

/// Something that makes [`crate::Engine::check`] fail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The family's name.
    pub family: String,
    /// What kind of fault it is.
    pub kind: FindingKind,
    /// Which bucket, why, and what to do.
    pub message: String,
}

/// The faults that [`crate::Engine::check`] looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The engine cannot work on the family.
    Refused,
    /// A bucket is long past due, and no flag, hold, promise or grace explains it.
    Overdue,
    /// Inserts are about to find no partition.
    Coverage,
    /// The registry and the catalog disagree.
    Disagreement,
    /// The registry holds rules that this engine lacks.
    Rules,
    /// The brake waits for an approval.
    Brake,
    /// The clocks of the database and of this host are more than an hour apart.
    Clock,
    /// A publication misses new partitions.
    Replication,
    /// No engine has ticked lately.
    Silence,
}

impl Finding {
    /// A finding of the host's own, to report beside the engine's.
    pub fn new(family: impl Into<String>, kind: FindingKind, message: impl Into<String>) -> Self {
        Self { family: family.into(), kind, message: message.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", printable(&self.family), printable(&self.message))
    }
}
