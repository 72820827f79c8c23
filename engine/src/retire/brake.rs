//! The brake: a slip in a config file or a clock must not empty a table.

use std::collections::HashSet;

use crate::db::{Commit, LockBudget, Stop, ddl, with_lock_budget};
use crate::model::{Bounds, BucketState, Result, Stake, Step, TableName};
use crate::provision::Context;
use crate::registry::{Caution, Observed, Stage};

/// So many buckets may go at once, whatever their share of the table.
const MOST_UNASKED: usize = 12;
/// How many tables one query looks into, since it locks them all.
const CHUNK: usize = 50;

pub(crate) enum Brake {
    /// Nothing is about to go.
    Idle,
    Passes,
    /// With the OIDs of the tables that it keeps.
    Stops(Box<Stake>, HashSet<u32>),
}

impl Brake {
    /// Judges what is about to go among `observed`, which is oldest first. This writes nothing.
    pub async fn judge(cx: Context<'_>, caution: Caution, observed: &[Observed]) -> Result<Self> {
        let due: Vec<_> = observed.iter().filter(|seen| is_about_to_go(seen)).collect();
        if due.is_empty() {
            return Ok(Self::Idle);
        }
        // No check of its bounds can tell whether a number is read in the right way.
        let by_default = caution == Caution::Armed || !cx.table.key.kind.is_time();
        let due: Vec<_> = due.into_iter().filter(|seen| !seen.approved).collect();
        if due.is_empty() || !cx.spec.brake.unwrap_or(by_default) {
            return Ok(Self::Passes);
        }

        let stopped: HashSet<_> = due.iter().map(|seen| seen.live.oid).collect();
        let partitions = cx.table.partitions(cx.session).await?;
        // Newest first, where the rows are.
        let others = partitions.ranges.iter().rev().map(|it| (it.oid, &it.name));
        let others = others.chain(partitions.default.iter().map(|(oid, name)| (*oid, name)));
        let (other_oids, other_tables): (Vec<_>, Vec<_>) = others.filter(|(oid, _)| !stopped.contains(oid)).unzip();
        let every_row = has_rows(cx, &other_tables).await? != Some(true);
        let due_tables: Vec<_> = due.iter().map(|seen| &seen.bucket.table).collect();
        if (!every_row && due.len() <= MOST_UNASKED) || has_rows(cx, &due_tables).await? == Some(false) {
            return Ok(Self::Passes);
        }

        let oids: Vec<_> = stopped.iter().chain(&other_oids).copied().collect();
        let sizes = cx.table.sizes(cx.session, &oids).await?;
        let (bytes, all_bytes): (i64, i64) =
            (stopped.iter().filter_map(|oid| sizes.get(oid)).sum(), sizes.values().sum());
        if !every_row && bytes * 2 <= all_bytes && stopped.iter().all(|oid| sizes.contains_key(oid)) {
            return Ok(Self::Passes);
        }
        let words = "SELECT pg_size_pretty($1::bigint) || ' of ' || pg_size_pretty($2::bigint)";
        let stake = Stake {
            family: cx.spec.name.clone(),
            partitions: due.len(),
            all_partitions: oids.len(),
            bytes,
            all_bytes,
            bounds: Bounds::new(due[0].bucket.bounds.lower, due[due.len() - 1].bucket.bounds.upper),
            every_row,
            sizes: cx.session.row(words, &[&bytes, &all_bytes]).await?.get(0),
        };
        Ok(Self::Stops(Box::new(stake), stopped))
    }
}

/// A bucket in the middle of its steps has passed the brake, and must not stay sealed behind it.
fn is_about_to_go(seen: &Observed) -> bool {
    let rests = seen.state == BucketState::Active || (seen.stage == Some(Stage::Grace) && seen.seal.is_none());
    rests && seen.placement.has_table() && seen.hold_or_promise().is_none() && seen.goes_at() <= seen.now
}

/// `None` if no row was found, and a table could not be read.
async fn has_rows(cx: Context<'_>, tables: &[&TableName]) -> Result<Option<bool>> {
    let (options, mut budget) = (cx.lock_options(Step::Claim, Commit::Rollback), LockBudget::default());
    let (mut chunks, mut found): (Vec<_>, _) = (tables.chunks(CHUNK).rev().collect(), Some(false));
    while let Some(tables) = chunks.pop() {
        let probe = async { Ok(cx.session.probe(cx.settings.guard_timeout, &ddl::has_rows(tables)).await?) };
        match with_lock_budget(cx.session, options, &mut budget, probe).await {
            Ok(Ok(false)) => {}
            Ok(Ok(true)) => return Ok(Some(true)),
            // Row security may bar only some of them.
            Ok(Err(_)) if tables.len() > 1 => chunks.extend(tables.chunks(1).rev()),
            Ok(Err(_)) => found = None,
            Err(Stop::Failed(error)) => return Err(error),
            Err(_) => return Ok(None),
        }
    }
    Ok(found)
}
