//! Raising the fence, and sealing the partition.

use std::future::ready;
use std::time::Duration;

use super::ask::{ask_guards, on_other_tables};
use super::candidate::{NEW_SEAL, commit, ids, lock_out_ddl, look_again};
use super::{Candidate, Next, decide};
use crate::db::{Commit, LockBudget, StepResult, ddl, with_lock_budget};
use crate::model::{BucketState, Step};
use crate::provision::Context;
use crate::registry::{Stage, buckets};

/// Every admitted writer has ended before the guards are asked, and none is admitted after. The seal
/// waits for all other writers, so from here on a partition's rows can only become fewer.
/// Returns how long the seals locked the partitions.
pub(super) async fn claim(
    cx: Context<'_>,
    group: &mut [Candidate],
    slow_guards: bool,
    budget: &mut LockBudget,
) -> StepResult<Duration> {
    // Writers that keep admitting would never leave a slow guard the time. The next step asks it anyway.
    let ask = !(slow_guards && budget.was_too_slow(Step::Claim));
    let (session, ids, locks) = (cx.session, ids(group), lock_out_ddl(group, false));
    let options = cx.lock_options(Step::Claim, Commit::Asynchronous);
    let (grace_until, locked) = with_lock_budget(session, options, budget, async {
        let shut_out = buckets::shut_out_writers(session, &ids);
        look_again(cx, group, &locks, shut_out, |fresh| decide(fresh, true) == Next::Claim).await?;
        for candidate in group.iter().filter(|_| ask) {
            ask_guards(cx, candidate, on_other_tables).await?;
        }
        // The server refuses to alter a partition whose detach is pending; it is sealed once that has ended.
        let seals: Vec<_> = group.iter().filter(|it| it.is_attached()).map(|it| ddl::seal(it.table())).collect();
        pipeline! {
            grace_until = buckets::fence(session, cx.spec, &ids, group[0].seen.now),
            locked = commit(cx, &group[0].layout, &seals),
        }
        Ok((grace_until, locked))
    })
    .await?;
    for candidate in group {
        candidate.seen.seal = candidate.is_attached().then_some(NEW_SEAL);
        (candidate.seen.state, candidate.seen.grace_until, candidate.answer) =
            (BucketState::Retiring, grace_until, None);
    }
    Ok(locked)
}

/// Seals a table whose fence stands without one: after a grace, or a pending detach, or an upgrade.
pub(super) async fn seal(cx: Context<'_>, candidate: &mut Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let alone = std::slice::from_mut(candidate);
    let (locks, stage) = (lock_out_ddl(alone, false), (!alone[0].is_attached()).then_some(Stage::Detached));
    with_lock_budget(cx.session, cx.lock_options(Step::Claim, Commit::Asynchronous), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), |fresh| decide(fresh, true) == Next::Seal).await?;
        let seal = [ddl::seal(alone[0].table())];
        pipeline! {
            _staged = buckets::set_stage(cx.session, alone[0].seen.live.id, stage),
            _sealed = commit(cx, &alone[0].layout, &seal),
        }
        Ok(())
    })
    .await?;
    (candidate.seen.seal, candidate.seen.stage, candidate.answer) = (Some(NEW_SEAL), stage, None);
    Ok(())
}
