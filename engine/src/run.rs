//! The two loops: until shutdown, and until all that is due has gone.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep_until};

use crate::pace::doubled;
use crate::survey::{Signature, Survey};
use crate::visit::{Errand, Reach, Visited};
use crate::{Engine, Error, Event, Held, Moment, Outcome, Result, Summary};

const FIRST_RECONNECT: Duration = Duration::from_millis(50);
const LONGEST_RECONNECT: Duration = Duration::from_secs(1);
/// As good as never, and within the range of every timer.
const FAR: Duration = Duration::from_secs(365 * 86_400);

enum Done {
    Survey(Result<Survey>),
    Visit(usize, Result<Visited>),
}

/// What the last visit to a family left.
struct Slot {
    visit_at: Option<Instant>,
    in_flight: bool,
    wake_at: Moment,
    signature: Option<Signature>,
}

/// Runs surveys and visits side by side on the caller's task. All of them are polled together,
/// since a visit that is not polled has no watcher.
struct Schedule<'e> {
    engine: &'e Engine,
    slots: Vec<Slot>,
    running: FuturesUnordered<BoxFuture<'e, Done>>,
    visits: usize,
    survey_at: Option<Instant>,
    deadline: Option<Instant>,
}

impl<'e> Schedule<'e> {
    fn new(engine: &'e Engine) -> Self {
        let slot = |_| Slot { visit_at: None, in_flight: false, wake_at: Moment::Beginning, signature: None };
        let slots = engine.families.iter().map(slot).collect();
        Self { engine, slots, running: FuturesUnordered::new(), visits: 0, survey_at: None, deadline: None }
    }

    /// The next survey or visit to end, or `None` if none is running or planned.
    async fn next(&mut self) -> Option<Done> {
        loop {
            let next_start = self.start_due();
            let done = tokio::select! {
                Some(done) = self.running.next() => done,
                () = sleep_until(next_start.unwrap_or_else(Instant::now)), if next_start.is_some() => continue,
                else => return None,
            };
            if let Done::Visit(index, _) = done {
                self.slots[index].in_flight = false;
                self.visits -= 1;
            }
            return Some(done);
        }
    }

    /// Starts what is due, the longest waiting first, and returns when more will be.
    fn start_due(&mut self) -> Option<Instant> {
        let (engine, now) = (self.engine, Instant::now());
        if self.survey_at.take_if(|at| *at <= now).is_some() {
            self.running.push(Box::pin(async { Done::Survey(engine.survey().await) }));
        }
        while self.visits < engine.settings.concurrency {
            let planned = self.slots.iter().enumerate().filter_map(|(index, slot)| Some((slot.visit_at?, index)));
            let Some((at, index)) = planned.min() else { break };
            if at > now {
                return Some(self.survey_at.map_or(at, |survey_at| survey_at.min(at)));
            }
            (self.slots[index].visit_at, self.slots[index].in_flight) = (None, true);
            self.visits += 1;
            let errand = Errand { reach: Reach::Backlog, deadline: self.deadline };
            self.running
                .push(Box::pin(async move { Done::Visit(index, engine.visit(&engine.families[index], errand).await) }));
        }
        self.survey_at
    }

    /// Plans a visit to each family that has changed or come due.
    fn follow(&mut self, survey: &Survey) {
        for (slot, family) in self.slots.iter_mut().zip(&self.engine.families).filter(|(slot, _)| !slot.in_flight) {
            let name = &family.spec.name;
            if survey.standby {
                slot.visit_at = None;
                slot.wake_at = Moment::Beginning;
            } else if let Some(until) = survey.settled_until(name, &family.digest) {
                slot.visit_at = self.deadline.is_none().then(|| after(until.since(survey.now)));
                (slot.wake_at, slot.signature) = (until, survey.signature(name));
            } else if slot.wake_at <= survey.now || slot.signature != survey.signature(name) {
                slot.visit_at = Some(slot.visit_at.map_or(Instant::now(), |at| at.min(Instant::now())));
            }
        }
    }

    fn visit_again(&mut self, index: usize, visited: &Visited) {
        let slot = &mut self.slots[index];
        (slot.visit_at, slot.wake_at, slot.signature) =
            (Some(after(visited.again)), visited.wake_at, visited.signature);
    }

    /// After a lost connection only surveys knock, until one gets through and plans the visits anew.
    fn wait_for_database(&mut self, pause: Duration) {
        for slot in self.slots.iter_mut().filter(|slot| !slot.in_flight) {
            (slot.visit_at, slot.wake_at) = (None, Moment::Beginning);
        }
        self.survey_at = Some(after(pause));
    }
}

fn after(pause: Duration) -> Instant {
    Instant::now() + pause.min(FAR)
}

impl Engine {
    /// Ticks until `shutdown` completes, on several families at a time, and spawns nothing.
    ///
    /// It rides out restarts and failovers, and idles on a standby. It fails only for what waiting
    /// cannot mend: a schema of another version, or a transaction pooler. Shutdown cancels the steps
    /// in flight, which is always safe.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            biased;
            () = shutdown => Ok(()),
            error = self.run_until_failure() => Err(error),
        }
    }

    async fn run_until_failure(&self) -> Error {
        let mut schedule = Schedule::new(self);
        schedule.survey_at = Some(Instant::now());
        let (mut failures, mut last_failure, mut standby) = (0, None, false);
        loop {
            match schedule.next().await.expect("a survey is always running or planned") {
                Done::Survey(Ok(survey)) => {
                    if last_failure.take().is_some() {
                        tracing::info!("the database answers again");
                    }
                    if survey.standby && !standby {
                        tracing::warn!("the server is a standby; nothing is done until it is promoted");
                    }
                    standby = survey.standby;
                    schedule.follow(&survey);
                    let poll = self.settings.poll_interval;
                    schedule.survey_at = Some(after(if standby { poll.min(LONGEST_RECONNECT) } else { poll }));
                    if schedule.slots.iter().all(|slot| slot.visit_at.is_none_or(|at| at > Instant::now())) {
                        failures = 0;
                    }
                }
                Done::Visit(index, Ok(visited)) => {
                    failures = 0;
                    schedule.visit_again(index, &visited);
                }
                Done::Survey(Err(error)) | Done::Visit(_, Err(error)) => {
                    if matches!(
                        error,
                        Error::NotMigrated { .. } | Error::SchemaTooNew { .. } | Error::TransactionPooler
                    ) {
                        return error;
                    }
                    if last_failure.replace(error.to_string()) != last_failure {
                        tracing::warn!("cannot work with the database, and will keep trying: {error}");
                    }
                    schedule.wait_for_database(doubled(FIRST_RECONNECT, failures).min(LONGEST_RECONNECT));
                    failures = failures.saturating_add(1);
                }
            }
        }
    }

    /// Creates ahead and retires all that is due, telling `observe` of each new event.
    ///
    /// It returns when all that remains is held or has failed, or once it has waited for `timeout`
    /// without progress. [`Summary::is_complete`] tells these apart.
    pub async fn run_once(&self, timeout: Duration, mut observe: impl FnMut(&Event)) -> Result<Summary> {
        let survey = self.survey().await?;
        let mut summary = Summary { standby: survey.standby, ..Summary::default() };
        let mut remaining = vec![Vec::new(); self.families.len()];
        for family in &self.families {
            family.end_backoffs().await;
            family.forget_reports().await;
        }
        let mut schedule = Schedule::new(self);
        schedule.deadline = Some(after(timeout));
        schedule.follow(&survey);

        loop {
            let retired_before = summary.retired;
            while let Some(Done::Visit(index, visited)) = schedule.next().await {
                let visited = visited?;
                visited.news.iter().for_each(&mut observe);
                let count = |outcome| visited.events.iter().filter(|event| event.outcome == outcome).count();
                summary.created += count(Outcome::Created);
                summary.retired += count(Outcome::Retired);
                // Another engine's progress shows in the signature.
                let slot = &mut schedule.slots[index];
                if visited.moved || std::mem::replace(&mut slot.signature, visited.signature) != visited.signature {
                    schedule.deadline = Some(after(timeout));
                }
                if visited.moved || (visited.busy && Some(after(visited.again)) < schedule.deadline) {
                    schedule.visit_again(index, &visited);
                }
                remaining[index] = visited.events.into_iter().filter(|event| event.outcome.lasts()).collect();
            }
            if summary.retired == retired_before {
                break;
            }
            // What went may have been what held a bucket of another family.
            let may_lift = |event: &Event| matches!(event.outcome, Outcome::Held(Held::Guard(_) | Held::Obstacle(_)));
            for (index, _) in remaining.iter().enumerate().filter(|(_, events)| events.iter().any(may_lift)) {
                self.families[index].end_backoffs().await;
                schedule.slots[index].visit_at = Some(Instant::now());
            }
        }
        summary.remaining = remaining.concat();
        Ok(summary)
    }
}
