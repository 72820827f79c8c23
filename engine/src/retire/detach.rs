//! Taking a confirmed partition out of its parent.

use std::future::ready;

use futures_util::{FutureExt, TryFutureExt};
use tokio_postgres::error::SqlState;

use super::candidate::{commit, lock_out_ddl, look_again};
use super::drop::held_by_server;
use super::{Candidate, Next, decide};
use crate::db::{Commit, LockBudget, LockOptions, StepResult, Stop, ddl, wait_for_transactions, with_lock_budget};
use crate::model::{Error, Step};
use crate::provision::Context;
use crate::registry::{Placement, Stage, buckets};

pub(super) async fn detach(cx: Context<'_>, candidate: &mut Candidate, budget: &mut LockBudget) -> StepResult<()> {
    match candidate.seen.placement {
        Placement::Pending => {
            if candidate.seen.stage.is_none() {
                // Someone else began it. If they are still at it, the table is theirs when they have finished.
                let detaching = cx.session.rows(sql!("transaction_list_detaching"), &[]);
                wait_for_transactions(cx.session, options(cx, Commit::Rollback), budget, detaching).await?;
            }
            in_transaction(cx, candidate, "FINALIZE", budget).await?;
        }
        _ if candidate.layout.concurrent_detach => concurrently(cx, candidate, budget).await?,
        // Only for a grace. Otherwise such a table is dropped in place.
        _ => in_transaction(cx, candidate, "", budget).await?,
    }
    (candidate.seen.placement, candidate.seen.stage) = (Placement::Detached, Some(Stage::Detached));
    Ok(())
}

/// A parent can have only one detach pending, so the other buckets wait for this one.
fn options(cx: Context<'_>, commit: Commit) -> LockOptions {
    LockOptions { shared: true, ..cx.lock_options(Step::Detach, commit) }
}

/// This cannot run in a transaction, so the registry is told before and after. The announcement waits for
/// the locks that the detach needs first, so that it stands only for a moment before the detach is pending.
async fn concurrently(cx: Context<'_>, candidate: &Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let (session, id) = (cx.session, candidate.seen.live.id);
    let lock = format!("BEGIN; {}", lock_out_ddl(std::slice::from_ref(candidate), true));
    let (statement, mut begun) = (ddl::detach(&candidate.seen.bucket, "CONCURRENTLY"), false);
    let detached = with_lock_budget(session, options(cx, Commit::Autocommit), budget, async {
        pipeline! {
            _locked = session.run(&lock).map_err(changed_or_failed),
            _checked = buckets::require_detachable(session, id, candidate.table(), &cx.settings.clock).map_err(changed_or_failed),
            _announced = buckets::set_stage(session, id, Some(Stage::Detaching)),
            // After a failure this leaves the transaction open, and the server then refuses the detach.
            _committed = session.run("SELECT; COMMIT"),
            detached = session.last_message(&statement).map(StepResult::Ok),
        }
        // The server also refuses to begin where someone else's detach is pending.
        let detached = detached.map(drop).map_err(changed_or_failed);
        begun = !matches!(detached, Err(Stop::Changed));
        detached
    })
    .await;
    match &detached {
        Ok(()) => buckets::note_detached(session, id).await,
        // A session that is lost shows in the step's own error.
        Err(_) if !session.is_alive().await => {}
        Err(_) => buckets::abandon_detach(session, id, begun).await?,
    }
    detached
}

fn changed_or_failed(error: Error) -> Stop {
    match error.code() {
        Some(
            &SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE | &SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME,
        ) => Stop::Changed,
        _ => held_by_server(error),
    }
}

async fn in_transaction(
    cx: Context<'_>,
    candidate: &mut Candidate,
    how: &str,
    budget: &mut LockBudget,
) -> StepResult<()> {
    let alone = std::slice::from_mut(candidate);
    let locks = lock_out_ddl(alone, true);
    with_lock_budget(cx.session, options(cx, Commit::Asynchronous), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), |fresh| decide(fresh, true) == Next::Detach).await?;
        let Candidate { seen, layout, .. } = &alone[0];
        let detach = [ddl::detach(&seen.bucket, how)];
        pipeline! {
            _staged = buckets::set_stage(cx.session, seen.live.id, Some(Stage::Detached)),
            _detached = async { commit(cx, layout, &detach).await.map_err(held_by_server) },
        }
        Ok(())
    })
    .await
}
