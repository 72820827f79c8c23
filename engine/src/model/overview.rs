//! Many families at a glance.

use serde::Serialize;

use super::{Finding, Hold, Moment};

/// What [`crate::Engine::overview`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// The engine's clock.
    pub now: Moment,
    /// Whether the server is a standby.
    pub standby: bool,
    /// The families, in the order in which the engine was given them.
    pub families: Vec<FamilyOverview>,
    /// The legal holds, oldest first.
    pub holds: Vec<Hold>,
}

/// One family in a few figures.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FamilyOverview {
    /// Its name.
    pub name: String,
    /// The enable flag.
    pub retire: bool,
    /// How many partitions it has.
    pub partitions: usize,
    /// How many of them are past their retention.
    pub due: usize,
    /// Why the oldest of those that stay does so.
    pub kept_because: Option<String>,
    /// The first instant, from now on, that no partition covers.
    pub covered_until: Moment,
    /// What `check` would report.
    pub findings: Vec<Finding>,
    /// How many other things an operator should know.
    pub notices: usize,
}

/// A registered family that an engine was not given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OtherFamily {
    /// Its name.
    pub name: String,
    /// When some engine last looked at it.
    pub ticked_at: Option<Moment>,
    /// False once its table has been dropped.
    pub has_table: bool,
}
