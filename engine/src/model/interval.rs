//! The width of new buckets.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{Period, Problem};

const NAMED: [(Interval, &str, &str); 6] = [
    (Interval::Hour, "hour", "hourly"),
    (Interval::Day, "day", "daily"),
    (Interval::Week, "week", "weekly"),
    (Interval::Month, "month", "monthly"),
    (Interval::Quarter, "quarter", "quarterly"),
    (Interval::Year, "year", "yearly"),
];
const REMEDY: &str =
    "use hour, day, week, month, quarter or year, or a whole number of them or of minutes, as in \"15 minutes\"";

/// The width of new buckets. Existing partitions may have any width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Any other whole number of minutes or of months. One that divides a day or a year starts with it.
    /// Any other goes on from the end of the newest partition.
    Every(Period),
}

impl Interval {
    pub(crate) fn period(self) -> Period {
        match self {
            Self::Every(period) => period,
            named => format!("1 {named}").parse().expect("every named interval is a unit of Period"),
        }
    }

    pub(crate) fn check(self) -> Result<Self, Problem> {
        match self.period().parts() {
            (_, 0) => Ok(self),
            (0, seconds) if seconds % 60 == 0 => Ok(self),
            (0, _) => Err(Problem::new(format!("\"{self}\" is not a whole number of minutes"), REMEDY)),
            _ => Err(Problem::new(format!("\"{self}\" mixes months with shorter units"), REMEDY)),
        }
    }

    /// Whether it is a whole number of these seconds, as any number of months is.
    pub(crate) fn is_multiple_of(self, seconds: u64) -> bool {
        self.period().parts().1.is_multiple_of(seconds)
    }

    /// If its grid goes on from the newest partition, the unit of `date_trunc` that its edges keep to.
    pub(crate) fn continues_in(self) -> Option<&'static str> {
        match self.period().parts() {
            (0, seconds) if seconds == 7 * 86_400 || 86_400 % seconds == 0 => None,
            (0, seconds) => Some(if seconds % 86_400 == 0 { "day" } else { "minute" }),
            (months, _) => (12 % months != 0).then_some("month"),
        }
    }

    /// Four, or as many as cover a day.
    pub(crate) fn default_premake(self) -> u32 {
        (Duration::from_secs(86_400).div_duration_f64(self.period().approximate()).ceil() as u32).max(4)
    }
}

impl FromStr for Interval {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let word = text.trim().to_lowercase();
        let period = word.parse::<Period>();
        let matches = |(interval, noun, adverb): &(Self, &str, &str)| {
            word == *noun || word == *adverb || period == Ok(interval.period())
        };
        match (NAMED.into_iter().find(matches), period) {
            (Some((named, ..)), _) => Ok(named),
            (None, Ok(period)) => Self::Every(period).check(),
            (None, Err(_)) if word == "minute" => "1 minute".parse(),
            (None, Err(problem)) if word.contains(|c: char| c.is_ascii_digit()) => Err(problem),
            (None, Err(_)) => Err(Problem::new(format!("{text:?} is not an interval"), REMEDY)),
        }
    }
}

/// As a config file spells it, such as `week` or `15 minutes`.
impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMED.iter().find(|(named, ..)| named == self) {
            Some((_, noun, _)) => f.write_str(noun),
            None => self.period().fmt(f),
        }
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
