//! One family's share of a tick.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::join;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Family;
use super::engine::lock;
use super::exports::Place;
use super::family::Memory;
use super::log::{VisitLog, Visited};
use super::retirements::Retirements;
use crate::catalog::Table;
use crate::db::Session;
use crate::model::{Bounds, Error, Moment, Outcome, Result, Settings, Step, printable};
use crate::registry::buckets::{self, Fenced};
use crate::registry::{Survey, families};
use crate::retire::GroupSize;
use crate::telemetry;

/// How soon to look again at a family that another engine has, in case that one dies.
const ELSEWHERE_PAUSE: Duration = Duration::from_millis(200);

/// How far a visit goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    /// Registers the partitions that exist.
    Adopt,
    /// Creates the missing ones too.
    CreateAhead,
    /// Then takes one step of a retirement.
    OneStep,
    /// Then takes one bucket as far as it can go.
    OneBucket,
    /// Then takes one bucket or group after another, for a moment.
    Backlog,
    /// Only puts back a fenced bucket of this range that a hold calls back, whatever the flag says.
    Restore(Bounds),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub limit: Limit,
    /// When the caller stops waiting. Such a caller tries held and failed work only once.
    pub deadline: Option<Instant>,
}

impl Family {
    /// An error means that the session is unfit for more. The family's own troubles are events.
    #[tracing::instrument(name = "family", skip_all, fields(name = %printable(&self.spec.name)))]
    pub async fn visit(
        &self,
        session: &Session,
        settings: &Settings,
        scope: Scope,
        places: &Arc<Semaphore>,
    ) -> Result<Visited> {
        let (mut memory, names) = (self.memory.lock().await, [self.spec.name()]);
        let (locked, survey, fenced) = join!(
            families::try_lock(session, &self.spec),
            Survey::take(session, &names, &settings.clock),
            buckets::fenced(session, &self.spec.name, &settings.clock),
        );
        let (survey, fenced) = (survey?, fenced?);
        let mut log = VisitLog::new(&self.spec, session, settings, scope, &survey);
        let worked = match locked {
            Ok(_) if survey.standby => return Err(Error::Failed("the server has become a standby".to_owned())),
            Ok(true) => match self.work(&mut memory, &mut log, &survey, &fenced, places).await {
                Ok(()) => {
                    let (settled, unlocked) = join!(self.settle(&memory, &log, &survey), families::unlock(session));
                    settled.and(unlocked)
                }
                Err(error) => {
                    // A crash may have undone commits that the memory counts on.
                    memory.synced = None;
                    log.stopped(&mut memory.adoption, Step::Adopt, None, error.into()).await?;
                    families::unlock(session).await
                }
            },
            Ok(false) => {
                log.record(None, Outcome::Elsewhere);
                log.pause(ELSEWHERE_PAUSE);
                Ok(())
            }
            Err(error) => Err(self.blame_time_zone(error)),
        };
        if let Err(error) = worked {
            log.stopped(&mut memory.adoption, Step::Adopt, None, error.into()).await?;
        }
        let signature = memory.synced.as_ref().map(|synced| synced.signature).filter(|_| !log.is_elsewhere());
        Ok(log.close(signature.or(survey.signature(&self.spec.name)), &mut memory.logged))
    }

    /// Creating ahead comes first, whatever a retirement's trouble.
    async fn work(
        &self,
        memory: &mut Memory,
        log: &mut VisitLog<'_>,
        survey: &Survey,
        fenced: &HashMap<i32, Fenced>,
        places: &Arc<Semaphore>,
    ) -> Result<()> {
        log.session.want_backstop(Some(log.settings.max_stall)).await;
        self.keep_up(memory, log, survey).await?;
        let covered_until = match &memory.synced {
            Some(synced) => synced.covered_until,
            None => self.read_coverage(log).await.unwrap_or(Moment::Beginning),
        };
        *lock(&self.covered_until) = Some(covered_until);
        telemetry::family_covered(&self.spec, covered_until.since(survey.now));
        memory.exports.take_up_tidying(log).await?;
        self.retire(memory, log, survey, fenced, places).await?;
        if log.is_troubled() { self.widen_default(memory, log).await } else { Ok(()) }
    }

    async fn retire(
        &self,
        memory: &mut Memory,
        log: &mut VisitLog<'_>,
        survey: &Survey,
        fenced: &HashMap<i32, Fenced>,
        places: &Arc<Semaphore>,
    ) -> Result<()> {
        let Memory { synced: Some(synced), retirements: retries, group_size, exports, .. } = memory else {
            return Ok(());
        };
        let row = synced.fresh_row.take();
        match log.scope.limit {
            Limit::Adopt | Limit::CreateAhead => return Ok(()),
            Limit::OneStep | Limit::OneBucket | Limit::Backlog if !synced.may_retire => return Ok(()),
            Limit::Backlog => {}
            _ => *group_size = GroupSize::default(),
        }
        let cx = self.context(log.session, log.settings, &synced.table, log.scope.deadline);
        let place = Place { places, permit: None };
        let mut retirements = Retirements { cx, log, retries, group_size, exports, place, retired: Vec::new() };
        let row = row.as_ref().or(survey.families.get(&self.spec.name));
        let caution = row.and_then(|row| row.caution(&self.spec, survey.now));
        let mut due = retirements.due(synced, fenced);
        if let Some(caution) = caution {
            retirements.apply_brake(&mut due, caution, row.and_then(|row| row.ticked_at)).await?;
        }
        retirements.retire_due(&due, fenced, synced.turns_at).await?;
        retirements.tidy_exports(caution).await?;
        let retired = retirements.retired;
        synced.take_off(&retired);
        Ok(())
    }

    /// Of whichever table now has the name, since that is the one that the application writes to.
    async fn read_coverage(&self, log: &VisitLog<'_>) -> Result<Moment> {
        Ok(Table::describe(log.session, &self.spec).await?.partitions(log.session).await?.covered_until(log.now))
    }

    /// Stores what the next idle pass, of any engine, starts from.
    async fn settle(&self, memory: &Memory, log: &VisitLog<'_>, survey: &Survey) -> Result<()> {
        let Some(synced) = memory.synced.as_ref().filter(|_| log.scope.limit != Limit::Adopt) else { return Ok(()) };
        let settled = log.nothing_to_do_until().map(|until| (synced.signature.with(&self.digest), until));
        let (name, trouble) = (&self.spec.name, log.creation_trouble());
        let recorded = survey.families.get(name).map(|row| (&row.settled, row.covered_until, &row.trouble));
        if recorded == Some((&settled, Some(synced.covered_until), &trouble)) {
            return Ok(());
        }
        families::settle(log.session, name, settled, synced.covered_until, trouble).await
    }
}
