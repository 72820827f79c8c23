//! A table of weekly partitions, and engines for it.

use std::time::Duration;

use pgretire::{Bounds, Clock, Engine, FamilySpec, Held, Interval, Outcome, Period, Schema, Settings, Tick};
use pgretire_tests::{TestDb, changed};
use time::OffsetDateTime;
use time::macros::datetime;

/// A Monday. With a retention of 14 days, week `n` is due at `week(n + 3)`.
const START: OffsetDateTime = datetime!(2026-01-05 0:00 UTC);

pub fn week(number: i64) -> OffsetDateTime {
    START + time::Duration::weeks(number)
}

pub fn bounds(number: i64) -> Bounds {
    Bounds::new(week(number), week(number + 1))
}

pub fn spec() -> FamilySpec {
    keeping(14)
}

pub fn keeping(days: u32) -> FamilySpec {
    FamilySpec::new("events", "public.events", Interval::Week, Period::days(days).unwrap())
        .premake(2)
        .retire(true)
        .brake(false)
}

pub struct Fixture {
    pub db: TestDb,
    pub clock: Clock,
}

impl Fixture {
    /// The table `events`, whose partitions `w0` to `w7` hold one finished row each, at the start of week 2.
    pub async fn new() -> Self {
        let fixture = Self { db: TestDb::new().await, clock: Clock::manual(week(2)) };
        fixture.table("events", "w").await;
        Schema::engine().migrate(&fixture.db.pool()).await.unwrap();
        fixture
    }

    pub async fn table(&self, name: &str, prefix: &str) {
        let mut sql =
            format!("CREATE TABLE {name} (id int, at timestamptz NOT NULL, state text) PARTITION BY RANGE (at);");
        for number in 0..8 {
            let Bounds { lower, upper } = bounds(number);
            sql += &format!(
                "CREATE TABLE {prefix}{number} PARTITION OF {name} FOR VALUES FROM ('{lower}') TO ('{upper}');"
            );
            sql += &format!("INSERT INTO {name} VALUES ({number}, '{lower}', 'done');");
        }
        self.db.run(&sql).await;
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::default();
        settings.clock = self.clock.clone();
        settings.max_backoff = Duration::ZERO;
        settings.patience = Duration::from_secs(60);
        settings
    }

    pub fn engine(&self, spec: FamilySpec) -> Engine {
        Engine::new(self.db.pool(), vec![spec], self.settings()).unwrap()
    }

    /// An engine that soon gives up waiting.
    pub fn impatient_engine(&self, spec: FamilySpec) -> Engine {
        Engine::new(self.db.pool(), vec![spec], changed(self.settings(), |it| it.patience = Duration::from_millis(20)))
            .unwrap()
    }

    pub fn go_to(&self, instant: OffsetDateTime) {
        self.clock.advance(instant - self.clock.now().unwrap());
    }

    /// The ids of the rows that the application can see.
    pub async fn visible(&self) -> Vec<i32> {
        self.db.column("SELECT id FROM events ORDER BY id").await
    }

    pub async fn exists(&self, table: &str) -> bool {
        self.db.value(&format!("SELECT to_regclass('{table}') IS NOT NULL")).await
    }

    pub async fn state(&self, number: i64) -> String {
        self.db.value(&format!("SELECT pgretire.try_admit('events', '{}')", bounds(number).lower)).await
    }
}

pub fn outcomes(tick: &Tick) -> Vec<Outcome> {
    tick.events.iter().map(|event| event.outcome.clone()).filter(|outcome| *outcome != Outcome::Created).collect()
}

pub fn retired(tick: &Tick) -> Vec<&str> {
    tick.retired().map(|bucket| bucket.table.name.as_str()).collect()
}

/// The words of the tick's only holding guard.
pub fn guard_words(tick: &Tick) -> String {
    match &outcomes(tick)[..] {
        [Outcome::Held(Held::Guard(words))] => words.clone(),
        other => panic!("not held by a guard: {other:?}"),
    }
}

/// Retires all that is due, and returns how many buckets went.
pub async fn drain(engine: &Engine) -> usize {
    let summary = engine.run_once(pgretire_tests::DEADLINE, |_| {}).await.unwrap();
    assert!(summary.is_complete(), "{summary:?}");
    summary.retired
}
