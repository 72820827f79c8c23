//! A backlog: one claim and one drop for several buckets, each still checked on its own.
//!
//! This is only a short cut. At the first trouble it stops, and the buckets go on one by one from
//! whichever step they have reached.

use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::claim::claim;
use super::confirm::confirm;
use super::detach::detach;
use super::drop::{Locks, drop};
use super::pick::{assess, let_transactions_end};
use super::{Candidate, Next, decide};
use crate::db::{LockBudget, StepResult, Stop};
use crate::model::{Outcome, Settings};
use crate::provision::Context;

const LARGEST: u32 = 64;
/// How long a group may lock its tables. With the commit, that fits the first stall budget.
const LOCK_TIME: Duration = Duration::from_millis(7);
/// How long a group may take, since all its buckets are sealed meanwhile.
const GROUP_TIME: Duration = Duration::from_secs(2);
/// A bucket on its own waits longer, and remembers for whom.
const PATIENCE: Duration = Duration::from_millis(50);

/// How many buckets the next group may have. It doubles for as long as they go quickly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GroupSize(u32);

impl GroupSize {
    pub fn get(self) -> usize {
        self.0.max(1) as usize
    }

    /// After `count` buckets went in `elapsed`, with their tables `locked` for so long.
    pub fn after(count: usize, elapsed: Duration, locked: Duration) -> Self {
        let room = GROUP_TIME.div_duration_f64(elapsed).min(LOCK_TIME.div_duration_f64(locked)).min(2.0);
        Self(((count as f64 * room) as u32).min(LARGEST))
    }
}

/// A completion step may write to the next bucket, which must then still be open. The server's check
/// of a referencing key takes too long for several, a grace has no drop to share, and the others
/// must not wait sealed for an export.
pub(crate) fn may_join_group(cx: Context<'_>, candidate: &Candidate) -> bool {
    let plain = cx.spec.completion.is_none() && cx.spec.grace.is_none() && candidate.layout.referencing.is_empty();
    plain && cx.spec.export.is_none() && candidate.is_attached() && decide(candidate, cx.spec.retire) == Next::Claim
}

/// Retires the buckets, telling `report` of each step. Returns the size of the next group.
pub(crate) async fn retire_group(
    cx: Context<'_>,
    group: &mut [Candidate],
    mut report: impl FnMut(&[Candidate], Outcome),
) -> StepResult<GroupSize> {
    let settings = Settings { patience: PATIENCE.min(cx.settings.patience), ..cx.settings.clone() };
    let (cx, budget, started) = (Context { settings: &settings, ..cx }, &mut LockBudget::default(), Instant::now());
    for candidate in &*group {
        // Such a guard must see the table as each earlier drop left it.
        if assess(cx, candidate, budget).await?.reads_parent {
            return Err(Stop::Changed);
        }
    }
    let_transactions_end(cx, group, budget).await?;
    let sealing = claim(cx, group, false, budget).await?;
    report(group, Outcome::Fenced);
    confirm(cx, group, budget).await?;
    report(group, Outcome::Confirmed);

    // Nobody can tell a drop in place if the locks are free, and no standby replays them.
    let mut in_place = None;
    if group[0].layout.concurrent_detach && !group[0].layout.standby {
        match drop(cx, group, Locks::IfFree, budget).await {
            Err(Stop::Failed(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {}
            dropped => in_place = Some(dropped?),
        }
    }
    let dropping = match in_place {
        Some(locked) => locked,
        None => {
            for candidate in group.iter_mut().filter(|candidate| decide(candidate, true) == Next::Detach) {
                detach(cx, candidate, budget).await?;
                report(std::slice::from_ref(candidate), Outcome::Detached);
            }
            if group.iter().any(|candidate| candidate.is_attached() != group[0].is_attached()) {
                return Err(Stop::Changed);
            }
            drop(cx, group, Locks::Wait, budget).await?
        }
    };
    report(group, Outcome::Retired);
    Ok(GroupSize::after(group.len(), started.elapsed(), sealing.max(dropping)))
}
