//! What a run did or left, one event a line.

use pgretire::{Event, Outcome, printable};
use time::OffsetDateTime;

use super::fold::{Folded, fold, same_reason};
use super::words::{count, span};

pub fn line(event: &Event) -> String {
    match &event.outcome {
        Outcome::Waiting(wait) if !wait.pids.is_empty() => {
            format!("{event} for {}", span(pgretire::Moment::from(OffsetDateTime::now_utc()).since(wait.since)))
        }
        _ => event.to_string(),
    }
}

pub fn lines(events: &[&Event]) -> String {
    let alike = |a: &&Event, b: &&Event| match (&a.outcome, &b.outcome) {
        (Outcome::Held(first), Outcome::Held(second)) => a.family == b.family && same_reason(first, second),
        _ => false,
    };
    let each = fold(events, alike).into_iter().map(|folded| match folded {
        Folded::One(event) => line(event) + "\n",
        Folded::More(events) => {
            format!("{}: {} kept likewise\n", printable(&events[0].family), count(events.len(), "more bucket"))
        }
    });
    each.collect()
}
