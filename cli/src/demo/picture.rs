//! The demo's picture: a row for each week that passes, a column for each partition.

use pgretire::{FamilyStatus, Moment, Prospect, Status};

use super::WEEKS;
use super::service::wednesday;

const WIDTH: usize = 80;

pub(super) fn heading() -> String {
    let numbers: String = (1..=WEEKS).map(|week| week.to_string()).collect();
    let legend =
        "Each row is a week later, and each mark is one partition:\n# stored     K due, but kept     . dropped\n\n";
    [
        legend,
        &line("", "inputs", "results", ""),
        &line("", "of week", "of week", ""),
        &line("now", &numbers, &numbers, ""),
    ]
    .concat()
}

/// The partitions as the registry has them, with the week's notes beside them.
pub(super) fn row(today: usize, status: &Status, notes: &[String]) -> String {
    let [results, inputs] = [0, 1].map(|family| cells(&status.families[family], today));
    let room = WIDTH - columns("", "", "").len();
    let mut notes = notes.iter().flat_map(|note| wrap(note, room));
    let first = line(&format!("week {today}"), &inputs, &results, &notes.next().unwrap_or_default());
    notes.fold(first, |row, note| row + &line("", "", "", &note))
}

pub(super) fn prospect(family: &FamilyStatus, week: usize) -> Option<&Prospect> {
    let instant = Moment::from(wednesday(week));
    let bucket = family.buckets.iter().find(|bucket| (bucket.bounds.lower..bucket.bounds.upper).contains(&instant));
    bucket.map(|bucket| &bucket.prospect)
}

fn cells(family: &FamilyStatus, today: usize) -> String {
    let cell = |week| match prospect(family, week) {
        Some(Prospect::Gone(_)) => '.',
        Some(Prospect::Held(_)) => 'K',
        Some(_) => '#',
        None => ' ',
    };
    (1..=today).map(cell).collect()
}

fn columns(label: &str, inputs: &str, results: &str) -> String {
    format!("{label:8}{inputs:WEEKS$}  {results:WEEKS$}  ")
}

fn line(label: &str, inputs: &str, results: &str, note: &str) -> String {
    format!("{}\n", (columns(label, inputs, results) + note).trim_end())
}

/// A note that is too long for one line continues, indented, after its colon.
fn wrap(note: &str, room: usize) -> Vec<String> {
    match note.split_once(": ").filter(|_| note.len() > room) {
        Some((what, why)) => vec![format!("{what}:"), format!("  {why}")],
        None => vec![note.to_owned()],
    }
}
