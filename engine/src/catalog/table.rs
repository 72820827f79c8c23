//! A family's table as the catalog shows it: its key and its partitions.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::PartitionKey;
use super::plain::how_to_convert;
use crate::db::{Session, name_in};
use crate::model::{Bounds, FamilySpec, Moment, Result, TableName};

const SPELLING: &str = "spell it as SQL would, with its schema; capitals need double quotes";

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub oid: u32,
    pub name: TableName,
    pub key: PartitionKey,
    /// The tables that it is a partition of.
    pub above: Vec<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub oid: u32,
    pub name: TableName,
    pub bounds: Bounds,
    /// `FOR VALUES FROM (..) TO (..)`.
    pub clause: String,
    /// A concurrent detach was begun and not finished.
    pub pending: bool,
    pub sealed: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Partitions {
    /// Oldest first.
    pub ranges: Vec<Partition>,
    pub default: Option<(u32, TableName)>,
}

impl Table {
    pub async fn describe(session: &Session, spec: &FamilySpec) -> Result<Self> {
        let rows = Self::look_up(spec, session.rows(sql!("table_describe"), &[&spec.table])).await?;
        let row =
            rows.first().ok_or_else(|| spec.wrong("table", format!("there is no table {}", spec.table), SPELLING))?;
        let name = name_in(row);
        let found = match (row.get("strategy"), row.get("key_columns")) {
            (Some("r"), Some(1)) => {
                return Ok(Self {
                    oid: row.get("oid"),
                    name,
                    key: PartitionKey::new(spec, row)?,
                    above: row.get("above"),
                });
            }
            (Some("r"), ..) => "is partitioned on several columns",
            (Some(_), ..) => "is partitioned by list or hash",
            (None, ..) => "is not partitioned",
        };
        let remedy = "name a table that is range-partitioned on one column or expression that holds a time";
        let remedy = how_to_convert(session, spec).await?.unwrap_or(remedy.to_owned());
        Err(spec.wrong("table", format!("{} {found}", name.label()), remedy).into())
    }

    /// Runs a query that finds the family's table by its name.
    pub(super) async fn look_up(spec: &FamilySpec, query: impl Future<Output = Result<Vec<Row>>>) -> Result<Vec<Row>> {
        query.await.map_err(|error| match error.code().map(|code| &code.code()[..2]) {
            // A name that does not parse, or a schema that the role may not use.
            Some("0A" | "22" | "42") => spec.wrong("table", format!("{:?}: {error}", spec.table), SPELLING).into(),
            _ => error,
        })
    }

    /// Whether Citus spreads the table over several servers.
    pub async fn is_distributed(&self, session: &Session) -> Result<bool> {
        Ok(session.row("SELECT to_regclass('pg_dist_partition') IS NOT NULL", &[]).await?.get(0)
            && session.row(sql!("table_is_distributed"), &[&self.oid]).await?.get(0))
    }

    /// The session must be in the family's time zone.
    pub async fn partitions(&self, session: &Session) -> Result<Partitions> {
        let rows = session.rows(sql!("partition_list"), &[&self.oid]).await?;
        let (default, rows): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.get::<_, &str>("clause") == "DEFAULT");
        let clauses: Vec<&str> = rows.iter().map(|row| row.get("clause")).collect();
        let mut ranges = Vec::new();
        for (row, bounds) in rows.iter().zip(self.key.read_bounds(session, &clauses).await?) {
            let (oid, name, clause) = (row.get("oid"), name_in(row), row.get("clause"));
            ranges.push(Partition {
                oid,
                name,
                bounds,
                clause,
                pending: row.get("pending"),
                sealed: row.get("sealed"),
            });
        }
        ranges.sort_by_key(|partition| partition.bounds);
        self.key.check_ranges(session, &ranges).await?;
        Ok(Partitions { ranges, default: default.first().map(|row| (row.get("oid"), name_in(row))) })
    }

    /// The sizes of partitions, with their indexes. One that is locked just now is left out.
    pub async fn sizes(&self, session: &Session, partitions: &[u32]) -> Result<HashMap<u32, i64>> {
        let distributed = self.is_distributed(session).await?;
        let statement = if distributed { sql!("partition_sizes_citus") } else { sql!("partition_sizes") };
        let rows = session.rows(statement, &[&partitions]).await?;
        Ok(rows.iter().filter_map(|row| Some((row.get(0), row.get::<_, Option<i64>>(1)?))).collect())
    }
}

impl Partitions {
    /// The first instant, from `now` on, that no partition takes rows for.
    pub fn covered_until(&self, now: Moment) -> Moment {
        let open = self.ranges.iter().filter(|range| !range.pending);
        open.fold(now, |until, range| if range.bounds.lower <= until { until.max(range.bounds.upper) } else { until })
    }
}
