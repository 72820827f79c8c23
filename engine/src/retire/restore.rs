//! The way back from a fence.

use std::future::ready;

use super::Candidate;
use super::candidate::{commit, lock_out_ddl, look_again};
use crate::db::{Commit, LockBudget, StepResult, ddl, with_lock_budget};
use crate::model::{BucketState, Range, Result, Step};
use crate::provision::{Context, attach_beside_default};
use crate::registry::{Placement, buckets};

/// Lifts the seal and the fence, and attaches the table again if pgretire detached it.
pub(super) async fn restore(cx: Context<'_>, candidate: &mut Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let detached = candidate.seen.placement == Placement::Detached;
    let alone = std::slice::from_mut(candidate);
    let locks = lock_out_ddl(alone, detached);
    with_lock_budget(cx.session, cx.lock_options(Step::Restore, Commit::Durable), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), |_| true).await?;
        let Candidate { seen, layout, .. } = &alone[0];
        let mut statements = Vec::from_iter(seen.seal.map(|_| ddl::unseal(&seen.bucket.table)));
        if detached {
            statements.extend(attach(cx, &alone[0]).await?);
        }
        pipeline! { _lifted = buckets::unfence(cx.session, seen.live.id), _done = commit(cx, layout, &statements) }
        Ok(())
    })
    .await?;
    let seen = &mut candidate.seen;
    (seen.state, seen.seal, seen.stage, seen.grace_until, seen.trouble) = (BucketState::Active, None, None, None, None);
    if detached {
        seen.placement = Placement::Attached;
    }
    candidate.answer = None;
    Ok(())
}

/// An attach scans a table that has no check for its bounds. A concurrent detach leaves one; beside a
/// DEFAULT partition, which the attach locks, one is added first.
async fn attach(cx: Context<'_>, Candidate { seen, layout, .. }: &Candidate) -> Result<Vec<String>> {
    let (table, range) = (&seen.bucket.table, Range::from_clause(seen.bucket.bounds, &seen.clause));
    let attach = ddl::attach(&seen.bucket.parent, table, &seen.clause);
    let Some(default) = &layout.default else { return Ok(vec![attach]) };
    let [prove, remove_proof] = ddl::prove_bounds(table, &cx.table.key_column, &range);
    Ok(vec![prove, attach_beside_default(cx, attach, table, &range, default, false).await?, remove_proof])
}
