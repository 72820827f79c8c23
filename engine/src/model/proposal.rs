//! The settings that `init` proposes.

use super::{Grace, Interval, Key, KeyExpressions, PartitionName, Period, Problem, TableName};

/// What [`crate::Engine::propose`] found in a database.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Proposal {
    /// The tables that can be taken over.
    pub families: Vec<ProposedFamily>,
    /// The tables that cannot, each as it is spelled.
    pub left_out: Vec<(String, Problem)>,
    /// What kept it from seeing everything.
    pub warnings: Vec<Problem>,
}

/// One table, or many with the same settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProposedFamily {
    /// A name that no other has.
    pub name: String,
    /// The key of the config file that names its tables (`table`, `tables` or `partitions_of`), and its value.
    pub names_tables: (&'static str, String),
    /// Its tables.
    pub tables: Vec<TableName>,
    /// Its settings.
    pub settings: ProposedSettings,
    /// For each table that pg_partman manages, its `part_config` and its name there.
    pub managed_in: Vec<(TableName, String)>,
}

/// The keys of a family. Those that are `None` are left to their defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProposedSettings {
    /// `None` leaves creating to the application.
    pub interval: Option<Interval>,
    /// `None` is for ever.
    pub retention: Option<Period>,
    /// As pg_partman had it.
    pub premake: Option<u32>,
    /// The pattern of the existing partitions.
    pub partition_name: Option<PartitionName>,
    /// How the key holds time.
    pub key: Option<Key>,
    /// pg_partman's decoder and encoder.
    pub key_expressions: Option<KeyExpressions>,
    /// The zone of the existing bounds, or the database's.
    pub time_zone: String,
    /// For ever, if pg_partman keeps the tables.
    pub grace: Option<Grace>,
    /// pg_partman's `retention_schema`.
    pub grace_schema: Option<String>,
    /// What was guessed, and what could not be carried over.
    pub notes: Vec<String>,
}
