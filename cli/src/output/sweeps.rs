//! The sweeps' backlogs, as `plan` and `status` show them.

use indicatif::HumanCount;
use pgretire::{Backlog, Counted, Moment, printable};

use super::table;
use super::words::span;

pub fn describe(backlogs: &[Backlog], now: Moment) -> String {
    if backlogs.is_empty() {
        return String::new();
    }
    let rows = backlogs.iter().map(|backlog| {
        let flag = match backlog {
            Backlog { configured: false, .. } => "elsewhere",
            Backlog { enabled: true, .. } => "on",
            Backlog { enabled: false, .. } => "off",
        };
        let due = backlog.counted.as_ref().map_or("?".to_owned(), |counted| HumanCount(counted.due).to_string());
        let swept = backlog.swept_at.map_or("never".to_owned(), |at| format!("{} ago", span(now.since(at))));
        [
            printable(&backlog.name).into_owned(),
            flag.to_owned(),
            due,
            swept,
            took(backlog).unwrap_or_default(),
            printable(&remarks(backlog)).into_owned(),
        ]
    });
    format!("Sweeps\n{}", table::render(["sweep", "enabled", "backlog", "last swept", "took", ""], rows))
}

/// How long the latest walk of each sweep took, as `check` shows it.
pub fn durations(backlogs: &[Backlog]) -> String {
    let row = |backlog: &Backlog| Some([printable(&backlog.name).into_owned(), took(backlog)?]);
    let rows: Vec<_> = backlogs.iter().filter_map(row).collect();
    if rows.is_empty() { String::new() } else { format!("\n{}", table::render(["sweep", "took"], rows)) }
}

fn took(backlog: &Backlog) -> Option<String> {
    backlog.walk_seconds.map(|seconds| format!("{seconds:.1} s"))
}

fn remarks(backlog: &Backlog) -> String {
    let Counted { held, failing, parked, cause, due_since, .. } = backlog.counted.clone().unwrap_or_default();
    let counts = [(held, "under a legal hold"), (failing, "failing"), (parked, "parked until `pgretire requeue`")];
    let counts =
        counts.into_iter().filter(|&(count, _)| count > 0).map(|(count, what)| format!("{} {what}", HumanCount(count)));
    let hold = backlog.hold.as_ref().map(|note| format!("legal hold: {note}"));
    let oldest = due_since.map(|since| format!("due since {since}"));
    counts.chain(oldest).chain(cause).chain(hold).chain(backlog.trouble.clone()).collect::<Vec<_>>().join("; ")
}
