//! Which family is visited when.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::log::{SHORTEST_REST, Visited};
use super::{Engine, Limit, Scope};
use crate::db::wait_for_database;
use crate::model::{Moment, Result};
use crate::registry::{Signature, Survey};

/// How much later than the others a family is visited whose last visit lost its session.
const AFTER_FAILURE: Duration = Duration::from_millis(250);
/// As good as never, and within the range of every timer.
const FAR: Duration = Duration::from_secs(365 * 86_400);

pub(super) enum Done {
    Survey(Result<Survey>),
    Visit(usize, Result<Visited>),
}

/// What the last visit to a family left.
#[derive(Clone, Default)]
struct Slot {
    queued_for: Option<Instant>,
    in_flight: bool,
    failed: bool,
    /// Nothing new is expected before this time while the family has this signature.
    quiet: Option<(Moment, Option<Signature>)>,
}

/// Runs surveys and visits side by side on the caller's task. All of them are polled together,
/// since a visit that is not polled has no watcher.
pub(super) struct Scheduler<'e> {
    engine: &'e Engine,
    pub scope: Scope,
    pub survey_at: Option<Instant>,
    slots: Vec<Slot>,
    /// When, the family's place in the rotation, and its index.
    queue: BTreeSet<(Instant, usize, usize)>,
    first: usize,
    running: FuturesUnordered<BoxFuture<'e, Done>>,
    visits: usize,
}

impl<'e> Scheduler<'e> {
    /// Among families that are due together, the one at the index `first` has the first turn.
    pub fn new(engine: &'e Engine, scope: Scope, first: usize) -> Self {
        let (slots, running) = (vec![Slot::default(); engine.families.len()], FuturesUnordered::new());
        Self { engine, scope, survey_at: None, slots, queue: BTreeSet::new(), first, running, visits: 0 }
    }

    /// Queues a visit to each family that has changed or come due. Returns when to survey again.
    pub fn plan(&mut self, survey: &Survey) -> Duration {
        let (mut again, now) = (self.engine.settings.poll_interval, Instant::now());
        for (index, family) in self.engine.families.iter().enumerate() {
            let (slot, name) = (&self.slots[index], &family.spec.name);
            if survey.standby {
                self.forget(index);
            } else if let Some(until) = survey.settled_until(name, &family.digest) {
                again = again.min(until.since(survey.now));
                self.forget(index);
            } else if self.scope.limit == Limit::CreateAhead && !family.needs_upkeep(survey) {
                self.forget(index);
            } else if !slot.quiet.is_some_and(|(until, seen)| survey.now < until && seen == survey.signature(name)) {
                let at = if slot.failed { now + AFTER_FAILURE } else { now };
                self.visit_at(index, slot.queued_for.map_or(at, |queued| queued.min(at)));
            }
        }
        again
    }

    /// Lets the families that are still queued only create ahead.
    pub fn retire_no_more(&mut self, survey: &Survey) {
        self.scope.limit = Limit::CreateAhead;
        self.queue.retain(|&(.., index)| self.engine.families[index].needs_upkeep(survey));
    }

    pub fn visit_at(&mut self, index: usize, at: Instant) {
        self.dequeue(index);
        if !self.slots[index].in_flight {
            self.slots[index].queued_for = Some(at);
            self.queue.insert((at, self.place(index), index));
        }
    }

    pub fn survey_in(&mut self, pause: Duration) {
        self.survey_at = Some(after(pause.max(SHORTEST_REST).min(self.engine.settings.poll_interval)));
    }

    /// After a lost session nothing is visited until a survey gets through and plans anew.
    pub fn start_over(&mut self) {
        (0..self.slots.len()).for_each(|index| self.forget(index));
        // Unless one is running.
        self.survey_at = self.survey_at.map(|_| Instant::now());
    }

    /// The next survey or visit to end, or `None` if none is running or planned.
    pub async fn next(&mut self) -> Option<Done> {
        loop {
            let next_start = self.start_due();
            let done = tokio::select! {
                Some(done) = self.running.next() => done,
                () = sleep_until(next_start.unwrap_or_else(Instant::now)), if next_start.is_some() => continue,
                else => return None,
            };
            if let Done::Visit(index, visited) = &done {
                let quiet = visited.as_ref().ok().map(|visited| (visited.wake_at, visited.signature));
                self.slots[*index] = Slot { quiet, failed: visited.is_err(), ..Slot::default() };
                self.visits -= 1;
            }
            return Some(done);
        }
    }

    /// Starts what is due, the longest waiting first, and returns when more will be.
    fn start_due(&mut self) -> Option<Instant> {
        let (engine, scope, now) = (self.engine, self.scope, Instant::now());
        if self.survey_at.take_if(|at| *at <= now).is_some() {
            self.running.push(Box::pin(async { Done::Survey(wait_for_database(|| engine.survey()).await) }));
        }
        let concurrency = if scope.limit == Limit::Backlog { engine.settings.concurrency } else { 1 };
        while let Some(&(at, _, index)) = self.queue.first().filter(|_| self.visits < concurrency) {
            if at > now {
                return Some(self.survey_at.map_or(at, |survey_at| survey_at.min(at)));
            }
            self.dequeue(index);
            self.slots[index].in_flight = true;
            self.visits += 1;
            self.running
                .push(Box::pin(async move { Done::Visit(index, engine.visit(&engine.families[index], scope).await) }));
        }
        self.survey_at
    }

    fn place(&self, index: usize) -> usize {
        (index + self.slots.len() - self.first) % self.slots.len()
    }

    fn dequeue(&mut self, index: usize) {
        if let Some(at) = self.slots[index].queued_for.take() {
            self.queue.remove(&(at, self.place(index), index));
        }
    }

    fn forget(&mut self, index: usize) {
        self.dequeue(index);
        self.slots[index].quiet = None;
    }
}

pub(super) fn after(pause: Duration) -> Instant {
    Instant::now() + pause.min(FAR)
}
