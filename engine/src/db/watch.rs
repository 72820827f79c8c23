//! Staying out of the way: wait as long as nobody is queued behind us, and step aside as soon as
//! somebody is. Every lock on which the application could wait is taken through [`with_lock_budget`].

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt, try_join};
use time::OffsetDateTime;
use tokio::time::{Instant, sleep};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use super::backstop::{MARK_URGENT, URGENT_STALL};
use super::budget::Blocker;
use super::{Blockers, LockBudget, Session};
use crate::model::{Error, Held, Result, Step};
use crate::telemetry;

/// The longest time between two looks at the locks.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// How much later than the watcher the server's own `lock_timeout` ends a wait.
const BACKSTOP_MARGIN: Duration = Duration::from_secs(1);

/// Why a step did not commit.
#[derive(Debug)]
pub(crate) enum Stop {
    Held(Held),
    Waiting(Blockers),
    /// What the step was chosen for no longer holds, so it is chosen anew.
    Changed,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(crate) type StepResult<T> = Result<T, Stop>;

/// How the work is committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Commit {
    /// In a transaction, as durably as the database is set to.
    Durable,
    /// In a transaction that a crash may undo together with all that followed it.
    Asynchronous,
    /// Not at all: it only reads.
    Rollback,
    /// By a statement that cannot run in a transaction.
    Autocommit,
}

#[derive(Clone, Copy)]
pub(crate) struct LockOptions {
    pub step: Step,
    pub commit: Commit,
    pub max_stall: Duration,
    /// Without this step the application fails, so it may be stalled for longer.
    pub urgent: bool,
    pub first_patience: Duration,
    /// No wait is started that would outlast this by more than `first_patience`.
    pub deadline: Option<Instant>,
    /// What is in this step's way would stop the family's other buckets too.
    pub shared: bool,
}

impl LockOptions {
    fn patience(&self, budget: &LockBudget) -> Duration {
        let left = self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        budget.patience(self.first_patience).min(left.max(self.first_patience))
    }

    fn begin(&self, lock_timeout: Duration) -> String {
        let limit = lock_timeout.as_millis();
        let urgent = if self.urgent { MARK_URGENT } else { "" };
        match self.commit {
            Commit::Durable => {
                format!("BEGIN; SET LOCAL lock_timeout = {limit}; SET LOCAL synchronous_commit TO DEFAULT; {urgent}")
            }
            Commit::Asynchronous | Commit::Rollback => format!("BEGIN; SET LOCAL lock_timeout = {limit}"),
            Commit::Autocommit => format!("SET lock_timeout = {limit}"),
        }
    }
}

enum Abort {
    SomebodyBehind,
    OutOfPatience,
}

/// Runs `work` on the worker while the watcher looks on, and commits it unless it had to stop.
/// Work that takes table locks ends with [`Session::commit`].
pub(crate) fn with_lock_budget<T>(
    session: &Session,
    options: LockOptions,
    budget: &mut LockBudget,
    work: impl Future<Output = StepResult<T>>,
) -> impl Future<Output = StepResult<T>> {
    // On the heap, since a debug build copies a future into every frame that it passes through.
    Box::pin(run_watched(session, options, budget, Box::pin(work)))
}

async fn run_watched<T>(
    session: &Session,
    mut options: LockOptions,
    budget: &mut LockBudget,
    work: impl Future<Output = StepResult<T>>,
) -> StepResult<T> {
    check_blockers(session, budget).await?;
    if options.commit != Commit::Rollback {
        Box::pin(session.backstop.start(session.pid)).await;
    }
    if options.urgent {
        options.max_stall = options.max_stall.max(URGENT_STALL);
    }
    let (patience, started) = (options.patience(budget), Instant::now());
    let begin = options.begin(patience + session.deadlock_timeout + BACKSTOP_MARGIN);
    session.committing.store(false, Relaxed);
    let committing = || session.committing.load(Relaxed);
    let mut work = Box::pin(async {
        let ((), value) = try_join!(session.run(&begin).err_into(), work)?;
        if matches!(options.commit, Commit::Durable | Commit::Asynchronous) && !committing() {
            session.last_message("COMMIT").await?;
        }
        Ok(value)
    });
    let mut last_seen = Blockers::new(options.step, Vec::new(), OffsetDateTime::now_utc().into(), options.shared);
    let watching = watch(session, options, budget.stall(options.step, options.max_stall), patience, &mut last_seen);
    let ended = tokio::select! {
        biased;
        result = &mut work => Ok(result),
        abort = watching => Err(abort),
    };
    // Without a watcher an interrupt fails too, and the caller closes the worker instead.
    let result = match ended {
        // The backstop, or a time limit that the work set itself for locks that the watcher cannot see.
        Ok(Err(Stop::Failed(error))) if error.code() == Some(&SqlState::QUERY_CANCELED) => {
            Err(step_aside(budget, options, Ok(Abort::SomebodyBehind), last_seen))
        }
        Ok(result) => result,
        Err(abort) if committing() => {
            let ((), result) = try_join!(session.interrupt(), work.map(Ok))?;
            result.map_err(|_| step_aside(budget, options, abort, last_seen))
        }
        Err(abort) => {
            drop(work);
            session.interrupt().await?;
            Err(step_aside(budget, options, abort, last_seen))
        }
    };
    match (options.commit, &result) {
        (Commit::Rollback, Ok(_)) => session.send("ROLLBACK").await,
        (_, Ok(_)) => budget.committed(options.step),
        (_, Err(_)) => drop(session.run("ROLLBACK").await),
    }
    telemetry::step_took(options.step, started.elapsed());
    result
}

fn step_aside(budget: &mut LockBudget, options: LockOptions, abort: Result<Abort>, blockers: Blockers) -> Stop {
    match abort {
        Ok(Abort::SomebodyBehind) => Stop::Waiting(budget.stepped_aside(blockers, options.max_stall)),
        Ok(Abort::OutOfPatience) => Stop::Waiting(budget.ran_out_of_patience(blockers)),
        Err(error) => Stop::Failed(error),
    }
}

/// Returns only when the work has to stop.
async fn watch(
    session: &Session,
    options: LockOptions,
    stall: Duration,
    patience: Duration,
    last_seen: &mut Blockers,
) -> Result<Abort> {
    let (mut stalled, mut blocked) = (Duration::ZERO, Duration::ZERO);
    let (mut blocked_since, mut allowed) = (None, patience);
    loop {
        // Nobody can use up the budget sooner than this.
        let asleep = Instant::now();
        sleep(stall.saturating_sub(stalled).min(WATCH_INTERVAL)).await;
        let asked = Instant::now();
        let seen = session.watcher.row(sql!("session_watch"), &[&session.pid]).await?;
        let ahead = seen.get::<_, Vec<i32>>("pids").into_iter().zip(seen.get::<_, Vec<String>>("transactions"));
        let ahead: Vec<_> = ahead.map(|(pid, transaction)| Blocker { pid, transaction }).collect();
        let waits = !ahead.is_empty();
        if waits {
            blocked += asleep.elapsed();
            blocked_since.get_or_insert(seen.get("now"));
        }
        *last_seen = Blockers::new(options.step, ahead, blocked_since.unwrap_or(seen.get("now")), options.shared);

        stalled = Duration::try_from_secs_f64(seen.get("stalled")).unwrap_or_default();
        // On a slow link, one more look and the cancel must still fit within `max_stall`.
        let limit = stall.min(options.max_stall.saturating_sub(asked.elapsed() * 2));
        // Left to the server, a deadlock might cost the application its transaction.
        if (!stalled.is_zero() && stalled >= limit) || seen.get("deadlocked") {
            telemetry::stalled(stalled);
            return Ok(Abort::SomebodyBehind);
        }
        if seen.get("autovacuum") {
            allowed = patience + session.deadlock_timeout;
        }
        if waits && blocked >= allowed {
            return Ok(Abort::OutOfPatience);
        }
    }
}

/// Queuing again behind the same transactions would stall the application again for nothing.
async fn check_blockers(session: &Session, budget: &mut LockBudget) -> StepResult<()> {
    let Some(blockers) = &mut budget.blockers else { return Ok(()) };
    let alive = still_alive(session, &blockers.transactions).await?;
    if alive.is_empty() && blockers.rest().is_zero() {
        budget.blockers = None;
        return Ok(());
    }
    if !alive.is_empty() {
        blockers.transactions = alive;
    }
    Err(Stop::Waiting(blockers.clone()))
}

/// Lets the transactions that `list` returns end, without queuing for any lock.
pub(crate) async fn wait_for_transactions(
    session: &Session,
    options: LockOptions,
    budget: &mut LockBudget,
    list: impl Future<Output = Result<Vec<Row>>>,
) -> StepResult<()> {
    check_blockers(session, budget).await?;
    let users = list.await?;
    let blocker = |row: &Row| Blocker { pid: row.get("pid"), transaction: row.get("virtualtransaction") };
    let mut alive: Vec<_> = users.iter().map(blocker).collect();
    let started = Instant::now();
    while !alive.is_empty() {
        if started.elapsed() >= options.patience(budget) {
            let remains = |transaction: &str| alive.iter().any(|blocker| blocker.transaction == transaction);
            let shared = users.iter().any(|row| row.get("shared") && remains(row.get("virtualtransaction")));
            let blockers = Blockers::new(options.step, alive, users[0].get("now"), shared);
            return Err(Stop::Waiting(budget.ran_out_of_patience(blockers)));
        }
        sleep((started.elapsed() / 4).min(WATCH_INTERVAL * 2)).await;
        alive = still_alive(session, &alive).await?;
    }
    Ok(())
}

async fn still_alive(session: &Session, blockers: &[Blocker]) -> Result<Vec<Blocker>> {
    let transactions: Vec<_> = blockers.iter().map(|blocker| blocker.transaction.as_str()).collect();
    let alive = session.rows(sql!("transaction_alive"), &[&transactions]).await?;
    let is_alive = |blocker: &&Blocker| alive.iter().any(|row| row.get::<_, &str>(0) == blocker.transaction);
    Ok(blockers.iter().filter(is_alive).cloned().collect())
}
