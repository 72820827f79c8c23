//! A family's table as the catalog shows it: its key and its partitions.

use time::macros::datetime;

use crate::db::{Session, bounds_in, name_in};
use crate::model::{Bounds, Error, FamilySpec, Ident, Interval, Key, KeyKind, Moment, Result, TableName};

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
        let (kind, per_second) = match self.key {
            KeyKind::Timestamptz | KeyKind::WallClock => ("time", 1),
            KeyKind::Encoded(key) => (if key == Key::Uuidv7 { "uuid" } else { "epoch" }, key.per_second()),
        };
        let mut partitions = Partitions::default();
        for row in session.rows(sql!("partition_list"), &[&self.oid, &kind, &per_second]).await? {
            let (oid, name, clause) = (row.get("oid"), name_in(&row), row.get::<_, String>("clause"));
            if clause == "DEFAULT" {
                partitions.default = Some((oid, name));
            } else {
                partitions.ranges.push(Partition {
                    oid,
                    name,
                    bounds: bounds_in(&row),
                    clause,
                    pending: row.get("pending"),
                });
            }
        }
        if let KeyKind::Encoded(key) = self.key {
            refuse_wrong_unit(key, &partitions.ranges)?;
        }
        Ok(partitions)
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
    let [epoch, after_epoch, earliest, latest] = [
        datetime!(1970-01-01 0:00 UTC),
        datetime!(1971-01-01 0:00 UTC),
        datetime!(2000-01-01 0:00 UTC),
        datetime!(2200-01-01 0:00 UTC),
    ]
    .map(Moment::At);
    let mut ends = ranges.iter().filter(|range| !range.clause.ends_with("(MAXVALUE)") && range.bounds.upper != epoch);
    let plausible = ends.clone().any(|range| (earliest..latest).contains(&range.bounds.upper));
    let Some(odd) = ends.find(|range| !plausible || range.bounds.upper < after_epoch) else { return Ok(()) };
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
