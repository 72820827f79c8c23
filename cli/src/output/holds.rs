//! Legal holds.

use pgretire::{BucketRecord, Hold, Moment, Placed, printable};

use super::fold::{Folded, fold};
use super::table;
use super::words::{count, instant};

/// Says which time it covers in full, so that the operator sees how the arguments were read.
pub fn line(hold: &Hold) -> String {
    let family = hold.family.as_deref().map_or("everything".into(), printable);
    let range = match (hold.bounds.lower, hold.bounds.upper) {
        (Moment::Beginning, Moment::Never) => "for all time".to_owned(),
        (Moment::Beginning, upper) => format!("before {upper}"),
        (lower, Moment::Never) => format!("from {lower} on"),
        (lower, upper) => format!("from {lower} and before {upper}"),
    };
    format!("hold {} on {family}, {range}: {}", hold.id, printable(&hold.note))
}

pub fn list(holds: &[Hold]) -> String {
    let each = holds.iter().map(|hold| {
        format!("  {} (placed by {}, {} UTC)\n", line(hold), printable(&hold.placed_by), instant(hold.placed_at))
    });
    if holds.is_empty() { String::new() } else { format!("Legal holds\n{}", each.collect::<String>()) }
}

pub fn placed(Placed { hold, kept, gone, gone_count, .. }: &Placed) -> String {
    let mut text = format!("Placed {}\n", line(hold));
    text += &match kept.len() {
        0 => "No bucket is in that range now.\n".to_owned(),
        number => format!("It keeps {}:\n{}", count(number, "bucket"), buckets(kept)),
    };
    if !gone.is_empty() {
        let newest = if *gone_count > gone.len() { "; the newest are" } else { "" };
        text +=
            &format!("It is too late for {}, already gone{newest}:\n{}", count(*gone_count, "bucket"), buckets(gone));
    }
    text + &format!("`pgretire release {}` lifts it.\n", hold.id)
}

pub fn buckets(records: &[BucketRecord]) -> String {
    let alike = |a: &BucketRecord, b: &BucketRecord| {
        a.family == b.family && a.state == b.state && a.bounds.upper == b.bounds.lower
    };
    let rows = fold(records, alike).into_iter().map(|folded| {
        let (name, first, last) = match folded {
            Folded::One(record) => (record.table.label(), record, record),
            Folded::More(run) => (format!("... {} more", run.len()), &run[0], &run[run.len() - 1]),
        };
        [name, instant(first.bounds.lower), instant(last.bounds.upper), first.state.as_str().to_owned()]
    });
    table::render(["partition", "from (UTC)", "before", "state"], rows)
}
