//! How a table's partition key holds time, in both directions.

use std::error::Error as StdError;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::future::try_join_all;
use postgres_protocol::escape::escape_literal;
use time::macros::datetime;
use tokio_postgres::Row;
use tokio_postgres::types::{Format, FromSqlOwned, IsNull, ToSql, Type, to_sql_checked};

use super::Partition;
use crate::db::{Session, bounds_in, ddl};
use crate::model::{
    Bounds, ConfigError, Error, FamilySpec, Ident, Key, KeyExpressions, KeyKind, Moment, Problem, Range,
};
use crate::model::{Result, literal};

pub(crate) const THIS_ERA: std::ops::Range<Moment> =
    Moment::At(datetime!(2000-01-01 0:00 UTC))..Moment::At(datetime!(2200-01-01 0:00 UTC));

#[derive(Clone, Debug)]
pub(crate) struct PartitionKey {
    pub kind: KeyKind,
    /// The column or the expression, as SQL.
    pub sql: String,
    pub column: Option<Ident>,
    /// What the kind is called in a message.
    name: &'static str,
    /// For a computed key, the statements that give a key's time and a time's key.
    conversion: Option<[String; 2]>,
    /// For an expression of time columns, the select list that sets them all to one instant.
    inputs: Option<String>,
    key_type: String,
    /// The conversion is the user's own.
    is_custom: bool,
}

impl PartitionKey {
    /// From a row of `table_describe`.
    pub(super) fn new(spec: &FamilySpec, row: &Row) -> Result<Self> {
        let (key_type, column) = (row.get("key_type"), row.get::<_, Option<&str>>("key_column").map(Ident::new));
        let sql =
            column.as_ref().map_or_else(|| format!("({})", row.get::<_, &str>("key_expression")), Ident::to_string);
        let kind = kind_of(spec, key_type)?;
        let (to_time, from_time) = match (&spec.key_expressions, spec.key) {
            (Some(KeyExpressions { to_time, from_time }), _) => (to_time.as_str(), from_time.as_str()),
            (_, Some(Key::Ulid)) => (sql!("key/ulid_to_time"), sql!("key/ulid_from_time")),
            _ => (sql!("key/yyyymmdd_to_time"), sql!("key/yyyymmdd_from_time")),
        };
        let conversion = (kind == KeyKind::Computed)
            .then(|| [ddl::key_to_time(to_time, key_type), ddl::time_to_key(from_time, key_type)]);
        let inputs = row.get::<_, Option<String>>("key_inputs");
        if column.is_none() && kind.is_time() && inputs.is_none() {
            let found =
                format!("the key {sql} is not made of time columns alone, so nothing shows that it is a row's time");
            let remedy = "if it is, say so with key = { to_time = \"$1\", from_time = \"$1\" }";
            return Err(spec.wrong("key", found, remedy).into());
        }
        let (name, is_custom) = (spec.key.map_or("`to_time`", Key::as_str), spec.key_expressions.is_some());
        Ok(Self { kind, sql, column, name, conversion, inputs, key_type: key_type.to_owned(), is_custom })
    }

    /// The times that `FOR VALUES` clauses mean, in the session's time zone.
    pub async fn read_bounds(&self, session: &Session, clauses: &[&str]) -> Result<Vec<Bounds>> {
        let (kind, per_second) = match self.kind {
            KeyKind::Timestamptz | KeyKind::WallClock => ("time", 1),
            KeyKind::Encoded(key) => (if key == Key::Uuidv7 { "uuid" } else { "epoch" }, key.per_second()),
            KeyKind::Computed => return self.compute_bounds(session, clauses).await,
        };
        Ok(session
            .rows(sql!("partition_bounds"), &[&clauses, &kind, &per_second])
            .await?
            .iter()
            .map(bounds_in)
            .collect())
    }

    async fn compute_bounds(&self, session: &Session, clauses: &[&str]) -> Result<Vec<Bounds>> {
        let ranges = clauses.iter().map(|clause| Range::from_clause(Bounds::ALL, clause));
        let edges: Vec<_> = ranges.flat_map(|range| [range.from, range.to]).collect();
        let keys: Vec<_> = edges.iter().filter_map(|edge| edge.value().map(AsText)).collect();
        let mut times = self.convert::<_, Moment>(session, 0, &keys).await?.into_iter();
        let times: Vec<_> =
            edges.iter().map(|edge| edge.value().and_then(|_| times.next()).unwrap_or(edge.at)).collect();
        Ok(times.chunks(2).map(|pair| Bounds::new(pair[0], pair[1])).collect())
    }

    /// Instants as SQL that can be compared with the key.
    pub async fn literals(&self, session: &Session, instants: &[Moment]) -> Result<Vec<String>> {
        if self.kind != KeyKind::Computed {
            return Ok(instants.iter().map(|at| literal(self.kind, *at)).collect());
        }
        let keys = self.convert::<_, String>(session, 1, instants).await?;
        Ok(keys.iter().map(|key| escape_literal(key).trim_start().to_owned()).collect())
    }

    /// Refuses a key that does not part the rows at each of these instants, since a partition that ends there
    /// could hold later rows.
    pub async fn check_edges(&self, session: &Session, instants: &[Moment]) -> Result<()> {
        if let Some(at) = self.first_lagging_edge(session, instants).await? {
            let found = format!("the key {} files rows from {at} on before that time", self.sql);
            return Err(wrong("time_zone", found, "set `time_zone` and `interval` to those of the expression"));
        }
        if self.kind == KeyKind::Computed {
            let keys: Vec<_> = self.convert(session, 1, instants).await?.into_iter().map(AsText).collect();
            let back: Vec<Moment> = self.convert(session, 0, &keys).await?;
            let differs = |((at, _), back): &((&Moment, _), &Moment)| {
                at.since(**back).max(back.since(**at)) > Duration::from_millis(1)
            };
            if let Some(((at, AsText(key)), back)) = instants.iter().zip(&keys).zip(&back).find(differs) {
                let found = format!("{at} becomes the key {key}, and that becomes {back}");
                return Err(wrong(
                    "key",
                    found,
                    "make each expression undo the other, and `interval` no finer than the key",
                ));
            }
        }
        Ok(())
    }

    /// The first of the instants whose rows an expression of time columns files before it.
    async fn first_lagging_edge(&self, session: &Session, instants: &[Moment]) -> Result<Option<Moment>> {
        let Some(inputs) = &self.inputs else { return Ok(None) };
        let query = if self.kind.is_time() {
            ddl::first_lagging_edge(&format!("{}::timestamptz", self.sql), inputs, "$1")
        } else {
            let keys = format!("ARRAY[{}]::{}[]", self.literals(session, instants).await?.join(", "), self.key_type);
            ddl::first_lagging_edge(&self.sql, inputs, &keys)
        };
        Ok(session.query_typed_one(&query, &[(&instants, Type::TIMESTAMPTZ_ARRAY)]).await?.get(0))
    }

    /// Refuses a reading of the key that makes no sense of the partitions, which are oldest first.
    pub(super) async fn check_ranges(&self, session: &Session, ranges: &[Partition]) -> Result<()> {
        if self.kind.is_time() && self.inputs.is_none() {
            return Ok(());
        }
        if self.kind == KeyKind::Computed {
            let inverted = ranges.iter().find(|it| it.bounds.upper < it.bounds.lower);
            let overlapping =
                ranges.windows(2).find(|pair| pair[1].bounds.lower < pair[0].bounds.upper).map(|pair| &pair[1]);
            if let Some(Partition { name, clause, bounds, .. }) = inverted.or(overlapping) {
                let found = format!("by {}, {} ({clause}) is out of order, from {bounds}", self.name, name.label());
                return Err(wrong("key", found, "use a key whose time grows as the key does"));
            }
        }
        let ends: Vec<_> = ranges.iter().map(|it| it.bounds.upper).filter(|at| THIS_ERA.contains(at)).collect();
        self.check_edges(session, &ends).await?;
        self.refuse_rounded_ends(session, ranges).await?;
        // A unit that is too fine puts every bound in 1970, where everything is long due. One that is too
        // coarse puts them thousands of years ahead. A bound at zero is the same in every unit.
        let epoch = Moment::At(time::OffsetDateTime::UNIX_EPOCH);
        let odd = ranges.iter().find(|range| !range.clause.ends_with("(MAXVALUE)") && range.bounds.upper != epoch);
        match odd.filter(|_| ends.is_empty() && !self.kind.is_time()) {
            None => Ok(()),
            Some(odd) => Err(Error::refused(
                format!("read as {}, {} ({}) ends at {}", self.name, odd.name.label(), odd.clause, odd.bounds.upper),
                "set `key` to the unit that the column really counts in",
            )),
        }
    }

    /// If `to_time` rounds a bound down, the partition has rows that are later than its end.
    async fn refuse_rounded_ends(&self, session: &Session, ranges: &[Partition]) -> Result<()> {
        if !self.is_custom {
            return Ok(());
        }
        let ranges = ranges.iter().filter(|it| THIS_ERA.contains(&it.bounds.upper));
        let ends =
            ranges.filter_map(|it| Some((Range::from_clause(it.bounds, &it.clause).to.value()?, it.bounds.upper)));
        let (bounds, just_after): (Vec<_>, Vec<_>) = ends.map(|(key, at)| (key, at + Duration::from_millis(1))).unzip();
        let keys: Vec<String> = self.convert(session, 1, &just_after).await?;
        let Some(row) = session.rows(&ddl::first_lower_key(&self.key_type), &[&keys, &bounds]).await?.pop() else {
            return Ok(());
        };
        let found =
            format!("`to_time` rounds the bound {} down, so its partition would go early", row.get::<_, &str>(0));
        Err(wrong("key", found, "make both expressions as fine as the bounds"))
    }

    /// The zone that an expression names, as the server prints it.
    pub fn zone(&self) -> Option<&str> {
        let after = ["AT TIME ZONE '", "timezone('"].into_iter().find_map(|start| self.sql.split_once(start))?.1;
        after
            .split('\'')
            .next()
            .filter(|zone| self.inputs.is_some() && (zone.contains('/') || zone.eq_ignore_ascii_case("UTC")))
    }

    /// Whether only the bounds can show that the settings are wrong.
    pub fn needs_trial(&self) -> bool {
        self.conversion.is_some() || self.inputs.is_some()
    }

    /// A partition that ends long ago, and in a coarser unit would end in this era, may hold recent rows.
    pub fn doubt_unit(&self, bounds: Bounds) -> Option<Problem> {
        let doubtful = match self.kind {
            KeyKind::Encoded(key) => {
                let nanos = bounds.upper.finite()?.unix_timestamp_nanos();
                let factors =
                    [1_000, 1_000_000, 1_000_000_000].into_iter().filter(|&it| it <= i128::from(key.per_second()));
                let mut readings =
                    factors.filter_map(|it| time::OffsetDateTime::from_unix_timestamp_nanos(nanos * it).ok());
                readings.any(|at| THIS_ERA.contains(&at.into()))
            }
            KeyKind::Computed => bounds.upper < Moment::At(datetime!(1971-01-01 0:00 UTC)),
            KeyKind::Timestamptz | KeyKind::WallClock => false,
        };
        doubtful.then(|| {
            let found =
                format!("read as {}, it ends at {}, so it seems to count in another unit", self.name, bounds.upper);
            Problem::new(found, "if its rows have expired, drop it yourself")
        })
    }

    /// Runs one of the two conversions on each value, read-only, in one round trip.
    async fn convert<A: ToSql + Sync, B: FromSqlOwned>(
        &self,
        session: &Session,
        which: usize,
        values: &[A],
    ) -> Result<Vec<B>> {
        let Some(statement) = self.conversion.as_ref().map(|statements| &statements[which]) else {
            return Ok(Vec::new());
        };
        session.run("BEGIN READ ONLY; SET LOCAL statement_timeout = '5s'").await?;
        let rows = try_join_all(values.iter().map(async |value| session.row(statement, &[value]).await)).await;
        session.run("ROLLBACK").await?;
        let name = [self.name, "`from_time`"][which];
        let rows = rows.map_err(|error| match error.code() {
            Some(_) => wrong("key", format!("{name} fails: {error}"), "mend it, so that it is one expression over $1"),
            None => error,
        })?;
        let converted = rows.iter().map(|row| row.get::<_, Option<B>>(0)).collect::<Option<_>>();
        converted
            .ok_or_else(|| wrong("key", format!("{name} cannot convert a bound"), "set `key` to what the column holds"))
    }
}

fn wrong(key: &'static str, found: String, remedy: &str) -> Error {
    ConfigError::new(None, key, Problem::new(found, remedy)).into()
}

fn kind_of(spec: &FamilySpec, key_type: &str) -> Result<KeyKind> {
    let wrong = |key, remedy: &str| spec.wrong(key, format!("the partition key's type is {key_type}"), remedy).into();
    let has_hours = spec.interval.is_some_and(|interval| !interval.is_multiple_of(86_400));
    let is_text = matches!(key_type, "text" | "character varying" | "bpchar");
    let is_number = matches!(key_type, "integer" | "bigint" | "numeric");
    match (key_type, spec.key) {
        _ if spec.key_expressions.is_some() => Ok(KeyKind::Computed),
        ("date", None) | (_, Some(Key::Yyyymmdd)) if has_hours => {
            Err(wrong("interval", "a date has no hours; use day or longer"))
        }
        ("date" | "timestamp without time zone", None) => Ok(KeyKind::WallClock),
        ("timestamp with time zone", None) => Ok(KeyKind::Timestamptz),
        ("date" | "timestamp without time zone" | "timestamp with time zone", Some(_)) => {
            Err(wrong("key", "remove `key`"))
        }
        (_, Some(Key::Yyyymmdd)) if is_text || is_number => Ok(KeyKind::Computed),
        (_, Some(Key::Ulid)) if is_text => Ok(KeyKind::Computed),
        ("uuid", Some(Key::Uuidv7 | Key::Ulid)) => Ok(KeyKind::Encoded(Key::Uuidv7)),
        ("integer", Some(key @ Key::EpochSeconds)) => Ok(KeyKind::Encoded(key)),
        ("bigint" | "numeric", Some(key)) if !matches!(key, Key::Uuidv7 | Key::Ulid) => Ok(KeyKind::Encoded(key)),
        ("uuid", _) => Err(wrong("key", "if it holds version 7 UUIDs, set key = \"uuidv7\"")),
        ("integer", _) => Err(wrong(
            "key",
            "if it holds a time, set key = \"epoch_seconds\" or \"yyyymmdd\"; a serial number has none",
        )),
        ("bigint" | "numeric", _) => Err(wrong(
            "key",
            "set it to epoch_seconds, epoch_millis, epoch_micros, epoch_nanos or yyyymmdd; a serial number holds no time",
        )),
        _ => Err(wrong("key", "if it grows with time, set it to ulid, to yyyymmdd, or to `to_time` and `from_time`")),
    }
}

/// A value of any type, which the server parses.
#[derive(Debug)]
struct AsText(String);

impl ToSql for AsText {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        self.0.to_sql(&Type::TEXT, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
