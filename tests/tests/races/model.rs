//! What a test says of its families: how to write to them, and what they must then hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use pgretire::{Clock, FamilySpec, Sweep};
use pgretire_tests::TestDb;
use tokio_postgres::Transaction;
use tokio_postgres::error::SqlState;

use crate::calendar::{Family, Time, Week};
use crate::history::Deployment;
use crate::phrases::Vocabulary;
use crate::sight::Miss;
use crate::snapshot::Snapshot;

/// It learns only from the calls that were accepted and committed, in the order of their commits.
pub trait Model: Clone + 'static {
    type Call: Vocabulary;
    /// A call whose objects have been chosen.
    type Request: Send + 'static;
    /// What an accepted call does if it commits.
    type Effect: Send + 'static;

    const FAMILIES: &[Family];
    /// Whether a guard reads other tables, where no seal stops work from arriving after the detach.
    const GUARDS_OTHER_TABLES: bool;

    /// Makes the tables, fills `harness.families`, and defines `harness.service()`.
    async fn install(&self, db: &TestDb);

    fn specs(&self, deployment: Deployment, clock: &Clock) -> Vec<FamilySpec>;

    fn sweeps(&self, _clock: &Clock) -> Vec<Arc<dyn Sweep>> {
        Vec::new()
    }

    fn grace(&self) -> Time {
        0
    }

    /// `None` if there is nothing to make the call on.
    fn request(&mut self, call: &Self::Call, occasion: Occasion) -> Option<Self::Request>;

    fn perform(
        request: Self::Request,
        transaction: &Transaction<'_>,
    ) -> impl Future<Output = Result<Reply<Self::Effect>>> + Send;

    fn commit(&mut self, effect: Self::Effect, tally: &mut Tally);

    /// The weeks that the guards have to keep.
    fn needs(&self) -> BTreeSet<Week>;

    /// The weeks that stay while these are held.
    fn under_hold(&self, held: BTreeSet<Week>) -> BTreeSet<Week> {
        held
    }

    /// The latest date that a writer was given for something in a week.
    fn promised(&self, _week: Week) -> Time {
        0
    }

    /// Learns what a sweeper was entitled to change, before anything is checked.
    fn observe(&mut self, _snapshot: &Snapshot, _now: Time, _tally: &mut Tally) -> Result<()> {
        Ok(())
    }

    fn check(&mut self, look: &Look<'_>, tally: &mut Tally) -> Result<()>;

    /// Fails while the sweeps have work left, given that no hold or fence stands.
    fn check_swept(&self, _snapshot: &Snapshot) -> Result<()> {
        Ok(())
    }
}

/// When a call is made.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub now: Time,
    /// The number of the operation.
    pub op: usize,
    /// The operation that took the transaction's snapshot, unless each statement takes its own.
    pub snapshot_op: Option<usize>,
    /// The number of the week that the history last made due.
    pub focus: i64,
    /// A sweeper has a pass under way.
    pub sweeping: bool,
}

pub enum Reply<Effect> {
    /// With the weeks to which the transaction is now admitted.
    Accepted(Effect, Vec<Week>),
    /// It changed nothing and raised nothing, though it should have found rows.
    Missed(Vec<Miss>),
    /// With the week that the refusal says is closed, if it does. The transaction goes on.
    Refused(&'static str, Option<Week>),
    /// The transaction has to roll back.
    Aborted(&'static str),
}

/// The name of an error that any transaction may meet through no fault of pgretire's.
pub fn conflict(code: Option<&SqlState>) -> Option<&'static str> {
    match *code? {
        SqlState::T_R_SERIALIZATION_FAILURE => Some("a transaction fails to serialize"),
        SqlState::T_R_DEADLOCK_DETECTED => Some("a transaction deadlocks"),
        _ => None,
    }
}

/// What there is to see after an operation.
pub struct Look<'a> {
    /// The number of the operation.
    pub number: usize,
    pub before: &'a Snapshot,
    pub snapshot: &'a Snapshot,
    /// The weeks that have been on hold ever since the look before.
    pub held: BTreeSet<Week>,
    /// The outbox items that were delivered since then.
    pub delivered: Vec<String>,
}

/// How often each window was reached.
#[derive(Debug, Default)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, window: &'static str) {
        *self.0.entry(window).or_default() += 1;
    }

    pub fn add_if(&mut self, reached: bool, window: &'static str) {
        if reached {
            self.add(window);
        }
    }
}
