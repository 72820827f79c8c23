//! The engine: its families, its connections, and the idle pass.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deadpool_postgres::Pool;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::log::Visited;
use super::{Family, Scope};
use crate::db::{SILENCE, Session};
use crate::model::{Error, FamilySpec, Result, Settings};
use crate::registry::families::{self, HEARTBEAT};
use crate::registry::{Schema, Survey};
use crate::telemetry;

/// The least that a caller in a hurry waits for a silent server.
const LEAST_SILENCE: Duration = Duration::from_secs(3);

/// Creates and retires the buckets of some families. Any number of engines may run on one database.
///
/// It takes three connections out of the pool for each family that it works on and each export, keeps up to three while
/// idle, and closes them itself, so none returns to the pool with a lock or a setting. They must be direct
/// or session-pooled.
///
/// # Cancellation
///
/// Any of its futures may be dropped at any time. That closes the connections, the server rolls back
/// the step in flight, and the next tick of any engine carries on from what was committed. A future
/// that is kept must be polled, since it also runs the watcher that makes the engine step aside.
pub struct Engine {
    pool: Pool,
    pub(crate) settings: Settings,
    pub(crate) families: Vec<Family>,
    pub(crate) schema: Schema,
    idle_sessions: Mutex<Vec<Session>>,
    /// One for each job that may run at a time.
    places: Arc<Semaphore>,
    /// The family that the next tick starts with.
    pub(super) next_family: AtomicUsize,
    last_pass: Mutex<Option<Instant>>,
}

impl Engine {
    /// Checks what can be checked without the database, which it does not touch.
    pub fn new(pool: Pool, families: Vec<FamilySpec>, settings: Settings) -> Result<Self> {
        settings.check()?;
        let mut names = HashSet::new();
        for spec in &families {
            spec.check()?;
            if !names.insert(&spec.name) {
                return Err(spec.wrong("name", "two families have this name", "give each its own").into());
            }
        }
        telemetry::describe();
        Ok(Self {
            pool,
            places: Arc::new(Semaphore::new(settings.concurrency)),
            settings,
            families: families.into_iter().map(Family::new).collect(),
            schema: Schema::engine(),
            idle_sessions: Mutex::default(),
            next_family: AtomicUsize::new(0),
            last_pass: Mutex::default(),
        })
    }

    /// Whether the engine has reached the database lately, and has not failed to since.
    pub fn is_healthy(&self) -> bool {
        lock(&self.last_pass).is_some_and(|at| at.elapsed() < self.settings.poll_interval * 3 + HEARTBEAT)
    }

    pub(crate) async fn survey(&self) -> Result<Survey> {
        let survey = self.take_survey().await;
        *lock(&self.last_pass) = survey.is_ok().then(Instant::now);
        if !survey.as_ref().is_ok_and(|survey| !survey.standby) {
            self.families.iter().for_each(|family| telemetry::family_unknown(&family.spec.name));
        }
        let survey = survey?;
        telemetry::passed(survey.standby);
        for family @ Family { spec, digest, .. } in self.families.iter().filter(|_| !survey.standby) {
            let mut covered_until = *lock(&family.covered_until);
            if survey.settled_until(&spec.name, digest).is_some() {
                telemetry::family_stands(spec, Duration::ZERO, false);
                covered_until = survey.families[&spec.name].covered_until;
            }
            covered_until.inspect(|until| telemetry::family_covered(spec, until.since(survey.now)));
        }
        Ok(survey)
    }

    fn take_survey(&self) -> BoxFuture<'_, Result<Survey>> {
        Box::pin(async {
            let session = self.session().await?;
            let surveyed = session.unless_silent(SILENCE, Box::pin(self.survey_and_tick(&session))).await;
            match &surveyed {
                // The next connection may find the primary.
                Ok(Survey { standby: true, .. }) => lock(&self.idle_sessions).clear(),
                Ok(_) | Err(Error::SchemaTooNew { .. }) => *lock(&self.idle_sessions) = vec![session],
                Err(_) => lock(&self.idle_sessions).clear(),
            }
            surveyed
        })
    }

    async fn survey_and_tick(&self, session: &Session) -> Result<Survey> {
        let names = self.names();
        let survey = match Survey::take(session, &names, &self.settings.clock).await {
            // A missing schema is the likeliest cause, and has the better message.
            Err(error) if error.code().is_some() && session.is_alive().await => {
                return Err(self.schema.require(session).await.err().unwrap_or(error));
            }
            survey => survey?,
        };
        let specs: Vec<_> = self.families.iter().map(|family| &family.spec).collect();
        if !survey.standby && families::heartbeat(session, &specs, &survey).await? {
            return Survey::take(session, &names, &self.settings.clock).await;
        }
        Ok(survey)
    }

    /// Boxed, so that it is compiled here and not in every host, whose futures stay small.
    pub(crate) fn visit<'a>(&'a self, family: &'a Family, scope: Scope) -> BoxFuture<'a, Result<Visited>> {
        Box::pin(async move {
            let session = self.session().await?;
            let left = scope.deadline.map_or(SILENCE, |deadline| deadline.saturating_duration_since(Instant::now()));
            let visit = Box::pin(family.visit(&session, &self.settings, scope, &self.places));
            let visited = session.unless_silent(left.clamp(LEAST_SILENCE, SILENCE), visit).await?;
            self.keep(session);
            Ok(visited)
        })
    }

    /// A session that is not handed to [`keep`](Self::keep) closes, whatever state it is in.
    pub(crate) async fn session(&self) -> Result<Session> {
        let idle = std::iter::from_fn(|| lock(&self.idle_sessions).pop()).find(|session| !session.is_closed());
        match idle {
            Some(session) => Ok(session),
            None => Session::open(&self.pool).await,
        }
    }

    pub(crate) fn keep(&self, session: Session) {
        lock(&self.idle_sessions).push(session);
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.families.iter().map(|family| family.spec.name()).collect()
    }

    pub(crate) fn family(&self, name: &str) -> Result<&Family> {
        self.families.iter().find(|family| family.spec.name == name).ok_or_else(|| {
            let mut known = self.names();
            known.truncate(20);
            Error::refused(
                format!("there is no family {name:?}"),
                format!("name a configured one: {}", known.join(", ")),
            )
        })
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine")
            .field("families", &self.names())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
