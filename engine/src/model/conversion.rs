//! What `convert` is asked to do, and what it plans and reports.

use std::time::Duration;

use serde::Serialize;

use super::{Moment, Problem, TableName, Wait};

/// How [`Engine::convert`](crate::Engine::convert) goes about its work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvertOptions {
    /// Only plan. This writes nothing, and works before the schema is installed.
    pub dry_run: bool,
    /// Unique keys may gain the time column. With `undo`, those that have gained it keep it.
    pub widen_keys: bool,
    /// Return to a plain table.
    pub undo: bool,
    /// How long one step may keep waiting for other sessions. Default: 10 minutes.
    pub timeout: Duration,
}

impl Default for ConvertOptions {
    fn default() -> Self {
        Self { dry_run: false, widen_keys: false, undo: false, timeout: Duration::from_secs(600) }
    }
}

/// The plan for one table, and how far it was carried out. Its text holds names as they are: pass it through
/// [`printable`](crate::printable) before it reaches a terminal.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[must_use = "a conversion that was refused, or gave up waiting, is not an error"]
pub struct Conversion {
    /// The table, which keeps its name.
    pub table: TableName,
    /// The partition that holds the old rows. `None` if the table already has the form that was asked for.
    pub first_partition: Option<TableName>,
    /// Its size, with its indexes.
    pub first_bytes: Option<i64>,
    /// Its upper bound. `None` for an undo.
    pub first_ends_at: Option<Moment>,
    /// When it expires. `None` for an undo.
    pub first_due_at: Option<Moment>,
    /// What is done, in order.
    pub steps: Vec<ConversionStep>,
    /// What moves to the table that takes the name.
    pub follows: Vec<String>,
    /// What the application can notice, a sentence or two each.
    pub consequences: Vec<String>,
    /// Why it cannot be done. The table works as before.
    pub refusals: Vec<Problem>,
    /// What was still in the way at the time-out. A second call carries on.
    pub waiting: Option<Wait>,
    /// Whether every step was taken.
    pub done: bool,
}

impl Conversion {
    pub(crate) fn of(table: &TableName) -> Self {
        Self {
            table: table.clone(),
            first_partition: None,
            first_bytes: None,
            first_ends_at: None,
            first_due_at: None,
            steps: Vec::new(),
            follows: Vec::new(),
            consequences: Vec::new(),
            refusals: Vec::new(),
            waiting: None,
            done: false,
        }
    }
}

/// One step of a [`Conversion`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ConversionStep {
    /// What it does.
    pub action: String,
    /// What it locks, and what that means for the application.
    pub locks: String,
    /// The statements that change something, where they are known beforehand.
    pub statements: Vec<String>,
}
