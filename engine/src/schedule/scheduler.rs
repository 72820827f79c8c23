//! Which family is visited when.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use futures_util::FutureExt;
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

/// What can end. The scheduler sees to all but [`Done`] by itself.
enum Ended {
    Done(Done),
    Job(usize, Limit),
    /// A survey that only keeps creating ahead going while a job runs.
    Meanwhile(Result<Survey>),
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

/// Runs surveys, visits and their jobs side by side on the caller's task. All of them are polled together,
/// since a visit that is not polled has no watcher.
pub(super) struct Scheduler<'e> {
    engine: &'e Engine,
    pub scope: Scope,
    survey_at: Option<Instant>,
    slots: Vec<Slot>,
    /// When, the family's place in the rotation, and its index.
    queue: BTreeSet<(Instant, usize, usize)>,
    first: usize,
    running: FuturesUnordered<BoxFuture<'e, Ended>>,
    visits: usize,
    jobs: usize,
    /// The families whose jobs have ended, and how far the visit goes that takes up the result.
    resumed: Vec<(usize, Limit)>,
    /// The families that wait for a job to end, so as to start their own.
    waiting: VecDeque<usize>,
    /// Whether the caller plans the surveys.
    polls: bool,
    surveying: bool,
    /// How long the caller waits without progress. The end of a job is progress.
    pub patience: Option<Duration>,
}

impl<'e> Scheduler<'e> {
    /// Among families that are due together, the one at the index `first` has the first turn.
    pub fn new(engine: &'e Engine, scope: Scope, first: usize) -> Self {
        let (slots, running) = (vec![Slot::default(); engine.families.len()], FuturesUnordered::new());
        let (queue, resumed, waiting) = Default::default();
        let (survey_at, visits, jobs, polls, surveying, patience) = Default::default();
        Self {
            engine,
            scope,
            survey_at,
            slots,
            queue,
            first,
            running,
            visits,
            jobs,
            resumed,
            waiting,
            polls,
            surveying,
            patience,
        }
    }

    /// One that begins with a survey, and whose caller plans the next after each.
    pub fn polling(engine: &'e Engine, scope: Scope) -> Self {
        Self { survey_at: Some(Instant::now()), polls: true, ..Self::new(engine, scope, 0) }
    }

    /// Whether an export, or a deletion of exports, is under way or has just ended.
    pub fn has_jobs(&self) -> bool {
        self.jobs > 0 || !self.resumed.is_empty()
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
            let ended = tokio::select! {
                Some(ended) = self.running.next() => ended,
                () = sleep_until(next_start.unwrap_or_else(Instant::now)), if next_start.is_some() => continue,
                else => return None,
            };
            match ended {
                Ended::Done(mut done) => {
                    if let Done::Visit(index, visited) = &mut done {
                        self.end_visit(*index, visited.as_mut().ok());
                    }
                    return Some(done);
                }
                Ended::Job(index, limit) => self.end_job(index, limit),
                Ended::Meanwhile(survey) => {
                    self.surveying = false;
                    // The job meets a lost server by itself.
                    let again = survey.map_or(Duration::MAX, |survey| self.plan(&survey));
                    self.survey_in(again);
                }
            }
        }
    }

    fn end_visit(&mut self, index: usize, visited: Option<&mut Visited>) {
        let (engine, quiet) = (self.engine, visited.as_ref().map(|visited| (visited.wake_at, visited.signature)));
        self.slots[index] = Slot { quiet, failed: visited.is_none(), ..Slot::default() };
        self.visits -= 1;
        let Some(visited) = visited else { return };
        if visited.wants_place && self.scope.limit == Limit::Backlog && !self.waiting.contains(&index) {
            self.waiting.push_back(index);
        }
        if let Some(job) = visited.job.take() {
            self.jobs += 1;
            let ended = Ended::Job(index, job.resume);
            self.running.push(Box::pin(engine.run_job(&engine.families[index], *job).map(|()| ended)));
        }
    }

    fn end_job(&mut self, index: usize, limit: Limit) {
        self.jobs -= 1;
        if let Some(patience) = self.patience {
            self.scope.deadline = Some(after(patience));
        }
        self.resumed.push((index, limit));
        let turns = if self.jobs == 0 { self.engine.settings.concurrency } else { 1 };
        for _ in 0..turns {
            self.waiting.pop_front().into_iter().for_each(|next| self.visit_at(next, Instant::now()));
        }
    }

    /// Starts what is due, the longest waiting first, and returns when more will be.
    fn start_due(&mut self) -> Option<Instant> {
        let (engine, now) = (self.engine, Instant::now());
        if !self.polls && (self.jobs == 0 || self.surveying) {
            self.survey_at = None;
        } else if !self.polls && self.survey_at.is_none() {
            self.survey_in(Duration::MAX);
        }
        if self.survey_at.take_if(|at| *at <= now).is_some() {
            self.surveying = true;
            self.running.push(match self.polls {
                true => Box::pin(async { Ended::Done(Done::Survey(wait_for_database(|| engine.survey()).await)) }),
                false => Box::pin(engine.survey().map(Ended::Meanwhile)),
            });
        }
        let concurrency = if self.scope.limit == Limit::Backlog { engine.settings.concurrency } else { 1 };
        while self.visits < concurrency {
            if let Some(at) = self.resumed.iter().position(|&(index, _)| !self.slots[index].in_flight) {
                let (index, limit) = self.resumed.remove(at);
                self.start_visit(index, Scope { limit, ..self.scope });
                continue;
            }
            match self.queue.first() {
                Some(&(at, _, index)) if at <= now => self.start_visit(index, self.scope),
                Some(&(at, ..)) => return Some(self.survey_at.map_or(at, |survey_at| survey_at.min(at))),
                None => break,
            }
        }
        self.survey_at
    }

    fn start_visit(&mut self, index: usize, scope: Scope) {
        self.dequeue(index);
        self.slots[index].in_flight = true;
        self.visits += 1;
        let visit = self.engine.visit(&self.engine.families[index], scope);
        self.running.push(Box::pin(visit.map(move |visited| Ended::Done(Done::Visit(index, visited)))));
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
