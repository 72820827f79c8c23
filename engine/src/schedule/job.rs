//! Work on a family's store. It may take hours, so it runs beside the visits, on a session of its own.

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use super::{Engine, Family, Limit};
use crate::catalog::Table;
use crate::db::{LockBudget, SILENCE, Session, StepResult, Stop};
use crate::model::{Bucket, ExportRecord, Exporter, Result};
use crate::provision::Context;
use crate::registry::{exports, families};
use crate::retire::{Candidate, delete_expired, discard_needless, export};

/// What a visit leaves to be done.
#[derive(Debug)]
pub(crate) struct Job {
    pub table: Table,
    pub task: Task,
    /// How far the visit goes that takes up the result.
    pub resume: Limit,
    /// One of the engine's `concurrency` places.
    pub permit: Arc<OwnedSemaphorePermit>,
}

#[derive(Debug)]
pub(crate) enum Task {
    Export(Box<Candidate>, LockBudget),
    /// Delete the files that nobody needs, and perhaps those that have expired.
    Tidy {
        expire: bool,
        /// The buckets whose exports it has deleted.
        deleted: Vec<Bucket>,
    },
}

/// What a family remembers of its jobs. The result of an export is kept with its bucket's retries.
#[derive(Default)]
pub(super) struct Jobs {
    /// Ends with the job, also if that is cancelled.
    pub running: Weak<OwnedSemaphorePermit>,
    /// The buckets whose exports a job has deleted, and how it ended.
    pub tidied: Option<(Vec<Bucket>, StepResult<()>)>,
}

impl Engine {
    /// Leaves the result in the family's memory, for the next visit to report and act on.
    pub(super) fn run_job<'a>(&'a self, family: &'a Family, job: Job) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Job { table, mut task, permit, .. } = job;
            let done = self.on_own_session(family, &table, &mut task).await;
            let mut memory = family.memory.lock().await;
            match task {
                Task::Export(candidate, budget) => {
                    let retries = memory.retirements.entry(candidate.seen.live.id).or_default();
                    (retries.exported, retries.budget) = (done.transpose(), budget);
                }
                Task::Tidy { deleted, .. } => memory.exports.jobs.tidied = Some((deleted, done.map(drop))),
            }
            memory.exports.jobs.running = Weak::new();
            drop(permit);
        })
    }

    /// Does nothing if another engine is at the family's exports. After an error the session closes.
    async fn on_own_session(
        &self,
        family: &Family,
        table: &Table,
        task: &mut Task,
    ) -> StepResult<Option<ExportRecord>> {
        let (Some(exporter), session) = (&family.spec.export, self.session().await?) else { return Ok(None) };
        let cx = family.context(&session, &self.settings, table, None);
        let locked = async {
            family.enter_time_zone(&session).await?;
            if !exports::try_lock(&session, &family.spec.name).await? {
                return Ok(Ok(None));
            }
            let done = Box::pin(task.run(cx, exporter.as_ref())).await;
            // At once, or the visit that lifts the seal could find the lock still held.
            let released = release(&session).await;
            Ok(done.and_then(|record| released.map(|()| record).map_err(Stop::Failed)))
        };
        let record = session.unless_silent(SILENCE, locked).await??;
        self.keep(session);
        Ok(record)
    }
}

impl Task {
    async fn run(&mut self, cx: Context<'_>, exporter: &dyn Exporter) -> StepResult<Option<ExportRecord>> {
        match self {
            Self::Export(candidate, budget) => {
                cx.session.want_backstop(Some(cx.settings.max_stall)).await;
                return export(cx, exporter, candidate, budget).await.map(Some);
            }
            Self::Tidy { expire, deleted } => {
                let discarded = discard_needless(cx, exporter, None).await;
                if *expire {
                    delete_expired(cx, exporter, deleted).await?;
                }
                discarded?;
            }
        }
        Ok(None)
    }
}

async fn release(session: &Session) -> Result<()> {
    session.run("ROLLBACK").await?;
    families::unlock(session).await
}
