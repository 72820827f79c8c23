//! After everybody has come to rest: checking the database, and what the calls that returned have said.

use anyhow::{Context, Result, bail, ensure};
use pgretire::{Bounds, BucketState, Error, Held, Outcome, Pass, Tick};

use crate::calendar::{Week, time_of};
use crate::ledger::Hold;
use crate::model::{Look, Model};
use crate::snapshot::{Placement, State};
use crate::world::{Command, World};

impl<M: Model> World<'_, M> {
    /// Takes a snapshot, and checks it and what has happened since the one before.
    pub async fn look(&mut self) -> Result<()> {
        let delivered = std::mem::take(&mut self.mailbox.open().delivered);
        let before = std::mem::replace(&mut self.snapshot, self.site.snapshot().await);
        if let Some(command) = self.command.take() {
            self.note_command(command)?;
        }
        self.snapshot.check_registry()?;
        self.snapshot.check_seals()?;
        self.check_admitted()?;
        self.model.observe(&self.snapshot, self.site.now(), self.tally)?;
        self.ledger.note_needs(&self.model);
        self.ledger.check((&before, &self.snapshot), &self.model, self.site.now(), self.tally)?;
        if !self.operator.is_busy() {
            self.ledger.in_doubt.clear();
        }
        let (number, held) = (self.ledger.op, self.ledger.held_before(self.ledger.op));
        let look = Look { number, before: &before, snapshot: &self.snapshot, held, delivered };
        self.model.check(&look, self.tally)?;
        if let Some(key) = &self.mailbox.open().overlap {
            bail!("two batches of the key {key} were handled at once");
        }
        let pending = self.snapshot.tables.iter().any(|table| table.placement == Placement::Pending);
        self.tally.add_if(pending, "a detach is left pending");
        for (engine, tick) in self.ticks.clone() {
            self.note_tick(&engine, &tick)?;
        }
        Ok(())
    }

    /// No fence stands over a transaction that was admitted and has not ended.
    fn check_admitted(&self) -> Result<()> {
        for week in self.writers.iter().flatten().flat_map(|open| &open.admitted) {
            let state = self.snapshot.state(*week);
            ensure!(state == Some(State::Active), "{week:?} is {state:?} under a writer that was admitted to it");
        }
        Ok(())
    }

    fn note_tick(&mut self, engine: &str, tick: &Tick) -> Result<()> {
        for event in &tick.events {
            self.tally.add(match &event.outcome {
                Outcome::Held(Held::Guard(words)) if words.starts_with("the guard failed") => excuse(words)?,
                Outcome::Held(Held::Guard(_)) => "a guard keeps a week",
                Outcome::Held(Held::KeepUntil(_)) => "an earlier promise keeps a week",
                Outcome::Held(Held::Hold(_)) => "a hold keeps a week",
                Outcome::Held(Held::Flag | Held::StandingFence) => "a flag keeps a week",
                Outcome::Held(Held::Rules(_)) => "a stored rule keeps a week",
                Outcome::GraceBegan => {
                    let week = week_of::<M>(&event.family, event.bucket.as_ref().unwrap().bounds);
                    self.ledger
                        .check_unneeded(engine, week)
                        .with_context(|| format!("{week:?} is hidden for a grace"))?;
                    "a week waits out its grace"
                }
                Outcome::Elsewhere => "an engine finds another at work",
                Outcome::Waiting(_) => "an engine gives up waiting",
                Outcome::Failed(_) | Outcome::Held(Held::Obstacle(_)) => excuse(&event.to_string())?,
                _ => continue,
            });
        }
        let disturbed = |outcome: &_| matches!(outcome, Outcome::Elsewhere | Outcome::Waiting(_) | Outcome::Failed(_));
        if !tick.events.iter().any(|event| disturbed(&event.outcome)) {
            self.ledger.note_promises(engine);
        }
        Ok(())
    }

    fn note_command(&mut self, command: Command) -> Result<()> {
        let (note, weeks, restores, answer) = match command {
            Command::Placed { note, weeks, restores, answer } => (note, weeks, restores, answer),
            Command::Released(answer) => return answer.map(drop).context("a release failed"),
        };
        let stored = self.snapshot.holds.get(&note).copied();
        let gone: Vec<_> = match answer {
            Ok(placed) => {
                ensure!(stored == Some(placed.hold.id), "the hold was not stored");
                let fenced = placed.kept.iter().any(|bucket| bucket.state == BucketState::Retiring);
                let fenced = fenced && weeks.iter().any(|week| self.snapshot.state(*week) == Some(State::Retiring));
                ensure!(!(restores && fenced), "`restore` succeeded and left {weeks:?} fenced");
                placed.gone.iter().map(|bucket| week_of::<M>(&bucket.family, bucket.bounds)).collect()
            }
            // It was too late, or somebody was in its way. In that case its hold stands all the same.
            Err(Error::Refused(_)) if restores => {
                weeks.iter().copied().filter(|week| self.snapshot.is_retired(*week)).collect()
            }
            Err(error) => bail!("the operator's call failed: {error}"),
        };
        self.tally.add_if(!gone.is_empty(), "a hold comes too late");
        self.ledger.holds.extend(stored.map(|id| Hold { id, weeks, gone, op: self.ledger.op }));
        Ok(())
    }
}

fn week_of<M: Model>(family: &str, bounds: Bounds) -> Week {
    let family = M::FAMILIES.iter().find(|it| it.name() == family).unwrap();
    family.at(time_of(bounds.lower.finite().unwrap()))
}

/// No history gives a step a reason to fail, other than a deadlock or a lock that a pause keeps for long.
fn excuse(failure: &str) -> Result<&'static str> {
    ensure!(["40P01", "55P03"].iter().any(|code| failure.contains(code)), "{failure}");
    Ok("a step or a turn fails on a lock")
}

/// Any other failure of a sweep is an error.
pub fn delivery_failed(pass: &Pass) -> Result<bool> {
    let mut failed = false;
    for (sweep, cause) in pass.sweeps.iter().filter_map(|sweep| Some((&sweep.name, sweep.cause.as_ref()?))) {
        if cause.contains("the store is down") {
            failed = true;
        } else {
            excuse(cause).with_context(|| format!("the sweep {sweep} failed"))?;
        }
    }
    Ok(failed)
}
