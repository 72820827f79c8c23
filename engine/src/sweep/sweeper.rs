//! The loop that gives every kind its turns.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::{ClientWrapper, Pool};
use metrics::gauge;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::pass::Logged;
use super::settings::MAX_PAGE_SIZE;
use super::stride::Stride;
use super::turn::{Turn, Turned, Visit};
use super::{Cadence, Pass, Sweep, SweepSettings, SweepTally, query};
use crate::spec::within;
use crate::{ConfigError, Error, Problem, Result, Schema, connection};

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
    rota: Mutex<Rota>,
}

/// What survives from pass to pass.
struct Rota {
    db: Option<ClientWrapper>,
    /// The enabled kinds.
    kinds: Vec<Kind>,
    next: usize,
}

struct Kind {
    sweep: Arc<dyn Sweep>,
    stride: Stride,
    /// When the kind as a whole last failed, and how long `run` leaves it out since.
    failed: Option<(Instant, Duration)>,
}

/// Who asks for a pass.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Pass,
    Run,
    /// With how long to wait for other replicas.
    RunOnce(Duration),
}

type Observer<'a> = &'a mut (dyn FnMut(&SweepTally) + Send);

impl Sweeper {
    /// Checks the settings and the kinds' names, without I/O.
    pub fn new(pool: Pool, sweeps: Vec<Arc<dyn Sweep>>, settings: SweepSettings) -> Result<Self> {
        settings.check()?;
        let (mut names, mut kinds) = (HashSet::new(), Vec::new());
        for sweep in &sweeps {
            let (name, rules) = (sweep.name(), sweep.rules());
            check(sweep.as_ref(), names.insert(name)).map_err(|error| of_sweep(name, error))?;
            if rules.enabled {
                let page_size = rules.page_size.unwrap_or(MAX_PAGE_SIZE).min(settings.page_size);
                kinds.push(Kind { sweep: sweep.clone(), stride: Stride::new(page_size as usize), failed: None });
            }
        }
        Ok(Self { pool, sweeps, settings, rota: Mutex::new(Rota { db: None, kinds, next: 0 }) })
    }

    /// Checks every kind against the database. It writes nothing, and works before `migrate`.
    pub async fn validate(&self) -> Result<Vec<ConfigError>> {
        let mut wrong = Vec::new();
        let db = self.connect().await?;
        for sweep in &self.sweeps {
            db.batch_execute("BEGIN READ ONLY").await?;
            match sweep.validate(&db).await {
                Err(Error::Config(error)) => wrong.push(of_sweep(sweep.name(), error)),
                other => other?,
            }
            db.batch_execute("ROLLBACK").await?;
        }
        Ok(wrong)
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
    /// outages; the errors are [`Error::NotMigrated`], [`Error::SchemaTooNew`] and
    /// [`Error::TransactionPooler`].
    pub async fn run(&self, shutdown: impl Future<Output = ()> + Send) -> Result<()> {
        tokio::select! {
            biased;
            () = pin!(shutdown) => Ok(()),
            error = self.pass_forever() => Err(error),
            never = self.count_forever() => never,
        }
    }

    async fn pass_forever(&self) -> Error {
        let mut outage = SHORTEST_SLEEP;
        loop {
            match self.logged_pass(Caller::Run, &mut |_| {}).await {
                Ok(pass) => {
                    outage = SHORTEST_SLEEP;
                    sleep(pass.again_in.max(SHORTEST_SLEEP)).await;
                }
                Err(error @ (Error::NotMigrated { .. } | Error::SchemaTooNew { .. } | Error::TransactionPooler)) => {
                    return error;
                }
                Err(error) => {
                    outage = (outage * 4).min(LONGEST_SLEEP);
                    tracing::warn!("the sweeper cannot work, and tries again in {outage:?}: {error}");
                    sleep(outage).await;
                }
            }
        }
    }

    /// Beside the passes, because a count may take as long as the statement time-out.
    async fn count_forever(&self) -> Result<()> {
        loop {
            let counted = self.backlogs().await;
            let interval = self.settings.count_interval;
            sleep(if counted.is_ok() { interval } else { interval.min(LONGEST_SLEEP) }).await;
        }
    }

    async fn logged_pass(&self, caller: Caller, observe: Observer<'_>) -> Result<Pass> {
        let mut rota = self.rota.lock().await;
        let sweeps = rota.kinds.iter().map(|kind| SweepTally::new(kind.sweep.name())).collect();
        let mut log = Logged::new(Pass { sweeps, standby: false, again_in: LONGEST_SLEEP });
        let outcome = self.work(&mut rota, &mut log.pass, caller, observe).await;
        log.ended = match outcome {
            Err(_) => "failed",
            Ok(()) if log.pass.standby => "standby",
            Ok(()) if log.pass.sweeps.iter().any(|tally| tally.unfinished) => "unfinished",
            Ok(()) => "finished",
        };
        outcome.map(|()| log.pass.clone())
    }

    async fn work(&self, rota: &mut Rota, pass: &mut Pass, caller: Caller, observe: Observer<'_>) -> Result<()> {
        if rota.kinds.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        // Owned by this future, so that an error or a cancellation closes it.
        let db = match rota.db.take() {
            Some(db) if db.batch_execute("").await.is_ok() => db,
            _ => self.connect().await?,
        };
        pass.standby = query(&db, "SELECT pg_is_in_recovery()", &[]).await?[0].get(0);
        if pass.standby {
            pass.sweeps.clear();
            return Ok(());
        }
        Schema::engine().require(&db).await?;

        let mut round = Round { db: &db, settings: &self.settings, rota, pass, caller, observe, began };
        round
            .take_turns(|kind| caller != Caller::Run || kind.failed.is_none_or(|(at, rest)| at.elapsed() >= rest))
            .await?;
        if let Caller::RunOnce(_) = caller {
            round.finish_once().await?;
        }
        rota.db = Some(db);
        Ok(())
    }

    pub(super) async fn connect(&self) -> Result<ClientWrapper> {
        let db = connection::open(&self.pool).await?;
        let timeouts = [self.settings.statement_timeout, self.settings.lock_timeout].map(|t| t.as_millis().to_string());
        query(&db, sql!("sweep/session_pin"), &[&timeouts[0], &timeouts[1]]).await?;
        Ok(db)
    }
}

/// One pass under way.
struct Round<'a> {
    db: &'a ClientWrapper,
    settings: &'a SweepSettings,
    rota: &'a mut Rota,
    pass: &'a mut Pass,
    caller: Caller,
    observe: Observer<'a>,
    began: Instant,
}

impl Round<'_> {
    async fn take_turns(&mut self, takes_part: impl Fn(&Kind) -> bool) -> Result<()> {
        let mut visits: Vec<_> = self.rota.kinds.iter().map(|kind| takes_part(kind).then(Visit::default)).collect();
        let mut progressed = Instant::now();
        while visits.iter().any(Option::is_some) {
            let index = self.rota.next;
            self.rota.next = (index + 1) % visits.len();
            let Some(visit) = &mut visits[index] else { continue };
            let turned = self.turn(index, visit).await?;
            match (turned, self.caller) {
                (Some(Turned::Worked(..)), _) => progressed = Instant::now(),
                (Some(Turned::Elsewhere), Caller::RunOnce(timeout)) if progressed.elapsed() < timeout => {
                    sleep(SHORTEST_SLEEP).await;
                }
                (Some(Turned::Resting(_) | Turned::Held(_) | Turned::Elsewhere), _) => {
                    // These cost next to nothing, and a pass must not end before it has tried some work.
                    visits[index] = None;
                    continue;
                }
                (None, _) => visits[index] = None,
            }
            if !matches!(self.caller, Caller::RunOnce(_)) && self.began.elapsed() >= self.settings.budget {
                if visits.iter().any(Option::is_some) {
                    self.pass.again_in = Duration::ZERO;
                }
                break;
            }
        }
        Ok(())
    }

    /// Returns `None` if the kind as a whole failed.
    async fn turn(&mut self, index: usize, visit: &mut Visit) -> Result<Option<Turned>> {
        let (db, settings, eager) = (self.db, self.settings, matches!(self.caller, Caller::RunOnce(_)));
        let Kind { sweep, stride, failed } = &mut self.rota.kinds[index];
        let tally = &mut self.pass.sweeps[index];
        let turned =
            Turn { db, settings, sweep: sweep.as_ref(), rules: sweep.rules(), stride, visit, eager }.take().await;
        gauge!("pgretire_sweep_failing", "sweep" => tally.name.clone()).set(u8::from(turned.is_err()));
        tally.unfinished = !matches!(turned, Ok(Turned::Resting(_) | Turned::Held(_)));
        match &turned {
            Ok(Turned::Worked(swept, cause)) => {
                *failed = None;
                tally.add(*swept);
                tally.cause = cause.clone().or(tally.cause.take());
                (self.observe)(tally);
            }
            Ok(Turned::Resting(rest)) => self.pass.again_in = self.pass.again_in.min(*rest),
            Ok(Turned::Held(note)) => tally.held = Some(note.clone()),
            Ok(Turned::Elsewhere) => self.pass.again_in = self.pass.again_in.min(Duration::from_secs(1)),
            Err(error) => {
                if db.batch_execute("ROLLBACK").await.is_err() {
                    return turned.map(Some);
                }
                if error.code() == Some(&SqlState::QUERY_CANCELED) {
                    stride.narrow(stride.limit());
                }
                let rest = failed.map_or(Duration::from_secs(1), |(_, rest)| (rest * 2).min(Duration::from_secs(60)));
                *failed = Some((Instant::now(), rest));
                self.pass.again_in = self.pass.again_in.min(rest);
                tally.cause = Some(error.to_string());
                // The tally has the cause too, and what failed the kind may well fail this.
                let _ = query(db, sql!("sweep/trouble_save"), &[&tally.name, &tally.cause]).await;
            }
        }
        Ok(turned.ok())
    }

    /// Follows work from kind to kind, and owns up to items that are still backing off.
    async fn finish_once(&mut self) -> Result<()> {
        let progress = |pass: &Pass| pass.sweeps.iter().map(|tally| tally.done + tally.rows).sum::<u64>();
        let mut before = 0;
        // Bounded, since a live application never stops making work.
        for _ in 1..self.rota.kinds.len() {
            if std::mem::replace(&mut before, progress(self.pass)) == before {
                break;
            }
            self.take_turns(|kind| kind.failed.is_none() && kind.sweep.rules().cadence == Cadence::Prompt).await?;
        }
        for tally in self.pass.sweeps.iter_mut().filter(|tally| tally.cause.is_none() && tally.held.is_none()) {
            tally.cause = query(self.db, sql!("sweep/kind_describe"), &[&tally.name]).await?[0].get("cause");
        }
        Ok(())
    }
}

fn check(sweep: &dyn Sweep, unique: bool) -> Result<(), ConfigError> {
    let (name, rules) = (sweep.name(), sweep.rules());
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') || !unique {
        let found = "the sweep's name is empty, too long, used twice or holds a NUL";
        let remedy = format!("give it 1 to {MAX_NAME_BYTES} bytes of text of its own");
        return Err(ConfigError::new(None, "name", Problem::new(found, remedy)));
    }
    within("page_size", rules.page_size.unwrap_or(1), 1, MAX_PAGE_SIZE)?;
    sweep.check()
}

fn of_sweep(name: &str, error: ConfigError) -> ConfigError {
    ConfigError { section: Some(name.to_owned()), ..error }
}
