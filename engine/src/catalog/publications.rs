//! Logical replication, which carries no DDL and so no new partition.

use super::Table;
use crate::db::Session;
use crate::model::{Problem, Result};

#[derive(Default)]
pub(crate) struct Publications {
    /// Their subscribers silently miss rows.
    pub partial: Vec<Problem>,
    /// Their subscribers stop at a table that they lack.
    pub demanding: Vec<Problem>,
}

impl Publications {
    pub async fn read(session: &Session, table: &Table) -> Result<Self> {
        let mut found = Self::default();
        for row in session.rows(sql!("table_publications"), &[&table.oid]).await? {
            let name: &str = row.get("name");
            if !row.get::<_, bool>("whole") {
                found.partial.push(Problem::new(
                    format!("the publication {name} lists single partitions, so it misses new ones"),
                    format!("publish {} instead, with publish_via_partition_root", table.name.label()),
                ));
            } else if !row.get::<_, bool>("via_root") {
                found.demanding.push(Problem::new(
                    format!("the publication {name} sends each new partition under its own name"),
                    "set publish_via_partition_root, or create each one on the subscriber and refresh the subscription",
                ));
            }
            if row.get("all_tables") {
                found.demanding.push(Problem::new(
                    format!("the publication {name} is FOR ALL TABLES, so it carries pgretire's registry too"),
                    "give the subscriber the output of `pg_dump --schema-only --schema pgretire`, or publish a list of tables",
                ));
            }
        }
        Ok(found)
    }
}
