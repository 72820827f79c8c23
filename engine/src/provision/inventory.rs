//! The catalog and the registry side by side.
//!
//! A bucket is one table with one range of the key. If the range changes, the bucket is replaced, and the
//! partitions that then overlap it inherit its promise.

use std::collections::{HashMap, HashSet};

use super::{Context, disagreements};
use crate::catalog::{Partition, Partitions};
use crate::model::{Bounds, BucketState, Error, Hold, Moment, Problem, Range, Result};
use crate::registry::LiveBucket;
use crate::registry::buckets::{self, Record};
use crate::registry::holds::HoldRow;

#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub partitions: Partitions,
    /// With their bounds as the key is read now.
    pub records: Vec<Record>,
    /// Partitions that have no bucket yet.
    pub unadopted: Vec<Partition>,
    /// Buckets whose partition now has another name, or bounds that print otherwise.
    pub renamed: Vec<(i32, Partition)>,
    /// Buckets whose bounds mean other times than they did, since the zone or the unit of the key has changed.
    pub moved: Vec<Move>,
    /// Buckets whose range now belongs to other partitions.
    pub(super) replaced: HashSet<i32>,
    pub disagreements: Vec<Problem>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Move {
    pub id: i32,
    pub from: Bounds,
    pub to: Bounds,
}

impl Move {
    /// It has aged by more than any change of time zone explains.
    pub fn arms_brake(&self) -> bool {
        self.from.upper.since(self.to.upper) > std::time::Duration::from_secs(2 * 86_400)
    }
}

impl Inventory {
    /// Reads the catalog and, if `registered`, the registry with its `retired` newest dropped buckets.
    pub async fn read(cx: Context<'_>, registered: bool, retired: i64) -> Result<Self> {
        let partitions = cx.table.partitions(cx.session).await?;
        let mut records =
            if registered { buckets::list(cx.session, &cx.spec.name, retired).await? } else { Vec::new() };
        let moved = read_anew(cx, &partitions, &mut records).await?;
        Ok(Self { moved, ..Self::compare(partitions, records) })
    }

    /// The buckets that are live once this is adopted, oldest first.
    pub async fn live(&self, cx: Context<'_>) -> Result<Vec<LiveBucket>> {
        let records = self.records.iter().filter(|it| it.is_live() && !self.replaced.contains(&it.id));
        let registered = records.map(|it| (it.id, it.oid.unwrap_or_default(), it.entry.bounds.upper));
        let unadopted = self.unadopted.iter().map(|partition| (0, partition.oid, partition.bounds.upper));
        LiveBucket::date(cx.session, cx.spec.retention, registered.chain(unadopted).collect()).await
    }

    fn compare(partitions: Partitions, records: Vec<Record>) -> Self {
        let attached: HashMap<_, _> = partitions.ranges.iter().map(|partition| (partition.oid, partition)).collect();
        let (mut found, mut claimed, mut loose) = (Self::default(), HashSet::new(), Vec::new());
        for record in records.iter().filter(|record| record.is_live()) {
            match record.oid.and_then(|oid| attached.get(&oid)) {
                None => loose.push(record),
                // After a restore from a dump, a dead bucket and a live one may have the same table.
                Some(it) if it.bounds != record.entry.bounds || !claimed.insert(it.oid) => {
                    found.replaced.insert(record.id);
                }
                Some(&partition) => {
                    if (&partition.name, &partition.clause) != (&record.entry.table, &record.clause) {
                        found.renamed.push((record.id, partition.clone()));
                    }
                    if record.entry.state == BucketState::Active && partition.pending {
                        found.disagreements.push(disagreements::left_pending(partition));
                    }
                }
            }
        }

        for partition in partitions.ranges.iter().filter(|partition| !claimed.contains(&partition.oid)) {
            let displaced = loose.iter().filter(|record| record.entry.bounds.overlaps(partition.bounds));
            if let Some(fenced) = displaced.clone().find(|it| it.entry.state == BucketState::Retiring && it.stands) {
                found.disagreements.push(disagreements::covers_fenced(partition, fenced));
                continue;
            }
            found.replaced.extend(displaced.map(|record| record.id));
            found.unadopted.push(partition.clone());
            found.disagreements.extend(partition.pending.then(|| disagreements::left_pending(partition)));
        }

        loose.retain(|record| record.entry.state == BucketState::Active && !found.replaced.contains(&record.id));
        found.disagreements.extend(loose.into_iter().map(disagreements::left));
        Self { partitions, records, ..found }
    }

    /// What was promised for the range of each unadopted partition, by its OID.
    pub fn inherited(&self, records: &[Record], now: Moment) -> HashMap<u32, Moment> {
        let mut inherited = HashMap::new();
        for old in records.iter().filter(|it| it.may_live_on() || self.replaced.contains(&it.id)) {
            // A promise for a range without an end would bind every partition that is ever made.
            let last_start =
                if old.entry.bounds.upper == Moment::Never { old.retired_at.unwrap_or(now) } else { Moment::Never };
            let later =
                &self.unadopted[self.unadopted.partition_point(|it| it.bounds.upper <= old.entry.bounds.lower)..];
            for heir in
                later.iter().take_while(|it| it.bounds.overlaps(old.entry.bounds) && it.bounds.lower <= last_start)
            {
                let promise = inherited.entry(heir.oid).or_insert(old.keep_until);
                *promise = old.keep_until.max(*promise);
            }
        }
        inherited
    }

    /// The parts that holds need in order to keep covering the buckets that moved.
    pub fn hold_parts(&self, family: &str, holds: &[HoldRow]) -> Vec<HoldRow> {
        let mut parts = Vec::new();
        for HoldRow { hold, part_of } in holds.iter().filter(|row| row.covers(family, Bounds::ALL)) {
            let follows = |moved: &&Move| match part_of {
                Some((_, bucket)) => *bucket == moved.id,
                None => hold.bounds.overlaps(moved.from) && !hold.bounds.contains(moved.to),
            };
            parts.extend(self.moved.iter().filter(follows).map(|moved| HoldRow {
                hold: Hold { family: Some(family.to_owned()), bounds: moved.to, ..hold.clone() },
                part_of: part_of.or(Some((hold.id, moved.id))),
            }));
        }
        parts
    }

    /// The ranges that creating ahead must leave alone. A partition that is still needed and was
    /// dropped is made again; one that was only detached may yet be attached again.
    pub fn taken(&self, now: Moment) -> Vec<Range> {
        let reserved = |it: &&Record| it.entry.bounds.upper <= now || (it.stands && !self.replaced.contains(&it.id));
        let records = self.records.iter().filter(reserved).map(|it| Range::from_clause(it.entry.bounds, &it.clause));
        // Last, so that a new neighbour takes a partition's own literal.
        records.chain(self.partitions.ranges.iter().map(|it| Range::from_clause(it.bounds, &it.clause))).collect()
    }
}

/// Reads the recorded clauses as the key is read now.
async fn read_anew(cx: Context<'_>, partitions: &Partitions, records: &mut [Record]) -> Result<Vec<Move>> {
    let oids: HashSet<_> = partitions.ranges.iter().map(|partition| Some(partition.oid)).collect();
    // The clauses of a table that was made anew may be those of another kind of key.
    if !records.iter().any(|record| oids.contains(&record.oid)) {
        return Ok(Vec::new());
    }
    let mut known: HashMap<_, _> = partitions.ranges.iter().map(|it| (it.clause.clone(), it.bounds)).collect();
    let matters = |record: &Record| record.is_live() || record.may_live_on();
    let others =
        records.iter().filter(|it| matters(it) && !known.contains_key(&it.clause)).map(|it| it.clause.as_str());
    let others: Vec<_> = others.collect();
    if !others.is_empty() {
        match cx.table.key.read_bounds(cx.session, &others).await {
            Err(error) if error.code().is_some_and(|code| code.code().starts_with("22")) => {}
            Err(Error::Config(_)) => {}
            bounds => known.extend(others.iter().map(ToString::to_string).zip(bounds?)),
        }
    }
    let mut moved = Vec::new();
    for record in records.iter_mut().filter(|record| matters(record)) {
        if let Some(&to) = known.get(&record.clause).filter(|&&bounds| bounds != record.entry.bounds) {
            moved.push(Move { id: record.id, from: std::mem::replace(&mut record.entry.bounds, to), to });
        }
    }
    Ok(moved)
}
