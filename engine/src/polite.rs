//! Staying out of the way: wait as long as nobody is queued behind us, and step aside as soon as
//! somebody is. Every lock on which the application could wait is taken through [`politely`].

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_postgres::Statement;

use crate::pace::{Blocker, Pace, Setback};
use crate::session::Session;
use crate::{Error, Held, Result, Step, telemetry};

/// The longest time between two looks at the locks.
const WATCH_INTERVAL: Duration = Duration::from_millis(10);
/// How much later than the watcher the server's own `lock_timeout` ends a wait.
const BACKSTOP_MARGIN: Duration = Duration::from_secs(2);

/// Why a step did not commit.
#[derive(Debug)]
pub(crate) enum Stop {
    Held(Held),
    Waiting(Setback),
    /// What the step was chosen for no longer holds, so it is chosen anew.
    Changed,
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub(crate) type Attempt<T> = Result<T, Stop>;

/// How the work is committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Commit {
    /// In a transaction, as durably as the database is set to.
    Durably,
    /// In a transaction that a crash may undo together with all that followed it.
    Lazily,
    /// By the statement itself, which cannot run in a transaction.
    Itself,
}

/// The terms of one try.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub step: Step,
    pub commit: Commit,
    pub max_stall: Duration,
    pub first_patience: Duration,
    /// No wait is started that would outlast this by more than `first_patience`.
    pub deadline: Option<Instant>,
    /// What is in this step's way would stop the family's other buckets too.
    pub shared: bool,
}

impl Terms {
    fn patience(&self, pace: &Pace) -> Duration {
        let left = self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        pace.patience(self.first_patience).min(left.max(self.first_patience))
    }
}

enum Abort {
    SomebodyBehind(Setback),
    OutOfPatience(Setback),
}

/// Runs `work` on the worker while the watcher looks on, and commits it unless it had to stop.
pub(crate) async fn politely<T>(
    session: &Session,
    terms: Terms,
    pace: &mut Pace,
    work: impl Future<Output = Attempt<T>>,
) -> Attempt<T> {
    heed_setback(session, pace).await?;
    let look = session.watcher.prepare_cached(sql!("session_watch")).await?;
    let patience = terms.patience(pace);
    let backstop = (patience + BACKSTOP_MARGIN).as_millis();
    session
        .run(&match terms.commit {
            Commit::Durably => {
                format!("BEGIN; SET LOCAL lock_timeout = {backstop}; SET LOCAL synchronous_commit TO DEFAULT")
            }
            Commit::Lazily => format!("BEGIN; SET LOCAL lock_timeout = {backstop}"),
            Commit::Itself => format!("SET lock_timeout = {backstop}"),
        })
        .await?;

    let started = Instant::now();
    let result = tokio::select! {
        biased;
        result = work => result,
        abort = watch(session, &look, terms, pace.budget(terms.max_stall), patience) => {
            // Without a watcher this fails too, and the caller closes the worker instead.
            session.interrupt().await?;
            Err(abort.map_or_else(Stop::Failed, |abort| Stop::Waiting(remember(pace, abort))))
        }
    };
    // The commit is out of the watcher's reach, so that its result is always known.
    let ended = match terms.commit {
        Commit::Itself => Ok(()),
        _ => session.run(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await,
    };
    telemetry::step_took(terms.step, started.elapsed());
    let value = result?;
    ended?;
    Ok(value)
}

fn remember(pace: &mut Pace, abort: Abort) -> Setback {
    match abort {
        Abort::SomebodyBehind(setback) => pace.stepped_aside(setback),
        Abort::OutOfPatience(setback) => pace.ran_out_of_patience(setback),
    }
    pace.setback.clone().expect("both record the setback")
}

/// Returns only when the work has to stop.
async fn watch(
    session: &Session,
    look: &Statement,
    terms: Terms,
    budget: Duration,
    patience: Duration,
) -> Result<Abort> {
    let (mut stalled, mut blocked) = (Duration::ZERO, Duration::ZERO);
    let mut blocked_since = None;
    loop {
        // Nobody can use up the budget sooner than this.
        let asleep = Instant::now();
        sleep((budget - stalled).min(WATCH_INTERVAL)).await;
        let seen = session.watcher.query_one(look, &[&session.pid]).await?;
        let seconds = |value: f64| Duration::try_from_secs_f64(value).unwrap_or_default();
        let ahead = seen.get::<_, Vec<i32>>("pids").into_iter().zip(seen.get::<_, Vec<String>>("transactions"));
        let blockers: Vec<_> = ahead.map(|(pid, transaction)| Blocker { pid, transaction }).collect();
        if !blockers.is_empty() {
            blocked += asleep.elapsed();
            blocked_since.get_or_insert(seen.get("now"));
        }
        let setback = || Setback::new(terms.step, blockers, blocked_since.unwrap_or(seen.get("now")), terms.shared);

        stalled = seconds(seen.get("stalled"));
        // Left to the server, a deadlock might cost the application its transaction.
        if stalled >= budget || seen.get("deadlocked") {
            telemetry::stalled(stalled);
            return Ok(Abort::SomebodyBehind(setback()));
        }
        let gives_way_after = seen.get::<_, Option<f64>>("gives_way_after").map(seconds);
        if blocked >= patience + gives_way_after.unwrap_or_default().min(BACKSTOP_MARGIN / 2) {
            return Ok(Abort::OutOfPatience(setback()));
        }
    }
}

/// Queuing again behind the same transactions would stall the application again for nothing.
pub(crate) async fn heed_setback(session: &Session, pace: &mut Pace) -> Attempt<()> {
    let Some(setback) = &mut pace.setback else { return Ok(()) };
    let alive = still_alive(session, &setback.blockers).await?;
    if alive.is_empty() && setback.rest().is_zero() {
        pace.setback = None;
        return Ok(());
    }
    if !alive.is_empty() {
        setback.blockers = alive;
    }
    Err(Stop::Waiting(setback.clone()))
}

/// Lets the transactions that now use these tables end, without queuing for any lock.
///
/// One that outlasts our patience would stop the steps after the fence, so the fence is not raised.
pub(crate) async fn wait_out(
    session: &Session,
    terms: Terms,
    pace: &mut Pace,
    partition: u32,
    others: &[u32],
) -> Attempt<()> {
    let users = session.rows(sql!("transaction_list"), &[&partition, &others]).await?;
    let blocker =
        |row: &tokio_postgres::Row| Blocker { pid: row.get("pid"), transaction: row.get("virtualtransaction") };
    let mut blockers: Vec<_> = users.iter().map(blocker).collect();
    let started = Instant::now();
    while !blockers.is_empty() {
        if started.elapsed() >= terms.patience(pace) {
            let remains = |transaction: &str| blockers.iter().any(|blocker| blocker.transaction == transaction);
            let shared = users.iter().any(|row| row.get("shared") && remains(row.get("virtualtransaction")));
            let setback = Setback::new(terms.step, blockers, users[0].get("now"), shared);
            return Err(Stop::Waiting(remember(pace, Abort::OutOfPatience(setback))));
        }
        sleep((started.elapsed() / 4).min(WATCH_INTERVAL * 2)).await;
        blockers = still_alive(session, &blockers).await?;
    }
    Ok(())
}

async fn still_alive(session: &Session, blockers: &[Blocker]) -> Result<Vec<Blocker>> {
    let transactions: Vec<_> = blockers.iter().map(|blocker| blocker.transaction.as_str()).collect();
    let alive = session.rows(sql!("transaction_alive"), &[&transactions]).await?;
    let is_alive = |blocker: &&Blocker| alive.iter().any(|row| row.get::<_, &str>(0) == blocker.transaction);
    Ok(blockers.iter().filter(is_alive).cloned().collect())
}
