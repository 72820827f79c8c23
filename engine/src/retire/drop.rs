//! The one transaction that deletes.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::ask::{ask_guards, ask_keys, on_other_tables};
use super::candidate::{commit, ids, lock_out_ddl, look_again, tables};
use super::pick::key_check_stalled;
use super::{Candidate, Next, decide};
use crate::db::{Commit, LockBudget, LockOptions, StepResult, Stop, ddl, with_lock_budget};
use crate::model::{Error, Fate, Held, Problem, Step};
use crate::provision::Context;
use crate::registry::{HeldChanges, Observed, Placement, buckets};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Locks {
    Wait,
    /// Drop in place what could be detached concurrently, but only if its locks are free.
    IfFree,
}

/// Drops tables that are all detached or all attached; or only closes a bucket, if someone else has
/// removed its table. Returns how long the tables were locked.
pub(super) async fn drop(
    cx: Context<'_>,
    group: &mut [Candidate],
    locks: Locks,
    budget: &mut LockBudget,
) -> StepResult<Duration> {
    let (session, ids, attached) = (cx.session, ids(group), group[0].is_attached());
    let options =
        LockOptions { shared: attached || group[0].has_keys(), ..cx.lock_options(Step::Drop, Commit::Durable) };
    let (no_ddl, stalled) = (lock_out_ddl(group, attached), key_check_stalled(budget));
    let may_go = |fresh: &Candidate| match decide(fresh, true) {
        Next::Detach => locks == Locks::IfFree && fresh.is_attached() && fresh.seen.grace_until.is_none(),
        next => next == Next::Drop,
    };
    with_lock_budget(session, options, budget, async {
        look_again(cx, group, &no_ddl, buckets::lock(session, &ids), may_go).await?;
        for candidate in &*group {
            ask_keys(cx, candidate, stalled && attached).await?;
            ask_guards(cx, candidate, on_other_tables).await?;
            // The rows of a table that was taken away have not gone.
            if candidate.seen.placement.fate() != Some(Fate::TakenAway) {
                complete(cx, &candidate.seen).await?;
            }
        }
        let (closed, statements) = (group.iter().map(|it| (it.seen.live.id, it.table())), statements(group, locks));
        let (closed, fate): (Vec<_>, _) = (closed.collect(), group[0].seen.placement.fate().unwrap_or(Fate::Dropped));
        // A deletion may have committed while the drop waited for its lock.
        let refused = |error: Error| match error.code() {
            Some(&SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE) if group[0].seen.export.is_some() => Stop::Changed,
            _ => held_by_server(error),
        };
        pipeline! {
            _closed = buckets::retire(session, &closed, fate, group[0].seen.now),
            locked = async { commit(cx, &group[0].layout, &statements).await.map_err(refused) },
        }
        Ok(locked)
    })
    .await
}

/// All that runs under locks which the application needs.
fn statements(group: &[Candidate], locks: Locks) -> Vec<String> {
    let (first, tables) = (&group[0], tables(group));
    if tables.is_empty() {
        return match &first.seen.placement {
            Placement::TakenAway(table) if first.seen.seal.is_some() => vec![ddl::unseal(table)],
            _ => Vec::new(),
        };
    }
    let wait = if locks == Locks::IfFree { "NOWAIT" } else { "" };
    let mut statements = Vec::new();
    if first.is_attached() {
        // The application locks the parent first, so the same order avoids deadlocks.
        statements.push(ddl::lock_parent(&first.seen.bucket.parent, wait));
    }
    statements.push(ddl::lock_exclusively(&tables, wait));
    statements.push(ddl::require_identity(group.iter().map(|it| (it.table(), it.seen.live.oid))));
    statements
        .extend(group.iter().filter_map(|it| Some(ddl::require_export(it.seen.export.as_ref()?.id, it.seen.live.oid))));
    if first.is_attached() && !first.layout.referencing.is_empty() {
        statements.extend(group.iter().map(|candidate| ddl::detach(&candidate.seen.bucket, "")));
    }
    statements.push(ddl::drop(&tables));
    statements
}

async fn complete(cx: Context<'_>, seen: &Observed) -> StepResult<()> {
    let Some(completion) = &cx.spec.completion else { return Ok(()) };
    let watch = if seen.any_hold {
        Some(HeldChanges::read(cx.session, completion.updated_tables(), Vec::new()).await?)
    } else {
        None
    };
    let work = async { Ok(completion.complete(cx.session, &seen.bucket).await?) };
    let completed = cx.session.read_write(cx.settings.guard_timeout, work).await?;
    completed.map_err(|error| Error::Failed(format!("the completion step failed: {error}")))?;
    if let Some(watch) = watch
        && watch.have_grown(cx.session, 0).await?
    {
        let found = "its completion step would change rows under a legal hold";
        return Err(Stop::Held(Held::Obstacle(Problem::new(found, "it goes once that hold is released"))));
    }
    Ok(())
}

/// Something that came to need the partition since the last look holds it, and is no failure.
pub(super) fn held_by_server(error: Error) -> Stop {
    match error.code() {
        Some(&SqlState::FOREIGN_KEY_VIOLATION | &SqlState::DEPENDENT_OBJECTS_STILL_EXIST) => {
            Stop::Held(Held::Obstacle(Problem::new(error.to_string(), "it goes once nothing depends on it")))
        }
        _ => Stop::Failed(error),
    }
}
