//! Numbers and times, for people.

use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use pgretire::Moment;
use time::Time;

/// "1 bucket", "5,000 buckets".
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

pub fn size(bytes: i64) -> String {
    HumanBytes(bytes.unsigned_abs()).to_string().replace(".00 ", " ")
}

/// In UTC, without the time of day at midnight, and without seconds on the minute.
pub fn instant(moment: Moment) -> String {
    match moment.finite().map(|at| (at.date(), at.time())) {
        None => moment.to_string(),
        Some((date, time)) if time == Time::MIDNIGHT => date.to_string(),
        Some((date, time)) if time.second() == 0 => format!("{date} {:02}:{:02}", time.hour(), time.minute()),
        Some((date, time)) => format!("{date} {:02}:{:02}:{:02}", time.hour(), time.minute(), time.second()),
    }
}

/// Rounded down to a unit that fits at least twice.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    count((seconds / length) as usize, unit)
}
