//! Trying a step until it is done or the caller's time is up, and saying how it goes.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Converter;
use crate::db::{Commit, LockBudget, LockOptions, Session, StepResult, Stop, with_lock_budget};
use crate::model::conversion::{Conversion, ConvertOptions};
use crate::model::{Error, FamilySpec, MAX_PATIENCE, Result, Step};
use crate::registry::families;

/// Longer than a visit of an engine lasts, or than the server takes to notice that a client has died.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// How often a step may fail to fit even `max_stall`, since each try stalls the application for that long.
const MOST_OVERRUNS: u32 = 3;

type Listener<'a> = &'a (dyn Fn(&Conversion, usize, &str) + Sync);

/// Tells the caller which step of the plan is under way.
pub(crate) struct Progress<'a> {
    listener: Listener<'a>,
    plan: OnceLock<Conversion>,
    begun: AtomicUsize,
}

impl<'a> Progress<'a> {
    pub fn new(listener: Listener<'a>) -> Self {
        Self { listener, plan: OnceLock::new(), begun: AtomicUsize::new(0) }
    }

    pub fn follow(&self, plan: &Conversion) {
        let _ = self.plan.get_or_init(|| plan.clone());
    }

    pub fn next_step(&self) {
        self.begun.fetch_add(1, Relaxed);
        self.say("");
    }

    pub fn say(&self, news: &str) {
        if let Some((plan, step)) = self.plan.get().zip(self.begun.load(Relaxed).checked_sub(1)) {
            (self.listener)(plan, step, news);
        }
    }
}

/// Takes the family from the engines until the session unlocks it or ends.
pub(crate) async fn lock_family(session: &Session, spec: &FamilySpec, options: &ConvertOptions) -> Result<()> {
    keep_trying(options, || families::try_lock(session, spec)).await
}

async fn keep_trying<F: Future<Output = Result<bool>>>(
    options: &ConvertOptions,
    try_lock: impl Fn() -> F,
) -> Result<()> {
    let started = Instant::now();
    while !try_lock().await? {
        if started.elapsed() >= options.timeout.min(LOCK_PATIENCE) {
            return Err(Error::refused("another pgretire is working on this table", "let it finish"));
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

impl Converter<'_> {
    pub(super) async fn lock_table(&self) -> Result<()> {
        let (session, oid) = (self.cx.session, self.heap().0);
        keep_trying(
            self.options,
            || async move { Ok(session.row(sql!("convert/table_try_lock"), &[&oid]).await?.get(0)) },
        )
        .await
    }

    /// For a transaction under locks that the application waits for.
    pub(super) async fn briefly<T, F: Future<Output = StepResult<T>>>(&self, work: impl Fn() -> F) -> StepResult<T> {
        self.persist(self.cx.lock_options(Step::Convert, Commit::Durable), work).await
    }

    /// For work that reads the whole table, under locks that only DDL waits for. It would have to start over, so
    /// it is in no hurry to give way to a transaction ahead of it.
    pub(super) async fn at_length<T, F>(&self, commit: Commit, work: impl Fn() -> F) -> StepResult<T>
    where
        F: Future<Output = StepResult<T>>,
    {
        let usual = self.cx.lock_options(Step::Convert, commit);
        self.persist(LockOptions { first_patience: self.options.timeout, ..usual }, work).await
    }

    async fn persist<T, F>(&self, options: LockOptions, work: impl Fn() -> F) -> StepResult<T>
    where
        F: Future<Output = StepResult<T>>,
    {
        let (session, mut budget) = (self.cx.session, LockBudget::default());
        let (mut first_stop, mut overruns) = (None, 0);
        loop {
            let tried_at = Instant::now();
            let deadline = first_stop.and_then(|at: Instant| at.checked_add(self.options.timeout));
            let stop = match with_lock_budget(session, LockOptions { deadline, ..options }, &mut budget, work()).await {
                Err(stop @ (Stop::Waiting(_) | Stop::Changed)) => stop,
                outcome => return outcome,
            };
            // A try that ran out of patience has been waiting for that long already.
            let was_blocked = matches!(&stop, Stop::Waiting(blockers) if !blockers.transactions.is_empty());
            let patience = if was_blocked { options.first_patience.min(MAX_PATIENCE) } else { Duration::ZERO };
            let since = *first_stop.get_or_insert(Instant::now() - tried_at.elapsed().min(patience));
            if since.elapsed() >= self.options.timeout {
                return Err(stop);
            }
            let Stop::Waiting(blockers) = &stop else { continue };
            overruns += u32::from(blockers.transactions.is_empty() && blockers.outlast(Duration::MAX));
            if overruns >= MOST_OVERRUNS {
                return Err(stop);
            }
            if !blockers.transactions.is_empty() {
                self.progress.say(&blockers.describe(session).await.to_string());
            }
            sleep(blockers.pause()).await;
        }
    }
}
