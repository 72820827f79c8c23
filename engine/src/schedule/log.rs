//! What a visit did, and when the next one is worth making.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use super::job::Job;
use super::{Limit, Scope};
use crate::db::{LockBudget, Session, StepResult, Stop, doubled};
use crate::model::{
    Bucket, Event, ExportRecord, Failure, FamilySpec, Held, Moment, Outcome, Result, Settings, Step, Wait,
};
use crate::registry::{Signature, Survey};
use crate::retire::Answer;
use crate::telemetry;

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
/// Keeps a back-off of zero from becoming a busy loop.
pub(super) const SHORTEST_REST: Duration = Duration::from_millis(25);
/// Bounds how long a change that no signature shows can go unseen in a family with something held.
const LONGEST_REST: Duration = Duration::from_secs(300);

/// How long a visit goes on starting buckets, while other families wait for their turn.
const BACKLOG_SLICE: Duration = Duration::from_millis(200);

/// The tries at one adoption, creation or retirement.
#[derive(Debug, Default)]
pub(super) struct Retries {
    pub budget: LockBudget,
    /// The way back must not wait for whoever blocks the way on.
    pub restore_budget: LockBudget,
    pub answer: Option<Answer>,
    /// Its fence had to be lifted, so it is tried after the other buckets.
    pub comes_last: bool,
    /// How many visits ran out of time after trying it. The buckets that they missed come first.
    pub cut_visits: u32,
    /// How its export has ended, until a visit takes that up.
    pub exported: Option<StepResult<ExportRecord>>,
    /// How many exports were begun under its present seal.
    pub exports: u32,
    /// When the last of them began.
    pub export_began: Option<Instant>,
    /// Until when its export is worth more than opening it to writers again: for as long as that took.
    pub keeps_fence_until: Option<Instant>,
    strikes: u32,
    backoff: Option<(Moment, Outcome)>,
}

impl Retries {
    pub fn end_backoff(&mut self) {
        self.backoff = None;
    }

    pub fn is_held(&self) -> bool {
        matches!(self.backoff, Some((_, Outcome::Held(_))))
    }
}

#[derive(Debug)]
pub(crate) struct Visited {
    pub events: Vec<Event>,
    /// The events that the last visit did not have.
    pub news: Vec<Event>,
    /// A bucket was claimed, a retirement moved on, or time ran out before the last bucket.
    pub moved: bool,
    /// There is more to do right now, or after `again` if others are in the way.
    pub busy: bool,
    pub again: Duration,
    /// When, on the engine's clock, time alone brings more work.
    pub wake_at: Moment,
    pub signature: Option<Signature>,
    pub(super) job: Option<Box<Job>>,
    /// It has work for a job, and the engine has no place for another.
    pub wants_place: bool,
}

impl Visited {
    /// A fence that was raised only to wait, and is perhaps lifted again, is no progress.
    pub fn made_progress(&self) -> bool {
        let last = self.events.iter().rfind(|event| event.outcome != Outcome::Restored);
        let waits = last.is_some_and(|event| matches!(event.outcome, Outcome::Waiting(_)));
        (self.moved && !waits)
            || self.events.iter().any(|event| matches!(event.outcome, Outcome::Retired | Outcome::Closed(_)))
    }
}

pub(super) struct VisitLog<'a> {
    spec: &'a FamilySpec,
    pub session: &'a Session,
    pub settings: &'a Settings,
    pub scope: Scope,
    pub now: Moment,
    pub moved: bool,
    pub job: Option<Box<Job>>,
    pub wants_place: bool,
    /// There is work that this engine leaves undone, and that another must not overlook.
    pub unsettled: bool,
    began: Instant,
    events: Vec<Event>,
    wake_at: Moment,
    pause: Option<Duration>,
    overdue: Duration,
}

impl<'a> VisitLog<'a> {
    pub fn new(
        spec: &'a FamilySpec,
        session: &'a Session,
        settings: &'a Settings,
        scope: Scope,
        survey: &Survey,
    ) -> Self {
        let (events, wake_at, overdue) = (Vec::new(), Moment::Never, Duration::ZERO);
        let (now, began) = (survey.now, Instant::now());
        Self {
            spec,
            session,
            settings,
            scope,
            now,
            moved: false,
            job: None,
            wants_place: false,
            unsettled: false,
            began,
            events,
            wake_at,
            pause: None,
            overdue,
        }
    }

    /// The time on the engine's clock, where `now` is the start of the visit.
    pub fn present(&self) -> Moment {
        self.settings.clock.now().map_or(self.now + self.began.elapsed(), Moment::from)
    }

    pub fn has_time_for_another_bucket(&self) -> bool {
        self.scope.limit == Limit::Backlog && self.began.elapsed() < BACKLOG_SLICE
    }

    pub fn record(&mut self, bucket: Option<&Bucket>, outcome: Outcome) {
        telemetry::count(&self.spec.name, &outcome);
        self.repeat(bucket, outcome);
    }

    /// Reports what still holds, without counting it again.
    pub fn repeat(&mut self, bucket: Option<&Bucket>, outcome: Outcome) {
        let event = Event { family: self.spec.name.clone(), bucket: bucket.cloned(), outcome };
        // At once, so that a drop is in the log even if the visit then fails or is cancelled.
        if !event.outcome.lasts() {
            telemetry::log(&event);
        }
        self.events.push(event);
    }

    /// What stood in the way of creating ahead.
    pub fn creation_trouble(&self) -> Option<String> {
        self.events.iter().map(|event| &event.outcome).find_map(|outcome| match outcome {
            Outcome::Failed(Failure { step: Step::Create, .. }) | Outcome::Waiting(Wait { step: Step::Create, .. }) => {
                Some(outcome.to_string())
            }
            _ => None,
        })
    }

    pub fn is_troubled(&self) -> bool {
        self.events.iter().any(|event| matches!(event.outcome, Outcome::Failed(_) | Outcome::Waiting(_)))
    }

    pub fn is_elsewhere(&self) -> bool {
        self.events.last().is_some_and(|event| event.outcome == Outcome::Elsewhere)
    }

    pub fn wake_at(&mut self, moment: Moment) {
        self.wake_at = self.wake_at.min(moment);
    }

    pub fn pause(&mut self, pause: Duration) {
        self.pause = Some(self.pause.map_or(pause, |shortest| shortest.min(pause)));
    }

    pub fn overdue_since(&mut self, due_at: Moment) {
        self.overdue = self.overdue.max(self.now.since(due_at));
    }

    /// Whether the work is backing off. If so, its last outcome is reported again.
    pub fn backs_off(&mut self, retries: &Retries, bucket: Option<&Bucket>) -> bool {
        let lasts = |until: Moment| self.now < until || self.scope.deadline.is_some();
        let Some((until, outcome)) = retries.backoff.as_ref().filter(|(until, _)| lasts(*until)) else { return false };
        self.wake_at(*until);
        self.repeat(bucket, outcome.clone());
        true
    }

    /// Reports a step that did not commit, and decides when it is tried again.
    pub async fn stopped(
        &mut self,
        retries: &mut Retries,
        step: Step,
        bucket: Option<&Bucket>,
        stop: Stop,
    ) -> Result<Outcome> {
        let outcome = match stop {
            Stop::Changed => Outcome::Failed(Failure { step, cause: "someone else kept changing it".to_owned() }),
            Stop::Waiting(blockers) => {
                self.pause(blockers.pause());
                Outcome::Waiting(blockers.describe(self.session).await)
            }
            Stop::Failed(error) if error.is_schema_mismatch() || !self.session.is_alive().await => return Err(error),
            Stop::Failed(error) => Outcome::Failed(Failure { step, cause: error.to_string() }),
            Stop::Held(held) => Outcome::Held(held),
        };
        if !matches!(outcome, Outcome::Waiting(_)) {
            retries.backoff = Some((self.look_again_later(retries), outcome.clone()));
        }
        self.record(bucket, outcome.clone());
        Ok(outcome)
    }

    /// Asks for a visit after a pause that doubles, and returns its end.
    pub fn look_again_later(&mut self, retries: &mut Retries) -> Moment {
        let until = self.now + doubled(FIRST_BACKOFF, retries.strikes).min(self.settings.max_backoff);
        retries.strikes = retries.strikes.saturating_add(1);
        self.wake_at(until);
        until
    }

    /// Until when no engine with these settings need visit, if there is nothing to report either.
    pub fn nothing_to_do_until(&self) -> Option<Moment> {
        let quiet = self.events.iter().all(|event| event.outcome == Outcome::Created);
        (quiet && !self.moved && !self.unsettled && self.pause.is_none() && self.saw_every_bucket())
            .then_some(self.wake_at)
    }

    fn saw_every_bucket(&self) -> bool {
        matches!(self.scope.limit, Limit::OneStep | Limit::OneBucket | Limit::Backlog) && !self.is_elsewhere()
    }

    pub fn close(self, signature: Option<Signature>, logged: &mut HashSet<u64>) -> Visited {
        if self.saw_every_bucket() {
            let failing = self.events.iter().any(|event| matches!(event.outcome, Outcome::Failed(_)));
            telemetry::family_stands(self.spec, self.overdue, failing);
        }
        let news: Vec<_> = self
            .events
            .iter()
            .filter(|event| !event.outcome.lasts() || !logged.contains(&gist(event)))
            .cloned()
            .collect();
        news.iter().filter(|event| event.outcome.lasts()).for_each(telemetry::log);
        // A visit that was cut short says nothing about the buckets that it did not reach.
        if self.saw_every_bucket() && !self.moved {
            logged.clear();
        }
        logged.extend(self.events.iter().filter(|event| event.outcome.lasts()).map(gist));

        let rest = self.wake_at.since(self.now).clamp(SHORTEST_REST, LONGEST_REST);
        let again = if self.moved { Duration::ZERO } else { self.pause.map_or(rest, |pause| pause.min(rest)) };
        let busy = self.moved || self.pause.is_some();
        let Self { events, moved, wake_at, job, wants_place, .. } = self;
        Visited { events, news, moved, busy, again, wake_at, signature, job, wants_place }
    }
}

/// The same for events that tell an operator the same. On a busy table the pids change at every try.
fn gist(event: &Event) -> u64 {
    let mut hasher = DefaultHasher::new();
    event.bucket.as_ref().map(|bucket| bucket.bounds).hash(&mut hasher);
    match &event.outcome {
        Outcome::Waiting(wait) => wait.step.hash(&mut hasher),
        Outcome::Held(Held::Brake(stake)) => stake.bounds.hash(&mut hasher),
        outcome => outcome.to_string().hash(&mut hasher),
    }
    hasher.finish()
}
