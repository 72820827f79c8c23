//! Generating histories from seeds, playing them, and shrinking one that fails.

use std::env;
use std::fmt::Debug;
use std::panic::AssertUnwindSafe;

use anyhow::{Context, Error, Result};
use futures_util::FutureExt;
use pgretire_tests::TestDb;
use proptest::strategy::{BoxedStrategy, Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::history::Op;
use crate::model::{Model, Tally};
use crate::phrases::Phrase;
use crate::site::{Site, install};
use crate::world::World;

const DEFAULT_HISTORIES: u64 = 200;
const MOST_EXTRA_HISTORIES: u64 = 500;
const VACUUM_EVERY: u64 = 20;

/// What plays histories, and checks them.
pub trait Player {
    type Op: Clone + Debug;

    async fn play(&mut self, history: &[Self::Op], tally: &mut Tally) -> Result<()>;

    async fn vacuum(&self);
}

/// Plays histories of writers, engines and sweepers against `model`.
pub async fn explore<M: Model>(model: M, histories: Phrase<M::Call>, percent: u64, windows: &[&str]) {
    let db = install(&model).await;
    explore_with(Stage { site: Site::open(&db, &model).await, db, model }, histories, percent, windows).await;
}

/// Plays `percent` of all histories. If they have not reached each of the `windows`, more are played
/// until they have, so a run can neither pass without them nor fail for missing one by chance.
pub async fn explore_with<P: Player>(
    mut stage: P,
    histories: BoxedStrategy<Vec<P::Op>>,
    percent: u64,
    windows: &[&str],
) {
    let (total, first) = (setting("PGRETIRE_HISTORIES", DEFAULT_HISTORIES), setting("PGRETIRE_SEED", 0));
    let share = (total * percent).div_ceil(100);
    // A shorter run is a replay.
    let windows = if total < DEFAULT_HISTORIES { &[] } else { windows };
    let mut tally = Tally::default();
    for (played, seed) in (1..).zip(first..) {
        let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
        let history = histories.new_tree(&mut runner).unwrap().current();
        match AssertUnwindSafe(stage.play(&history, &mut tally)).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                println!("shrinking history {played}, with the seed {seed}: {error:#}");
                let (history, error) = shrink(&mut stage, history, error).await;
                panic!("history {played} failed {error:#}\n{}", report(seed, &history));
            }
            Err(_) => panic!("history {played} could not be played\n{}", report(seed, &history)),
        }
        let missed: Vec<_> = windows.iter().filter(|window| !tally.0.contains_key(**window)).collect();
        if played >= share && missed.is_empty() {
            println!("{played} histories reached {:#?}", tally.0);
            return;
        }
        assert!(played < share + MOST_EXTRA_HISTORIES, "none of {played} histories reached {missed:?}");
        if played % VACUUM_EVERY == 0 {
            stage.vacuum().await;
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number: {text:?}")))
}

fn report(seed: u64, history: &[impl Debug]) -> String {
    let ops: String = history.iter().zip(1..).map(|(op, number)| format!("{number:4}. {op:?}\n")).collect();
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    format!("{ops}To replay: PGRETIRE_SEED={seed} PGRETIRE_HISTORIES=1 cargo test --test races -- --exact {test}")
}

struct Stage<M> {
    db: TestDb,
    site: Site,
    model: M,
}

impl<M: Model> Player for Stage<M> {
    type Op = Op<M::Call>;

    async fn vacuum(&self) {
        self.site.vacuum().await;
    }

    async fn play(&mut self, history: &[Self::Op], tally: &mut Tally) -> Result<()> {
        let outcome = async {
            let mut world = World::new(&self.site, self.model.clone(), tally).await;
            for (op, number) in history.iter().zip(1..) {
                world.play(op).await.with_context(|| format!("at operation {number}"))?;
            }
            world.drain().await.context("once the writers had stopped")
        };
        let outcome = outcome.await;
        if outcome.is_err() {
            self.site = Site::open(&self.db, &self.model).await;
        }
        outcome
    }
}

/// Leaves out ever shorter runs of operations, for as long as the rest still fails. Shrinking the
/// strategies instead would keep the phrases whole, and need many more plays.
async fn shrink<P: Player>(stage: &mut P, mut history: Vec<P::Op>, mut error: Error) -> (Vec<P::Op>, Error) {
    let mut length = history.len().div_ceil(2);
    while length > 0 {
        let (before, mut end) = (history.len(), history.len());
        while end > 0 {
            let start = end.saturating_sub(length);
            let shorter = [&history[..start], &history[end..]].concat();
            if let Err(still) = stage.play(&shorter, &mut Tally::default()).await {
                (history, error) = (shorter, still);
            }
            end = start;
        }
        if length > 1 || history.len() == before {
            length /= 2;
        }
    }
    (history, error)
}
