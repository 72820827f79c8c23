//! The engine: its families, its connections, and one tick.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use deadpool_postgres::Pool;
use tokio::time::Instant;

use crate::session::Session;
use crate::survey::Survey;
use crate::visit::{Errand, Family, Reach, Visited};
use crate::{Error, FamilySpec, Result, Schema, Settings, Tick, telemetry};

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
    turn: AtomicUsize,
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
            turn: AtomicUsize::new(0),
            last_pass: Mutex::default(),
        })
    }

    /// Creates ahead in every family, then takes at most one due bucket as far as it can go.
    ///
    /// A bucket is dropped only if its family's flag is on, its retention and its `keep_until` have
    /// passed, no hold covers it, every admitted writer has ended, and the guards let it go. An error
    /// concerns the whole engine, such as a lost connection; a family's own failure is an event.
    pub async fn tick(&self) -> Result<Tick> {
        self.pass(Reach::OneBucket).await
    }

    /// Like [`tick`](Self::tick), but returns after one committed step of a retirement.
    pub async fn step(&self) -> Result<Tick> {
        self.pass(Reach::OneStep).await
    }

    /// Adopts and creates partitions, and retires none. Writers can be admitted once this has run.
    pub async fn create_ahead(&self) -> Result<Tick> {
        self.pass(Reach::CreateAhead).await
    }

    /// Whether the engine has reached the database lately, and has not failed to since.
    pub fn is_healthy(&self) -> bool {
        lock(&self.last_pass).is_some_and(|at| at.elapsed() < self.settings.poll_interval * 3 + HEARTBEAT)
    }

    #[tracing::instrument(name = "tick", skip_all)]
    async fn pass(&self, mut reach: Reach) -> Result<Tick> {
        let survey = self.survey().await?;
        let mut tick = Tick { events: Vec::new(), again: self.settings.poll_interval, standby: survey.standby };
        if survey.standby {
            return Ok(tick);
        }
        let first = self.turn.load(Relaxed);
        for turn in (first..self.families.len()).chain(0..first) {
            let family = &self.families[turn];
            if let Some(until) = survey.settled_until(&family.spec.name, &family.digest) {
                tick.again = tick.again.min(until.since(survey.now));
            } else if reach != Reach::CreateAhead || family.needs_upkeep(&survey).await {
                let visited = self.visit(family, Errand { reach, deadline: None }).await?;
                tick.events.extend(visited.events);
                tick.again = tick.again.min(visited.again);
                if visited.moved {
                    reach = Reach::CreateAhead;
                    self.turn.store((turn + 1) % self.families.len(), Relaxed);
                }
            }
        }
        Ok(tick)
    }

    pub(crate) async fn survey(&self) -> Result<Survey> {
        let survey = self.take_survey().await;
        *lock(&self.last_pass) = survey.is_ok().then(Instant::now);
        let survey = survey?;
        telemetry::passed(survey.standby);
        for family in &self.families {
            let name = &family.spec.name;
            let covered_until = survey.families.get(name).and_then(|glance| glance.covered_until);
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
            // A missing schema is the likeliest cause, and has the better message.
            Err(error) if error.code().is_some() && session.is_alive().await => {
                return Err(self.schema.require(&session.db).await.err().unwrap_or(error));
            }
            Err(error) => return Err(error),
        };
        self.schema.expect_version(survey.version)?;
        if survey.standby {
            // The next connection may find the primary.
            lock(&self.idle_sessions).clear();
            return Ok(survey);
        }
        let stale =
            survey.families.iter().filter(|(_, glance)| glance.ticked_at.is_none_or(|at| at + HEARTBEAT <= survey.now));
        let stale: Vec<_> = stale.map(|(name, _)| name).collect();
        if !stale.is_empty() {
            session.rows(sql!("family_heartbeat"), &[&stale, &survey.now]).await?;
        }
        *lock(&self.idle_sessions) = vec![session];
        Ok(survey)
    }

    pub(crate) async fn visit(&self, family: &Family, errand: Errand) -> Result<Visited> {
        let session = self.session().await?;
        // Boxed, or the host's futures would be large enough to strain a debug build's stack.
        let visited = Box::pin(family.visit(&session, &self.settings, errand)).await?;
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
