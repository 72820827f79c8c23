//! What has happened to the families.

use serde::Serialize;

use super::{Bounds, Moment, TableName};

/// A row of `pgretire.history`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When it happened.
    pub at: Moment,
    /// The role that logged in and did it. Release 0.1.0 did not record that for a drop.
    pub role: Option<String>,
    /// The family. `None` for a hold on everything.
    pub family: Option<String>,
    /// One word, such as `created`, `dropped` or `held`.
    pub event: String,
    /// The partition, if it concerns one.
    pub table: Option<TableName>,
    /// The time that it concerns.
    pub bounds: Option<Bounds>,
    /// A hold's number and note, or what was shortened or approved.
    pub detail: Option<String>,
}

/// The events besides a bucket's [`Fate`](super::Fate).
#[derive(Clone, Copy, Debug)]
pub(crate) enum Happening {
    Created,
    Detached,
    Restored,
    Held,
    Released,
    Shortened,
    Approved,
    Forgotten,
}

impl Happening {
    pub fn as_str(self) -> &'static str {
        ["created", "detached", "restored", "held", "released", "shortened", "approved", "forgotten"][self as usize]
    }
}
