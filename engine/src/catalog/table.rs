//! A family's table as the catalog shows it: its key and its partitions.

use std::collections::HashMap;

use time::macros::datetime;

use crate::db::{Session, bounds_in, name_in};
use crate::model::{Bounds, Error, FamilySpec, Ident, Interval, Key, KeyKind, Moment, Problem, Result, TableName};

const THIS_ERA: std::ops::Range<Moment> =
    Moment::At(datetime!(2000-01-01 0:00 UTC))..Moment::At(datetime!(2200-01-01 0:00 UTC));

#[derive(Clone, Debug)]
pub(crate) struct Table {
    pub oid: u32,
    pub name: TableName,
    pub key_column: Ident,
    pub key: KeyKind,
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
        let spelling = "spell it as SQL would, with its schema; capitals need double quotes";
        let rows = session.rows(sql!("table_describe"), &[&spec.table]).await.map_err(|error| {
            match error.code().map(|code| &code.code()[..2]) {
                // A name that does not parse, or a schema that the role may not use.
                Some("0A" | "22" | "42") => spec.wrong("table", format!("{:?}: {error}", spec.table), spelling).into(),
                _ => error,
            }
        })?;
        let row =
            rows.first().ok_or_else(|| spec.wrong("table", format!("there is no table {}", spec.table), spelling))?;
        let name = name_in(row);
        let found = match (row.get("strategy"), row.get("key_columns"), row.get::<_, Option<&str>>("key_column")) {
            (Some("r"), Some(1), Some(column)) => {
                let key = key_kind(spec, row.get("key_type"))?;
                return Ok(Self {
                    oid: row.get("oid"),
                    name,
                    key_column: Ident::new(column),
                    key,
                    above: row.get("above"),
                });
            }
            (Some("r"), Some(1), None) => "is partitioned on an expression",
            (Some("r"), ..) => "is partitioned on several columns",
            (Some(_), ..) => "is partitioned by list or hash",
            (None, ..) => "is not partitioned",
        };
        let remedy = "name a table that is range-partitioned on one column that holds a time";
        Err(spec.wrong("table", format!("{} {found}", name.label()), remedy).into())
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
        for (row, bounds) in rows.iter().zip(self.read_bounds(session, &clauses).await?) {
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
        if let KeyKind::Encoded(key) = self.key {
            refuse_wrong_unit(key, &ranges)?;
        }
        Ok(Partitions { ranges, default: default.first().map(|row| (row.get("oid"), name_in(row))) })
    }

    /// The times that `FOR VALUES` clauses mean, in the session's time zone.
    pub async fn read_bounds(&self, session: &Session, clauses: &[&str]) -> Result<Vec<Bounds>> {
        let (kind, per_second) = match self.key {
            KeyKind::Timestamptz | KeyKind::WallClock => ("time", 1),
            KeyKind::Encoded(key) => (if key == Key::Uuidv7 { "uuid" } else { "epoch" }, key.per_second()),
        };
        Ok(session
            .rows(sql!("partition_bounds"), &[&clauses, &kind, &per_second])
            .await?
            .iter()
            .map(bounds_in)
            .collect())
    }

    /// The sizes of partitions, with their indexes. One that is locked just now is left out.
    pub async fn sizes(&self, session: &Session, partitions: &[u32]) -> Result<HashMap<u32, i64>> {
        let distributed = self.is_distributed(session).await?;
        let statement = if distributed { sql!("partition_sizes_citus") } else { sql!("partition_sizes") };
        let rows = session.rows(statement, &[&partitions]).await?;
        Ok(rows.iter().filter_map(|row| Some((row.get(0), row.get::<_, Option<i64>>(1)?))).collect())
    }

    /// A partition that ends in 1970, and in a coarser unit would end in this era, may hold recent rows.
    pub fn doubt_unit(&self, bounds: Bounds) -> Option<Problem> {
        let KeyKind::Encoded(key) = self.key else { return None };
        let nanos = bounds.upper.finite()?.unix_timestamp_nanos();
        let factors = [1_000, 1_000_000, 1_000_000_000].into_iter().filter(|&it| it <= i128::from(key.per_second()));
        let mut readings = factors.filter_map(|it| time::OffsetDateTime::from_unix_timestamp_nanos(nanos * it).ok());
        readings.any(|at| THIS_ERA.contains(&at.into())).then(|| {
            let found =
                format!("read as {}, it ends at {}, so it seems to count in another unit", key.as_str(), bounds.upper);
            Problem::new(found, "if its rows have expired, drop it yourself")
        })
    }
}

fn key_kind(spec: &FamilySpec, key_type: &str) -> Result<KeyKind> {
    let wrong = |key, remedy: &str| spec.wrong(key, format!("the partition key's type is {key_type}"), remedy).into();
    match (key_type, spec.key) {
        ("date", None) if spec.interval == Interval::Hour => {
            Err(wrong("interval", "a date has no hours; use day or longer"))
        }
        ("date" | "timestamp without time zone", None) => Ok(KeyKind::WallClock),
        ("timestamp with time zone", None) => Ok(KeyKind::Timestamptz),
        ("date" | "timestamp without time zone" | "timestamp with time zone", Some(_)) => {
            Err(wrong("key", "remove `key`"))
        }
        ("uuid", Some(key @ Key::Uuidv7)) | ("integer", Some(key @ Key::EpochSeconds)) => Ok(KeyKind::Encoded(key)),
        ("bigint" | "numeric", Some(key)) if key != Key::Uuidv7 => Ok(KeyKind::Encoded(key)),
        ("uuid", _) => Err(wrong("key", "if it holds version 7 UUIDs, set key = \"uuidv7\"")),
        ("integer", _) => Err(wrong("key", "if it counts seconds since 1970, set key = \"epoch_seconds\"")),
        ("bigint" | "numeric", _) => {
            Err(wrong("key", "set it to epoch_seconds, epoch_millis, epoch_micros or epoch_nanos"))
        }
        _ => Err(wrong("table", "pgretire reads date, timestamp, timestamptz, integer, bigint, numeric and uuid keys")),
    }
}

/// A unit that is too fine puts every bound in 1970, where everything is long due. One that is too
/// coarse puts them thousands of years ahead. A bound at zero is the same in every unit.
fn refuse_wrong_unit(key: Key, ranges: &[Partition]) -> Result<()> {
    let epoch = Moment::At(time::OffsetDateTime::UNIX_EPOCH);
    let mut ends = ranges.iter().filter(|range| !range.clause.ends_with("(MAXVALUE)") && range.bounds.upper != epoch);
    let plausible = ends.clone().any(|range| THIS_ERA.contains(&range.bounds.upper));
    let Some(odd) = ends.find(|_| !plausible) else { return Ok(()) };
    Err(Error::refused(
        format!("read as {}, {} ({}) ends at {}", key.as_str(), odd.name.label(), odd.clause, odd.bounds.upper),
        "set `key` to the unit that the column really counts in",
    ))
}

impl Partitions {
    /// The first instant, from `now` on, that no partition takes rows for.
    pub fn covered_until(&self, now: Moment) -> Moment {
        let open = self.ranges.iter().filter(|range| !range.pending);
        open.fold(now, |until, range| if range.bounds.lower <= until { until.max(range.bounds.upper) } else { until })
    }
}
