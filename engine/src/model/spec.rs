//! A family: its table, its calendar and its rules.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use super::{
    Completion, ConfigError, Exporter, Grace, Guard, Ident, Interval, Key, KeyExpressions, PartitionName, Period,
    Problem, Rule, TableName,
};

const MAX_PREMAKE: u32 = 1_000;
const MAX_NAME_BYTES: usize = 200;

/// One range-partitioned table and its rules.
///
/// ```
/// use pgretire::{FamilySpec, Interval, Unfinished};
///
/// let events = FamilySpec::new("events", "public.events", Interval::Week, "30 days".parse()?)
///     .guard(Unfinished::new("state <> 'done'"))
///     .retire(true);
/// # Ok::<(), pgretire::Problem>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct FamilySpec {
    pub(crate) name: String,
    pub(crate) table: String,
    /// Without one, nothing is created.
    pub(crate) interval: Option<Interval>,
    pub(crate) column: Option<Ident>,
    /// Without one, everything is kept for ever.
    pub(crate) retention: Option<Period>,
    pub(crate) retire: bool,
    pub(crate) brake: Option<bool>,
    pub(crate) premake: Option<u32>,
    pub(crate) partition_name: Option<PartitionName>,
    pub(crate) key: Option<Key>,
    pub(crate) key_expressions: Option<KeyExpressions>,
    pub(crate) time_zone: String,
    pub(crate) grace: Option<Grace>,
    pub(crate) grace_schema: Option<Ident>,
    pub(crate) companions: Vec<TableName>,
    pub(crate) export: Option<Arc<dyn Exporter>>,
    /// Without one, exports are kept for ever.
    pub(crate) export_retention: Option<Period>,
    pub(crate) guards: Vec<Arc<dyn Guard>>,
    pub(crate) completion: Option<Arc<dyn Completion>>,
}

impl FamilySpec {
    /// A family that creates buckets ahead, in UTC, and drops nothing until
    /// [`retire`](Self::retire) is set. `table` is spelled as in SQL: `"App"."Events"`.
    pub fn new(name: impl Into<String>, table: impl Into<String>, interval: Interval, retention: Period) -> Self {
        Self::existing(name, table).interval(interval).retention(retention)
    }

    /// A family that creates nothing until it has an [`interval`](Self::interval), and keeps everything for
    /// ever until it has a [`retention`](Self::retention).
    pub fn existing(name: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            table: table.into(),
            interval: None,
            column: None,
            retention: None,
            retire: false,
            brake: None,
            premake: None,
            partition_name: None,
            key: None,
            key_expressions: None,
            time_zone: "UTC".to_owned(),
            grace: None,
            grace_schema: None,
            companions: Vec::new(),
            export: None,
            export_retention: None,
            guards: Vec::new(),
            completion: None,
        }
    }

    /// The same rules for another table.
    pub fn for_table(&self, name: impl Into<String>, table: impl Into<String>) -> Self {
        Self { name: name.into(), table: table.into(), ..self.clone() }
    }

    /// Creates buckets of this width ahead.
    pub fn interval(self, interval: Interval) -> Self {
        Self { interval: Some(interval), ..self }
    }

    /// The time column, letter for letter, by which [`convert`](crate::Engine::convert) partitions a plain table.
    pub fn column(self, column: impl Into<String>) -> Self {
        Self { column: Some(Ident::new(column)), ..self }
    }

    /// How long a bucket stays after its upper bound. `None` promises it for ever.
    pub fn retention(self, retention: impl Into<Option<Period>>) -> Self {
        Self { retention: retention.into(), ..self }
    }

    /// The enable flag. While it is off, buckets are created and reported, and none is moved.
    pub fn retire(self, retire: bool) -> Self {
        Self { retire, ..self }
    }

    /// The brake waits for [`approve`](crate::Engine::approve) before most of a table goes at once.
    ///
    /// By default it does so only after no tick for longer than both a week and the retention.
    /// With `true`, or with a [`key`](Self::key), it also does before the family's first drop. With `false` it never does.
    pub fn brake(self, brake: bool) -> Self {
        Self { brake: Some(brake), ..self }
    }

    /// How many buckets to keep ready after the current one, at most 1,000. By default four, or as many as
    /// cover a day.
    pub fn premake(self, premake: u32) -> Self {
        Self { premake: Some(premake), ..self }
    }

    /// What new partitions are called. By default `{table}_p{YYYYMMDD}`, with the time if they need it.
    pub fn partition_name(self, pattern: PartitionName) -> Self {
        Self { partition_name: Some(pattern), ..self }
    }

    /// How an integer, text or `uuid` partition key encodes time.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), key_expressions: None, ..self }
    }

    /// The same for any other key that grows with time. The two are checked against each other and the bounds.
    pub fn key_expressions(self, expressions: KeyExpressions) -> Self {
        Self { key: None, key_expressions: Some(expressions), ..self }
    }

    /// The IANA zone whose calendar the buckets follow, and that `date` and `timestamp` keys are in.
    pub fn time_zone(self, time_zone: impl Into<String>) -> Self {
        Self { time_zone: time_zone.into(), ..self }
    }

    /// Keeps each detached table for a while, so that it can be restored.
    pub fn grace(self, grace: Grace) -> Self {
        Self { grace: Some(grace), ..self }
    }

    /// The schema, letter for letter, in which detached tables wait out their grace.
    pub fn grace_schema(self, schema: impl Into<String>) -> Self {
        Self { grace_schema: Some(Ident::new(schema)), ..self }
    }

    /// Adds a table or view whose rows will move into this family, or tell which time its rows belong to. While
    /// the family is under any legal hold, a sweep changes neither the family nor its companions, except as
    /// [it declares](crate::Sweep::updated_tables).
    pub fn companion(mut self, table: TableName) -> Self {
        self.companions.push(table);
        self
    }

    /// Drops a bucket only once it has been copied to this store and read back.
    pub fn export(self, exporter: impl Exporter + 'static) -> Self {
        Self { export: Some(Arc::new(exporter)), ..self }
    }

    /// How long an export stays after its bucket's upper bound. By default, and with `None`, it is promised for ever.
    pub fn export_retention(self, retention: impl Into<Option<Period>>) -> Self {
        Self { export_retention: retention.into(), ..self }
    }

    /// Adds a guard. A bucket goes only when every guard lets it.
    pub fn guard(mut self, guard: impl Guard + 'static) -> Self {
        self.guards.push(Arc::new(guard));
        self
    }

    /// Sets the step that commits together with each drop.
    pub fn completion(self, completion: impl Completion + 'static) -> Self {
        Self { completion: Some(Arc::new(completion)), ..self }
    }

    /// The name by which writers admit on this family.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its table, as it was spelled.
    pub fn table(&self) -> &str {
        &self.table
    }

    /// Whether it has an [`export`](Self::export).
    pub fn exports(&self) -> bool {
        self.export.is_some()
    }

    /// Checks what can be checked without a database. [`crate::Engine::new`] calls it.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.name.is_empty() || self.name.len() > MAX_NAME_BYTES || self.name.contains('\0') {
            let remedy = format!("give it 1 to {MAX_NAME_BYTES} bytes of text");
            return Err(self.wrong("name", "the family's name is empty, too long or holds a NUL", remedy));
        }
        if let Some(premake) = self.premake.filter(|premake| *premake > MAX_PREMAKE) {
            return Err(self.wrong("premake", format!("{premake} is past the limit of 1,000"), "lower it"));
        }
        if let Some(interval) = self.interval {
            interval.check().map_err(|problem| self.wrong("interval", problem.found, problem.remedy))?;
            if let Some(pattern) = self.partition_name.as_ref().filter(|pattern| !pattern.tells_apart(interval)) {
                let found = format!("\"{pattern}\" gives several partitions of the interval \"{interval}\" one name");
                return Err(self.wrong("partition_name", found, "give it every field from the year down to that unit"));
            }
        }
        if self.grace_schema.is_some() && self.grace.is_none() {
            return Err(self.wrong("grace_schema", "without `grace` no table waits", "set `grace`, or remove this"));
        }
        self.check_export()?;
        // PostgreSQL reads "UTC+3" as POSIX does: three hours behind UTC.
        if !self.time_zone.contains('/') && self.time_zone.contains(|c: char| c.is_ascii_digit()) {
            return Err(self.unknown_zone());
        }
        Ok(())
    }

    fn check_export(&self) -> Result<(), ConfigError> {
        if self.export.is_some() && self.grace == Some(Grace::Forever) {
            let found = "a partition is exported just before its drop, and with `grace = \"forever\"` there is none";
            return Err(self.wrong("export", found, "remove one of the two"));
        }
        match (self.export_retention, self.retention) {
            (Some(_), _) if self.export.is_none() => Err(self.wrong(
                "export_retention",
                "without `export` nothing is exported",
                "set `export`, or remove this",
            )),
            (Some(exports), Some(partitions)) if exports.approximate() <= partitions.approximate() => Err(self.wrong(
                "export_retention",
                format!("it counts from the end of a partition, so {exports} would delete each export at once"),
                format!("make it longer than the retention of {partitions}"),
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn buckets_ahead(&self) -> u32 {
        self.interval.map_or(0, |interval| self.premake.unwrap_or(interval.default_premake()))
    }

    /// About how long a bucket stays.
    pub(crate) fn kept_for(&self) -> Duration {
        self.retention.map_or(Duration::MAX, Period::approximate)
    }

    /// How little coverage is too little: one interval, half of one with `premake = 1`, and none with 0.
    /// `None` if creating is left to the application.
    pub(crate) fn coverage_margin(&self) -> Option<Duration> {
        Some(self.interval?.period().approximate() * self.buckets_ahead().min(2) / 2)
    }

    /// The grace as SQL takes it: an `interval` if there is one, and whether it is forever.
    pub(crate) fn grace_sql(&self) -> (Option<String>, bool) {
        match self.grace {
            Some(Grace::For(period)) => (Some(period.sql()), false),
            grace => (None, grace.is_some()),
        }
    }

    /// What protects the family's buckets, besides the retention.
    pub(crate) fn rules(&self) -> Vec<Rule> {
        let guards = self.guards.iter().map(|guard| guard.rule());
        let export = self.export.iter().flat_map(|exporter| {
            let kept = self.export_retention.map_or(Grace::Forever, Grace::For);
            [Rule::Export(exporter.location().to_owned()), Rule::ExportRetention(kept)]
        });
        guards
            .chain(self.completion.iter().map(|step| step.rule()))
            .chain(self.grace.map(Rule::Grace))
            .chain(export)
            .collect()
    }

    /// Every setting that decides whether there is work, so that a change of one is noticed. It is short,
    /// since every idle pass reads it.
    pub(crate) fn digest(&self) -> String {
        let Self { table, interval, retention, key, key_expressions, time_zone, .. } = self;
        let settings =
            (table, interval, retention, self.buckets_ahead(), key, key_expressions, time_zone, self.rules());
        format!("{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(format!("{settings:?}")))
    }

    /// Neither of two such families would honour the other's holds and dates.
    pub(crate) fn inside(&self, outer: &str, remedy: &str) -> ConfigError {
        self.wrong("table", format!("it lies inside the table of the family {outer}"), remedy)
    }

    pub(crate) fn unknown_zone(&self) -> ConfigError {
        let found = format!("{:?} is not the name of a time zone", self.time_zone);
        self.wrong("time_zone", found, "use one from pg_timezone_names, such as \"Europe/Berlin\"")
    }

    pub(crate) fn wrong(&self, key: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> ConfigError {
        ConfigError::new(Some(&self.name), key, Problem::new(found, remedy))
    }
}

impl fmt::Debug for FamilySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FamilySpec")
            .field("name", &self.name)
            .field("table", &self.table)
            .field("interval", &self.interval)
            .field("retention", &self.retention)
            .field("retire", &self.retire)
            .finish_non_exhaustive()
    }
}
