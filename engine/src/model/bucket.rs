//! A bucket, and where it is in its life.

use std::fmt;

use serde::Serialize;

use super::{Bounds, TableName};

/// One partition of a family.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Bucket {
    /// The time that it covers.
    pub bounds: Bounds,
    /// The partition itself. Once it is detached, its rows are not visible through the parent.
    pub table: TableName,
    /// The family's partitioned table.
    #[serde(skip)]
    pub parent: TableName,
}

impl Bucket {
    /// A bucket to give a guard or a completion step in a test.
    pub fn new(parent: TableName, table: TableName, bounds: Bounds) -> Self {
        Self { bounds, table, parent }
    }
}

/// Where a bucket is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BucketState {
    /// Open to writers.
    Active,
    /// Fenced: closed to writers, and dropped soon unless the fence is lifted.
    Retiring,
    /// Gone.
    Retired,
    /// No bucket is registered there.
    Missing,
}

impl BucketState {
    /// The word that the SQL functions and the registry use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Retiring => "retiring",
            Self::Retired => "retired",
            Self::Missing => "missing",
        }
    }

    pub(crate) fn from_sql(word: &str) -> Self {
        [Self::Active, Self::Retiring, Self::Retired]
            .into_iter()
            .find(|state| state.as_str() == word)
            .unwrap_or(Self::Missing)
    }
}

/// What became of a retired bucket's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fate {
    /// pgretire dropped it.
    Dropped,
    /// Someone else dropped it, or left it out of a dump.
    Missing,
    /// Someone renamed it once it was detached, or attached it to another table.
    TakenAway,
    /// Someone attached other partitions over its range. They have its promises.
    Replaced,
}

impl Fate {
    pub(crate) fn as_str(self) -> &'static str {
        ["dropped", "missing", "taken_away", "replaced"][self as usize]
    }

    pub(crate) fn from_sql(word: &str) -> Option<Self> {
        [Self::Dropped, Self::Missing, Self::TakenAway, Self::Replaced].into_iter().find(|fate| fate.as_str() == word)
    }
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dropped => "dropped",
            Self::Missing => "removed by someone else",
            Self::TakenAway => "renamed or moved out of the family by someone else",
            Self::Replaced => "replaced by another partition",
        })
    }
}
