//! A family's buckets as one line of marks, oldest first.

use std::collections::BTreeSet;

use pgretire::{Bounds, FamilyStatus, Moment, Prospect};

use super::words::instant;

const WIDTH: usize = 64;

/// Ordered by how much an operator needs to see it: where buckets share a cell, the greatest shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Gone,
    Stored,
    Missing,
    Due,
    Kept,
    Delayed,
    Current,
}

impl Mark {
    fn key(self) -> (char, &'static str) {
        match self {
            Self::Gone => ('.', "dropped"),
            Self::Stored => ('=', "stored"),
            Self::Missing => ('+', "to create"),
            Self::Due => ('x', "due"),
            Self::Kept => ('K', "due, but kept"),
            Self::Delayed => ('!', "delayed"),
            Self::Current => ('|', "now"),
        }
    }
}

/// Draws the line, if there is anything to draw, and adds its marks to `used`.
pub fn draw(family: &FamilyStatus, now: Moment, used: &mut BTreeSet<Mark>) -> Option<String> {
    let existing = family.buckets.iter().map(|bucket| {
        let mark = match bucket.prospect {
            Prospect::Gone(_) => Mark::Gone,
            Prospect::Goes => Mark::Due,
            Prospect::Held(_) => Mark::Kept,
            Prospect::Delayed { .. } => Mark::Delayed,
            _ => Mark::Stored,
        };
        (bucket.bounds, mark)
    });
    let mut ranges: Vec<(Bounds, Mark)> =
        existing.chain(family.to_create.iter().map(|&bounds| (bounds, Mark::Missing))).collect();
    ranges.sort();
    let (first, last) = (ranges.first()?.0.lower, ranges.last()?.0.upper);

    let per_cell = ranges.len().div_ceil(WIDTH);
    let (past, future) = ranges.split_at(ranges.partition_point(|(bounds, _)| bounds.upper <= now));
    let cells = |ranges: &[(Bounds, Mark)]| -> Vec<Mark> {
        ranges.chunks(per_cell).filter_map(|cell| cell.iter().map(|&(_, mark)| mark).max()).collect()
    };
    let marks = [cells(past), vec![Mark::Current], cells(future)].concat();
    used.extend(&marks);

    let line: String = marks.iter().map(|mark| mark.key().0).collect();
    let scale = if per_cell > 1 { format!(" ({per_cell} buckets a mark)") } else { String::new() };
    Some(format!("  {} {line} {}{scale}\n", instant(first), instant(last)))
}

pub fn legend(used: &BTreeSet<Mark>) -> String {
    used.iter().map(|mark| mark.key()).map(|(mark, meaning)| format!("{mark} {meaning}")).collect::<Vec<_>>().join("  ")
}
