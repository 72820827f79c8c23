//! The sweeper's calls, its connection and its daemon loop.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::Pool;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use metrics::gauge;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::backlog::set_gauges;
use super::pass::PassLog;
use super::scheduler::{Caller, Kind, Observer, Scheduler, SweeperState};
use super::{Pass, Sweep, SweepSettings, SweepTally, catch_panic};
use crate::db::{Connection, SILENCE, query, wait_for_database};
use crate::model::{ConfigError, Error, Problem, Result, printable};
use crate::registry::Schema;

/// How much longer than its own limit a turn may be silent before the server ends its session.
pub(crate) const IDLE_MARGIN: Duration = Duration::from_secs(5);
const MAX_NAME_BYTES: usize = 250;
/// The bounds of the sleep between passes. The upper one is how soon a released hold is noticed.
const SHORTEST_SLEEP: Duration = Duration::from_millis(20);
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// Runs every kind of row work, in turns, on one connection that it takes out of the pool for good.
///
/// Any number of replicas may run. Dropping one of its futures closes the connection, which rolls
/// the current turn back and loses nothing else.
pub struct Sweeper {
    pool: Pool,
    pub(super) sweeps: Vec<Arc<dyn Sweep>>,
    pub(super) settings: SweepSettings,
    state: Mutex<SweeperState>,
}

impl Sweeper {
    /// Checks the settings and the kinds' names, without I/O.
    pub fn new(pool: Pool, sweeps: Vec<Arc<dyn Sweep>>, settings: SweepSettings) -> Result<Self> {
        settings.check()?;
        let (mut names, mut state) = (HashSet::new(), SweeperState::default());
        for sweep in &sweeps {
            let name = sweep.name();
            check(sweep.as_ref(), names.insert(name)).map_err(|error| of_sweep(name, error))?;
            if sweep.rules().enabled {
                state.kinds.push(Kind::new(sweep.clone(), &settings));
            }
        }
        Ok(Self { pool, sweeps, settings, state: Mutex::new(state) })
    }

    /// Checks every kind against the database. It writes nothing, and works before `migrate`.
    pub async fn validate(&self) -> Result<Vec<ConfigError>> {
        let db = self.connect().await?;
        db.unless_silent(self.silence(), async {
            let mut wrong = Vec::new();
            for sweep in &self.sweeps {
                db.batch_execute("BEGIN READ ONLY").await?;
                match catch_panic(sweep.validate(&db)).await {
                    Err(Error::Config(error)) => wrong.push(of_sweep(sweep.name(), error)),
                    other => other?,
                }
                db.batch_execute("ROLLBACK").await?;
            }
            Ok(wrong)
        })
        .await
    }

    /// Gives turns to the kinds that are due, until none is or the budget is spent.
    ///
    /// A kind that fails is reported in its tally. The error is for an unreachable database, a
    /// schema of another version, or a transaction pooler.
    pub async fn pass(&self) -> Result<Pass> {
        self.logged_pass(Caller::Pass, &mut |_| {}).await
    }

    /// Walks every kind to its end, whatever the budget and the pause, as for cron.
    ///
    /// It waits up to `timeout` without progress for a kind that another replica is working on.
    /// `observe` sees a kind's running tally after each of its turns.
    pub async fn run_once(&self, timeout: Duration, mut observe: impl FnMut(&SweepTally) + Send) -> Result<Pass> {
        self.logged_pass(Caller::RunOnce(timeout), &mut observe).await
    }

    /// Passes until `shutdown` completes, and keeps the backlog gauges current. It rides out
    /// outages, and idles on a later release's schema. The errors are [`Error::NotMigrated`] and
    /// [`Error::TransactionPooler`].
    pub async fn run(&self, shutdown: impl Future<Output = ()>) -> Result<()> {
        tokio::select! {
            biased;
            () = shutdown => {
                // The process may go on with other kinds.
                for sweep in &self.sweeps {
                    set_gauges(sweep.name(), None);
                    gauge!("pgretire_sweep_failing", "sweep" => sweep.name().to_owned()).set(f64::NAN);
                }
                Ok(())
            }
            error = self.pass_forever() => Err(error),
            never = self.count_forever() => never,
        }
    }

    async fn pass_forever(&self) -> Error {
        loop {
            match wait_for_database(|| async { self.logged_pass(Caller::Run, &mut |_| {}).await }).await {
                Ok(pass) => sleep(pass.again_in.max(SHORTEST_SLEEP)).await,
                Err(error) => return error,
            }
        }
    }

    /// Beside the passes, because a count may take as long as the statement time-out.
    async fn count_forever(&self) -> Result<()> {
        loop {
            let counted = self.backlogs().await;
            for backlog in counted.iter().flatten().filter(|backlog| backlog.counted.is_none()) {
                if let Some(trouble) = &backlog.trouble {
                    tracing::warn!("{}: its backlog cannot be counted: {trouble}", printable(&backlog.name));
                }
            }
            let interval = self.settings.count_interval;
            sleep(if counted.is_ok() { interval } else { interval.min(LONGEST_SLEEP) }).await;
        }
    }

    fn logged_pass<'a>(&'a self, caller: Caller, observe: Observer<'a>) -> BoxFuture<'a, Result<Pass>> {
        Box::pin(async move {
            let mut state = self.state.lock().await;
            let sweeps = state.kinds.iter().map(|kind| SweepTally::new(kind.sweep.name())).collect();
            let mut log = PassLog::new(Pass { sweeps, standby: false, again_in: LONGEST_SLEEP });
            let outcome = self.work(&mut state, &mut log.pass, caller, observe).await;
            log.ended = match outcome {
                Err(_) => "failed",
                Ok(()) if log.pass.standby => "standby",
                Ok(()) if log.pass.sweeps.iter().any(|tally| tally.unfinished) => "unfinished",
                Ok(()) => "finished",
            };
            outcome.map(|()| log.pass.clone())
        })
    }

    async fn work(
        &self,
        state: &mut SweeperState,
        pass: &mut Pass,
        caller: Caller,
        observe: Observer<'_>,
    ) -> Result<()> {
        if state.kinds.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        // Owned by this future, so that an error or a cancellation closes it.
        let db = match state.db.take() {
            Some(db) if timeout(SILENCE, db.batch_execute("")).await.is_ok_and(|answer| answer.is_ok()) => db,
            _ => self.connect().await?,
        };
        db.unless_silent(self.silence(), async {
            pass.standby = query(&db, "SELECT pg_is_in_recovery()", &[]).await?[0].get(0);
            if pass.standby {
                pass.sweeps.clear();
                return Ok(());
            }
            Schema::engine().require(&db).await?;
            Scheduler { db: &db, settings: &self.settings, state, pass, caller, observe, began }.run().boxed().await
        })
        .await?;
        state.db = (!pass.standby).then_some(db);
        Ok(())
    }

    /// A ping waits behind the statements in flight.
    pub(super) fn silence(&self) -> Duration {
        self.settings.statement_timeout * 2 + IDLE_MARGIN
    }

    pub(super) async fn connect(&self) -> Result<Connection> {
        let db = Connection::open(&self.pool).await?;
        let SweepSettings { statement_timeout, lock_timeout, .. } = self.settings;
        let [statement, lock, idle] = [statement_timeout, lock_timeout, statement_timeout + IDLE_MARGIN]
            .map(|limit| limit.as_millis().to_string());
        query(&db, sql!("sweep/session_pin"), &[&statement, &lock, &idle]).await?;
        Ok(db)
    }
}

fn check(sweep: &dyn Sweep, unique: bool) -> Result<(), ConfigError> {
    let name = sweep.name();
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') || !unique {
        let found = "the sweep's name is empty, too long, used twice or holds a NUL";
        let remedy = format!("give it 1 to {MAX_NAME_BYTES} bytes of text of its own");
        return Err(ConfigError::new(None, "name", Problem::new(found, remedy)));
    }
    sweep.rules().check()?;
    sweep.check()
}

fn of_sweep(name: &str, error: ConfigError) -> ConfigError {
    ConfigError { section: Some(name.to_owned()), ..error }
}
