//! A visit's share of exports: when a bucket may be sealed for one, which job follows, and what came of the last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Limit;
use super::job::{Job, Jobs, Task};
use super::log::{Retries, VisitLog};
use super::retirements::{Ended, Retirements};
use crate::db::Stop;
use crate::model::{Error, Held, Outcome, Problem, Result, Rule, Step};
use crate::registry::{Caution, exports, families};
use crate::retire::{Candidate, Next};

/// When to look again while a job is in the way. The end of one of this engine's brings a visit anyway.
const OWN_JOB_PAUSE: Duration = Duration::from_secs(5);
const OTHER_ENGINE_PAUSE: Duration = Duration::from_secs(1);
/// A bucket that keeps changing must not stay sealed for ever.
const MOST_EXPORTS_PER_FENCE: u32 = 3;

/// What a family remembers of its exports.
#[derive(Default)]
pub(super) struct ExportMemory {
    pub jobs: Jobs,
    pub tidying: Retries,
    /// Whether the promises have been raised since an operator's last command.
    pub promised: bool,
}

/// A visit's claim to one of the engine's places for jobs.
pub(super) struct Place<'a> {
    pub places: &'a Arc<Semaphore>,
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Retirements<'_, '_> {
    /// Reports the bucket's finished export. Returns where the work on it ends, unless the next step follows at once.
    pub(super) async fn take_up_export(&mut self, candidate: &mut Candidate) -> Result<Option<Ended>> {
        let Some(retries) = self.retries.get_mut(&candidate.seen.live.id) else { return Ok(None) };
        let Some(exported) = retries.exported.take() else { return Ok(None) };
        if matches!(exported, Err(Stop::Waiting(_))) {
            // The lock budget limits these tries.
            retries.exports = 1;
        } else {
            self.log.moved = true;
        }
        retries.keeps_fence_until = retries.export_began.take().map(|began| Instant::now() + began.elapsed());
        // Hours may have passed.
        candidate.forget_answer(self.cx);
        match exported {
            Ok(record) => self.log.record(Some(&candidate.seen.bucket), Outcome::Exported(record)),
            Err(Stop::Changed) => {}
            Err(stop) => return self.stopped(candidate, &Next::Export, stop).await.map(|_| Some(Ended::Unfinished)),
        }
        Ok((self.log.scope.limit == Limit::OneStep).then_some(Ended::Unfinished))
    }

    /// Lets a step on the way to an export be taken only if that can follow at once, and starts it when its turn
    /// has come. Returns where the work on the bucket ends, unless the step is to be taken.
    pub(super) async fn approach_export(&mut self, candidate: &mut Candidate, next: &Next) -> Result<Option<Ended>> {
        // The registry has its export a moment before the job has ended, and the result would go unreported.
        if candidate.seen.export.is_some() && self.exports.jobs.is_running() && !matches!(next, Next::Restore(_)) {
            self.log.pause(OWN_JOB_PAUSE);
            return Ok(Some(Ended::Unfinished));
        }
        let Some(exporter) = self.cx.spec.export.as_ref().filter(|_| leads_to_export(self, candidate, next)) else {
            return Ok(None);
        };
        if !self.take_place().await? {
            self.log.overdue_since(candidate.seen.goes_at());
            return Ok(Some(if self.exports.jobs.is_running() { Ended::Kept } else { Ended::Unfinished }));
        }
        let retries = self.retries.entry(candidate.seen.live.id).or_default();
        let failure = match next {
            Next::Claim | Next::Seal => {
                retries.exports = 0;
                let Err(error) = exporter.probe().await else { return Ok(None) };
                error
            }
            Next::Export if retries.exports < MOST_EXPORTS_PER_FENCE => {
                (retries.exports, retries.export_began) = (retries.exports + 1, Some(Instant::now()));
                let task = Task::Export(Box::new(candidate.clone()), std::mem::take(&mut retries.budget));
                self.start(task, self.log.scope.limit);
                self.log.record(Some(&candidate.seen.bucket), Outcome::Exporting);
                self.log.moved = true;
                return Ok(Some(Ended::Unfinished));
            }
            Next::Export => Error::refused(
                "its rows, its columns or the files in the store changed during each of three exports",
                "it is tried again after a pause; stop what deletes from it until it has gone",
            ),
            _ => return Ok(None),
        };
        self.stopped(candidate, &Next::Export, Stop::Failed(failure)).await?;
        // The next bucket would meet the same store.
        Ok(Some(Ended::Unfinished))
    }

    /// Has needless and expired files deleted, if there are any and no export comes first.
    pub(super) async fn tidy_exports(&mut self, caution: Option<Caution>) -> Result<()> {
        let (session, spec) = (self.cx.session, self.cx.spec);
        let Some(exporter) = spec.export.as_ref().filter(|_| !matches!(self.log.scope.limit, Limit::Restore(_))) else {
            return Ok(());
        };
        if !self.exports.promised {
            exports::promise(session, spec).await?;
            self.exports.promised = true;
        }
        let (needless, expires_at) = exports::survey(session, &spec.name, exporter.location()).await?;
        let expire = expires_at <= self.log.now && spec.retire && self.may_expire(caution).await?;
        if self.log.now < expires_at {
            self.log.wake_at(expires_at);
        } else {
            self.log.overdue_since(expires_at);
            // Neither the flag nor the brake shows in what an idle pass compares.
            self.log.unsettled = true;
        }
        if (needless || expire) && !self.log.backs_off(&self.exports.tidying, None) && self.take_place().await? {
            // A tick has had its bucket.
            let resume = Some(self.log.scope.limit).filter(|limit| *limit == Limit::Backlog);
            self.start(Task::Tidy { expire, deleted: Vec::new() }, resume.unwrap_or(Limit::CreateAhead));
            self.log.pause(Duration::ZERO);
        }
        Ok(())
    }

    /// What stops a drop in the whole family stops this too.
    async fn may_expire(&mut self, caution: Option<Caution>) -> Result<bool> {
        let spec = self.cx.spec;
        let lacking = Rule::missing(&spec.rules(), &families::rules(self.cx.session, &spec.name).await?);
        let held = self.cx.settings.clock.skew(self.log.now).map(Held::Clock);
        let held = held.or((!lacking.is_empty()).then_some(Held::Rules(lacking)));
        let braked = (caution.is_some_and(|it| it != Caution::New) && spec.brake != Some(false)).then(|| {
            let found = "expired exports stay, since the family went without a run for long";
            Outcome::Notice(Problem::new(
                found,
                "they go once its next partition has passed the brake, or with `brake = false`",
            ))
        });
        let Some(outcome) = held.map(Outcome::Held).or(braked) else { return Ok(true) };
        self.log.repeat(None, outcome);
        Ok(false)
    }

    /// Returns false, and asks for another visit, while the family has a job or the engine has no place for one.
    async fn take_place(&mut self) -> Result<bool> {
        if self.exports.jobs.is_running() {
            self.log.pause(OWN_JOB_PAUSE);
        } else if self.place.permit.is_some() {
            return Ok(true);
        } else if exports::is_locked(self.cx.session, &self.cx.spec.name).await? {
            if !self.log.is_elsewhere() {
                self.log.record(None, Outcome::Elsewhere);
            }
            self.log.pause(OTHER_ENGINE_PAUSE);
        } else {
            self.place.permit = self.place.places.clone().try_acquire_owned().ok();
            self.log.wants_place = self.place.permit.is_none();
            if self.log.wants_place {
                self.log.pause(OWN_JOB_PAUSE);
            }
        }
        Ok(self.place.permit.is_some())
    }

    fn start(&mut self, task: Task, resume: Limit) {
        let permit = Arc::new(self.place.permit.take().expect("a place was taken"));
        self.exports.jobs.running = Arc::downgrade(&permit);
        self.log.job = Some(Box::new(Job { table: self.cx.table.clone(), task, resume, permit }));
    }
}

/// With a grace, only the seal at its end is followed by an export.
fn leads_to_export(visit: &Retirements<'_, '_>, candidate: &Candidate, next: &Next) -> bool {
    let seen = &candidate.seen;
    match next {
        Next::Claim => visit.cx.spec.grace.is_none() && seen.placement.has_table(),
        Next::Seal | Next::Confirm => seen.grace_ahead().is_none() && seen.export.is_none(),
        next => *next == Next::Export,
    }
}

impl Jobs {
    fn is_running(&self) -> bool {
        self.running.strong_count() > 0
    }
}

impl ExportMemory {
    /// Reports what a finished job has deleted, or why it could not.
    pub async fn take_up_tidying(&mut self, log: &mut VisitLog<'_>) -> Result<()> {
        let Some((deleted, result)) = self.jobs.tidied.take() else { return Ok(()) };
        log.moved |= !deleted.is_empty();
        deleted.iter().for_each(|bucket| log.record(Some(bucket), Outcome::ExportDeleted));
        match result {
            Ok(()) => self.tidying = Retries::default(),
            Err(stop) => drop(log.stopped(&mut self.tidying, Step::DeleteExport, None, stop).await?),
        }
        Ok(())
    }
}
