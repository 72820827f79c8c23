//! The way back from a fence.

use std::future::ready;

use super::Candidate;
use super::candidate::{commit, lock_out_ddl, look_again};
use crate::db::{Commit, LockBudget, StepResult, Stop, ddl, with_lock_budget};
use crate::model::{BucketState, Error, Happening, Range, Result, Step};
use crate::provision::{Context, attach_beside_default, narrow_default};
use crate::registry::{Placement, buckets, history};

/// More statements than any table needs to catch up with its parent.
const MAX_CHANGES: usize = 5_000;

/// Lifts the seal and the fence, and attaches the table again if pgretire detached it.
pub(super) async fn restore(cx: Context<'_>, candidate: &mut Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let detached = candidate.seen.placement == Placement::Detached;
    if detached && candidate.seen.moved {
        move_back(cx, candidate, budget).await?;
        // It has another name now.
        return Err(Stop::Changed);
    }
    if detached {
        catch_up(cx, candidate, budget).await?;
        if let Some(default) = &candidate.layout.default {
            narrow_default(cx, default, &range(candidate), candidate.seen.now, Step::Restore, budget).await?;
        }
    }
    let alone = std::slice::from_mut(candidate);
    let locks = lock_out_ddl(alone, detached);
    with_lock_budget(cx.session, cx.lock_options(Step::Restore, Commit::Durable), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), |_| true).await?;
        let Candidate { seen, layout, .. } = &alone[0];
        let mut statements = Vec::from_iter(seen.seal.map(|_| ddl::unseal(&seen.bucket.table)));
        if detached {
            history::record_bucket(cx.session, &cx.spec.name, Happening::Restored, &seen.bucket, seen.now).await?;
            statements.push(attach(cx, &alone[0]).await?);
            statements
                .extend(["pgretire_bounds", "pgretire_detached"].map(|it| ddl::drop_if_there(&seen.bucket.table, it)));
        }
        pipeline! { _lifted = buckets::unfence(cx.session, seen.live.id), _done = commit(cx, layout, &statements) }
        Ok(())
    })
    .await?;
    let seen = &mut candidate.seen;
    (seen.state, seen.seal, seen.stage, seen.grace_until, seen.trouble) = (BucketState::Active, None, None, None, None);
    seen.grace_began = false;
    if detached {
        seen.placement = Placement::Attached;
    }
    candidate.answer = None;
    Ok(())
}

/// Takes the table out of the grace schema.
async fn move_back(cx: Context<'_>, candidate: &mut Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let alone = std::slice::from_mut(candidate);
    let locks = lock_out_ddl(alone, false);
    with_lock_budget(cx.session, cx.lock_options(Step::Restore, Commit::Durable), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), |fresh| fresh.seen.moved).await?;
        Ok(commit(cx, &alone[0].layout, &[ddl::move_table(alone[0].seen.live.id, None)]).await.map(drop)?)
    })
    .await
}

/// Follows the parent's changes, and gives the table a check of its bounds. Each statement commits alone, so
/// that no scan runs under the locks of the attach.
async fn catch_up(cx: Context<'_>, candidate: &mut Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let (session, parent, oid) = (cx.session, cx.table.oid, candidate.seen.live.oid);
    // A column that was renamed looks like one that was dropped and another that was added.
    if let Some(row) = session.rows(sql!("partition_extra_column"), &[&parent, &oid]).await?.first() {
        let (table, column) = (candidate.table().label(), row.get::<_, &str>(0));
        let found = format!("{} no longer has the column {column} that {table} has", cx.table.name.label());
        return Err(Error::refused(found, format!("rename, retype or drop it in {table} as was done there")).into());
    }
    let bounds = ddl::in_range(&cx.table.key.sql, &range(candidate));
    let alone = std::slice::from_mut(candidate);
    let locks = lock_out_ddl(alone, true);
    for _ in 0..MAX_CHANGES {
        let changed = with_lock_budget(session, cx.lock_options(Step::Adopt, Commit::Asynchronous), budget, async {
            look_again(cx, alone, &locks, ready(Ok(())), |_| true).await?;
            let next =
                session.rows(sql!("partition_catch_up"), &[&parent, &oid, &bounds, &alone[0].seen.live.id]).await?;
            let Some(row) = next.first() else { return Ok(false) };
            commit(cx, &alone[0].layout, &[row.get(0)]).await?;
            Ok(true)
        });
        if !changed.await? {
            return Ok(());
        }
    }
    Err(Stop::Changed)
}

async fn attach(cx: Context<'_>, candidate @ Candidate { seen, layout, .. }: &Candidate) -> Result<String> {
    let attach = ddl::with_row_security(&ddl::attach(&seen.bucket.parent, &seen.bucket.table, &seen.clause));
    match &layout.default {
        Some(default) => attach_beside_default(cx, attach, &seen.bucket.table, &range(candidate), default, false).await,
        None => Ok(attach),
    }
}

fn range(Candidate { seen, .. }: &Candidate) -> Range {
    Range::from_clause(seen.bucket.bounds, &seen.clause)
}
