//! Instants that may be infinite, ranges of them, and the clock.

use std::fmt;
use std::ops::Add;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::BytesMut;
use serde::{Serialize, Serializer};
use time::format_description::well_known::Rfc3339;
use time::{OffsetDateTime, UtcOffset};
use tokio_postgres::types::{FromSql, IsNull, Timestamp, ToSql, Type, accepts, to_sql_checked};

use super::BoxError;

/// A `timestamptz`, with its two infinities. It displays as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Moment {
    /// `-infinity`, and the bound `MINVALUE`.
    Beginning,
    /// A finite instant.
    At(OffsetDateTime),
    /// `infinity`, and the bound `MAXVALUE`.
    Never,
}

impl Moment {
    /// The instant, unless it is infinite.
    pub fn finite(self) -> Option<OffsetDateTime> {
        if let Self::At(instant) = self { Some(instant) } else { None }
    }

    /// How long after `earlier` this is: zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        match (self, earlier) {
            _ if self <= earlier => Duration::ZERO,
            (Self::At(later), Self::At(earlier)) => (later - earlier).unsigned_abs(),
            _ => Duration::MAX,
        }
    }
}

impl From<OffsetDateTime> for Moment {
    fn from(instant: OffsetDateTime) -> Self {
        Self::At(instant.checked_to_offset(UtcOffset::UTC).unwrap_or(instant))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let Self::At(instant) = self else { return self };
        duration.try_into().ok().and_then(|duration| instant.checked_add(duration)).map_or(Self::Never, Self::At)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Beginning => f.write_str("-infinity"),
            Self::Never => f.write_str("infinity"),
            // RFC 3339 has no years before 0.
            Self::At(instant) => f.write_str(&instant.format(&Rfc3339).unwrap_or_else(|_| instant.to_string())),
        }
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl ToSql for Moment {
    fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        match *self {
            Self::Beginning => Timestamp::NegInfinity,
            Self::Never => Timestamp::PosInfinity,
            Self::At(instant) => Timestamp::Value(instant),
        }
        .to_sql(ty, out)
    }

    accepts!(TIMESTAMPTZ);
    to_sql_checked!();
}

impl FromSql<'_> for Moment {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(match Timestamp::from_sql(ty, raw)? {
            Timestamp::NegInfinity => Self::Beginning,
            Timestamp::PosInfinity => Self::Never,
            Timestamp::Value(instant) => Self::At(instant),
        })
    }

    accepts!(TIMESTAMPTZ);
}

/// A range of time that includes `lower` and excludes `upper`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Bounds {
    /// The first instant inside.
    pub lower: Moment,
    /// The first instant after.
    pub upper: Moment,
}

impl Bounds {
    /// All of time.
    pub const ALL: Self = Self { lower: Moment::Beginning, upper: Moment::Never };

    /// From `lower` up to, and not including, `upper`.
    pub fn new(lower: impl Into<Moment>, upper: impl Into<Moment>) -> Self {
        Self { lower: lower.into(), upper: upper.into() }
    }

    /// Whether the two ranges share an instant.
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.lower < other.upper && other.lower < self.upper
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.lower <= other.lower && other.upper <= self.upper
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.lower, self.upper)
    }
}

/// Where "now" comes from: the database by default, or a hand-moved clock for tests and demos.
///
/// Clones of a manual clock move together.
#[derive(Clone, Debug, Default)]
pub struct Clock(Option<Arc<Mutex<OffsetDateTime>>>);

impl Clock {
    /// A clock that shows `now` until it is moved. Data is deleted by it: never use one in production.
    pub fn manual(now: OffsetDateTime) -> Self {
        Self(Some(Arc::new(Mutex::new(now))))
    }

    /// The parameter for `coalesce($1, now())`: `None` leaves it to the database.
    pub fn now(&self) -> Option<OffsetDateTime> {
        self.0.as_ref().map(|now| *now.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// By how many hours the database's `now` is ahead of this host's clock, if they are more than one apart.
    pub(crate) fn skew(&self, now: Moment) -> Option<i64> {
        let apart = now.finite()? - OffsetDateTime::now_utc();
        (self.0.is_none() && apart.abs() > time::Duration::HOUR)
            .then(|| (apart.as_seconds_f64() / 3_600.0).round() as i64)
    }

    /// Moves a manual clock. The database's clock cannot be moved.
    pub fn advance(&self, by: time::Duration) {
        if let Some(now) = &self.0 {
            *now.lock().unwrap_or_else(PoisonError::into_inner) += by;
        }
    }
}
