//! The steps of a retirement: **seal first, ask with nothing locked, and hide rows only once they are
//! certain to go.**
//!
//! Each step commits alone, and checks under its own locks what it relies on. [`decide`] chooses the
//! next one from the registry and the catalog, so recovery from a crash is the ordinary path.

mod ask;
mod brake;
mod candidate;
mod claim;
mod confirm;
mod decide;
mod detach;
mod drop;
mod expire;
mod export;
mod group;
mod pick;
mod restore;
mod sql_guards;
mod unseal;

pub(crate) use self::ask::reads_parent;
pub(crate) use self::brake::Brake;
pub(crate) use self::candidate::{Answer, Candidate, Confirmation};
pub(crate) use self::decide::{Next, decide};
pub(crate) use self::expire::{delete_expired, discard_needless};
pub(crate) use self::export::export;
pub(crate) use self::group::{GroupSize, may_join_group, retire_group};
pub(crate) use self::pick::assess;
pub(crate) use self::sql_guards::prepare;
pub use self::sql_guards::{SqlGuard, Unfinished};
use crate::db::{LockBudget, StepResult, Stop};
use crate::model::Outcome;
use crate::provision::Context;
use crate::registry::Placement;

/// Takes one step, and leaves `candidate` as the step left the bucket. Returns what there is to report.
pub(crate) async fn take_step(
    cx: Context<'_>,
    next: &Next,
    candidate: &mut Candidate,
    budget: &mut LockBudget,
) -> StepResult<Option<Outcome>> {
    if matches!(next, Next::Detach | Next::Drop) {
        export::require_files(cx, candidate, budget).await?;
    }
    let alone = std::slice::from_mut(candidate);
    let outcome = match next {
        Next::Claim => {
            let picked = pick::pick(cx, &alone[0], budget).await?;
            claim::claim(cx, alone, picked.slow_guards, budget).await.map(|_| Outcome::Fenced)?
        }
        Next::Seal => claim::seal(cx, candidate, budget).await.map(|()| Outcome::Sealed)?,
        Next::Confirm => confirm::confirm(cx, alone, budget).await.map(|()| Outcome::Confirmed)?,
        Next::Detach => detach::detach(cx, candidate, budget).await.map(|()| Outcome::Detached)?,
        Next::BeginGrace => unseal::unseal(cx, candidate, next, budget).await.map(|()| Outcome::GraceBegan)?,
        Next::Drop => {
            drop::drop(cx, alone, drop::Locks::Wait, budget).await?;
            candidate.seen.placement.fate().map_or(Outcome::Retired, Outcome::Closed)
        }
        Next::Restore(_) => restore::restore(cx, candidate, budget).await.map(|()| Outcome::Restored)?,
        Next::Unseal => return unseal::unseal(cx, candidate, next, budget).await.map(|()| None),
        // An export runs beside the visit, as a job of its own.
        Next::Export | Next::Nothing | Next::Keep(_) => return Err(Stop::Changed),
    };
    // A table that someone else detached has only lost its fence.
    Ok((candidate.seen.placement != Placement::DetachedByHand).then_some(outcome))
}
