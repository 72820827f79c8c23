//! Whose turn it is, and when a pass ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::ClientWrapper;
use metrics::gauge;
use tokio::time::sleep;
use tokio_postgres::error::SqlState;

use super::stride::Stride;
use super::turn::{Turn, Turned, Visit};
use super::{Cadence, Pass, Sweep, SweepSettings, SweepTally, query};
use crate::Result;

const LOCK_POLL: Duration = Duration::from_millis(20);

/// What survives from pass to pass.
#[derive(Default)]
pub(super) struct Rota {
    pub(super) db: Option<ClientWrapper>,
    /// The enabled kinds.
    pub(super) kinds: Vec<Kind>,
    next: usize,
}

pub(super) struct Kind {
    pub(super) sweep: Arc<dyn Sweep>,
    stride: Stride,
    /// When the kind as a whole last failed, and how long `run` leaves it out since.
    failed: Option<(Instant, Duration)>,
}

impl Kind {
    pub(super) fn new(sweep: Arc<dyn Sweep>, settings: &SweepSettings) -> Self {
        Self { stride: Stride::new(sweep.rules().full_page(settings) as usize), sweep, failed: None }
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
pub(super) struct Round<'a> {
    pub(super) db: &'a ClientWrapper,
    pub(super) settings: &'a SweepSettings,
    pub(super) rota: &'a mut Rota,
    pub(super) pass: &'a mut Pass,
    pub(super) caller: Caller,
    pub(super) observe: Observer<'a>,
    pub(super) began: Instant,
}

impl Round<'_> {
    pub(super) async fn run(mut self) -> Result<()> {
        match self.caller {
            Caller::Pass => self.take_turns(|_| true).await,
            Caller::Run => self.take_turns(|kind| kind.failed.is_none_or(|(at, rest)| at.elapsed() >= rest)).await,
            Caller::RunOnce(_) => {
                self.take_turns(|_| true).await?;
                self.finish_once().await
            }
        }
    }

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
                    sleep(LOCK_POLL).await;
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
            Ok(Turned::Worked(swept)) => {
                *failed = None;
                tally.add(swept);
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
