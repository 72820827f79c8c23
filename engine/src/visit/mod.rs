//! One family's share of a tick.

mod journal;
mod retire;
mod upkeep;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;

pub(crate) use self::journal::Visited;
use self::journal::{Journal, Trial};
use self::upkeep::Synced;
use crate::session::Session;
use crate::steps::Steps;
use crate::survey::Survey;
use crate::table::Table;
use crate::{Bounds, Error, FamilySpec, Moment, Outcome, Result, Settings, Step, telemetry};

/// How soon to look again at a family that another engine has, in case that one dies.
const ELSEWHERE_PAUSE: Duration = Duration::from_millis(200);

/// How far a visit goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Registers the partitions that exist.
    Adopt,
    /// Creates the missing ones too.
    CreateAhead,
    /// Then takes one step of a retirement.
    OneStep,
    /// Then takes one bucket as far as it can go.
    OneBucket,
    /// Then takes one bucket after another, for a moment.
    Backlog,
    /// Only puts back a fenced bucket of this range that a hold calls back, whatever the flag says.
    Restore(Bounds),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Errand {
    pub reach: Reach,
    /// When the caller stops waiting. Such a caller tries held and failed work only once.
    pub deadline: Option<Instant>,
}

/// A family, and what this engine remembers of it. Forgetting any of it costs only time.
pub(crate) struct Family {
    pub spec: FamilySpec,
    pub digest: String,
    slow_guards: AtomicBool,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    synced: Option<Synced>,
    adoption: Trial,
    creations: HashMap<Moment, Trial>,
    retirements: HashMap<i32, Trial>,
    /// The lasting events of the last visit, which are not logged again.
    logged: HashSet<u64>,
}

impl Memory {
    fn end_backoffs(&mut self) {
        self.creations
            .values_mut()
            .chain(self.retirements.values_mut())
            .chain([&mut self.adoption])
            .for_each(Trial::end_backoff);
    }
}

impl Family {
    pub fn new(spec: FamilySpec) -> Self {
        Self { digest: spec.digest(), spec, slow_guards: AtomicBool::new(false), memory: Mutex::default() }
    }

    pub fn steps<'a>(
        &'a self,
        session: &'a Session,
        settings: &'a Settings,
        table: &'a Table,
        deadline: Option<Instant>,
    ) -> Steps<'a> {
        Steps { session, spec: &self.spec, settings, table, slow_guards: &self.slow_guards, deadline }
    }

    /// Has held and failed work tried at the next visit.
    pub async fn end_backoffs(&self) {
        self.memory.lock().await.end_backoffs();
    }

    /// Has the next visit report as news all that it finds.
    pub async fn forget_reports(&self) {
        self.memory.lock().await.logged.clear();
    }

    pub async fn needs_upkeep(&self, survey: &Survey) -> bool {
        !self
            .memory
            .lock()
            .await
            .synced
            .as_ref()
            .is_some_and(|synced| synced.is_current(survey, &self.spec.name) && synced.is_complete())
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
    #[tracing::instrument(name = "family", skip_all, fields(name = %crate::printable(&self.spec.name)))]
    pub async fn visit(&self, session: &Session, settings: &Settings, errand: Errand) -> Result<Visited> {
        let mut memory = self.memory.lock().await;
        let locked = session.row(sql!("family_try_lock"), &[&self.spec.name, &self.spec.time_zone]).await;
        let survey = Survey::take(session, &[&self.spec.name], &settings.clock).await?;
        let mut journal = Journal::new(&self.spec.name, session, settings, errand, &survey);
        match locked.map(|row| row.get("locked")) {
            Ok(_) if survey.standby => return Err(Error::Failed("the server has become a standby".to_owned())),
            Ok(true) => {
                if let Err(error) = self.work(&mut memory, &mut journal, &survey).await {
                    // A crash may have undone commits that the memory counts on.
                    memory.synced = None;
                    journal.stopped(&mut memory.adoption, Step::Adopt, None, error.into()).await?;
                }
                session.rows("SELECT pg_advisory_unlock_all()", &[]).await?;
            }
            Ok(false) => {
                journal.record(None, Outcome::Elsewhere);
                journal.pause(ELSEWHERE_PAUSE);
            }
            Err(error) => {
                journal.stopped(&mut memory.adoption, Step::Adopt, None, self.blame_time_zone(error).into()).await?;
            }
        }
        let signature = memory.synced.as_ref().map(|synced| synced.signature).filter(|_| !journal.is_elsewhere());
        Ok(journal.close(signature.or(survey.signature(&self.spec.name)), &mut memory.logged))
    }

    async fn work(&self, memory: &mut Memory, journal: &mut Journal<'_>, survey: &Survey) -> Result<()> {
        self.keep_up(memory, journal, survey).await?;
        let Some(synced) = &mut memory.synced else { return Ok(()) };
        telemetry::family_covered(&self.spec.name, synced.covered_until.since(survey.now));

        if journal.errand.reach == Reach::Adopt {
            return Ok(());
        }
        if journal.errand.reach != Reach::CreateAhead {
            let steps = self.steps(journal.session, journal.settings, &synced.table, journal.errand.deadline);
            for retired in retire::retire_due(steps, &mut memory.retirements, journal, synced.turns_at).await? {
                synced.take_off(&retired);
            }
        }

        let settled = journal.nothing_to_do_until().map(|until| (synced.signature.with(&self.digest), until));
        let (name, covered_until, trouble) = (&self.spec.name, synced.covered_until, journal.creation_trouble());
        let recorded = survey.families.get(name).map(|glance| (&glance.settled, glance.covered_until, &glance.trouble));
        if recorded != Some((&settled, Some(covered_until), &trouble)) {
            let (settled_for, until) = settled.unzip();
            journal
                .session
                .rows(sql!("family_settle"), &[name, &settled_for, &until, &covered_until, &trouble])
                .await?;
        }
        Ok(())
    }
}
