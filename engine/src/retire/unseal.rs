//! Lifting a seal while the fence stays: for a grace, or because this engine may not go on.
//!
//! A foreign key's `SET NULL` or `ON UPDATE CASCADE` reaches even a detached table, and must not fail
//! for weeks. The table is sealed and confirmed again before it goes.

use std::future::ready;

use super::candidate::{commit, lock_out_ddl, look_again};
use super::{Candidate, Next, decide};
use crate::db::{Commit, LockBudget, StepResult, ddl, with_lock_budget};
use crate::model::{Happening, Step};
use crate::provision::Context;
use crate::registry::{Placement, Stage, buckets, history};

pub(super) async fn unseal(
    cx: Context<'_>,
    candidate: &mut Candidate,
    next: &Next,
    budget: &mut LockBudget,
) -> StepResult<()> {
    let alone = std::slice::from_mut(candidate);
    let locks = lock_out_ddl(alone, false);
    let as_expected = |fresh: &Candidate| match decide(fresh, cx.spec.retire) {
        // Its export has failed.
        Next::Confirm | Next::Export | Next::Drop => *next == Next::Unseal && cx.spec.export.is_some(),
        decided => decided == *next,
    };
    let (stage, until) = with_lock_budget(cx.session, cx.lock_options(Step::Unseal, Commit::Durable), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), as_expected).await?;
        let (seen, table) = (&alone[0].seen, alone[0].table());
        let detached = seen.placement == Placement::Detached;
        // A detach that was announced and never began must not lay claim to a later one by hand.
        let stage = if *next == Next::BeginGrace { Some(Stage::Grace) } else { seen.stage.filter(|_| detached) };
        let mut statements = vec![ddl::unseal(table)];
        statements.extend(detached.then(|| ddl::mark_detached(table)));
        let begins_grace = stage == Some(Stage::Grace) && seen.stage != stage;
        if let Some(schema) = cx.spec.grace_schema.as_ref().filter(|_| begins_grace) {
            statements.push(ddl::move_table(seen.live.id, Some(schema)));
        }
        let record = history::record_bucket(cx.session, &cx.spec.name, Happening::Detached, &seen.bucket, seen.now);
        let begin = buckets::begin_grace(cx.session, cx.spec, seen.live.id, seen.now);
        pipeline! {
            _staged = buckets::set_stage(cx.session, seen.live.id, stage),
            _recorded = async { if begins_grace { record.await } else { Ok(()) } },
            until = async { if begins_grace { begin.await.map(Some) } else { Ok(None) } },
            _unsealed = commit(cx, &alone[0].layout, &statements),
        }
        Ok((stage, until))
    })
    .await?;
    (candidate.seen.seal, candidate.seen.stage, candidate.answer) = (None, stage, None);
    if until.is_some() {
        (candidate.seen.grace_began, candidate.seen.grace_until) = (true, until);
    }
    Ok(())
}
