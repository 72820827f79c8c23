//! What these tests share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pgretire::{
    Backlog, BoxError, Clock, Counted, DeclaredSweep, Handler, Item, Pass, Queue, Schema, Sweep, SweepSettings,
    SweepTally, Sweeper, async_trait,
};
use pgretire_tests::{DEADLINE, TestDb, changed, within_deadline};
use time::OffsetDateTime;
use tokio::sync::watch;

/// A migrated database in which `sql` has run.
pub async fn database(sql: &str) -> TestDb {
    prepared(TestDb::new().await, sql).await
}

pub async fn prepared(db: TestDb, sql: &str) -> TestDb {
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run(sql).await;
    db
}

/// SQL for a table with the ids from 1 to `rows`, all of them `gone`.
pub fn table(name: &str, rows: u32) -> String {
    format!(
        "CREATE TABLE {name} (id bigint PRIMARY KEY, gone boolean DEFAULT true);
         INSERT INTO {name} SELECT generate_series(1, {rows});"
    )
}

pub async fn ids(db: &TestDb, table: &str) -> Vec<i64> {
    db.column(&format!("SELECT id FROM {table} ORDER BY id")).await
}

pub async fn rows(db: &TestDb, table: &str) -> i64 {
    db.value(&format!("SELECT count(*) FROM {table}")).await
}

/// No pause between walks, a clock that stands still, and limits that no loaded machine reaches.
pub fn settings(page_size: u32) -> SweepSettings {
    let mut settings = SweepSettings::default();
    settings.clock = Clock::manual(OffsetDateTime::now_utc().truncate_to_second());
    settings.page_size = page_size;
    settings.budget = DEADLINE;
    settings.pause = Duration::ZERO;
    settings.statement_timeout = DEADLINE;
    settings.lock_timeout = DEADLINE;
    settings
}

/// Settings under which a pass is a single turn.
pub fn one_turn(page_size: u32) -> SweepSettings {
    changed(settings(page_size), |it| it.budget = Duration::ZERO)
}

/// An enabled sweep that is named as its table.
pub fn declared(table: &str, condition: &str) -> DeclaredSweep {
    DeclaredSweep::new(table, table, condition, &[]).enabled(true)
}

pub fn sweeper<S: Sweep + 'static>(
    db: &TestDb,
    sweeps: impl IntoIterator<Item = S>,
    settings: &SweepSettings,
) -> Sweeper {
    let sweeps = sweeps.into_iter().map(|sweep| Arc::new(sweep) as _).collect();
    Sweeper::new(db.pool(), sweeps, settings.clone()).unwrap()
}

pub async fn pass(sweeper: &Sweeper) -> Pass {
    within_deadline("a pass", sweeper.pass()).await.unwrap()
}

pub async fn run_once(sweeper: &Sweeper) -> Pass {
    within_deadline("a run", sweeper.run_once(DEADLINE, |_| {})).await.unwrap()
}

/// The first kind's tally in one pass.
pub async fn tally(sweeper: &Sweeper) -> SweepTally {
    pass(sweeper).await.sweeps.remove(0)
}

/// Passes until the first kind has finished `items`.
pub async fn pass_until_done(sweeper: &Sweeper, items: u64) {
    let mut done = 0;
    pgretire_tests::eventually("the items are done", async || {
        done += tally(sweeper).await.done;
        done >= items
    })
    .await;
}

pub async fn backlog(sweeper: &Sweeper) -> Backlog {
    sweeper.backlogs().await.unwrap().remove(0)
}

pub async fn counted(sweeper: &Sweeper) -> Counted {
    let backlog = backlog(sweeper).await;
    backlog.counted.unwrap_or_else(|| panic!("{:?}", backlog.trouble))
}

/// The one complaint of `validate` about this sweep.
pub async fn refusal(db: &TestDb, sweep: DeclaredSweep) -> String {
    let wrong = sweeper(db, [sweep.clone()], &settings(10)).validate().await.unwrap();
    assert_eq!(wrong.len(), 1, "{sweep:?}: {wrong:?}");
    wrong[0].to_string()
}

/// A handler that notes every batch, and treats an item as its payload says: `fail` fails alone,
/// `poison` fails its batch, `panic` panics and `wait` waits. All succeed once it is mended.
#[derive(Clone, Default)]
pub struct Recorder {
    batches: Arc<Mutex<Vec<Batch>>>,
    mended: watch::Sender<bool>,
}

pub type Batch = (String, Vec<String>);

impl Recorder {
    pub fn queue(&self) -> Queue {
        Queue::new("q", self.clone()).enabled(true).timeout(DEADLINE)
    }

    pub fn mend(&self) {
        self.mended.send_replace(true);
    }

    pub fn batches(&self) -> Vec<Batch> {
        self.batches.lock().unwrap().clone()
    }

    pub fn seen(&self) -> Vec<String> {
        self.batches().into_iter().flat_map(|(_, items)| items).collect()
    }

    pub async fn has_seen(&self, items: usize) {
        pgretire_tests::eventually("the handler has the items", async || self.seen().len() >= items).await;
    }
}

#[async_trait]
impl Handler for Recorder {
    async fn handle(&self, key: &str, items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        self.batches.lock().unwrap().push((key.to_owned(), items.iter().map(|item| item.payload.clone()).collect()));
        let (mended, mut failed) = (*self.mended.borrow(), Vec::new());
        for item in items.iter().filter(|_| !mended) {
            match item.payload.as_str() {
                "fail" => failed.push((item.id, "the store said no".into())),
                "poison" => return Err("the batch was rejected".into()),
                "panic" => panic!("as the item asks"),
                "wait" => drop(self.mended.subscribe().wait_for(|mended| *mended).await),
                _ => {}
            }
        }
        Ok(failed)
    }
}

/// SQL that enqueues these payloads under one key of the recorder's queue.
pub fn enqueue(key: &str, items: &[&str]) -> String {
    items.iter().map(|item| format!("SELECT pgretire.enqueue('q', '{key}', '{item}');")).collect()
}
