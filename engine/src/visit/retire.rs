//! Taking a due bucket through its steps.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow::{self, Break, Continue};

use super::Reach;
use super::journal::{Journal, Trial};
use crate::observed::{Next, Observed, Placement};
use crate::polite::{Attempt, Stop};
use crate::steps::{Steps, Surroundings};
use crate::{BucketState, Held, Moment, Outcome, Problem, Result, Step};

/// How many buckets are observed in one statement, after the first.
const PAGE: usize = 50;
/// More turns than any retirement takes, so that one which keeps losing races cannot hold up a tick.
const MAX_TURNS: usize = 12;

/// Takes the next step of one retirement.
async fn take(
    steps: Steps<'_>,
    next: &Next,
    seen: &Observed,
    around: &Surroundings,
    trial: &mut Trial,
) -> (Step, Attempt<Outcome>) {
    let pace = &mut trial.pace;
    match next {
        Next::Claim => {
            let claimed = async {
                steps.pick(seen, around, pace).await?;
                steps.claim(seen, pace).await
            };
            (Step::Claim, claimed.await.map(|()| Outcome::Fenced))
        }
        Next::Detach if around.no_concurrent_detach.is_some() => {
            (Step::Drop, steps.drop(seen, around, pace).await.map(|()| Outcome::Retired))
        }
        Next::Detach | Next::Finalize => (Step::Detach, steps.detach(seen, pace).await.map(|()| Outcome::Detached)),
        Next::Recheck => (Step::Recheck, steps.recheck(seen, around, pace).await.map(|()| Outcome::Rechecked)),
        Next::Drop => (Step::Drop, steps.drop(seen, around, pace).await.map(|()| Outcome::Retired)),
        Next::Restore => (Step::Restore, steps.restore(seen, pace).await.map(|()| Outcome::Restored)),
        Next::Nothing | Next::Keep(_) => (Step::Claim, Err(Stop::Changed)),
    }
}

/// Resumes the fenced buckets, then claims the oldest due one that nothing holds.
/// Returns the buckets that it dropped, as they were at first. At `upkeep_at`, creating ahead comes first again.
pub(super) async fn retire_due(
    steps: Steps<'_>,
    trials: &mut HashMap<i32, Trial>,
    journal: &mut Journal<'_>,
    upkeep_at: Moment,
) -> Result<Vec<Observed>> {
    let retention = steps.spec.retention.sql();
    let candidates =
        steps.session.row(sql!("bucket_candidates"), &[&steps.spec.name, &journal.now, &retention]).await?;
    journal.wake_at(candidates.get("next_at"));
    let mut ids: Vec<i32> = candidates.get("ids");
    if !trials.is_empty() {
        let listed: HashSet<_> = ids.iter().collect();
        trials.retain(|id, _| listed.contains(id));
        ids.sort_by_key(|id| trials.get(id).map(|trial| (trial.cut_visits, trial.turned_back)).unwrap_or_default());
    }

    let mut retired = Vec::new();
    // A tick often needs only the first bucket.
    let (first, rest) = ids.split_at(ids.len().min(1));
    for page in first.chunks(1).chain(rest.chunks(PAGE)) {
        for seen in steps.observe(page).await? {
            let retirement = Retirement { steps, journal, trials, around: None, objection: None };
            match retirement.advance(seen.clone()).await? {
                Continue(()) if journal.present() >= upkeep_at => {
                    for id in ids.iter().take_while(|id| **id != seen.id).chain([&seen.id]) {
                        trials.entry(*id).or_default().cut_visits += 1;
                    }
                    journal.moved = true;
                    return Ok(retired);
                }
                Continue(()) => {}
                Break(Ended::Unfinished) => return Ok(retired),
                Break(Ended::Retired) => {
                    trials.remove(&seen.id);
                    retired.push(seen);
                    if !journal.has_time_for_another_bucket() {
                        return Ok(retired);
                    }
                }
            }
        }
    }
    Ok(retired)
}

/// Why a visit looks at no more buckets.
enum Ended {
    Retired,
    Unfinished,
}

struct Retirement<'a, 'j> {
    steps: Steps<'a>,
    journal: &'a mut Journal<'j>,
    trials: &'a mut HashMap<i32, Trial>,
    around: Option<Surroundings>,
    /// What said no after the fence.
    objection: Option<Held>,
}

impl Retirement<'_, '_> {
    async fn advance(mut self, mut seen: Observed) -> Result<ControlFlow<Ended>> {
        let mut blocks_others = false;
        for turn in 0.. {
            let Some(next) = self.choose(&seen, turn) else { break };
            if self.around.is_none() {
                self.around = Some(self.steps.surroundings(&seen).await?);
            }
            let (around, trial) = (self.around.get_or_insert_default(), self.trials.entry(seen.id).or_default());
            match Box::pin(take(self.steps, &next, &seen, around, trial)).await {
                (_, Ok(Outcome::Retired)) => return Ok(self.retired(&seen)),
                (step, Ok(outcome)) => {
                    trial.pace.step_done();
                    trial.cut_visits = 0;
                    self.journal.moved = true;
                    self.journal.record(Some(&seen.bucket), outcome);
                    if let Some(held) = self.objection.take() {
                        trial.turned_back = true;
                        // `status` asks before the fence, and may not get the same answer.
                        let trouble = Some(format!("it was put back after its last fence: {held}"));
                        self.journal.stopped(trial, step, Some(&seen.bucket), Stop::Held(held)).await?;
                        self.store_trouble(seen.id, trouble, None).await?;
                        return Ok(Break(Ended::Unfinished));
                    }
                    if self.journal.errand.reach == Reach::OneStep {
                        return Ok(Break(Ended::Unfinished));
                    }
                }
                (_, Err(Stop::Held(held))) if seen.state == BucketState::Retiring => self.objection = Some(held),
                (_, Err(Stop::Changed)) if turn < MAX_TURNS => self.objection = None,
                (step, Err(stop)) => {
                    blocks_others = matches!(&stop, Stop::Waiting(setback) if setback.shared);
                    self.journal.stopped(trial, step, Some(&seen.bucket), stop).await?;
                    self.journal.overdue_since(seen.goes_at());
                    self.note_trouble(&seen).await?;
                    break;
                }
            }
            let Some(fresh) = self.steps.observe(&[seen.id]).await?.pop() else { break };
            seen = fresh;
        }
        Ok(if self.journal.moved || blocks_others { Break(Ended::Unfinished) } else { Continue(()) })
    }

    /// The step to take, or `None` once the reason for taking none is in the journal.
    fn choose(&mut self, seen: &Observed, turn: usize) -> Option<Next> {
        let next = match self.journal.errand.reach {
            _ if self.objection.is_some() && seen.placement != Placement::Pending => Next::Restore,
            Reach::Restore(range) => match seen.next(true) {
                next @ (Next::Finalize | Next::Restore)
                    if seen.state == BucketState::Retiring && seen.bucket.bounds.overlaps(range) =>
                {
                    next
                }
                _ => Next::Nothing,
            },
            _ => seen.next(self.steps.spec.retire),
        };
        match next {
            Next::Nothing => None,
            Next::Keep(held) => {
                match held {
                    Held::KeepUntil(until) | Held::Grace(until) => self.journal.wake_at(until),
                    Held::Obstacle(_) | Held::StandingFence => self.journal.overdue_since(seen.goes_at()),
                    _ => {}
                }
                self.journal.repeat(Some(&seen.bucket), Outcome::Held(held));
                None
            }
            next => {
                // A bucket that was held and is now fenced was let go by another engine's look.
                let stands = |trial: &&Trial| turn == 0 && (seen.state == BucketState::Active || !trial.is_held());
                if self
                    .trials
                    .get(&seen.id)
                    .filter(stands)
                    .is_some_and(|trial| self.journal.backs_off(trial, Some(&seen.bucket)))
                {
                    self.journal.overdue_since(seen.goes_at());
                    return None;
                }
                Some(next)
            }
        }
    }

    fn retired(self, seen: &Observed) -> ControlFlow<Ended> {
        self.journal.moved = true;
        self.journal.record(Some(&seen.bucket), Outcome::Retired);
        if seen.placement == Placement::TakenAway {
            let found = format!(
                "{} had been renamed or moved out of the family, so it was not dropped",
                seen.bucket.table.label()
            );
            self.journal
                .record(None, Outcome::Notice(Problem::new(found, "its bucket is closed; drop the table yourself")));
        }
        Break(Ended::Retired)
    }

    /// Leaves for `status` what only an engine can see.
    async fn note_trouble(&self, seen: &Observed) -> Result<()> {
        let (trouble, since) = match self.journal.last_outcome() {
            Some(outcome @ Outcome::Waiting(wait)) => (Some(outcome.to_string()), Some(wait.since)),
            Some(outcome @ Outcome::Failed(_)) => (Some(outcome.to_string()), None),
            _ => (None, None),
        };
        if trouble.as_ref() != seen.trouble.as_ref().map(|(text, _)| text) {
            self.store_trouble(seen.id, trouble, since).await?;
        }
        Ok(())
    }

    async fn store_trouble(&self, id: i32, trouble: Option<String>, since: Option<Moment>) -> Result<()> {
        self.steps.session.rows(sql!("bucket_note_trouble"), &[&id, &trouble, &since]).await.map(drop)
    }
}
