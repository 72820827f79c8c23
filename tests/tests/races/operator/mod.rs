//! An operator who merges, splits, renames, moves and detaches partitions, changes the settings, dumps and
//! restores the database, and moves the clock both ways.
//!
//! The model knows only rows: which are held, which are promised, and which the operator has taken away.

mod acts;
mod history;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use pgretire::{
    BoxError, Bucket, Clock, Engine, FamilySpec, Guard, Interval, Outcome, Period, Schema, Settings, Verdict,
    async_trait,
};
use pgretire_tests::{DEADLINE, Sql, TestDb, changed};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};
use tokio::sync::oneshot;
use tokio_postgres::Client;

pub use self::history::histories;
use self::history::{Act, Op};
use crate::model::Tally;
use crate::runner::Player;

const START: OffsetDateTime = datetime!(2030-01-07 0:00 UTC);

/// A row's instant, with the key read in `zone`. No history reaches summer time.
fn instant_of(row: i32, zone: &str) -> OffsetDateTime {
    let offset = match zone {
        "Asia/Tokyo" => 9,
        "America/Los_Angeles" => -8,
        _ => 0,
    };
    START + Duration::days((row / 2).into()) + Duration::hours(i64::from(row % 2) * 23 - offset) + Duration::minutes(30)
}

#[derive(Clone, Debug)]
struct Table {
    oid: u32,
    name: String,
    attached: bool,
    lower: String,
    upper: String,
    ids: Vec<i32>,
}

async fn tables(db: &TestDb) -> Vec<Table> {
    let query =
        "SELECT oid, name, attached, concat(lower), concat(upper), harness.ids(name) FROM harness.tables ORDER BY 6";
    let rows = db.pool().get().await.unwrap().query(query, &[]).await.unwrap();
    let table = |row: &tokio_postgres::Row| Table {
        oid: row.get(0),
        name: row.get(1),
        attached: row.get(2),
        lower: row.get(3),
        upper: row.get(4),
        ids: row.get(5),
    };
    rows.iter().map(table).collect()
}

/// A guard that stops once: it tells that it was reached, and waits to be let go.
#[derive(Clone, Default)]
struct Pause(Arc<Mutex<Option<Signals>>>);
type Signals = (oneshot::Sender<()>, oneshot::Receiver<()>);

#[async_trait]
impl Guard for Pause {
    async fn check(&self, _: &Client, _: &Bucket) -> Result<Verdict, BoxError> {
        let signals = self.0.lock().unwrap().take();
        if let Some((reached, resume)) = signals {
            let _ = (reached.send(()), resume.await);
        }
        Ok(Verdict::Clear)
    }
}

pub struct Estate(TestDb);

impl Estate {
    pub async fn new() -> Self {
        let db = TestDb::new().await;
        Schema::engine().migrate(&db.pool()).await.unwrap();
        db.run(include_str!("harness.sql")).await;
        Self(db)
    }
}

impl Player for Estate {
    type Op = Op;

    async fn play(&mut self, history: &[Op], tally: &mut Tally) -> Result<()> {
        self.0.run("CALL harness.reset()").await;
        let mut game = Game::new(&self.0).await;
        for (op, number) in history.iter().zip(1..) {
            game.play(&mut self.0, op, tally).await.with_context(|| format!("at operation {number}"))?;
        }
        game.finish(&mut self.0, tally).await.context("at the end")
    }

    async fn vacuum(&self) {
        self.0.superuser().await.run("VACUUM").await;
    }
}

struct Game {
    clock: Clock,
    zone: &'static str,
    retention: u32,
    grace: bool,
    pause: Pause,
    engine: Arc<Engine>,
    operator: Engine,
    serial: u32,
    /// As of the last look, oldest row first.
    tables: Vec<Table>,
    closed: BTreeSet<i32>,
    /// Each with its row, unless that had gone, and the zone of the time.
    holds: Vec<(i64, Option<i32>, &'static str)>,
    promises: Vec<(i32, OffsetDateTime)>,
    /// Rows in tables that are the operator's.
    taken: BTreeSet<i32>,
    /// Those of them that it means to attach again, and how.
    aside: Vec<(Vec<i32>, String)>,
    impostors: BTreeSet<String>,
    /// Tables that the operator dropped.
    removed: BTreeSet<u32>,
    reshaped: BTreeSet<i32>,
}

fn engine(db: &TestDb, clock: &Clock, pause: &Pause, (zone, retention, grace): (&str, u32, bool)) -> Engine {
    let spec = FamilySpec::new("t", "public.t", Interval::Day, Period::days(retention).unwrap());
    let spec = spec.premake(0).time_zone(zone).guard(pause.clone()).retire(true).brake(true);
    let spec = if grace { spec.grace("2 days".parse().unwrap()) } else { spec };
    let settings =
        changed(Settings::default(), |it| (it.clock, it.max_backoff) = (clock.clone(), std::time::Duration::ZERO));
    Engine::new(db.pool(), vec![spec], settings).unwrap()
}

impl Game {
    async fn new(db: &TestDb) -> Self {
        let (clock, pause, settings @ (zone, retention, grace)) =
            (Clock::manual(START + Duration::DAY), Pause::default(), ("UTC", 1, false));
        Self {
            engine: Arc::new(engine(db, &clock, &pause, settings)),
            operator: engine(db, &clock, &Pause::default(), settings),
            tables: tables(db).await,
            clock,
            zone,
            retention,
            grace,
            pause,
            serial: 0,
            closed: BTreeSet::new(),
            holds: Vec::new(),
            promises: Vec::new(),
            taken: BTreeSet::new(),
            aside: Vec::new(),
            impostors: BTreeSet::new(),
            removed: BTreeSet::new(),
            reshaped: BTreeSet::new(),
        }
    }

    fn now(&self) -> OffsetDateTime {
        self.clock.now().unwrap()
    }

    fn restart(&mut self, db: &TestDb) {
        let settings = (self.zone, self.retention, self.grace);
        self.engine = Arc::new(engine(db, &self.clock, &self.pause, settings));
        self.operator = engine(db, &self.clock, &Pause::default(), settings);
    }

    async fn play(&mut self, db: &mut TestDb, op: &Op, tally: &mut Tally) -> Result<()> {
        match *op {
            Op::Step => drop(self.engine.step().await?),
            Op::Run => {
                let summary = self.engine.run_once(DEADLINE, |_| {}).await?;
                let braked =
                    summary.remaining.iter().any(|it| matches!(it.outcome, Outcome::Held(pgretire::Held::Brake(_))));
                tally.add_if(braked, "the brake stops a run");
            }
            Op::StepAround(ref act) => self.step_around(db, act, tally).await?,
            Op::Act(ref act) => self.act(db, act).await?,
            Op::Deploy { zone, retention, grace } => {
                // Giving up a grace takes a `shorten`, which would take the promises too.
                (self.zone, self.retention, self.grace) = (zone, retention, grace || self.grace);
                self.restart(db);
            }
            Op::MoveClock { hours } => self.clock.advance(Duration::hours(hours)),
            Op::Approve => drop(self.operator.approve("t").await?),
            Op::DumpAndRestore { without } => {
                let fenced = db.value("SELECT count(*) > 0 FROM pgretire.buckets WHERE state = 'retiring'").await;
                tally.add_if(fenced, "a database is restored in the middle of a retirement");
                let left_out = self.tables.iter().filter(|it| !it.ids.is_empty()).nth(without.unwrap_or(usize::MAX));
                let copy = TestDb::new().await;
                copy.load_dump_of(db, &left_out.map_or(Vec::new(), |it| vec!["--exclude-table", &it.name])).await;
                *db = copy;
                self.tables = tables(db).await;
                self.removed.clear();
                self.restart(db);
            }
        }
        self.look(db, tally).await
    }

    async fn step_around(&mut self, db: &TestDb, act: &Act, tally: &mut Tally) -> Result<()> {
        let ((reach, reached), (resume, resumed)) = (oneshot::channel(), oneshot::channel::<()>());
        *self.pause.0.lock().unwrap() = Some((reach, resumed));
        let (engine, pause) = (self.engine.clone(), self.pause.clone());
        let step = async {
            let stepped = engine.step().await;
            pause.0.lock().unwrap().take();
            stepped
        };
        let meanwhile = async {
            let _resume = resume;
            if reached.await.is_err() {
                return Ok(());
            }
            tally.add("the operator works inside a step");
            self.act(db, act).await
        };
        let (stepped, acted) = tokio::join!(step, meanwhile);
        stepped.map(drop).map_err(Into::into).and(acted)
    }

    /// Checks each table that has gone since the last look, and the registry's record of it.
    async fn look(&mut self, db: &TestDb, tally: &mut Tally) -> Result<()> {
        let before = std::mem::replace(&mut self.tables, tables(db).await);
        let is_gone = |it: &&Table| self.tables.iter().all(|now| now.oid != it.oid) && !self.removed.contains(&it.oid);
        let dropped: Vec<_> = before.iter().filter(is_gone).collect();
        for Table { name, ids, .. } in &dropped {
            tally.add("a partition is dropped");
            ensure!(
                !ids.is_empty() || !self.impostors.contains(name),
                "{name} only had the name of a bucket, and was dropped"
            );
            for row in ids {
                ensure!(!self.taken.contains(row), "row {row} was the operator's, and {name} was dropped");
                ensure!(
                    self.holds.iter().all(|hold| hold.1 != Some(*row)),
                    "row {row} is held, and {name} was dropped"
                );
                let due = instant_of(*row, self.zone) + Duration::days(self.retention.into());
                let until =
                    self.promises.iter().filter(|it| it.0 == *row).map(|it| it.1).fold(due, OffsetDateTime::max);
                ensure!(until <= self.now(), "row {row} has to stay until {until}, and {name} was dropped");
            }
        }
        let later_has_gone = |row: i32| dropped.iter().any(|it| it.ids.iter().any(|&id| id > row));
        let outlives =
            |&(row, until): &(i32, _)| self.reshaped.contains(&row) && self.now() < until && later_has_gone(row);
        tally.add_if(self.promises.iter().any(outlives), "a promise outlives its table");
        let follows = self.holds.iter().any(|&(_, row, zone)| zone != self.zone && row.is_some_and(later_has_gone));
        tally.add_if(follows, "a hold follows a change of zone");

        let records = "SELECT id, fate FROM pgretire.buckets WHERE state = 'retired'";
        let mut recorded = 0;
        for record in
            db.pool().get().await?.query(records, &[]).await?.iter().filter(|it| self.closed.insert(it.get(0)))
        {
            match record.get(1) {
                "missing" => tally.add("a bucket is closed as missing"),
                "taken_away" => tally.add("a bucket is closed as taken_away"),
                "replaced" => tally.add("a bucket is closed as replaced"),
                _ => recorded += 1,
            }
        }
        ensure!(recorded == dropped.len(), "{recorded} buckets are recorded as dropped, and these were: {dropped:?}");
        Ok(())
    }

    /// Once nothing keeps them, all rows that the operator has not taken go.
    async fn finish(&mut self, db: &mut TestDb, tally: &mut Tally) -> Result<()> {
        self.play(db, &Op::Run, tally).await?;
        while !self.holds.is_empty() {
            self.play(db, &Op::Act(Act::Release), tally).await?;
        }
        let latest =
            self.promises.iter().map(|it| it.1).fold(self.now().max(START + Duration::days(16)), OffsetDateTime::max);
        self.clock.advance(latest - self.now());
        for _ in 0..3 {
            for op in [Op::MoveClock { hours: 49 }, Op::Approve, Op::Run] {
                self.play(db, &op, tally).await?;
            }
        }
        let left: Vec<_> = self.tables.iter().filter(|it| it.attached && !it.ids.is_empty()).collect();
        ensure!(left.is_empty(), "nothing keeps {left:?}");
        let sealed = "SELECT conrelid::regclass::text FROM pg_constraint WHERE conname = 'pgretire_bucket_retiring' AND NOT convalidated
                      AND conrelid IN (SELECT oid FROM harness.tables WHERE attached)";
        let sealed: Vec<String> = db.column(sealed).await;
        ensure!(sealed.is_empty(), "{sealed:?} are still sealed");
        Ok(())
    }
}
