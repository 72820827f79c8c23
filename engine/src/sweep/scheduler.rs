//! Whose turn it is, and when a pass ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::ClientWrapper;
use metrics::gauge;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::page_limit::{ChunkLimit, PageLimit};
use super::transaction::{Outcome, PageTransaction, PassState};
use super::{Cadence, Pass, Sweep, SweepSettings, SweepTally, catch_panic};
use crate::db::{Connection, query};
use crate::model::Result;

const LOCK_POLL: Duration = Duration::from_millis(20);

/// What survives from pass to pass.
#[derive(Default)]
pub(super) struct SweeperState {
    pub(super) db: Option<Connection>,
    /// The enabled kinds.
    pub(super) kinds: Vec<Kind>,
    next: usize,
}

pub(super) struct Kind {
    pub(super) sweep: Arc<dyn Sweep>,
    page_limit: PageLimit,
    chunk_limit: ChunkLimit,
    /// When the kind as a whole last failed, and how long `run` leaves it out since.
    failed: Option<(Instant, Duration)>,
}

impl Kind {
    pub(super) fn new(sweep: Arc<dyn Sweep>, settings: &SweepSettings) -> Self {
        let page_limit = PageLimit::new(sweep.rules().full_page(settings) as usize);
        Self { sweep, page_limit, chunk_limit: ChunkLimit::new(settings.page_size), failed: None }
    }
}

/// Who asks for a pass.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Caller {
    Pass,
    Run,
    /// With how long to wait for other replicas.
    RunOnce(Duration),
}

pub(super) type Observer<'a> = &'a mut (dyn FnMut(&SweepTally) + Send);

/// One pass under way.
pub(super) struct Scheduler<'a> {
    pub(super) db: &'a ClientWrapper,
    pub(super) settings: &'a SweepSettings,
    pub(super) state: &'a mut SweeperState,
    pub(super) pass: &'a mut Pass,
    pub(super) caller: Caller,
    pub(super) observe: Observer<'a>,
    pub(super) began: Instant,
}

impl Scheduler<'_> {
    pub(super) async fn run(mut self) -> Result<()> {
        match self.caller {
            Caller::Pass => self.run_kinds(|_| true).await,
            Caller::Run => self.run_kinds(|kind| kind.failed.is_none_or(|(at, pause)| at.elapsed() >= pause)).await,
            Caller::RunOnce(_) => {
                self.run_kinds(|_| true).await?;
                self.finish_once().await
            }
        }
    }

    async fn run_kinds(&mut self, takes_part: impl Fn(&Kind) -> bool) -> Result<()> {
        let mut pass_states: Vec<_> =
            self.state.kinds.iter().map(|kind| takes_part(kind).then(PassState::default)).collect();
        let mut progressed = Instant::now();
        while pass_states.iter().any(Option::is_some) {
            let index = self.state.next;
            self.state.next = (index + 1) % pass_states.len();
            let Some(pass_state) = &mut pass_states[index] else { continue };
            let outcome = self.run_transaction(index, pass_state).await?;
            match (outcome, self.caller) {
                (Some(Outcome::Worked(..)), _) => progressed = Instant::now(),
                (Some(Outcome::Locked), Caller::RunOnce(timeout)) if progressed.elapsed() < timeout => {
                    sleep(LOCK_POLL).await;
                }
                (Some(Outcome::Idle(_) | Outcome::Held(_) | Outcome::Locked), _) => {
                    // These cost next to nothing, and a pass must not end before it has tried some work.
                    pass_states[index] = None;
                    continue;
                }
                (None, _) => pass_states[index] = None,
            }
            if !matches!(self.caller, Caller::RunOnce(_)) && self.began.elapsed() >= self.settings.budget {
                if pass_states.iter().any(Option::is_some) {
                    self.pass.again_in = Duration::ZERO;
                }
                break;
            }
        }
        Ok(())
    }

    /// Returns `None` if the kind as a whole failed.
    async fn run_transaction(&mut self, index: usize, pass_state: &mut PassState) -> Result<Option<Outcome>> {
        let (db, settings, skip_pause) = (self.db, self.settings, matches!(self.caller, Caller::RunOnce(_)));
        let Kind { sweep, page_limit, chunk_limit, failed } = &mut self.state.kinds[index];
        let tally = &mut self.pass.sweeps[index];
        let (sweep, rules) = (sweep.as_ref(), sweep.rules());
        let transaction =
            PageTransaction { db, settings, sweep, rules, page_limit, chunk_limit, pass_state, skip_pause };
        let outcome = catch_panic(transaction.run()).await;
        gauge!("pgretire_sweep_failing", "sweep" => tally.name.clone()).set(u8::from(outcome.is_err()));
        tally.unfinished = !matches!(outcome, Ok(Outcome::Idle(_) | Outcome::Held(_)));
        match &outcome {
            Ok(Outcome::Worked(swept)) => {
                *failed = None;
                tally.add(swept);
                (self.observe)(tally);
            }
            Ok(Outcome::Idle(pause)) => self.pass.again_in = self.pass.again_in.min(*pause),
            Ok(Outcome::Held(note)) => tally.held = Some(note.clone()),
            Ok(Outcome::Locked) => self.pass.again_in = self.pass.again_in.min(Duration::from_secs(1)),
            Err(error) => {
                if db.batch_execute("ROLLBACK").await.is_err() {
                    return outcome.map(Some);
                }
                if error.code() == Some(&SqlState::QUERY_CANCELED) {
                    page_limit.halve(page_limit.get());
                }
                let pause =
                    failed.map_or(Duration::from_secs(1), |(_, pause)| (pause * 2).min(Duration::from_secs(60)));
                *failed = Some((Instant::now(), pause));
                self.pass.again_in = self.pass.again_in.min(pause);
                tally.cause = Some(error.to_string());
                // The tally has the cause too, and what failed the kind may well fail this.
                let _ = query(db, sql!("sweep/trouble_save"), &[&tally.name, &tally.cause]).await;
            }
        }
        Ok(outcome.ok())
    }

    /// Follows work from kind to kind, and reports items that are still backing off.
    async fn finish_once(&mut self) -> Result<()> {
        let progress = |pass: &Pass| pass.sweeps.iter().map(|tally| tally.done + tally.rows).sum::<u64>();
        let mut before = 0;
        // Bounded, since a live application never stops making work.
        for _ in 1..self.state.kinds.len() {
            if std::mem::replace(&mut before, progress(self.pass)) == before {
                break;
            }
            self.run_kinds(|kind| kind.failed.is_none() && kind.sweep.rules().cadence == Cadence::Prompt).await?;
        }
        for tally in self.pass.sweeps.iter_mut().filter(|tally| tally.cause.is_none() && tally.held.is_none()) {
            tally.cause = query(self.db, sql!("sweep/kind_describe"), &[&tally.name]).await?[0].get("cause");
        }
        Ok(())
    }
}
