//! Lengths of time, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::Problem;

const HOUR: u64 = 3_600;
const DAY: u64 = 24 * HOUR;
/// A twelfth of the mean Gregorian year, for comparisons only.
const MEAN_MONTH: u64 = 2_629_746;
const LONGEST: u64 = 36_525 * DAY;

/// A positive length of time of at most 100 years, such as a retention.
///
/// Months and years follow the calendar of the family's time zone. A day is always 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    months: u64,
    seconds: u64,
}

impl Period {
    /// A number of 24-hour days.
    pub fn days(days: u32) -> Result<Self, Problem> {
        Self { months: 0, seconds: u64::from(days) * DAY }.checked(&format!("{days} days"))
    }

    /// The length, with a month counted as a twelfth of a year.
    pub fn approximate(self) -> Duration {
        Duration::from_secs(self.months.saturating_mul(MEAN_MONTH).saturating_add(self.seconds))
    }

    /// Its months, and its seconds.
    pub(crate) fn parts(self) -> (u64, u64) {
        (self.months, self.seconds)
    }

    /// As an `interval` literal. It has no days, whose length would depend on the time zone.
    pub(crate) fn sql(self) -> String {
        format!("{} months {} hours {} seconds", self.months, self.seconds / HOUR, self.seconds % HOUR)
    }

    fn checked(self, text: &str) -> Result<Self, Problem> {
        match self.approximate().as_secs() {
            0 => Err(Problem::new(format!("{text:?} is zero"), "give a positive length, such as \"30 days\"")),
            1..=LONGEST => Ok(self),
            _ => Err(Problem::new(format!("{text:?} is past the limit of 100 years"), "give a shorter length")),
        }
    }
}

/// The months and seconds in one of a unit.
fn unit_length(unit: &str, text: &str) -> Result<(u64, u64), Problem> {
    Ok(match unit {
        "s" | "sec" | "secs" | "second" | "seconds" => (0, 1),
        "min" | "mins" | "minute" | "minutes" => (0, 60),
        "h" | "hr" | "hrs" | "hour" | "hours" => (0, HOUR),
        "d" | "day" | "days" => (0, DAY),
        "w" | "wk" | "wks" | "week" | "weeks" => (0, 7 * DAY),
        "mo" | "mon" | "mons" | "month" | "months" => (1, 0),
        "quarter" | "quarters" => (3, 0),
        "y" | "yr" | "yrs" | "year" | "years" => (12, 0),
        "" => return Err(Problem::new(format!("{text:?} has no unit"), "add one, as in \"30 days\"")),
        "m" => return Err(Problem::new(format!("{text:?} could be minutes or months"), "spell the unit out")),
        _ => {
            return Err(Problem::new(
                format!("{text:?} is not a length of time"),
                "write a whole number of seconds, minutes, hours, days, weeks, months or years, as in \"30 days\"",
            ));
        }
    })
}

/// Spells out the `06:00:00` with which PostgreSQL ends an interval.
fn without_clock(text: &str) -> Option<String> {
    let (before, clock) = text.rsplit_once(char::is_whitespace).unwrap_or(("", text));
    let [hours, minutes, seconds] = clock.split(':').collect::<Vec<_>>().try_into().ok()?;
    let is_part = |part: &str| part.len() == 2 && part.parse::<u8>().is_ok_and(|number| number < 60);
    (is_part(minutes) && is_part(seconds)).then(|| format!("{before} {hours} h {minutes} min {seconds} s"))
}

impl FromStr for Period {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let lowercase = text.to_lowercase();
        let spelled_out = without_clock(lowercase.trim());
        let mut rest = spelled_out.as_ref().unwrap_or(&lowercase).trim();
        if rest.starts_with(['-', '−']) {
            return Err(Problem::new(format!("{text:?} is negative"), "give a positive length, such as \"30 days\""));
        }
        let mut total = Self { months: 0, seconds: 0 };
        loop {
            let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
            let (unit, after) = after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
            if digits.is_empty() || (unit.trim().is_empty() && !after.is_empty()) {
                return Err(Problem::new(format!("{text:?} is not a number and a unit"), "write it like \"30 days\""));
            }
            let (months, seconds) = unit_length(unit.trim(), text)?;
            let count = digits.parse().unwrap_or(u64::MAX);
            total.months = total.months.saturating_add(months.saturating_mul(count));
            total.seconds = total.seconds.saturating_add(seconds.saturating_mul(count));
            rest = after;
            if rest.is_empty() {
                return total.checked(text);
            }
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.months / 12, "year"),
            (self.months % 12, "month"),
            (self.seconds / DAY, "day"),
            (self.seconds % DAY / HOUR, "hour"),
            (self.seconds % HOUR / 60, "minute"),
            (self.seconds % 60, "second"),
        ];
        let mut space = "";
        for (count, unit) in parts.into_iter().filter(|&(count, _)| count > 0) {
            write!(f, "{space}{count} {unit}{}", if count == 1 { "" } else { "s" })?;
            space = " ";
        }
        Ok(())
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// How long a detached table is kept before it is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Grace {
    /// This long after the fence.
    For(Period),
    /// Until someone drops it by hand.
    Forever,
}

impl FromStr for Grace {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.trim().eq_ignore_ascii_case("forever") { Ok(Self::Forever) } else { text.parse().map(Self::For) }
    }
}

impl TryFrom<String> for Grace {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        text.parse()
    }
}

impl From<Grace> for String {
    fn from(grace: Grace) -> Self {
        match grace {
            Grace::For(period) => period.to_string(),
            Grace::Forever => "forever".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_length_agree() {
        for text in
            ["28 days", "28d", "4 Weeks", " 4\u{a0}w ", "3 weeks 7 days", "672h", "672:00:00", "27 days 24:00:00"]
        {
            assert_eq!(text.parse(), Period::days(28), "{text}");
        }
        assert_eq!("18 Months".parse::<Period>().unwrap().to_string(), "1 year 6 months");
        assert!("100 years".parse::<Period>().is_ok());
    }

    #[test]
    fn a_doubtful_length_is_refused_with_its_cause() {
        for (text, cause) in [
            ("10", "no unit"),
            ("6m", "minutes or months"),
            ("6M", "minutes or months"),
            ("0 days", "zero"),
            ("-1 day", "negative"),
            ("1.5 days", "not a length"),
            ("1 000 days", "not a number and a unit"),
            ("1 day -2 hours", "not a length"),
            ("06:00", "not a length"),
            ("1 day -06:00:00", "not a length"),
            ("", "not a number and a unit"),
            ("101 years", "100 years"),
            ("99999999999999999999999 days", "100 years"),
        ] {
            let found = text.parse::<Period>().unwrap_err().found;
            assert!(found.contains(cause), "{text}: {found}");
        }
    }
}
