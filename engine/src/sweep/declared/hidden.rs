//! Partitions whose rows the parent does not show, and that may come back.
//!
//! A condition or a foreign key that reads such a parent misses rows that could have kept a row. The
//! transaction's locks tell which tables it has read, also through views and functions.

use deadpool_postgres::ClientWrapper;

use crate::db::query;
use crate::model::{Error, Result, TableName};

#[derive(Clone, PartialEq)]
pub(super) struct Hidden {
    pub(super) oid: u32,
    pub(super) name: TableName,
    /// pgretire hid it, not an operator.
    pub(super) retiring: bool,
    /// It has a foreign key, whose checks miss its rows while its detach is pending.
    escapes_keys: bool,
}

impl Hidden {
    pub(super) async fn below(db: &ClientWrapper, tables: &[u32]) -> Result<Vec<Self>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let rows = query(db, sql!("partition_list_hidden"), &[&tables]).await?;
        let hidden = rows.iter().map(|row| Self {
            oid: row.get("oid"),
            name: TableName::new(row.get::<_, &str>("schema"), row.get::<_, &str>("name")),
            retiring: row.get("retiring"),
            escapes_keys: row.get("pending") && row.get("has_keys"),
        });
        Ok(hidden.collect())
    }

    /// Those of the tables that this transaction has queried, and those that its foreign key checks
    /// have missed. A table that is wholly detached has its own copy of each foreign key.
    pub(super) async fn missed(db: &ClientWrapper) -> Result<(Vec<Self>, Vec<Self>)> {
        let locks = &query(db, sql!("sweep/locks_list"), &[]).await?[0];
        let queried = Self::below(db, &locks.get::<_, Vec<u32>>("queried")).await?;
        let mut checked = Self::below(db, &locks.get::<_, Vec<u32>>("checked")).await?;
        checked.retain(|hidden| hidden.escapes_keys);
        Ok((queried, checked))
    }

    pub(super) fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.oid == self.oid)
    }

    pub(super) fn refusal(&self) -> Error {
        Error::refused(
            format!(
                "its condition or a foreign key reads a table whose partition {} is out of sight",
                self.name.label()
            ),
            "it goes on once that is dropped or attached again; a family with a `grace` may always have one",
        )
    }
}
