//! Before the fence, with no lock: would the rest of a retirement follow? Most buckets that must stay are found
//! here, and their writers never notice.

use std::time::Duration;

use tokio::time::Instant;

use super::ask::{ask_guards, ask_keys, on_other_tables};
use super::{Candidate, Confirmation};
use crate::db::{Commit, LockBudget, StepResult, wait_for_transactions, with_lock_budget};
use crate::model::Step;
use crate::provision::Context;

/// The first stall budget.
const SLOW_GUARDS: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Picked {
    /// The guards on other tables take longer than writers should wait.
    pub slow_guards: bool,
    /// A guard reads the parent.
    pub reads_parent: bool,
}

pub(super) async fn pick(cx: Context<'_>, candidate: &Candidate, budget: &mut LockBudget) -> StepResult<Picked> {
    let picked = assess(cx, candidate, budget).await?;
    let_transactions_end(cx, std::slice::from_ref(candidate), budget).await?;
    Ok(picked)
}

/// Asks the guards and the referencing keys. This writes nothing.
pub(crate) async fn assess(cx: Context<'_>, candidate: &Candidate, budget: &mut LockBudget) -> StepResult<Picked> {
    if !candidate.has_questions(cx) {
        return Ok(Picked::default());
    }
    let (options, stalled) = (cx.lock_options(Step::Claim, Commit::Rollback), key_check_stalled(budget));
    with_lock_budget(cx.session, options, budget, ask_everyone(cx, candidate, stalled)).await
}

/// Whether a step in which the server checks the referencing keys was too slow for the application.
pub(super) fn key_check_stalled(budget: &LockBudget) -> bool {
    budget.was_too_slow(Step::Detach) || budget.was_too_slow(Step::Drop)
}

/// The guards on other tables come last, so that their answer is the freshest.
pub(super) async fn ask_everyone(cx: Context<'_>, candidate: &Candidate, stalled: bool) -> StepResult<Picked> {
    let own_rows = ask_guards(cx, candidate, |guard| guard.scans_bucket()).await?;
    ask_keys(cx, candidate, stalled).await?;
    let started = Instant::now();
    let others = ask_guards(cx, candidate, on_other_tables).await?;
    let reads_parent = [own_rows, others].contains(&Confirmation::ClearWhileAttached);
    Ok(Picked { slow_guards: started.elapsed() > SLOW_GUARDS, reads_parent })
}

/// A transaction that outlasts our patience would stop the steps after the fence, so none is raised behind it.
pub(super) async fn let_transactions_end(
    cx: Context<'_>,
    group: &[Candidate],
    budget: &mut LockBudget,
) -> StepResult<()> {
    let present = || group.iter().filter(|candidate| candidate.seen.placement.has_table());
    let Some(Candidate { layout, .. }) = present().next() else { return Ok(()) };
    let mut others = vec![cx.table.oid];
    others.extend(layout.default.iter().map(|(oid, _)| oid));
    others.extend(layout.referencing.iter().map(|key| key.oid));
    // Dropping a partition that is still attached leaves the tables that it references alone.
    if layout.concurrent_detach || !layout.referencing.is_empty() || cx.spec.grace.is_some() {
        others.extend(present().flat_map(|candidate| &candidate.dependents.referenced));
    }
    let partitions: Vec<_> = present().map(|candidate| candidate.seen.live.oid).collect();
    let users = async { cx.session.rows(sql!("transaction_list"), &[&partitions, &others]).await };
    wait_for_transactions(cx.session, cx.lock_options(Step::Claim, Commit::Rollback), budget, users).await
}
