//! Partition keys that are not dates or timestamps.

use std::fmt;
use std::str::FromStr;

use super::Problem;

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
    /// A date such as 20270105, as a number or as text, in the family's time zone.
    Yyyymmdd,
    /// A ULID, as text or as a `uuid`.
    Ulid,
}

impl Key {
    pub(crate) const ALL: [Self; 7] = [
        Self::Yyyymmdd,
        Self::EpochSeconds,
        Self::EpochMillis,
        Self::EpochMicros,
        Self::EpochNanos,
        Self::Uuidv7,
        Self::Ulid,
    ];

    /// The name in a config file.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::EpochSeconds => "epoch_seconds",
            Self::EpochMillis => "epoch_millis",
            Self::EpochMicros => "epoch_micros",
            Self::EpochNanos => "epoch_nanos",
            Self::Uuidv7 => "uuidv7",
            Self::Yyyymmdd => "yyyymmdd",
            Self::Ulid => "ulid",
        }
    }

    pub(crate) fn per_second(self) -> i64 {
        match self {
            Self::EpochSeconds | Self::Yyyymmdd => 1,
            Self::EpochMillis | Self::Uuidv7 | Self::Ulid => 1_000,
            Self::EpochMicros => 1_000_000,
            Self::EpochNanos => 1_000_000_000,
        }
    }
}

impl FromStr for Key {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::ALL.into_iter().find(|key| text.trim().eq_ignore_ascii_case(key.as_str())).ok_or_else(|| {
            let remedy = "use epoch_seconds, epoch_millis, epoch_micros, epoch_nanos, uuidv7, ulid or yyyymmdd";
            Problem::new(format!("{text:?} is not a kind of key"), remedy)
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Any key that grows with time, as two SQL expressions over `$1`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyExpressions {
    /// From a key to its `timestamptz`.
    pub to_time: String,
    /// From a `timestamptz` to the least key of that instant.
    pub from_time: String,
}
