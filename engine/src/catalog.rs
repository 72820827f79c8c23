//! What PostgreSQL says of tables, partitions, keys and dependents.

mod dependents;
pub(crate) mod discovery;
mod key;
mod layout;
mod partman;
mod plain;
mod publications;
mod table;

pub(crate) use dependents::{Dependents, Reads};
pub(crate) use key::{PartitionKey, THIS_ERA};
pub(crate) use layout::{Layout, ReferencingKey};
pub(crate) use partman::{Partman, PartmanSet};
pub(crate) use plain::convertible_tables;
pub(crate) use publications::Publications;
pub(crate) use table::{Partition, Partitions, Table};
