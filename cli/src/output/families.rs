//! The families and their buckets, as `plan` and `status` show them.

use std::collections::BTreeSet;
use std::time::Duration;

use pgretire::{BucketStatus, FamilyStatus, Fate, Held, Moment, Prospect, Status, printable};

use super::fold::{Folded, fold, same_reason};
use super::words::{count, instant, size, span};
use super::{holds, table, timeline};

pub const STANDBY: &str = "The server is a standby: a run does nothing here.\n";
const HEADER: [&str; 7] = ["partition", "from (UTC)", "before", "state", "size", "due", "reason"];

/// A paragraph for each family, the legend and the holds. `all` lists each bucket, without folding.
pub fn describe(status: &Status, all: bool) -> Vec<String> {
    let mut marks = BTreeSet::new();
    let mut paragraphs = Vec::new();
    if status.standby {
        paragraphs.push(STANDBY.to_owned());
    }
    paragraphs.extend(status.clock_skew.map(|hours| format!("warning: {}\n", Held::Clock(hours))));
    for family in &status.families {
        let timeline = timeline::draw(family, status.now, &mut marks).unwrap_or_default();
        paragraphs.push([heading(family, status.now), timeline, buckets(family, all), warnings(family)].concat());
    }
    if !marks.is_empty() {
        paragraphs.push(format!("Timeline: {}\n", timeline::legend(&marks)));
    }
    paragraphs.push(holds::list(&status.holds));
    paragraphs
}

fn heading(family: &FamilyStatus, now: Moment) -> String {
    let (name, table) = (printable(&family.name), printable(&family.table));
    let flag = if family.retire { "" } else { ", retiring off" };
    let width = family.interval.map(|interval| format!(" by {interval}")).unwrap_or_default();
    let retention = family.retention.map_or("for ever".to_owned(), |period| period.to_string());
    let rules = format!("{name}: {table}{width}, kept {retention}{flag}\n");
    if let Some(cause) = &family.refused {
        return format!("{rules}  refused: {}\n", printable(cause));
    }
    let coverage = match family.covered_until {
        Moment::Never => "covered for all time".to_owned(),
        until if until <= now => "no partition covers the present".to_owned(),
        until => format!("covered for {} more", span(until.since(now))),
    };
    let ticked = family.ticked_at.map_or("never run".to_owned(), |at| format!("last run {} ago", span(now.since(at))));
    let in_force = family.rules.iter().map(|rule| {
        format!(
            "  rule: {rule}{}\n",
            if family.missing_rules.contains(rule) { " (not in the config file)" } else { "" }
        )
    });
    format!("{rules}  {coverage}; {ticked}\n{}{}", in_force.collect::<String>(), exports(family))
}

fn exports(family: &FamilyStatus) -> String {
    if family.export.is_none() {
        return String::new();
    }
    format!("  {} ({})\n", count(family.exports, "export"), size(family.exported_bytes))
}

fn buckets(family: &FamilyStatus, all: bool) -> String {
    let existing = fold(&family.buckets, |a, b| !all && alike(a, b)).into_iter().map(|folded| match folded {
        Folded::One(bucket) => (bucket.bounds, row(family, bucket)),
        Folded::More(run) => (run[0].bounds, folded_row(family, run)),
    });
    let missing = family.to_create.chunk_by(|a, b| !all && a.upper == b.lower).map(|run| {
        let (from, before) = (instant(run[0].lower), instant(run[run.len() - 1].upper));
        let [state, size, due] = ["missing", "", ""].map(str::to_owned);
        (run[0], [format!("({} new)", run.len()), from, before, state, size, due, "to be created".to_owned()])
    });
    let mut rows: Vec<_> = existing.chain(missing).collect();
    rows.sort_by_key(|&(bounds, _)| bounds);
    if rows.is_empty() { String::new() } else { table::render(HEADER, rows.into_iter().map(|(_, row)| row)) }
}

/// A gap ends a run, so that a folded range is covered throughout.
fn alike(a: &BucketStatus, b: &BucketStatus) -> bool {
    let same_prospect = match (&a.prospect, &b.prospect) {
        (Prospect::Held(first), Prospect::Held(second)) => same_reason(first, second),
        (Prospect::Gone(_), Prospect::Gone(_)) => true,
        (first, second) => first == second,
    };
    same_prospect
        && (a.state, a.fate, a.enters_grace, a.export.is_some())
            == (b.state, b.fate, b.enters_grace, b.export.is_some())
        && a.bounds.upper == b.bounds.lower
}

fn row(family: &FamilyStatus, bucket: &BucketStatus) -> [String; 7] {
    let reason = match &bucket.prospect {
        Prospect::Goes => match bucket.fate {
            Some(fate) => format!("{fate}; the next run closes its bucket"),
            None if bucket.enters_grace => "detached at the next run, and kept for its grace".to_owned(),
            None if family.export.is_some() && bucket.export.is_none() => {
                "exported and dropped at the next run".to_owned()
            }
            None => "dropped at the next run".to_owned(),
        },
        Prospect::Held(Held::Brake(_)) => "kept: the brake waits for `pgretire approve`".to_owned(),
        Prospect::Held(held) => format!("kept: {held}"),
        Prospect::Delayed { cause, seconds, .. } => {
            format!("{}, for {}", printable(cause), span(Duration::from_secs(*seconds)))
        }
        Prospect::Gone(at) => match bucket.fate.unwrap_or(Fate::Dropped) {
            Fate::Dropped if let Some(export) = &bucket.export => {
                format!("dropped {}; exported: {export}", instant(*at))
            }
            Fate::Dropped => format!("dropped {}", instant(*at)),
            fate => format!("{fate}; closed {}", instant(*at)),
        },
        _ => String::new(),
    };
    let due = if matches!(bucket.prospect, Prospect::Gone(_)) { String::new() } else { instant(bucket.due_at) };
    let (from, before) = (instant(bucket.bounds.lower), instant(bucket.bounds.upper));
    let size = bucket.bytes.map(size).unwrap_or_default();
    [bucket.table.label(), from, before, bucket.state.as_str().to_owned(), size, due, reason]
}

fn folded_row(family: &FamilyStatus, run: &[BucketStatus]) -> [String; 7] {
    let [_, from, _, state, _, _, reason] = row(family, &run[0]);
    let before = instant(run[run.len() - 1].bounds.upper);
    let size = run.iter().filter_map(|bucket| bucket.bytes).reduce(|a, b| a + b).map(size).unwrap_or_default();
    let reason = if reason.is_empty() { reason } else { "likewise".to_owned() };
    [format!("... {} more", run.len()), from, before, state, size, String::new(), reason]
}

fn warnings(family: &FamilyStatus) -> String {
    let disagreements =
        family.disagreements.iter().chain(&family.cannot_create).map(|problem| format!("  fault: {problem}\n"));
    let store =
        family.cannot_export.iter().map(|cause| format!("  fault: nothing can be exported: {}\n", printable(cause)));
    disagreements.chain(store).chain(family.notices.iter().map(|problem| format!("  warning: {problem}\n"))).collect()
}
