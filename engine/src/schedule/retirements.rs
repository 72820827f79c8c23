//! Taking a family's due buckets through their steps, and what follows when a step stops.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::Limit;
use super::exports::{ExportMemory, Place};
use super::log::{Retries, VisitLog};
use super::upkeep::Synced;
use crate::db::{Blockers, Stop};
use crate::model::{BucketState, Held, Moment, Outcome, Result, Step};
use crate::provision::Context;
use crate::registry::buckets::{self, Fenced};
use crate::registry::{Caution, LiveBucket, Observed, Placement, Trouble, TroubleKind, families};
use crate::retire::{Brake, Candidate, Confirmation, GroupSize, Next, decide, may_join_group, retire_group, take_step};

/// How many buckets are read in one statement while kept ones are being passed over.
const PAGE: usize = 50;
/// More steps than any retirement takes, so that one which keeps losing races cannot hold up a tick.
const MAX_STEPS: usize = 16;
/// A caller that stops waiting within this leaves no fence behind.
const LAST_TRY: Duration = Duration::from_secs(1);

/// Where the work on one bucket, or one group, ended.
pub(super) enum Ended {
    /// It stays, and the next bucket has its turn.
    Kept,
    Retired,
    /// The next visit goes on with it, or comes back for the others.
    Unfinished,
    /// It waits for something that has long been in the way of every bucket.
    AllBlocked,
}

pub(super) struct Retirements<'a, 'l> {
    pub cx: Context<'a>,
    pub log: &'a mut VisitLog<'l>,
    pub retries: &'a mut HashMap<i32, Retries>,
    pub group_size: &'a mut GroupSize,
    pub exports: &'a mut ExportMemory,
    pub place: Place<'a>,
    /// The buckets that went, as they were at first.
    pub retired: Vec<Observed>,
}

impl Retirements<'_, '_> {
    /// Resumes the fenced buckets, then claims the oldest due ones. At `upkeep_at`, creating ahead comes first again.
    pub async fn retire_due(
        &mut self,
        due: &[LiveBucket],
        fenced: &HashMap<i32, Fenced>,
        upkeep_at: Moment,
    ) -> Result<()> {
        let (mut next, mut page, mut queue) = (0, self.group_size.get(), VecDeque::new());
        while next < due.len() {
            if queue.is_empty() {
                Candidate::prepare_statements(self.cx).await?;
                queue = Candidate::look(self.cx, &due[next..due.len().min(next + page)]).await?.into();
            }
            let joins = |it: &&Candidate| !self.retries.contains_key(&it.seen.live.id) && may_join_group(self.cx, it);
            let count = queue.iter().take(self.group_size.get()).take_while(joins).count().max(1);
            let mut group: Vec<_> = queue.drain(..count).collect();
            next += count;
            let ended = if count > 1 { self.together(group).await? } else { self.alone(&mut group[0]).await? };
            match ended {
                Ended::Kept if self.log.present() >= upkeep_at => {
                    due[..next].iter().for_each(|bucket| self.retries.entry(bucket.id).or_default().cut_visits += 1);
                    self.log.moved = true;
                    break;
                }
                Ended::Kept => page = PAGE,
                Ended::Retired if self.log.has_time_for_another_bucket() => page = self.group_size.get(),
                Ended::Retired | Ended::Unfinished => break,
                Ended::AllBlocked => return self.lift_fences(&due[next..], fenced).await,
            }
        }
        Ok(())
    }

    /// The buckets that need a look, in the order of their turns.
    pub fn due(&mut self, synced: &Synced, fenced: &HashMap<i32, Fenced>) -> Vec<LiveBucket> {
        let mut due = Vec::new();
        for bucket in &synced.live {
            let at = match fenced.get(&bucket.id) {
                // A longer retention calls a fenced bucket back, also out of its grace.
                Some(_) if self.log.now < bucket.expires_at => Moment::Beginning,
                Some(fenced) => fenced.rests_until,
                // A seal without a fence has to be lifted.
                None if synced.sealed.contains(&bucket.oid) => Moment::Beginning,
                None => bucket.expires_at,
            };
            if at <= self.log.now { due.push(*bucket) } else { self.log.wake_at(at) }
        }
        let listed: HashSet<_> = due.iter().map(|bucket| bucket.id).collect();
        self.retries.retain(|id, _| listed.contains(id));
        let setbacks = |id| self.retries.get(&id).map(|it| (it.cut_visits, it.comes_last)).unwrap_or_default();
        // A pending detach hides rows and bars every other detach, so it comes first whatever its setbacks.
        let pending = |id| fenced.get(&id).is_some_and(|it| it.pending);
        // So does a bucket that waits sealed for its export, or for the result to be taken up.
        let exporting = |id| fenced.contains_key(&id) && self.retries.get(&id).is_some_and(|it| it.exports > 0);
        due.sort_by_key(|it| (!pending(it.id), !exporting(it.id), setbacks(it.id), !fenced.contains_key(&it.id)));
        due
    }

    /// Takes out of `due` what the brake stops.
    pub async fn apply_brake(
        &mut self,
        due: &mut Vec<LiveBucket>,
        caution: Caution,
        ticked_at: Option<Moment>,
    ) -> Result<()> {
        let Context { session, spec, table, settings, .. } = self.cx;
        if matches!(self.log.scope.limit, Limit::Restore(_)) {
            return Ok(());
        }
        let mut observed = Vec::new();
        // An engine that drops nothing still has to tell whether the sweeps may go on.
        if (spec.retire || caution == Caution::Jumped) && !due.is_empty() {
            observed = Observed::read(session, table, &settings.clock, due).await?;
        }
        observed.sort_by_key(|seen| seen.bucket.bounds);
        let brake = Box::pin(Brake::judge(self.cx, caution, &observed)).await?;
        if caution == Caution::Jumped && !matches!(brake, Brake::Stops(..)) {
            families::release_sweeps(session, &spec.name).await?;
        }
        match brake {
            Brake::Idle => {}
            _ if !spec.retire => {}
            Brake::Passes => families::release_brake(session, &spec.name, ticked_at).await?,
            Brake::Stops(stake, stopped) => {
                due.retain(|bucket| !stopped.contains(&bucket.oid));
                observed
                    .iter()
                    .filter(|seen| stopped.contains(&seen.live.oid))
                    .for_each(|it| self.log.overdue_since(it.goes_at()));
                self.log.repeat(None, Outcome::Held(Held::Brake(stake)));
            }
        }
        Ok(())
    }

    /// Whatever stops a group is met again, and reported, when its buckets go on alone.
    async fn together(&mut self, mut group: Vec<Candidate>) -> Result<Ended> {
        let before: Vec<_> = group.iter().map(|candidate| candidate.seen.clone()).collect();
        let report = |done: &[Candidate], outcome: Outcome| {
            done.iter().for_each(|candidate| self.log.record(Some(&candidate.seen.bucket), outcome.clone()));
        };
        let retired = Box::pin(retire_group(self.cx, &mut group, report)).await;
        self.log.moved = true;
        *self.group_size = retired.as_ref().copied().unwrap_or_default();
        match retired {
            Err(Stop::Failed(error)) if !self.cx.session.is_alive().await => return Err(error),
            Err(_) => return Ok(Ended::Unfinished),
            Ok(_) => self.retired.extend(before),
        }
        Ok(Ended::Retired)
    }

    async fn alone(&mut self, candidate: &mut Candidate) -> Result<Ended> {
        let (id, before, started) = (candidate.seen.live.id, candidate.seen.clone(), Instant::now());
        candidate.answer = self.retries.get_mut(&id).and_then(|retries| retries.answer.take());
        let ended = self.take_steps(candidate).await?;
        if let Ended::Retired = ended {
            self.retries.remove(&id);
            self.retired.push(before);
            if self.log.scope.limit == Limit::Backlog {
                *self.group_size = GroupSize::after(1, started.elapsed(), Duration::ZERO);
            }
        } else if let Some(retries) = self.retries.get_mut(&id) {
            retries.answer = candidate.answer.take();
        }
        Ok(ended)
    }

    async fn take_steps(&mut self, candidate: &mut Candidate) -> Result<Ended> {
        if let Some(ended) = self.take_up_export(candidate).await? {
            return Ok(ended);
        }
        for taken in 0.. {
            let Some(next) = self.choose(candidate, taken == 0) else { break };
            if let Some(ended) = self.approach_export(candidate, &next).await? {
                return Ok(ended);
            }
            let retries = self.retries.entry(candidate.seen.live.id).or_default();
            let restores = matches!(next, Next::Restore(_));
            let budget = if restores { &mut retries.restore_budget } else { &mut retries.budget };
            let result = match taken {
                MAX_STEPS => Err(Stop::Changed),
                _ => Box::pin(take_step(self.cx, &next, candidate, budget)).await,
            };
            let can_come_back = next != Next::Claim && !restores && candidate.seen.placement != Placement::Pending;
            match result {
                Ok(outcome) => match self.committed(candidate, next, outcome).await? {
                    Some(ended) => return Ok(ended),
                    None => continue,
                },
                Err(Stop::Held(held)) if can_come_back => candidate.record_answer(Confirmation::Needed(held)),
                Err(Stop::Changed) if taken < MAX_STEPS => {}
                Err(stop) => return self.stopped(candidate, &next, stop).await,
            }
            let fresh = Candidate::look(self.cx, &[candidate.seen.live]).await?.remove(0);
            candidate.answer = std::mem::replace(candidate, fresh).answer;
        }
        Ok(if self.log.moved { Ended::Unfinished } else { Ended::Kept })
    }

    /// The step to take, or `None` once the reason for taking none is in the log.
    fn choose(&mut self, candidate: &Candidate, first: bool) -> Option<Next> {
        let seen = &candidate.seen;
        let next = match self.log.scope.limit {
            Limit::Restore(range) => Some(decide(candidate, true)).filter(|next| {
                let leads_back = matches!(next, Next::Restore(_)) || seen.placement == Placement::Pending;
                leads_back && seen.state == BucketState::Retiring && seen.bucket.bounds.overlaps(range)
            })?,
            _ => decide(candidate, self.cx.spec.retire),
        };
        if let Next::Keep(held) = next {
            match held {
                Held::KeepUntil(until) | Held::Grace(until) => self.log.wake_at(until),
                Held::Flag | Held::Hold(_) => {}
                _ => self.log.overdue_since(seen.goes_at()),
            }
            // No signature shows that a view has gone.
            if matches!(held, Held::Obstacle(_)) {
                self.log.look_again_later(self.retries.entry(seen.live.id).or_default());
            }
            self.log.repeat(Some(&seen.bucket), Outcome::Held(held));
            return None;
        }
        // A bucket that was held and is now fenced was let go by another engine's look.
        let applies = |retries: &&Retries| first && (seen.state == BucketState::Active || !retries.is_held());
        let retries = self.retries.get(&seen.live.id).filter(applies);
        if next != Next::Nothing && retries.is_some_and(|retries| self.log.backs_off(retries, Some(&seen.bucket))) {
            self.log.overdue_since(seen.goes_at());
            return None;
        }
        Some(next).filter(|next| *next != Next::Nothing)
    }

    /// Reports a step. Returns `None` if the next one follows at once.
    async fn committed(
        &mut self,
        candidate: &Candidate,
        next: Next,
        outcome: Option<Outcome>,
    ) -> Result<Option<Ended>> {
        let (seen, retries) = (&candidate.seen, self.retries.entry(candidate.seen.live.id).or_default());
        (self.log.moved, retries.cut_visits) = (true, 0);
        let Some(outcome) = outcome else { return Ok(None) };
        self.log.record(Some(&seen.bucket), outcome);
        Ok(match next {
            Next::Drop => Some(Ended::Retired),
            Next::Restore(Some(held)) => {
                retries.comes_last = true;
                // `status` asks before the fence, and may not get the same answer.
                let cause = format!("it was put back after its last fence: {held}");
                self.log.stopped(retries, Step::Restore, Some(&seen.bucket), Stop::Held(held)).await?;
                let trouble = Trouble { kind: TroubleKind::PutBack, cause, since: None };
                buckets::note_trouble(self.cx.session, seen.live.id, Some(&trouble)).await?;
                Some(Ended::Unfinished)
            }
            _ => (self.log.scope.limit == Limit::OneStep).then_some(Ended::Unfinished),
        })
    }

    /// Reports a step that did not commit, and lifts a fence that the rest cannot follow.
    pub(super) async fn stopped(&mut self, candidate: &mut Candidate, next: &Next, stop: Stop) -> Result<Ended> {
        let has_export = candidate.seen.export.is_some();
        let worth_until =
            self.retries.get(&candidate.seen.live.id).and_then(|it| it.keeps_fence_until).filter(|_| has_export);
        let export_failed = *next == Next::Export || (has_export && matches!(stop, Stop::Failed(_)));
        let (passing, shared) = match &stop {
            Stop::Waiting(blockers) => (!self.lasts(blockers, worth_until.map(Instant::from_std)), blockers.shared),
            _ => (false, false),
        };
        if *next == Next::Detach || (*next == Next::Drop && !passing) {
            candidate.forget_answer(self.cx);
        }
        if !passing
            && !matches!(next, Next::Claim | Next::Unseal | Next::Restore(_))
            && self.cx.session.is_alive().await
        {
            self.lift_fence(candidate, export_failed).await?;
        }
        let (seen, retries) = (&candidate.seen, self.retries.entry(candidate.seen.live.id).or_default());
        let outcome = self.log.stopped(retries, next.step(), Some(&seen.bucket), stop).await?;
        self.log.overdue_since(seen.goes_at());
        let trouble = match &outcome {
            Outcome::Waiting(wait) => Some((TroubleKind::Waiting, Some(wait.since))),
            // `status` finds for itself what holds a bucket before its fence.
            Outcome::Held(_) if seen.state == BucketState::Active => None,
            _ => Some((TroubleKind::Failed, None)),
        };
        let trouble = trouble.map(|(kind, since)| Trouble { kind, cause: outcome.to_string(), since });
        if trouble.as_ref().map(|it| &it.cause) != seen.trouble.as_ref().map(|it| &it.cause) {
            buckets::note_trouble(self.cx.session, seen.live.id, trouble.as_ref()).await?;
        }
        Ok(match (shared, passing) {
            (true, false) => Ended::AllBlocked,
            _ if shared || self.log.moved => Ended::Unfinished,
            _ => Ended::Kept,
        })
    }

    fn lasts(&self, blockers: &Blockers, not_before: Option<Instant>) -> bool {
        let last_try = |deadline| Instant::now() + blockers.pause() + LAST_TRY >= deadline;
        let outlasts = blockers.outlast(self.cx.settings.patience) && not_before.is_none_or(|at| at <= Instant::now());
        outlasts || self.cx.deadline.is_some_and(last_try)
    }

    /// Returns false if the fence had to stay. The trouble that led here is the one that is reported.
    async fn lift_fence(&mut self, candidate: &mut Candidate, export_failed: bool) -> Result<bool> {
        let seen = &candidate.seen;
        let back = match seen.placement {
            _ if seen.state != BucketState::Retiring => return Ok(true),
            Placement::Attached => Next::Restore(None),
            // A store may be down for days. A table that has had its grace need not wait out another.
            Placement::Detached if export_failed && seen.grace_until.is_none() => Next::Restore(None),
            Placement::Detached if export_failed && seen.seal.is_some() => Next::Unseal,
            _ => return Ok(true),
        };
        let budget = &mut self.retries.entry(seen.live.id).or_default().restore_budget;
        match Box::pin(take_step(self.cx, &back, candidate, budget)).await {
            Err(Stop::Failed(error)) if !self.cx.session.is_alive().await => Err(error),
            Err(_) => Ok(false),
            Ok(outcome) => {
                outcome.into_iter().for_each(|outcome| self.log.record(Some(&candidate.seen.bucket), outcome));
                Ok(true)
            }
        }
    }

    /// The rest of a group must not stay sealed behind a long wait.
    async fn lift_fences(&mut self, rest: &[LiveBucket], fenced: &HashMap<i32, Fenced>) -> Result<()> {
        for bucket in rest.iter().filter(|bucket| fenced.contains_key(&bucket.id)) {
            if !self.lift_fence(&mut Candidate::look(self.cx, &[*bucket]).await?.remove(0), false).await? {
                break;
            }
        }
        Ok(())
    }
}
