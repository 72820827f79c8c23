//! The catalog and the registry side by side.

use std::collections::{HashMap, HashSet};

use super::Context;
use crate::catalog::{Partition, Partitions};
use crate::model::{BucketState, Moment, Problem, Range, Result, TableName};
use crate::registry::LiveBucket;
use crate::registry::buckets::{self, Record};

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub partitions: Partitions,
    pub records: Vec<Record>,
    /// Partitions that have no bucket yet.
    pub unadopted: Vec<Partition>,
    /// Buckets whose partition now has other bounds or another name.
    pub(super) amended: Vec<(i32, Partition)>,
    /// Active buckets whose table has left, and in whose place there is another partition.
    pub(super) replaced: HashSet<i32>,
    pub disagreements: Vec<Problem>,
}

impl Inventory {
    /// Reads the catalog and, if `registered`, the registry with its `retired` newest retired buckets.
    pub async fn read(cx: Context<'_>, registered: bool, retired: i64) -> Result<Self> {
        let partitions = cx.table.partitions(cx.session).await?;
        let records = if registered { buckets::list(cx.session, &cx.spec.name, retired).await? } else { Vec::new() };
        Ok(Self::compare(partitions, records))
    }

    /// The buckets that are live once this is adopted, oldest first.
    pub async fn live(&self, cx: Context<'_>) -> Result<Vec<LiveBucket>> {
        let amended: HashMap<_, _> = self.amended.iter().map(|(id, partition)| (*id, partition.bounds)).collect();
        let records = self.records.iter().filter(|it| it.retired_at.is_none() && !self.replaced.contains(&it.id));
        let registered = records
            .map(|it| (it.id, it.oid.unwrap_or_default(), amended.get(&it.id).unwrap_or(&it.entry.bounds).upper));
        let unadopted = self.unadopted.iter().map(|partition| (0, partition.oid, partition.bounds.upper));
        LiveBucket::date(cx.session, cx.spec.retention, registered.chain(unadopted).collect()).await
    }

    fn compare(partitions: Partitions, records: Vec<Record>) -> Self {
        let mut unclaimed: HashMap<_, _> =
            partitions.ranges.iter().map(|partition| (partition.oid, partition)).collect();
        let mut found = Self::default();
        let mut loose = Vec::new();
        // Exact matches first: after a restore, a dead bucket's OID may be a live one's.
        let (exact, inexact): (Vec<_>, Vec<_>) =
            records.iter().filter(|record| record.entry.state != BucketState::Retired).partition(|record| {
                record.oid.and_then(|oid| unclaimed.get(&oid)).is_some_and(|it| it.clause == record.clause)
            });
        for record in exact.into_iter().chain(inexact) {
            let Some(partition) = record.oid.and_then(|oid| unclaimed.remove(&oid)) else {
                loose.push(record);
                continue;
            };
            if (&partition.name, &partition.clause, partition.bounds)
                != (&record.entry.table, &record.clause, record.entry.bounds)
            {
                found.amended.push((record.id, partition.clone()));
            }
            if record.entry.state == BucketState::Active && partition.pending {
                found.disagreements.push(left_pending(partition));
            }
        }

        for partition in partitions.ranges.iter().filter(|partition| unclaimed.contains_key(&partition.oid)) {
            let displaced = loose.iter().filter(|record| record.entry.bounds.overlaps(partition.bounds));
            if let Some(fenced) = displaced.clone().find(|record| record.entry.state == BucketState::Retiring) {
                found.disagreements.push(Problem::new(
                    format!(
                        "{} covers the range of {}, which is being retired",
                        partition.name.label(),
                        fenced.entry.table.label()
                    ),
                    "it is adopted once that has gone",
                ));
                continue;
            }
            found.replaced.extend(displaced.map(|record| record.id));
            found.unadopted.push(partition.clone());
            if partition.pending {
                found.disagreements.push(left_pending(partition));
            }
        }

        loose.retain(|record| record.entry.state == BucketState::Active && !found.replaced.contains(&record.id));
        found.disagreements.extend(loose.iter().map(|record| match record.stands {
            true => detached_by_hand(&record.entry.table),
            false => Problem::new(
                format!(
                    "{} ({}) was dropped or taken away by someone else",
                    record.entry.table.label(),
                    record.entry.bounds
                ),
                "attach a partition in its place, or wait for the bucket to be closed when it is due",
            ),
        }));
        Self { partitions, records, ..found }
    }

    /// The ranges that creating ahead must leave alone. A partition that is still needed and was
    /// dropped is made again; one that was only detached may yet be attached again.
    pub fn taken(&self, now: Moment) -> Vec<Range> {
        let reserved = |record: &&Record| record.stands || record.entry.bounds.upper <= now;
        let attached: HashSet<_> = self.partitions.ranges.iter().map(|partition| partition.oid).collect();
        let absent = |record: &&Record| {
            !record.oid.is_some_and(|oid| attached.contains(&oid)) && !self.replaced.contains(&record.id)
        };
        let records = self
            .records
            .iter()
            .filter(reserved)
            .filter(absent)
            .map(|it| Range::from_clause(it.entry.bounds, &it.clause));
        self.partitions.ranges.iter().map(|it| Range::from_clause(it.bounds, &it.clause)).chain(records).collect()
    }
}

fn left_pending(partition: &Partition) -> Problem {
    Problem::new(
        format!("someone left the detach of {} pending, which hides its rows", partition.name.label()),
        "pgretire finishes it when it is due; to keep the rows, run DETACH PARTITION ... FINALIZE and attach it again",
    )
}

pub(crate) fn detached_by_hand(table: &TableName) -> Problem {
    Problem::new(
        format!("{} was detached by someone else", table.label()),
        "attach it again for pgretire to retire it, or rename or drop it to take it out of pgretire's hands",
    )
}
