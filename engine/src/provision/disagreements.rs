//! What someone has done to a partition by hand, and no run mends.

use crate::catalog::Partition;
use crate::model::{Problem, TableName};
use crate::registry::buckets::Record;

pub(super) fn left_pending(partition: &Partition) -> Problem {
    Problem::new(
        format!("someone left the detach of {} pending, which hides its rows", partition.name.label()),
        "pgretire finishes it when it is due; to keep the rows, run DETACH PARTITION ... FINALIZE and attach it again",
    )
}

pub(super) fn covers_fenced(partition: &Partition, fenced: &Record) -> Problem {
    Problem::new(
        format!(
            "{} covers the range of {}, which is being retired",
            partition.name.label(),
            fenced.entry.table.label()
        ),
        "it is adopted once that has gone",
    )
}

/// An active bucket whose table is no partition of the family.
pub(super) fn left(Record { entry, stands, .. }: &Record) -> Problem {
    if *stands {
        return detached_by_hand(&entry.table);
    }
    Problem::new(
        format!(
            "{} ({}) was dropped or taken away by someone else, or left out of a dump",
            entry.table.label(),
            entry.bounds
        ),
        "attach a partition in its place, or wait for the bucket to be closed when it is due",
    )
}

pub(crate) fn detached_by_hand(table: &TableName) -> Problem {
    Problem::new(
        format!("{} was detached by someone else", table.label()),
        "attach it again for pgretire to retire it, or rename or drop it to take it out of pgretire's hands",
    )
}
