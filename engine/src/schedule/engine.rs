//! The engine: its families, its connections, and the idle pass.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deadpool_postgres::Pool;
use tokio::time::Instant;

use super::log::Visited;
use super::{Family, Scope};
use crate::db::Session;
use crate::model::{Error, FamilySpec, Result, Settings};
use crate::registry::{Schema, Survey, families};
use crate::telemetry;

/// How stale `ticked_at` may get, so that an idle pass seldom writes.
const HEARTBEAT: Duration = Duration::from_secs(60);

/// Creates and retires the buckets of some families. Any number of engines may run on one database.
///
/// It takes two connections out of the pool for each family that it works on, keeps two while idle,
/// and closes them itself, so none returns to the pool with a lock or a setting. They must be direct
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
        let survey = survey?;
        telemetry::passed(survey.standby);
        for family in &self.families {
            let name = &family.spec.name;
            let covered_until = survey.families.get(name).and_then(|row| row.covered_until);
            telemetry::family_covered(name, covered_until.map(|until| until.since(survey.now)).unwrap_or_default());
            if survey.settled_until(name, &family.digest).is_some() {
                telemetry::family_stands(name, Duration::ZERO, false);
            }
        }
        Ok(survey)
    }

    async fn take_survey(&self) -> Result<Survey> {
        let session = self.session().await?;
        let survey = match Survey::take(&session, &self.names(), &self.settings.clock).await {
            Ok(survey) => survey,
            Err(error @ Error::SchemaTooNew { .. }) => {
                *lock(&self.idle_sessions) = vec![session];
                return Err(error);
            }
            // A missing schema is the likeliest cause, and has the better message.
            Err(error) if error.code().is_some() && session.is_alive().await => {
                return Err(self.schema.require(&session).await.err().unwrap_or(error));
            }
            Err(error) => return Err(error),
        };
        if survey.standby {
            // The next connection may find the primary.
            lock(&self.idle_sessions).clear();
            return Ok(survey);
        }
        let stale =
            survey.families.iter().filter(|(_, row)| row.ticked_at.is_none_or(|at| at + HEARTBEAT <= survey.now));
        let stale: Vec<_> = stale.map(|(name, _)| name).collect();
        if !stale.is_empty() {
            families::heartbeat(&session, &stale, survey.now).await?;
        }
        *lock(&self.idle_sessions) = vec![session];
        Ok(survey)
    }

    pub(crate) async fn visit(&self, family: &Family, scope: Scope) -> Result<Visited> {
        let session = self.session().await?;
        // Boxed, or the host's futures would be large enough to strain a debug build's stack.
        let visited = Box::pin(family.visit(&session, &self.settings, scope)).await?;
        self.keep(session);
        Ok(visited)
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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
