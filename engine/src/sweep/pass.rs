//! What a pass did, and its line in the log.

use std::fmt;
use std::time::{Duration, Instant};

use metrics::counter;
use serde::Serialize;

use super::Swept;
use crate::model::printable;

/// What one pass, or one [`crate::Sweeper::run_once`], did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Pass {
    /// Every enabled kind, in the order in which the sweeper was given them.
    pub sweeps: Vec<SweepTally>,
    /// The server is a standby, so nothing was done.
    pub standby: bool,
    /// When to pass again: at once if the budget ended this pass.
    #[serde(skip)]
    pub again_in: Duration,
}

impl Pass {
    /// The tally of the kind with this name, if it is enabled.
    pub fn of(&self, name: &str) -> Option<&SweepTally> {
        self.sweeps.iter().find(|tally| tally.name == name)
    }

    /// Whether nothing failed and every walk came to its end. Held and waiting items do not count.
    pub fn succeeded(&self) -> bool {
        self.sweeps.iter().all(|tally| tally.cause.is_none() && tally.failed == 0 && !tally.unfinished)
    }
}

/// What one kind did in a pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SweepTally {
    /// The kind's name.
    pub name: String,
    /// The transactions in which it worked.
    pub turns: u64,
    /// Items that were finished.
    pub done: u64,
    /// Rows that were deleted, moved or corrected.
    pub rows: u64,
    /// How often an item was left for a later walk.
    pub waiting: u64,
    /// How often an item failed and backed off.
    pub failed: u64,
    /// Why the kind, or its last failing item, failed.
    pub cause: Option<String>,
    /// The note of the hold on everything that stopped it.
    pub held: Option<String>,
    /// The budget ended first, the kind failed, or another replica was working on it.
    pub unfinished: bool,
}

impl SweepTally {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), unfinished: true, ..Self::default() }
    }

    pub(super) fn add(&mut self, swept: &Swept) {
        self.turns += 1;
        self.done += swept.done;
        self.rows += swept.rows;
        self.waiting += swept.waiting;
        self.failed += swept.failed;
        self.cause = swept.cause.clone().or(self.cause.take());
        counter!("pgretire_sweep_items_total", "sweep" => self.name.clone()).increment(swept.done);
        counter!("pgretire_sweep_rows_total", "sweep" => self.name.clone()).increment(swept.rows);
        counter!("pgretire_sweep_failures_total", "sweep" => self.name.clone()).increment(swept.failed);
    }
}

impl fmt::Display for SweepTally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} done", printable(&self.name), self.done)?;
        let rows = if self.rows == self.done { 0 } else { self.rows };
        for (count, what) in [(rows, "rows"), (self.waiting, "waiting"), (self.failed, "failed")] {
            if count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        match (&self.cause, &self.held) {
            (Some(cause), _) => write!(f, ": {}", printable(cause)),
            (None, Some(note)) => write!(f, ", legal hold: {}", printable(note)),
            (None, None) if self.unfinished => f.write_str(", unfinished"),
            (None, None) => Ok(()),
        }
    }
}

/// Logs a pass when it is dropped, and so on every way out, cancellation included.
pub(super) struct PassLog {
    pub(super) pass: Pass,
    pub(super) ended: &'static str,
    began: Instant,
}

impl PassLog {
    pub(super) fn new(pass: Pass) -> Self {
        Self { pass, ended: "cancelled", began: Instant::now() }
    }
}

impl Drop for PassLog {
    fn drop(&mut self) {
        let (ended, seconds) = (self.ended, self.began.elapsed().as_secs_f64());
        let tallies = &self.pass.sweeps;
        let counts = tallies.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        if ended == "failed" || tallies.iter().any(|tally| tally.cause.is_some() || tally.failed > 0) {
            tracing::warn!(ended, seconds, "sweep pass: {counts}");
        } else if tallies.iter().any(|tally| tally.done + tally.rows > 0) {
            tracing::info!(ended, seconds, "sweep pass: {counts}");
        } else {
            tracing::debug!(ended, seconds, "sweep pass: {counts}");
        }
    }
}
