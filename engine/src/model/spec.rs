//! A family: its table, its calendar and its rules.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{Completion, ConfigError, Grace, Guard, Period, Problem, Rule};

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
    pub(crate) interval: Interval,
    pub(crate) retention: Period,
    pub(crate) retire: bool,
    pub(crate) brake: Option<bool>,
    pub(crate) premake: u32,
    pub(crate) key: Option<Key>,
    pub(crate) time_zone: String,
    pub(crate) grace: Option<Grace>,
    pub(crate) guards: Vec<Arc<dyn Guard>>,
    pub(crate) completion: Option<Arc<dyn Completion>>,
}

impl FamilySpec {
    /// A family that creates four buckets ahead, in UTC, and drops nothing until
    /// [`retire`](Self::retire) is set. `table` is spelled as in SQL: `"App"."Events"`.
    pub fn new(name: impl Into<String>, table: impl Into<String>, interval: Interval, retention: Period) -> Self {
        Self {
            name: name.into(),
            table: table.into(),
            interval,
            retention,
            retire: false,
            brake: None,
            premake: 4,
            key: None,
            time_zone: "UTC".to_owned(),
            grace: None,
            guards: Vec::new(),
            completion: None,
        }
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

    /// How many buckets to keep ready after the current one, at most 1,000.
    pub fn premake(self, premake: u32) -> Self {
        Self { premake, ..self }
    }

    /// How an integer or `uuid` partition key encodes time.
    pub fn key(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The IANA zone whose calendar the buckets follow, and that `date` and `timestamp` keys are in.
    pub fn time_zone(self, time_zone: impl Into<String>) -> Self {
        Self { time_zone: time_zone.into(), ..self }
    }

    /// Keeps each detached table for a while, so that it can be restored.
    pub fn grace(self, grace: Grace) -> Self {
        Self { grace: Some(grace), ..self }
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

    /// Checks what can be checked without a database. [`crate::Engine::new`] calls it.
    pub fn check(&self) -> Result<(), ConfigError> {
        if self.name.is_empty() || self.name.len() > MAX_NAME_BYTES || self.name.contains('\0') {
            let remedy = format!("give it 1 to {MAX_NAME_BYTES} bytes of text");
            return Err(self.wrong("name", "the family's name is empty, too long or holds a NUL", remedy));
        }
        if self.premake > MAX_PREMAKE {
            return Err(self.wrong("premake", format!("{} is past the limit of 1,000", self.premake), "lower it"));
        }
        // PostgreSQL reads "UTC+3" as POSIX does: three hours behind UTC.
        if !self.time_zone.contains('/') && self.time_zone.contains(|c: char| c.is_ascii_digit()) {
            return Err(self.unknown_zone());
        }
        Ok(())
    }

    /// How little coverage is too little: one interval, half of one with `premake = 1`, and none with 0.
    pub(crate) fn coverage_margin(&self) -> Duration {
        self.interval.period().approximate() * self.premake.min(2) / 2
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
        guards.chain(self.completion.iter().map(|step| step.rule())).chain(self.grace.map(Rule::Grace)).collect()
    }

    /// Every setting that decides whether there is work, so that a change of one is noticed.
    pub(crate) fn digest(&self) -> String {
        let Self { table, interval, retention, premake, key, time_zone, .. } = self;
        let (interval, key, rules) = (interval.as_str(), key.map(Key::as_str), Rule::digest(&self.rules()));
        format!("{table}, {interval}, {retention}, {premake}, {key:?}, {time_zone}, {rules:x}")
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

/// The width of new buckets. Existing partitions may have any width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Interval {
    /// On the hour.
    Hour,
    /// From midnight.
    Day,
    /// From Monday.
    Week,
    /// From the first of the month.
    Month,
    /// From the first of January, April, July and October.
    Quarter,
    /// From the first of January.
    Year,
}

impl Interval {
    /// The name in a config file, which `date_trunc` takes too.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Quarter => "quarter",
            Self::Year => "year",
        }
    }

    pub(crate) fn period(self) -> Period {
        format!("1 {}", self.as_str()).parse().expect("every interval is a unit of Period")
    }
}

impl FromStr for Interval {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let word = text.trim().to_lowercase();
        // pg_partman's users write "weekly" or "1 week".
        let matches = |interval: &Self| {
            word == interval.as_str()
                || word == format!("{}ly", interval.as_str()).replace("dayly", "daily")
                || word.parse() == Ok(interval.period())
        };
        [Self::Hour, Self::Day, Self::Week, Self::Month, Self::Quarter, Self::Year]
            .into_iter()
            .find(matches)
            .ok_or_else(|| {
                Problem::new(format!("{text:?} is not an interval"), "use hour, day, week, month, quarter or year")
            })
    }
}

/// How a partition key that is not a date or a timestamp encodes time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// Seconds since 1970.
    EpochSeconds,
    /// Milliseconds since 1970.
    EpochMillis,
    /// Microseconds since 1970.
    EpochMicros,
    /// Nanoseconds since 1970.
    EpochNanos,
    /// A UUID whose first 48 bits are milliseconds since 1970.
    Uuidv7,
}

impl Key {
    /// The name in a config file.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::EpochSeconds => "epoch_seconds",
            Self::EpochMillis => "epoch_millis",
            Self::EpochMicros => "epoch_micros",
            Self::EpochNanos => "epoch_nanos",
            Self::Uuidv7 => "uuidv7",
        }
    }

    pub(crate) fn per_second(self) -> i64 {
        match self {
            Self::EpochSeconds => 1,
            Self::EpochMillis | Self::Uuidv7 => 1_000,
            Self::EpochMicros => 1_000_000,
            Self::EpochNanos => 1_000_000_000,
        }
    }
}

impl FromStr for Key {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        [Self::EpochSeconds, Self::EpochMillis, Self::EpochMicros, Self::EpochNanos, Self::Uuidv7]
            .into_iter()
            .find(|key| text.trim().eq_ignore_ascii_case(key.as_str()))
            .ok_or_else(|| {
                let remedy = "use epoch_seconds, epoch_millis, epoch_micros, epoch_nanos or uuidv7";
                Problem::new(format!("{text:?} is not a kind of key"), remedy)
            })
    }
}
