//! What a tick reports.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::{Bucket, ExportRecord, Fate, Moment, Problem, Rule, Stake, printable};

/// What one tick did, and when the next is worth its cost.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tick {
    /// What happened, in order. An idle tick has none.
    pub events: Vec<Event>,
    /// When to tick again: zero while there is work.
    pub again: Duration,
    /// The server is a standby, so nothing was done.
    pub standby: bool,
}

impl Tick {
    /// The buckets that this tick dropped.
    pub fn retired(&self) -> impl Iterator<Item = &Bucket> {
        self.events.iter().filter(|event| event.outcome == Outcome::Retired).filter_map(|event| event.bucket.as_ref())
    }
}

/// What [`crate::Engine::run_once`] did and what it left.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// How many buckets were created.
    pub created: usize,
    /// How many were dropped.
    pub retired: usize,
    /// How many were exported.
    pub exported: usize,
    /// What was still held, waiting, failed or worth a notice at the end.
    pub remaining: Vec<Event>,
    /// The server is a standby, so nothing was done.
    pub standby: bool,
}

impl Summary {
    /// Whether all that was due is gone or held: nothing [needs attention](Outcome::needs_attention).
    pub fn is_complete(&self) -> bool {
        !self.remaining.iter().any(|event| event.outcome.needs_attention())
    }
}

/// Something that happened to a family or to one of its buckets.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// The family's name.
    pub family: String,
    /// The bucket, unless this concerns the whole family.
    pub bucket: Option<Bucket>,
    /// What happened.
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// What happened. Being held, waiting and failing stay apart, since each asks for another response.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "outcome", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The partition was created.
    Created,
    /// The bucket was closed to writers: its fence is up, and its partition is sealed.
    Fenced,
    /// The partition of a fenced bucket was sealed again, as at the end of a grace.
    Sealed,
    /// Nothing needs the sealed bucket.
    Confirmed,
    /// The export of the sealed bucket has begun.
    Exporting,
    /// The bucket was exported, and the files were read back and matched.
    Exported(ExportRecord),
    /// The export of a bucket was deleted, since it was past `export_retention`.
    ExportDeleted,
    /// The partition left its parent.
    Detached,
    /// The detached table lost its seal, and waits out its grace.
    GraceBegan,
    /// The partition is attached and open to writers again.
    Restored,
    /// The partition was dropped.
    Retired,
    /// The bucket was closed without a drop, since someone else had removed its table.
    Closed(Fate),
    /// The bucket is past its retention and is kept on purpose.
    Held(Held),
    /// Other transactions are in the way.
    Waiting(Wait),
    /// Another engine is working on the family.
    Elsewhere,
    /// A step failed, and is tried again after a pause.
    Failed(Failure),
    /// Something that an operator should know of.
    Notice(Problem),
}

impl Outcome {
    /// Whether work failed, is still waiting, or was stopped by the brake or a wrong clock.
    pub fn needs_attention(&self) -> bool {
        matches!(
            self,
            Self::Waiting(_) | Self::Elsewhere | Self::Failed(_) | Self::Held(Held::Brake(_) | Held::Clock(_))
        )
    }

    /// Whether this is a state that later ticks report again, and not something that was done.
    pub(crate) fn lasts(&self) -> bool {
        matches!(self, Self::Held(_) | Self::Waiting(_) | Self::Elsewhere | Self::Failed(_) | Self::Notice(_))
    }
}

/// Why a bucket that is past its retention is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "by", content = "detail", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Held {
    /// The family's enable flag is off.
    Flag,
    /// The flag is off, and another engine has left the bucket closed to writers.
    StandingFence,
    /// It was promised until this date, under a longer retention or by a writer.
    KeepUntil(Moment),
    /// A legal hold, with its note.
    Hold(String),
    /// It is detached, and its grace ends at this date.
    Grace(Moment),
    /// The guard, in its own words. This includes a guard that failed or ran out of time.
    Guard(String),
    /// Something in the database, such as a dependent view or referencing rows.
    Obstacle(Problem),
    /// The registry holds these rules for the family, and this engine lacks them.
    Rules(Vec<Rule>),
    /// So much is due at once that an operator has to approve it.
    Brake(Box<Stake>),
    /// The database's clock is this many hours ahead of the clock of the engine's host.
    Clock(i64),
}

/// A step that could not get its locks without stalling the application.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Wait {
    /// The step.
    pub step: Step,
    /// The server processes in the way; 0 is a prepared transaction. Empty if the step itself took
    /// longer than the application may wait.
    pub pids: Vec<i32>,
    /// The identifiers of the prepared transactions in the way.
    pub prepared: Vec<String>,
    /// Since when they are known to be in the way, on the server's own clock.
    pub since: Moment,
}

/// A step that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The step.
    pub step: Step,
    /// The cause.
    pub cause: String,
}

/// The units of the engine's work. Each commits alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// Upgrading a schema.
    Migrate,
    /// Partitioning a plain table, or undoing that.
    Convert,
    /// Reading the table and registering its partitions.
    Adopt,
    /// Creating a partition.
    Create,
    /// Raising the fence and sealing the partition.
    Claim,
    /// Asking the guards about the sealed partition.
    Confirm,
    /// Copying the sealed partition to the store, and reading it back.
    Export,
    /// Deleting an export that has expired or was discarded.
    DeleteExport,
    /// Detaching the partition, or finishing an interrupted detach.
    Detach,
    /// Lifting the seal for the length of a grace.
    Unseal,
    /// Dropping the table.
    Drop,
    /// Attaching the table again and lifting the fence.
    Restore,
}

impl Step {
    /// The name in logs and metrics.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Migrate => "migrate",
            Self::Convert => "convert",
            Self::Adopt => "adopt",
            Self::Create => "create",
            Self::Claim => "claim",
            Self::Confirm => "confirm",
            Self::Export => "export",
            Self::DeleteExport => "delete_export",
            Self::Detach => "detach",
            Self::Unseal => "unseal",
            Self::Drop => "drop",
            Self::Restore => "restore",
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", printable(&self.family))?;
        if let Some(bucket) = &self.bucket {
            write!(f, "{} ", bucket.table.label())?;
        }
        self.outcome.fmt(f)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Created => f.write_str("created"),
            Self::Fenced => f.write_str("fenced"),
            Self::Sealed => f.write_str("sealed"),
            Self::Confirmed => f.write_str("confirmed"),
            Self::Exporting => f.write_str("is being exported"),
            Self::Exported(export) => write!(f, "exported and verified: {export}"),
            Self::ExportDeleted => f.write_str("had its export deleted"),
            Self::Detached => f.write_str("detached"),
            Self::GraceBegan => f.write_str("is waiting out its grace"),
            Self::Restored => f.write_str("restored"),
            Self::Retired => f.write_str("dropped"),
            Self::Closed(fate) => write!(f, "was {fate}; its bucket is closed"),
            Self::Held(held) => write!(f, "kept: {held}"),
            Self::Waiting(wait) => wait.fmt(f),
            Self::Elsewhere => f.write_str("another engine is working on this family"),
            Self::Failed(Failure { step: Step::DeleteExport, cause }) => {
                write!(f, "failed to delete an export: {}", printable(cause))
            }
            Self::Failed(Failure { step, cause }) => write!(f, "failed to {}: {}", step.as_str(), printable(cause)),
            Self::Notice(problem) => problem.fmt(f),
        }
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => f.write_str("retiring is switched off for this family"),
            Self::StandingFence => f.write_str(
                "it is closed to writers, and retiring is switched off; switch it on, or run `pgretire restore`",
            ),
            Self::KeepUntil(until) => write!(f, "it was promised until {until}; `pgretire shorten` lets it go sooner"),
            Self::Hold(note) => write!(f, "legal hold: {}", printable(note)),
            Self::Grace(Moment::Never) => f.write_str("detached, and kept forever"),
            Self::Grace(until) => write!(f, "detached, and kept until {until}"),
            Self::Guard(words) => printable(words).fmt(f),
            Self::Obstacle(problem) => problem.fmt(f),
            Self::Rules(rules) => Rule::lacking(rules).fmt(f),
            Self::Brake(stake) => {
                let family = printable(&stake.family);
                write!(
                    f,
                    "the brake stopped {stake}; check `retention` and the clock, then run `pgretire approve {family}`"
                )
            }
            Self::Clock(hours) => {
                let side = if *hours > 0 { "ahead of" } else { "behind" };
                write!(f, "the database's clock is about {} h {side} this host's; put the wrong one right", hours.abs())
            }
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waiting to {}: ", self.step.as_str())?;
        if self.pids.is_empty() {
            return f.write_str("it takes longer than the application may wait; if this lasts, raise `max_stall`");
        }
        let pids = self.pids.iter().filter(|&&pid| pid != 0).map(|pid| format!("pid {pid}"));
        let prepared = self.prepared.iter().map(|gid| format!("the prepared transaction '{}'", printable(gid)));
        let unnamed = (self.pids.contains(&0) && self.prepared.is_empty()).then(|| "a prepared transaction".to_owned());
        write!(f, "{} in the way", pids.chain(prepared).chain(unnamed).collect::<Vec<_>>().join(", "))
    }
}
