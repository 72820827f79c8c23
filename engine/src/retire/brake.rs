//! The brake: a slip in a config file or a clock must not empty a table.

use std::collections::HashSet;

use crate::db::{Commit, LockBudget, Stop, ddl, with_lock_budget};
use crate::model::{Bounds, BucketState, Moment, Result, Stake, Step, TableName};
use crate::provision::Context;
use crate::registry::{Caution, Observed, Stage};

/// So many buckets may be the first to go, whatever their share of the table.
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
        let by_default = caution != Caution::New || !cx.table.key.kind.is_time();
        let due: Vec<_> = due.into_iter().filter(|seen| !seen.approved).collect();
        if due.is_empty() || !cx.spec.brake.unwrap_or(by_default) {
            return Ok(Self::Passes);
        }

        let stopped: HashSet<_> = due.iter().map(|seen| seen.live.oid).collect();
        let partitions = cx.table.partitions(cx.session).await?;
        // Newest first, where the rows are.
        let others = partitions.ranges.iter().rev().filter(|it| !stopped.contains(&it.oid));
        let (bounded, endless): (Vec<_>, Vec<_>) = others.clone().partition(|it| it.bounds.upper < Moment::Never);
        let (default_oid, default) = partitions.default.as_ref().map(|(oid, name)| (oid, name)).unzip();
        let endless: Vec<_> = endless.iter().map(|it| &it.name).chain(default).collect();
        let now = due[0].now;
        let others_are_empty = has_rows(cx, &Vec::from_iter(bounded.iter().map(|it| &it.name)), "true").await?
            != Some(true)
            && !has_unexpired_rows(cx, &endless, now).await?;
        // After a gap, the other rows may have been written under the wrong clock.
        let are_few = caution == Caution::New && due.len() <= MOST_UNASKED;
        let due_tables: Vec<_> = due.iter().map(|seen| &seen.bucket.table).collect();
        if (!others_are_empty && are_few) || has_rows(cx, &due_tables, "true").await? == Some(false) {
            return Ok(Self::Passes);
        }

        let oids: Vec<_> = stopped.iter().chain(others.map(|it| &it.oid)).chain(default_oid).copied().collect();
        let sizes = cx.table.sizes(cx.session, &oids).await?;
        let (bytes, all_bytes): (i64, i64) =
            (stopped.iter().filter_map(|oid| sizes.get(oid)).sum(), sizes.values().sum());
        // Whether the empty partitions ahead have been created yet must make no difference.
        let mut in_use = all_bytes;
        for ahead in bounded.iter().filter(|it| now < it.bounds.upper) {
            if has_rows(cx, &[&ahead.name], "true").await? == Some(false) {
                in_use -= sizes.get(&ahead.oid).unwrap_or(&0);
            }
        }
        if !others_are_empty && bytes * 2 <= in_use && stopped.iter().all(|oid| sizes.contains_key(oid)) {
            return Ok(Self::Passes);
        }
        let every_row = others_are_empty && has_rows(cx, &endless, "true").await? != Some(true);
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

/// For partitions that take rows of any time. Their expired rows are no sign that the clock and the key are right.
async fn has_unexpired_rows(cx: Context<'_>, tables: &[&TableName], now: Moment) -> Result<bool> {
    let kept_for = time::Duration::try_from(cx.spec.kept_for()).ok().filter(|_| !tables.is_empty());
    let Some(horizon) = now.finite().and_then(|now| now.checked_sub(kept_for?)) else { return Ok(false) };
    let key = &cx.table.key;
    let unexpired = format!("{} >= {}", key.sql, key.literals(cx.session, &[horizon.into()]).await?[0]);
    Ok(has_rows(cx, tables, &unexpired).await? == Some(true))
}

/// `None` if no row was found, and a table could not be read.
async fn has_rows(cx: Context<'_>, tables: &[&TableName], condition: &str) -> Result<Option<bool>> {
    let (options, mut budget) = (cx.lock_options(Step::Claim, Commit::Rollback), LockBudget::default());
    let (mut chunks, mut found): (Vec<_>, _) = (tables.chunks(CHUNK).rev().collect(), Some(false));
    while let Some(tables) = chunks.pop() {
        let probe = async { Ok(cx.session.probe(cx.settings.guard_timeout, &ddl::has_rows(tables, condition)).await?) };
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
