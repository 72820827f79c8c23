//! The end of every history: the writers stop, and then all that is due has to go.

use anyhow::{Context, Result, bail, ensure};
use pgretire::Outcome;
use pgretire_tests::DEADLINE;

use crate::history::{Deployment, ENGINES, Op, Pause, SWEEPERS, WRITERS};
use crate::model::Model;
use crate::snapshot::State;
use crate::world::World;

/// One for a back-off to end, one to erase, one to deliver, and one to spare.
const MOST_PASSES: usize = 4;

impl<M: Model> World<'_, M> {
    pub async fn drain(&mut self) -> Result<()> {
        let swept = self.sweepers.iter().any(Option::is_some);
        self.finish_calls().await?;
        // An engine that has been through the history, if there is one, for the sake of what it remembers.
        let able =
            |engine: &usize| matches!(self.deployments[*engine], Deployment { flags: [true, true], lacks: None, .. });
        let engine = (0..ENGINES).filter(able).max_by_key(|engine| self.engines[*engine].is_some());
        if engine.is_none() {
            self.play(&Op::Deploy { engine: 0, with: Deployment::first(0) }).await?;
        }
        self.retire_all(engine.unwrap_or(0)).await?;
        if !self.ledger.holds.is_empty() {
            while !self.ledger.holds.is_empty() {
                self.play(&Op::Release).await?;
            }
            self.retire_all(engine.unwrap_or(0)).await.context("after the holds were released")?;
        }
        if swept { self.sweep_all().await } else { Ok(()) }
    }

    async fn finish_calls(&mut self) -> Result<()> {
        let began = std::time::Instant::now();
        loop {
            let writers = (0..WRITERS).filter(|it| self.writers[*it].is_some()).map(|writer| Op::Commit { writer });
            let engines = (0..ENGINES).filter(|it| self.engines[*it].as_ref().is_some_and(|it| it.actor.is_busy()));
            let sweepers = (0..SWEEPERS).filter(|it| self.sweepers[*it].as_ref().is_some_and(|it| it.actor.is_busy()));
            let ops: Vec<_> = writers
                .chain(engines.map(|engine| Op::Resume { engine }))
                .chain(sweepers.map(|sweeper| Op::ResumeSweeper { sweeper }))
                .chain(self.operator.is_busy().then_some(Op::Advance { by: 0 }))
                .collect();
            if ops.is_empty() {
                return Ok(());
            }
            assert!(began.elapsed() < DEADLINE, "calls never return: {:?}", self.site.sessions().await);
            for op in &ops {
                self.play(op).await?;
            }
        }
    }

    async fn retire_all(&mut self, engine: usize) -> Result<()> {
        self.tick_until_idle(engine).await?;
        let due_by = self.site.now();
        if self.model.grace() > 0 {
            self.site.advance(self.model.grace());
            self.tick_until_idle(engine).await?;
        }
        self.ledger.check_drained(&self.snapshot, &self.model, due_by, self.site.now())
    }

    /// Each week may take a tick to rest after a stall, one to be put back, and one to go.
    async fn tick_until_idle(&mut self, engine: usize) -> Result<()> {
        let most = 3 * self.snapshot.buckets.iter().filter(|bucket| bucket.state != State::Retired).count() + 1;
        for _ in 0..most {
            self.play(&Op::Tick { engine }).await?;
            // A tick can be seen waiting for a moment: FINALIZE waits even for the snapshot that looks at it.
            let began = std::time::Instant::now();
            while self.engines[engine].as_ref().is_some_and(|it| it.actor.is_busy()) {
                ensure!(began.elapsed() < DEADLINE, "a tick waits, with nobody in its way");
                self.play(&Op::Advance { by: 0 }).await?;
            }
            let (_, tick) = self.ticks.pop().expect("the tick has returned");
            let outcomes = || tick.events.iter().map(|event| &event.outcome);
            if outcomes().any(|outcome| matches!(outcome, Outcome::Waiting(_) | Outcome::Elsewhere)) {
                // The engine has stepped aside lately, and says how long it owes the application a rest.
                tokio::time::sleep(tick.again).await;
            } else if !tick.again.is_zero() {
                return Ok(());
            }
        }
        bail!("the engine is not done after {most} ticks")
    }

    async fn sweep_all(&mut self) -> Result<()> {
        let sweeper = self.sweepers.iter().position(Option::is_some).unwrap_or(0);
        for _ in 0..MOST_PASSES {
            if self.model.check_swept(&self.snapshot).is_ok() {
                break;
            }
            self.play(&Op::Sweep { sweeper, pause: Pause::Nowhere, handler_fails: false }).await?;
        }
        self.model.check_swept(&self.snapshot).with_context(|| format!("after {MOST_PASSES} passes"))
    }
}
