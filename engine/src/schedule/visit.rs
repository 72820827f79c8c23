//! One family's share of a tick.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::join;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

use super::log::{Retries, VisitLog, Visited};
use super::retirements::Retirements;
use super::upkeep::Synced;
use crate::catalog::Table;
use crate::db::Session;
use crate::model::{Bounds, Error, FamilySpec, Moment, Outcome, Result, Settings, Step, printable};
use crate::provision::Context;
use crate::registry::{Survey, buckets, families};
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

/// A family, and what this engine remembers of it. Forgetting any of it costs only time.
pub(crate) struct Family {
    pub spec: FamilySpec,
    pub digest: String,
    memory: Mutex<Memory>,
}

#[derive(Default)]
pub(super) struct Memory {
    pub synced: Option<Synced>,
    pub adoption: Retries,
    pub creations: HashMap<Moment, Retries>,
    retirements: HashMap<i32, Retries>,
    group_size: GroupSize,
    /// The lasting events of the last visit, which are not logged again.
    logged: HashSet<u64>,
}

impl Memory {
    pub fn end_backoffs(&mut self) {
        self.creations
            .values_mut()
            .chain(self.retirements.values_mut())
            .chain([&mut self.adoption])
            .for_each(Retries::end_backoff);
    }
}

impl Family {
    pub fn new(spec: FamilySpec) -> Self {
        Self { digest: spec.digest(), spec, memory: Mutex::default() }
    }

    pub fn context<'a>(
        &'a self,
        session: &'a Session,
        settings: &'a Settings,
        table: &'a Table,
        deadline: Option<Instant>,
    ) -> Context<'a> {
        Context { session, spec: &self.spec, settings, table, deadline }
    }

    /// Has held and failed work tried at the next visit.
    pub async fn end_backoffs(&self) {
        self.memory.lock().await.end_backoffs();
    }

    /// Has the next visit report as news all that it finds.
    pub async fn forget_reports(&self) {
        self.memory.lock().await.logged.clear();
    }

    pub fn needs_upkeep(&self, survey: &Survey) -> bool {
        let is_done = |synced: &Synced| synced.is_current(survey, &self.spec.name) && synced.is_complete();
        !self.memory.try_lock().is_ok_and(|memory| memory.synced.as_ref().is_some_and(is_done))
    }

    /// Puts the session in the family's time zone.
    pub async fn enter_time_zone(&self, session: &Session) -> Result<()> {
        let entered = session.rows("SELECT set_config('TimeZone', $1, false)", &[&self.spec.time_zone]).await;
        entered.map(drop).map_err(|error| self.blame_time_zone(error))
    }

    fn blame_time_zone(&self, error: Error) -> Error {
        if error.code() == Some(&SqlState::INVALID_PARAMETER_VALUE) { self.spec.unknown_zone().into() } else { error }
    }

    /// An error means that the session is unfit for more. The family's own troubles are events.
    #[tracing::instrument(name = "family", skip_all, fields(name = %printable(&self.spec.name)))]
    pub async fn visit(&self, session: &Session, settings: &Settings, scope: Scope) -> Result<Visited> {
        let (mut memory, names) = (self.memory.lock().await, [self.spec.name()]);
        let (locked, survey, fenced) = join!(
            families::try_lock(session, &self.spec),
            Survey::take(session, &names, &settings.clock),
            buckets::fenced(session, &self.spec.name, &settings.clock),
        );
        let (survey, fenced) = (survey?, fenced?);
        let mut log = VisitLog::new(&self.spec.name, session, settings, scope, &survey);
        let worked = match locked {
            Ok(_) if survey.standby => return Err(Error::Failed("the server has become a standby".to_owned())),
            Ok(true) => match self.work(&mut memory, &mut log, &survey, &fenced).await {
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
        fenced: &HashMap<i32, Moment>,
    ) -> Result<()> {
        self.keep_up(memory, log, survey).await?;
        let Memory { synced: Some(synced), retirements: retries, group_size, .. } = memory else { return Ok(()) };
        telemetry::family_covered(&self.spec.name, synced.covered_until.since(survey.now));
        match log.scope.limit {
            Limit::Adopt | Limit::CreateAhead => return Ok(()),
            Limit::Backlog => {}
            _ => *group_size = GroupSize::default(),
        }
        let cx = self.context(log.session, log.settings, &synced.table, log.scope.deadline);
        let mut retirements = Retirements { cx, log, retries, group_size, retired: Vec::new() };
        retirements.retire_due(&synced.live, fenced, synced.turns_at).await?;
        let retired = retirements.retired;
        synced.take_off(&retired);
        Ok(())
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
