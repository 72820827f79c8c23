//! A bucket, and where it is in its life.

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
