//! The three loops over the scheduler: one tick, until shutdown, and until all that is due has gone.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::scheduler::{Done, Scheduler, after};
use super::{Engine, Limit, Scope};
use crate::model::{Error, Event, Held, Outcome, Result, Summary, Tick};
use crate::telemetry;

/// How often a standby is asked whether it has been promoted.
const STANDBY_POLL: Duration = Duration::from_secs(1);

impl Engine {
    /// Creates ahead in every family, and takes at most one due bucket as far as it can go.
    ///
    /// A bucket is dropped only if its family's flag is on, its retention and its `keep_until` have
    /// passed, no hold covers it, every writer has ended, the guards let it go, and any export is verified.
    /// The tick waits for that export, and goes on creating ahead meanwhile. An error
    /// concerns the whole engine, such as a lost connection; a family's own failure is an event.
    pub async fn tick(&self) -> Result<Tick> {
        self.tick_up_to(Limit::OneBucket).await
    }

    /// Like [`tick`](Self::tick), but returns after one step of a retirement.
    pub async fn step(&self) -> Result<Tick> {
        self.tick_up_to(Limit::OneStep).await
    }

    /// Adopts and creates partitions, and retires none. Writers can be admitted once this has run.
    pub async fn create_ahead(&self) -> Result<Tick> {
        self.tick_up_to(Limit::CreateAhead).await
    }

    #[tracing::instrument(name = "tick", skip_all)]
    async fn tick_up_to(&self, limit: Limit) -> Result<Tick> {
        let survey = self.survey().await?;
        let mut scheduler = Scheduler::new(self, Scope { limit, deadline: None }, self.next_family.load(Relaxed));
        let mut tick = Tick { events: Vec::new(), again: scheduler.plan(&survey), standby: survey.standby };
        while let Some(Done::Visit(index, visited)) = scheduler.next().await {
            let visited = visited?;
            tick.events.extend(visited.events);
            tick.again = tick.again.min(visited.again);
            if visited.moved {
                scheduler.retire_no_more(&survey);
                self.next_family.store((index + 1) % self.families.len(), Relaxed);
            }
        }
        Ok(tick)
    }

    /// Ticks until `shutdown` completes, on several families at a time, and spawns nothing.
    ///
    /// It rides out restarts and failovers. It idles on a standby, and on a schema that a later release
    /// has migrated. It fails only for what waiting cannot mend: a schema that is not migrated, or a
    /// transaction pooler. Shutdown cancels the steps in flight, which is always safe.
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            biased;
            () = shutdown => {
                // The process may go on with other families.
                self.names().into_iter().for_each(telemetry::family_unknown);
                Ok(())
            }
            error = self.run_until_failure() => Err(error),
        }
    }

    async fn run_until_failure(&self) -> Error {
        let mut scheduler = Scheduler::polling(self, Scope { limit: Limit::Backlog, deadline: None });
        let (mut standby, mut last_failure) = (false, None);
        loop {
            match scheduler.next().await.expect("a survey is always running or planned") {
                Done::Survey(Err(error)) => return error,
                Done::Survey(Ok(survey)) => {
                    if survey.standby && !standby {
                        tracing::warn!("the server is a standby; nothing is done until it is promoted");
                    }
                    standby = survey.standby;
                    let again = scheduler.plan(&survey);
                    scheduler.survey_in(if standby { STANDBY_POLL } else { again });
                }
                Done::Visit(index, Ok(visited)) => scheduler.visit_at(index, after(visited.again)),
                Done::Visit(_, Err(error)) => {
                    if last_failure.replace(error.to_string()) != last_failure {
                        tracing::warn!("cannot work with the database, and will keep trying: {error}");
                    }
                    scheduler.start_over();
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
        let (mut remaining, mut signatures) = (vec![Vec::new(); self.families.len()], vec![None; self.families.len()]);
        for family in &self.families {
            family.end_backoffs().await;
            family.forget_reports().await;
        }
        let mut scheduler = Scheduler::new(self, Scope { limit: Limit::Backlog, deadline: Some(after(timeout)) }, 0);
        scheduler.patience = Some(timeout);
        scheduler.plan(&survey);

        loop {
            let retired_before = summary.retired;
            while let Some(Done::Visit(index, visited)) = scheduler.next().await {
                let visited = visited?;
                visited.news.iter().for_each(&mut observe);
                let count = |outcome| visited.events.iter().filter(|event| event.outcome == outcome).count();
                summary.created += count(Outcome::Created);
                summary.retired += count(Outcome::Retired);
                summary.exported +=
                    visited.events.iter().filter(|it| matches!(it.outcome, Outcome::Exported(_))).count();
                // Another engine's progress shows in the signature.
                let changed = std::mem::replace(&mut signatures[index], visited.signature) != visited.signature;
                if visited.made_progress() || scheduler.has_jobs() || (changed && count(Outcome::Elsewhere) > 0) {
                    scheduler.scope.deadline = Some(after(timeout));
                }
                if visited.made_progress() || (visited.busy && Some(after(visited.again)) < scheduler.scope.deadline) {
                    scheduler.visit_at(index, after(visited.again));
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
                scheduler.visit_at(index, Instant::now());
            }
        }
        summary.remaining = remaining.concat();
        Ok(summary)
    }
}
