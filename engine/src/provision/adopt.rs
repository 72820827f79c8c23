//! Bringing the registry in line with the catalog.

use std::collections::HashMap;

use super::inventory::Move;
use super::{Context, Inventory};
use crate::db::{Commit, LockBudget, StepResult, Stop, with_lock_budget};
use crate::model::{Fate, Moment, Step, TableName};
use crate::registry::{LiveBucket, buckets, holds};

/// How many buckets one transaction shuts writers out of, since each takes a slot in the lock table.
const CHUNK: usize = 256;

/// Writes what the inventory found, and raises the promises to the present settings. Returns the
/// live buckets, and whether all their promises could be raised.
pub(crate) async fn adopt(
    cx: Context<'_>,
    inventory: &Inventory,
    now: Moment,
    budget: &mut LockBudget,
) -> StepResult<(Vec<LiveBucket>, bool)> {
    let (session, options) = (cx.session, cx.lock_options(Step::Adopt, Commit::Durable));
    for moved in inventory.moved.chunks(CHUNK) {
        with_lock_budget(session, options, budget, move_in_time(cx, inventory, moved)).await?;
    }
    let replaced = inventory.records.iter().filter(|record| inventory.replaced.contains(&record.id));
    let replaced: Vec<_> = replaced.map(|record| (record.id, &record.entry.table)).collect();
    let (early, last) = replaced.split_at(replaced.len().saturating_sub(CHUNK));
    for replaced in early.chunks(CHUNK) {
        with_lock_budget(session, options, budget, close(cx, replaced, now)).await?;
    }

    let mut live = inventory.live(cx).await?;
    // A partition without an end never expires, but its rows are promised only the retention.
    let bounded = |it: &LiveBucket| match it.expires_at {
        Moment::Never => LiveBucket { expires_at: now + cx.spec.kept_for(), ..*it },
        _ => *it,
    };
    let promises: Vec<_> = live.iter().map(bounded).collect();
    let expiries: HashMap<_, _> = promises.iter().filter(|it| it.id == 0).map(|it| (it.oid, it.expires_at)).collect();
    // In one transaction, so that a writer finds either the old bucket or the new one.
    let (promised, ids) = with_lock_budget(session, options, budget, async {
        let mut inherited = inventory.inherited(&inventory.records, now);
        if !replaced.is_empty() {
            close(cx, last, now).await?;
            // A writer may have raised a promise until now.
            inherited = inventory.inherited(&buckets::list(session, &cx.spec.name, 0).await?, now);
        }
        for (id, partition) in &inventory.renamed {
            if !buckets::rename(session, *id, partition).await? {
                return Err(Stop::Changed);
            }
        }
        let promise = |oid| inherited.get(oid).map_or(expiries[oid], |&until| until.max(expiries[oid]));
        let new: Vec<_> = inventory.unadopted.iter().map(|partition| (partition, promise(&partition.oid))).collect();
        pipeline! {
            promised = buckets::promise(session, cx.spec, &promises),
            ids = buckets::adopt(session, &cx.spec.name, &new),
        }
        // Unless one was renamed meanwhile.
        if expiries.keys().all(|oid| ids.contains_key(oid)) { Ok((promised, ids)) } else { Err(Stop::Changed) }
    })
    .await?;
    live.iter_mut().filter(|bucket| bucket.id == 0).for_each(|bucket| bucket.id = ids[&bucket.oid]);
    Ok((live, promised))
}

/// What a hold covered stays covered.
async fn move_in_time(cx: Context<'_>, inventory: &Inventory, moved: &[Move]) -> StepResult<()> {
    let (session, ids): (_, Vec<_>) = (cx.session, moved.iter().map(|it| it.id).collect());
    let parts = inventory.hold_parts(&cx.spec.name, &holds::pin(session).await?);
    buckets::shut_out_writers(session, &ids).await?;
    for part in parts.iter().filter(|part| part.part_of.is_some_and(|(_, bucket)| ids.contains(&bucket))) {
        holds::extend(session, part).await?;
    }
    let aged = moved.iter().any(Move::arms_brake);
    Ok(buckets::move_in_time(session, &moved.iter().map(|it| (it.id, it.to)).collect::<Vec<_>>(), aged).await?)
}

async fn close(cx: Context<'_>, replaced: &[(i32, &TableName)], now: Moment) -> StepResult<()> {
    buckets::shut_out_writers(cx.session, &replaced.iter().map(|it| it.0).collect::<Vec<_>>()).await?;
    Ok(buckets::retire(cx.session, replaced, Fate::Replaced, now).await?)
}
