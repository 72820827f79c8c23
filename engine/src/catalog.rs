//! What PostgreSQL says of tables, partitions, keys and dependents.

mod dependents;
mod layout;
mod partman;
mod publications;
mod table;

pub(crate) use dependents::{Dependents, Reads};
pub(crate) use layout::{Layout, ReferencingKey};
pub(crate) use partman::Partman;
pub(crate) use publications::Publications;
pub(crate) use table::{Partition, Partitions, Table};
