//! pg_partman, where it is installed beside pgretire.

use serde::Deserialize;
use tokio_postgres::types::Type;

use super::Table;
use crate::db::{Session, ddl, name_in};
use crate::model::{Error, FamilySpec, Grace, Problem, Result, TableName};

/// What pg_partman does with a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Partman {
    Nothing,
    /// This role cannot read its settings.
    Unknown,
    Drops,
    /// It manages the table, and keeps what has expired.
    Keeps,
}

impl Partman {
    pub async fn read(session: &Session, table: &Table) -> Result<Self> {
        // It stores names without quotes.
        let name = format!("{}.{}", table.name.schema.as_str(), table.name.name.as_str());
        let mut found = Self::Nothing;
        for config in session.rows(sql!("partman_find_config"), &[]).await? {
            let query = ddl::partman_keeps_tables(&name_in(&config));
            let rows = match config.get("readable") {
                true => session.query_typed(&query, &[(&name, Type::TEXT)]).await.ok(),
                false => None,
            };
            match rows.as_deref() {
                Some([]) => {}
                Some([row, ..]) => return Ok(if row.try_get(0).unwrap_or(true) { Self::Keeps } else { Self::Drops }),
                None => found = Self::Unknown,
            }
        }
        Ok(found)
    }

    pub fn notice(self, spec: &FamilySpec) -> Option<Problem> {
        let leave = "delete the table's row from part_config";
        Some(match self {
            Self::Nothing => return None,
            Self::Unknown => Problem::new(
                "pg_partman is installed and may manage this table too, but this role cannot read its part_config",
                leave,
            ),
            Self::Keeps if spec.retire && spec.retention.is_some() && spec.grace != Some(Grace::Forever) => {
                Problem::new(
                    "pg_partman also manages this table, and keeps the expired tables that pgretire drops",
                    format!("set grace = \"forever\" to go on keeping them, and {leave}"),
                )
            }
            _ => Problem::new("pg_partman also manages this table, and pays no regard to guards and holds", leave),
        })
    }
}

/// A row of `part_config`, of version 4 or 5.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PartmanSet {
    /// Without quotes.
    pub parent_table: String,
    pub partition_interval: String,
    pub premake: u32,
    pub epoch: String,
    pub time_encoder: Option<String>,
    pub time_decoder: Option<String>,
    pub datetime_string: Option<String>,
    pub retention: Option<String>,
    pub retention_schema: Option<String>,
    pub retention_keep_table: bool,
    pub undo_in_progress: bool,
    /// The other columns.
    #[serde(flatten)]
    pub rest: serde_json::Map<String, serde_json::Value>,
}

impl PartmanSet {
    /// Each `part_config`, with its rows if this role may read them.
    pub async fn list(session: &Session) -> Result<Vec<(TableName, Option<Vec<Self>>)>> {
        let mut found = Vec::new();
        for config in session.rows(sql!("partman_find_config"), &[]).await? {
            let (table, mut sets) = (name_in(&config), None);
            if config.get("readable") {
                let query = format!("SELECT coalesce(json_agg(c ORDER BY parent_table), '[]')::text FROM {table} c");
                let parsed = serde_json::from_str(session.row(&query, &[]).await?.get(0));
                sets =
                    Some(parsed.map_err(|error| Error::Failed(format!("{} cannot be read: {error}", table.label())))?);
            }
            found.push((table, sets));
        }
        Ok(found)
    }
}
