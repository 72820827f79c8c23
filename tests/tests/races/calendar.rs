//! The model's time, in whole seconds since the start of week 0.

use pgretire::Bounds;
use serde::Deserialize;
use time::macros::datetime;
use time::{Duration, OffsetDateTime};

pub type Time = i64;

pub const HOUR: Time = 3_600;
pub const DAY: Time = 24 * HOUR;
pub const WEEK: Time = 7 * DAY;
/// Every history starts on the Wednesday of week 0.
pub const START: Time = 2 * DAY;

/// A Monday. `harness.sql` counts from it too.
const ORIGIN: OffsetDateTime = datetime!(2030-01-07 0:00 UTC);

pub fn instant(time: Time) -> OffsetDateTime {
    ORIGIN + Duration::seconds(time)
}

pub fn time_of(instant: OffsetDateTime) -> Time {
    (instant - ORIGIN).whole_seconds()
}

pub fn bounds(week: i64) -> Bounds {
    Bounds::new(instant(week * WEEK), instant((week + 1) * WEEK))
}

/// A value of `max_expiry_seconds`, and of a table's retention.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expiry {
    Short,
    Long,
}

impl Expiry {
    /// An hour short of whole days, so that the retention has to be rounded up.
    pub fn seconds(self) -> Time {
        self.retention() - HOUR
    }

    pub fn retention(self) -> Time {
        match self {
            Self::Short => 3 * DAY,
            Self::Long => 12 * DAY,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Family {
    #[serde(rename = "batch_archive")]
    Archive,
    #[serde(rename = "batch_templates")]
    Templates,
    #[serde(rename = "events")]
    Events,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Archive => "batch_archive",
            Self::Templates => "batch_templates",
            Self::Events => "events",
        }
    }

    pub fn at(self, time: Time) -> Week {
        Week(self, time.div_euclid(WEEK))
    }
}

/// A family's week, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Week(pub Family, pub i64);

impl Week {
    pub fn end(self) -> Time {
        (self.1 + 1) * WEEK
    }
}
