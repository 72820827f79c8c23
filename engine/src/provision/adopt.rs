//! Bringing the registry in line with the catalog.

use std::collections::HashMap;

use super::{Context, Inventory};
use crate::db::{Commit, LockBudget, StepResult, with_lock_budget};
use crate::model::{Moment, Step};
use crate::registry::{LiveBucket, buckets};

/// Writes what the inventory found, and raises the promises to the present settings. Returns the
/// live buckets, and whether all their promises could be raised.
pub(crate) async fn adopt(
    cx: Context<'_>,
    inventory: &Inventory,
    now: Moment,
    budget: &mut LockBudget,
) -> StepResult<(Vec<LiveBucket>, bool)> {
    let (session, options) = (cx.session, cx.lock_options(Step::Adopt, Commit::Durable));
    for (id, partition) in &inventory.amended {
        with_lock_budget(session, options, budget, async {
            buckets::shut_out_writers(session, &[*id]).await?;
            Ok(buckets::amend(session, *id, partition).await?)
        })
        .await?;
    }
    for record in inventory.records.iter().filter(|record| inventory.replaced.contains(&record.id)) {
        with_lock_budget(session, options, budget, async {
            buckets::shut_out_writers(session, &[record.id]).await?;
            Ok(buckets::retire(session, &[(record.id, &record.entry.table)], now).await?)
        })
        .await?;
    }

    let mut live = inventory.live(cx).await?;
    let expiries: HashMap<_, _> = live.iter().filter(|it| it.id == 0).map(|it| (it.oid, it.expires_at)).collect();
    let new: Vec<_> = inventory.unadopted.iter().map(|partition| (partition, expiries[&partition.oid])).collect();
    let (promised, ids) = with_lock_budget(session, options, budget, async {
        pipeline! {
            promised = buckets::promise(session, cx.spec, &live),
            ids = buckets::adopt(session, &cx.spec.name, &new),
        }
        Ok((promised, ids))
    })
    .await?;
    live.iter_mut().filter(|bucket| bucket.id == 0).for_each(|bucket| bucket.id = ids[&bucket.oid]);
    Ok((live, promised))
}
