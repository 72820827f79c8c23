//! pg_partman, where it is installed beside pgretire.

use tokio_postgres::Row;

use super::Table;
use crate::db::{Session, ddl, name_in};
use crate::model::{Problem, Result};

/// The tables that pg_partman manages.
#[derive(Default)]
pub(crate) struct Partman {
    /// As it stores them: schema and name, without quotes.
    tables: Vec<String>,
    unreadable: bool,
}

impl Partman {
    pub async fn read(session: &Session) -> Result<Self> {
        let mut partman = Self::default();
        for config in session.rows(sql!("partman_find_config"), &[]).await? {
            let rows: Option<Vec<Row>> = match config.get("readable") {
                true => session.query_typed(&ddl::partman_tables(&name_in(&config)), &[]).await.ok(),
                false => None,
            };
            partman.unreadable |= rows.is_none();
            partman.tables.extend(rows.iter().flatten().filter_map(|row| row.get::<_, Option<String>>(0)));
        }
        Ok(partman)
    }

    pub fn notice(&self, table: &Table) -> Option<Problem> {
        let found = if self.tables.contains(&format!("{}.{}", table.name.schema.as_str(), table.name.name.as_str())) {
            "pg_partman also manages this table, and drops without regard to guards and holds"
        } else if self.unreadable {
            "pg_partman is installed and may manage this table too, but this role cannot read its part_config"
        } else {
            return None;
        };
        Some(Problem::new(found, "delete the table's row from part_config"))
    }
}
