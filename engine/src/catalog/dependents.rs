//! What depends on a partition, and what a guard's answer depended on.

use super::Table;
use crate::db::Session;
use crate::model::{Problem, Result};

#[derive(Clone, Debug, Default)]
pub(crate) struct Dependents {
    /// What would stop the drop.
    pub obstacle: Option<Problem>,
    /// The partitioned tables among the partition and its own partitions.
    pub partitioned: Vec<u32>,
    /// The tables that it references.
    pub referenced: Vec<u32>,
}

impl Dependents {
    /// One for each of `partitions`.
    pub async fn read(session: &Session, table: &Table, partitions: &[u32]) -> Result<Vec<Self>> {
        let rows = session.rows(sql!("partition_dependents"), &[&table.oid, &partitions]).await?;
        let dependents = rows.iter().map(|row| {
            let obstacle = match (row.get::<_, Option<&str>>("unowned"), row.get::<_, Option<&str>>("dependent")) {
                (Some(table), _) => Some(Problem::new(
                    format!("this role does not own {table}"),
                    "run as its owner, or as a member of that role",
                )),
                (_, Some(dependent)) => Some(Problem::new(
                    format!("{} depends on it", dependent.trim_start_matches("rule _RETURN on ")),
                    "drop that, or point it at the parent",
                )),
                _ => row.get::<_, bool>("foreign").then(|| {
                    Problem::new(
                        "it is or has a foreign table, whose data a drop would not delete",
                        "remove it by hand",
                    )
                }),
            };
            // No guard or export sees those rows, and the drop would take them.
            let pending = row.get::<_, Option<&str>>("pending").map(|table| {
                Problem::new(
                    format!("someone left the detach of its partition {table} pending"),
                    "run DETACH PARTITION ... FINALIZE, drop any constraint pgretire_bucket_retiring from that table, \
                     and attach it again or keep it apart",
                )
            });
            Self {
                obstacle: obstacle.or(pending),
                partitioned: row.get("partitioned"),
                referenced: row.get("referenced"),
            }
        });
        Ok(dependents.collect())
    }
}

/// What the current transaction has read, as its locks show.
pub(crate) struct Reads {
    /// The family's table, or one above it.
    pub parent: bool,
    /// A partition whose rows it missed, because their detach is pending.
    pub hidden: Option<String>,
    pub partitioned: Vec<u32>,
}

impl Reads {
    pub async fn so_far(session: &Session, table: &Table) -> Result<Self> {
        let row = session.row(sql!("transaction_reads"), &[&table.oid]).await?;
        Ok(Self { parent: row.get("parent"), hidden: row.get("hidden"), partitioned: row.get("partitioned") })
    }
}
