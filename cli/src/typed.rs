//! Durations and instants as operators type them. Whatever could mean two things is refused.

use std::time::Duration;

use pgretire::{Moment, Period, Problem};
use time::format_description::BorrowedFormatItem;
use time::macros::format_description;
use time::{Date, PrimitiveDateTime, UtcOffset};

const DATE: &[BorrowedFormatItem<'_>] = format_description!("[year]-[month]-[day]");
const DATE_AND_TIME: &[BorrowedFormatItem<'_>] = format_description!(
    version = 2,
    "[year]-[month]-[day][first [T] [ ]][hour]:[minute][optional [:[second][optional [.[subsecond]]]]]"
);
const OFFSET: &[BorrowedFormatItem<'_>] =
    format_description!(version = 2, "[offset_hour sign:mandatory][optional [[optional [:]][offset_minute]]]");

/// A [`Period`], or what is too short for one: milliseconds, and zero.
pub fn duration(text: &str) -> Result<Duration, Problem> {
    let lowercase = text.trim().to_lowercase();
    let unit = lowercase.trim_start_matches(|c: char| c.is_ascii_digit());
    match (lowercase[..lowercase.len() - unit.len()].parse(), unit.trim()) {
        (Ok(count), "ms" | "millisecond" | "milliseconds") => Ok(Duration::from_millis(count)),
        (Ok(0), unit) if unit.is_empty() || format!("1{unit}").parse::<Period>().is_ok() => Ok(Duration::ZERO),
        (Ok(_), "") => Err(Problem::new(format!("{text:?} has no unit"), "add one, as in \"250 ms\" or \"30 s\"")),
        _ => text.parse().map(Period::approximate),
    }
}

/// An instant in ISO order that says which zone it is in.
pub fn moment(text: &str) -> Result<Moment, Problem> {
    let uppercase = text.trim().to_uppercase();
    let (local, offset) = split_zone(&uppercase);
    let local = local.trim_end();
    let parsed =
        PrimitiveDateTime::parse(local, DATE_AND_TIME).or_else(|_| Date::parse(local, DATE).map(Date::midnight));
    match (parsed, offset) {
        (Ok(parsed), Some(offset)) if (1..9999).contains(&parsed.year()) => Ok(parsed.assume_offset(offset).into()),
        (Ok(parsed), None) => Err(Problem::new(
            format!("{text:?} does not say which time zone it is in"),
            format!("write \"{local} UTC\", or give an offset, as in {}T00:00+01:00", parsed.date()),
        )),
        _ => Err(Problem::new(
            format!("{text:?} is not a date in the order year-month-day with a zone"),
            "write it like 2026-03-01Z (midnight UTC) or 2026-03-01T09:30+01:00",
        )),
    }
}

fn split_zone(text: &str) -> (&str, Option<UtcOffset>) {
    if let Some(local) = text.strip_suffix('Z').or_else(|| text.strip_suffix("UTC")) {
        return (local, Some(UtcOffset::UTC));
    }
    // Only after a time of day, or the day of a date would pass for an offset.
    let sign = text.rfind(['+', '-']).filter(|&sign| text[..sign].contains(':'));
    match sign.map(|sign| (&text[..sign], UtcOffset::parse(&text[sign..], OFFSET))) {
        Some((local, Ok(offset))) => (local, Some(offset)),
        _ => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use time::macros::datetime;

    use super::*;

    #[test]
    fn spellings_of_one_instant_agree() {
        for text in [
            "2026-03-01Z",
            "2026-03-01 utc",
            "2026-03-01T00:00Z",
            "2026-03-01t00:00:00.000z",
            "2026-03-01 01:00:00+01",
            "2026-03-01 05:30 +0530",
            "2026-02-28T19:00:00-05:00",
            "2026-02-28T23:30-00:30",
        ] {
            assert_eq!(moment(text), Ok(datetime!(2026-03-01 0:00 UTC).into()), "{text}");
        }
    }

    #[test]
    fn an_instant_that_could_mean_two_things_is_refused() {
        for text in ["2026-03-01", "2026-03-01 09:30", "2026-03-01T09:30:00"] {
            assert!(moment(text).unwrap_err().found.contains("which time zone"), "{text}");
        }
        for text in ["01/02/2026Z", "26-03-01Z", "2026-02-30Z", "2026-03-01 09:30 CST", "2026-03-01 09:30 UTC+3", ""] {
            assert!(moment(text).unwrap_err().found.contains("year-month-day"), "{text}");
        }
    }

    #[test]
    fn a_duration_may_be_milliseconds_or_zero_but_needs_a_clear_unit() {
        for (text, millis) in [("250ms", 250), (" 250 MS", 250), ("0", 0), ("0 s", 0), ("2 min", 120_000)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["250", "5m", "-1 s", "0 parsecs", "1.5 s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
