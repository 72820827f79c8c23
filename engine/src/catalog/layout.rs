//! What decides how partitions can leave a table.

use super::Table;
use crate::db::{Session, name_in};
use crate::model::{Result, TableName};

/// Before these minor releases, a concurrent detach and a drop could crash a query on the parent, and a
/// detach could damage foreign keys.
const FIRST_SOUND: [i32; 4] = [140_014, 150_009, 160_005, 170_001];

#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub default: Option<(u32, TableName)>,
    /// Citus spreads the table over several servers.
    pub distributed: bool,
    /// Whether an attached partition can be detached concurrently without harm.
    pub concurrent_detach: bool,
    /// The server's version has known faults in concurrent detach.
    pub faulty_server: bool,
    /// A standby may replay the locks taken here.
    pub standby: bool,
    pub referencing: Vec<ReferencingKey>,
}

/// A foreign key that references the table.
#[derive(Debug, PartialEq)]
pub(crate) struct ReferencingKey {
    pub name: String,
    pub oid: u32,
    pub table: TableName,
    pub joined_on: String,
}

impl Layout {
    pub async fn read(session: &Session, table: &Table) -> Result<Self> {
        let row = session.row(sql!("table_layout"), &[&table.oid]).await?;
        let default = row.get::<_, Option<u32>>("default_partition").map(|oid| (oid, name_in(&row)));
        let distributed = row.get("citus") && table.is_distributed(session).await?;
        let refused = default.is_some() || distributed || row.get("pending");
        // Under a hash it leaves a check that no dump can load. While it is pending, a DELETE is not published.
        let harmful = row.get("under_hash") || row.get("published");
        let faulty_server =
            FIRST_SOUND.iter().any(|&sound| (sound / 10_000 * 10_000..sound).contains(&row.get("version")));
        let referencing =
            if row.get("is_referenced") { ReferencingKey::list(session, table).await? } else { Vec::new() };
        Ok(Self {
            default,
            distributed,
            concurrent_detach: !refused && !harmful && !faulty_server,
            faulty_server,
            standby: row.get("standby"),
            referencing,
        })
    }
}

impl ReferencingKey {
    pub async fn list(session: &Session, table: &Table) -> Result<Vec<Self>> {
        let rows = session.rows(sql!("table_referencing_keys"), &[&table.oid]).await?;
        let key = |row| Self {
            table: name_in(row),
            name: row.get("key"),
            oid: row.get("oid"),
            joined_on: row.get("joined_on"),
        };
        Ok(rows.iter().map(key).collect())
    }
}
