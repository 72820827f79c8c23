//! One history under way: who is doing what, and how each operation begins.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::FutureExt;
use pgretire::{Engine, Outcome, Pass, Placed, Queue, SweepSettings, Sweeper, Tick};
use pgretire_tests::describe;

use crate::actor::{Actor, Bell};
use crate::calendar::{WEEK, Week, bounds};
use crate::history::{BEAT, Deployment, ENGINES, Level, Op, Pause, SWEEPERS, WRITERS};
use crate::ledger::{Attempt, Ledger};
use crate::mailbox::{Courier, Mailbox, QUEUE};
use crate::model::{Model, Occasion, Tally, conflict};
use crate::site::{OPERATOR, Site, settings};
use crate::snapshot::{Snapshot, State};
use crate::writer::Writer;

/// A process that has been started, and its call.
pub struct Replica<T, Output> {
    process: Arc<T>,
    pub actor: Actor<pgretire::Result<Output>>,
}

/// What a call of the operator came to.
pub enum Command {
    Placed { note: String, weeks: Vec<Week>, restores: bool, answer: pgretire::Result<Placed> },
    Released(pgretire::Result<pgretire::Hold>),
}

/// The method that an engine is called by.
#[derive(Clone, Copy)]
enum Method {
    Step,
    Tick,
    RunOnce,
}

pub struct World<'a, M: Model> {
    pub site: &'a Site,
    pub tally: &'a mut Tally,
    pub model: M,
    pub ledger: Ledger,
    pub bell: Bell,
    pub mailbox: Mailbox,
    pub writers: [Option<Writer<M>>; WRITERS],
    pub deployments: [Deployment; ENGINES],
    pub engines: [Option<Replica<Engine, Tick>>; ENGINES],
    pub sweepers: [Option<Replica<Sweeper, Pass>>; SWEEPERS],
    pub operator: Actor<Command>,
    focus: i64,
    /// The latest look.
    pub snapshot: Snapshot,
    /// The engines' steps that have returned since then.
    pub ticks: Vec<(String, Tick)>,
    /// The operator's call, if it has.
    pub command: Option<Command>,
}

impl<'a, M: Model> World<'a, M> {
    pub async fn new(site: &'a Site, model: M, tally: &'a mut Tally) -> Self {
        site.reset().await;
        let bell = Bell::default();
        Self {
            site,
            tally,
            model,
            ledger: Ledger::default(),
            mailbox: Mailbox::default(),
            writers: [const { None }; WRITERS],
            deployments: std::array::from_fn(Deployment::first),
            engines: Default::default(),
            sweepers: Default::default(),
            operator: Actor::new(OPERATOR.to_owned(), &bell),
            focus: 0,
            snapshot: site.snapshot().await,
            ticks: Vec::new(),
            command: None,
            bell,
        }
    }

    /// Begins an operation, lets everybody get as far as they can, and checks all that there is.
    pub async fn play(&mut self, op: &Op<M::Call>) -> Result<()> {
        self.ledger.op += 1;
        self.ticks.clear();
        let busy = self.engines.iter().flatten().filter(|engine| engine.actor.is_busy());
        self.ledger.at_work = busy.map(|engine| engine.actor.name.clone()).collect();
        self.begin(op).await?;
        self.settle().await?;
        self.look().await
    }

    async fn begin(&mut self, op: &Op<M::Call>) -> Result<()> {
        match *op {
            Op::Begin { writer, level } => drop(self.open(writer, level).await),
            Op::Call { writer, level, ref call } => self.call(writer, level, call, false).await,
            Op::CallAndCommit { writer, level, ref call } => self.call(writer, level, call, true).await,
            Op::Commit { writer } => self.end(writer, true).await?,
            Op::Rollback { writer } => self.end(writer, false).await?,
            Op::Advance { by } => self.site.advance(by),
            Op::AdvanceToDue { under, past } => {
                self.focus = self.site.now() / WEEK;
                self.site.advance((self.focus + 1) * WEEK + under.retention() + past - self.site.now());
            }
            Op::Deploy { engine, with } => {
                self.kill(engine).await;
                self.deployments[engine] = with;
            }
            Op::Step { engine, pause } => self.step(engine, pause, Method::Step).await,
            Op::Tick { engine } => self.step(engine, Pause::Nowhere, Method::Tick).await,
            Op::RunOnce { engine, pause } => self.step(engine, pause, Method::RunOnce).await,
            Op::Resume { engine } => resume(&mut self.engines[engine], self.site).await,
            Op::ResumeUntilCommit { engine } => {
                if let Some(engine) = &mut self.engines[engine] {
                    engine.actor.resume_until_commit(self.site).await;
                }
            }
            Op::Kill { engine } => self.kill(engine).await,
            Op::Hold { family, week } => self.place(family, self.focus + week, false).await,
            Op::Restore { family, week } => self.place(Some(family), self.focus + week, true).await,
            Op::Release => self.release().await,
            Op::Sweep { sweeper, pause, handler_fails } => self.sweep(sweeper, pause, handler_fails).await,
            Op::ResumeSweeper { sweeper } => resume(&mut self.sweepers[sweeper], self.site).await,
            Op::KillSweeper { sweeper } => {
                let busy = kill(&mut self.sweepers[sweeper], self.site).await;
                self.tally.add_if(busy, "a sweeper is killed in mid-pass");
            }
        }
        Ok(())
    }

    async fn open(&mut self, writer: usize, level: Level) -> &mut Writer<M> {
        self.ledger.attempts.iter_mut().for_each(|(_, attempt)| attempt.owes.clear());
        let open = match self.writers[writer].take() {
            Some(open) => open,
            None => Writer::begin(&self.site.writers[writer].1, level, self.ledger.op, &self.bell).await,
        };
        self.writers[writer].insert(open)
    }

    async fn call(&mut self, writer: usize, level: Level, call: &M::Call, hurried: bool) {
        if self.writers[writer].as_ref().is_some_and(|open| open.busy) {
            return;
        }
        let sweeping = self.sweepers.iter().flatten().any(|sweeper| sweeper.actor.is_busy());
        let op = self.ledger.op;
        let fresh = level.keeps_its_snapshot().then_some(op);
        let snapshot_op = self.writers[writer].as_ref().map_or(fresh, |open| open.snapshot_op);
        let occasion = Occasion { now: self.site.now(), op, snapshot_op, focus: self.focus, sweeping };
        let Some(request) = self.model.request(call, occasion) else { return };
        let open = self.open(writer, level).await;
        open.call(request);
        open.hurried = hurried;
    }

    /// A transaction whose call is waiting commits when that returns, and does not roll back.
    pub async fn end(&mut self, writer: usize, commit: bool) -> Result<()> {
        let Some(open) = self.writers[writer].take_if(|open| !open.busy) else {
            self.writers[writer].iter_mut().for_each(|open| open.hurried |= commit);
            return Ok(());
        };
        match open.end(commit).await {
            Ok(effects) => effects.into_iter().for_each(|effect| self.model.commit(effect, self.tally)),
            Err(error) => match conflict(error.code()) {
                Some(conflict) => self.tally.add(conflict),
                None => bail!("a commit failed: {}", describe(&error)),
            },
        }
        self.ledger.note_needs(&self.model);
        Ok(())
    }

    async fn step(&mut self, number: usize, pause: Pause, method: Method) {
        let (site, deployment) = (self.site, self.deployments[number]);
        let Replica { process, actor } = self.engines[number].get_or_insert_with(|| {
            let actor = Actor::new(format!("engine{number}"), &self.bell);
            let specs = self.model.specs(deployment, &site.clock);
            let specs = specs.into_iter().map(|spec| spec.guard(actor.gate.clone()).brake(false)).collect();
            let engine = Engine::new(site.pool(&actor.name), specs, settings(&site.clock, deployment.patient));
            Replica { process: Arc::new(engine.unwrap()), actor }
        });
        if actor.is_busy() {
            return actor.resume(site).await;
        }
        site.advance(BEAT);
        let promises = deployment.lacks.is_none() && self.writers.iter().all(Option::is_none);
        let owes = self.snapshot.buckets.iter().filter(|bucket| promises && bucket.state != State::Retired);
        let attempt = Attempt {
            retention: deployment.expiry.retention(),
            enabled: M::FAMILIES.iter().zip(deployment.flags).filter(|(_, on)| *on).map(|(it, _)| *it).collect(),
            lacks: deployment.lacks,
            op: self.ledger.op,
            at: site.now(),
            owes: owes.map(|bucket| bucket.week).collect(),
        };
        self.ledger.begin(&actor.name, attempt);
        let (engine, retries) = (process.clone(), actor.retries.clone());
        let call = async move {
            match method {
                Method::Step => engine.step().await,
                Method::Tick => engine.tick().await,
                Method::RunOnce => run_once(&engine, deployment.patient, &retries).await,
            }
        };
        let pause = match pause {
            Pause::AtWeek { week, nth } => Pause::AtWeek { week: self.focus + week, nth },
            pause => pause,
        };
        actor.start(site, pause, call.boxed()).await;
    }

    async fn kill(&mut self, engine: usize) {
        let busy = kill(&mut self.engines[engine], self.site).await;
        self.tally.add_if(busy, "an engine is killed in mid-step");
    }

    async fn place(&mut self, family: Option<usize>, week: i64, restores: bool) {
        if self.operator.is_busy() {
            return;
        }
        let family = family.map(|number| M::FAMILIES[number % M::FAMILIES.len()]);
        let families = M::FAMILIES.iter().filter(|it| family.is_none_or(|only| only == **it));
        let weeks: Vec<_> = families.map(|family| Week(*family, week)).collect();
        self.ledger.in_doubt.clone_from(&weeks);
        let (operator, note) = (self.site.operator.clone(), format!("case {}", self.ledger.op));
        let call = async move {
            let answer = match family.map(|family| family.name()) {
                Some(name) if restores => operator.restore(name, bounds(week), &note, Duration::ZERO).await,
                name => operator.hold(name, bounds(week), &note).await,
            };
            Command::Placed { note, weeks, restores, answer }
        };
        self.operator.start(self.site, Pause::Nowhere, call.boxed()).await;
    }

    async fn release(&mut self) {
        if self.operator.is_busy() || self.ledger.holds.is_empty() {
            return;
        }
        let (operator, hold) = (self.site.operator.clone(), self.ledger.holds.remove(0));
        self.ledger.in_doubt = hold.weeks;
        let call = async move { Command::Released(operator.release(hold.id).await) };
        self.operator.start(self.site, Pause::Nowhere, call.boxed()).await;
    }

    async fn sweep(&mut self, number: usize, pause: Pause, handler_fails: bool) {
        let site = self.site;
        let Replica { process, actor } = self.sweepers[number].get_or_insert_with(|| {
            let actor = Actor::new(format!("sweeper{number}"), &self.bell);
            let courier = Courier { mailbox: self.mailbox.clone(), gate: actor.gate.clone() };
            let mut sweeps = self.model.sweeps(&site.clock);
            sweeps.push(Arc::new(Queue::new(QUEUE, courier).enabled(true).batch_size(1).timeout(NEVER)));
            let sweeper = Sweeper::new(site.pool(&actor.name), sweeps, sweep_settings(site));
            Replica { process: Arc::new(sweeper.unwrap()), actor }
        });
        if actor.is_busy() {
            return actor.resume(site).await;
        }
        site.advance(BEAT);
        self.mailbox.open().fail_next = handler_fails;
        let sweeper = process.clone();
        actor.start(site, pause, async move { sweeper.pass().await }.boxed()).await;
    }
}

/// Longer than any history.
const NEVER: Duration = Duration::from_secs(3_600);

/// Returns the run's events as if they were a tick's.
async fn run_once(engine: &Engine, patient: bool, retries: &AtomicBool) -> pgretire::Result<Tick> {
    let (mut tick, mut waits) = (Tick::default(), Vec::<pgretire::Event>::new());
    let run = engine.run_once(if patient { NEVER } else { Duration::ZERO }, |event| {
        // A wait is reported once, so it stands until there is news of the same family or bucket.
        waits.retain(|wait| wait.family != event.family || wait.bucket.is_some() && wait.bucket != event.bucket);
        if matches!(event.outcome, Outcome::Elsewhere | Outcome::Waiting(_)) {
            waits.push(event.clone());
        }
        retries.store(patient && !waits.is_empty(), Ordering::Relaxed);
        tick.events.push(event.clone());
    });
    run.await?;
    Ok(tick)
}

/// A page is shorter than a file or a batch, so each is erased and archived in several turns.
fn sweep_settings(site: &Site) -> SweepSettings {
    let mut settings = SweepSettings::default();
    settings.clock = site.clock.clone();
    settings.page_size = 2;
    settings.budget = NEVER;
    settings.pause = Duration::ZERO;
    settings.statement_timeout = NEVER;
    settings.lock_timeout = NEVER;
    settings.max_backoff = Duration::from_secs(1);
    settings
}

async fn resume<T, Output: Send + 'static>(replica: &mut Option<Replica<T, Output>>, site: &Site) {
    if let Some(replica) = replica {
        replica.actor.resume(site).await;
    }
}

/// Returns whether a call was under way.
async fn kill<T, Output: Send + 'static>(replica: &mut Option<Replica<T, Output>>, site: &Site) -> bool {
    let Some(Replica { process, actor }) = replica.take() else { return false };
    let busy = actor.is_busy();
    drop(process);
    actor.kill(site).await;
    busy
}
