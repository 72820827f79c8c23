//! The daily table `t`, engines for it on a clock that the tests move, and what a test asks of both.

use std::ops::Deref;
use std::time::Duration;

use pgretire::{Bounds, Clock, Engine, Event, FamilySpec, Interval, Schema, Settings, SqlGuard, Unfinished};
use pgretire_tests::{DEADLINE, Deployment, RECENT, Sql, TestDb, changed, describe, within_deadline};
use time::OffsetDateTime;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

pub const SEAL: &str = "pgretire_bucket_retiring";
pub const ADD_DEFAULT: &str = "CREATE TABLE rest PARTITION OF t DEFAULT";
/// Makes [`jobs_guard`] keep day -40.
pub const ADD_JOB: &str = "INSERT INTO jobs VALUES (day(-40))";

/// The family of [`pgretire_tests::DAILY`].
pub fn family() -> FamilySpec {
    FamilySpec::new("t", "public.t", Interval::Day, "30 days".parse().unwrap()).retire(true)
}

/// With a grace that [`Site::end_grace`] ends.
pub fn with_grace(spec: FamilySpec) -> FamilySpec {
    spec.grace("1 day".parse().unwrap())
}

pub fn unfinished() -> Unfinished {
    Unfinished::new("state <> 'done'")
}

pub fn jobs_guard() -> SqlGuard {
    SqlGuard::new("SELECT EXISTS (SELECT 1 FROM public.jobs WHERE at >= $1 AND at < $2)")
}

pub struct Site {
    deployment: Deployment,
    pub clock: Clock,
}

impl Site {
    /// `t` with these due days and the recent ones, and the empty table `jobs`. A day has one row, whose id is the day.
    pub async fn new(due: impl IntoIterator<Item = i32>) -> Self {
        Self::on(TestDb::new().await, due).await
    }

    pub async fn on(db: TestDb, due: impl IntoIterator<Item = i32>) -> Self {
        let site = Self::empty(db).await;
        site.daily_table("t", due.into_iter().chain(RECENT)).await;
        site.run("ALTER TABLE t ADD PRIMARY KEY (id, at); CREATE TABLE jobs (at timestamptz)").await;
        Schema::engine().migrate(&site.pool()).await.unwrap();
        site
    }

    pub async fn empty(db: TestDb) -> Self {
        Self { deployment: Deployment::on(db).await, clock: Clock::manual(OffsetDateTime::now_utc()) }
    }

    /// Adds day -40 as a table that is itself partitioned by hash.
    pub async fn add_hashed_day(&self) {
        self.run(
            "CREATE TABLE t_m40 PARTITION OF t FOR VALUES FROM (day(-40)) TO (day(-39)) PARTITION BY HASH (id);
             CREATE TABLE even PARTITION OF t_m40 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE odd PARTITION OF t_m40 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             INSERT INTO t VALUES (-40, day(-39.5), 'done')",
        )
        .await;
    }

    /// Runs PL/pgSQL before each `ALTER TABLE` and `DROP TABLE` whose text matches `pattern`.
    pub async fn before_ddl(&self, name: &str, pattern: &str, body: &str) {
        let trigger = format!(
            "CREATE FUNCTION {name}() RETURNS event_trigger LANGUAGE plpgsql AS
                 $$ BEGIN IF current_query() ~ '{pattern}' THEN {body}; END IF; END $$;
             CREATE EVENT TRIGGER {name} ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'DROP TABLE')
                 EXECUTE FUNCTION {name}()"
        );
        self.superuser().await.run(&trigger).await;
    }

    pub fn settings(&self) -> Settings {
        changed(Settings::default(), |it| {
            (it.clock, it.max_backoff, it.patience) = (self.clock.clone(), Duration::ZERO, Duration::from_secs(60));
        })
    }

    pub fn engine(&self, spec: FamilySpec) -> Engine {
        Engine::new(self.pool(), vec![spec], self.settings()).unwrap()
    }

    /// An engine that soon gives up waiting.
    pub fn impatient_engine(&self, spec: FamilySpec) -> Engine {
        let settings = changed(self.settings(), |it| it.patience = Duration::from_millis(20));
        Engine::new(self.pool(), vec![spec], settings).unwrap()
    }

    pub fn end_grace(&self) {
        self.clock.advance(time::Duration::days(2));
    }

    pub async fn bounds(&self, day: i32) -> Bounds {
        let lower: OffsetDateTime = self.value(&format!("SELECT day({day})")).await;
        Bounds::new(lower, lower + time::Duration::DAY)
    }

    /// The ids of the expired rows that the application can see.
    pub async fn visible(&self) -> Vec<i32> {
        self.column("SELECT id::int FROM t WHERE at < day(-30) ORDER BY id").await
    }

    /// The tables that carry a seal.
    pub async fn sealed(&self) -> Vec<String> {
        self.column(&format!("SELECT conrelid::regclass::text FROM pg_constraint WHERE conname = '{SEAL}' ORDER BY 1"))
            .await
    }

    /// Fails unless the day is in `t` and open to all writers, and nothing is left of any fence.
    pub async fn assert_open(&self, day: i32) {
        assert_eq!((self.fences().await, self.sealed().await), (0, vec![]), "fences and seals");
        let writer = self.begin(&format!("SELECT pgretire.admit('t', day({day}))")).await;
        assert_eq!(write(&writer, &format!("UPDATE t SET state = state WHERE id = {day}")).await, Some(1));
        writer.run("ROLLBACK").await;
    }
}

impl Deref for Site {
    type Target = Deployment;

    fn deref(&self) -> &Deployment {
        &self.deployment
    }
}

/// How many rows the statement wrote, or `None` if the seal refused it.
pub async fn write(client: &Client, sql: &str) -> Option<u64> {
    let refusal = match client.execute(sql, &[]).await {
        Ok(rows) => return Some(rows),
        Err(error) => error,
    };
    let cause = refusal.as_db_error().map(|error| (error.code(), error.constraint()));
    assert_eq!(cause, Some((&SqlState::CHECK_VIOLATION, Some(SEAL))), "{sql}: {}", describe(&refusal));
    None
}

/// What an engine reported, without the partitions that it created.
#[derive(Debug)]
pub struct Report(pub Vec<Event>);

impl Report {
    pub fn of(events: Vec<Event>) -> Self {
        Self(events.into_iter().filter(|event| name(event) != "created").collect())
    }

    /// The outcomes by their names in JSON: `fenced`, or `held by guard`.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(name).collect()
    }

    pub fn count(&self, outcome: &str) -> usize {
        self.0.iter().filter(|event| name(event) == outcome).count()
    }

    pub fn has(&self, outcome: &str) -> bool {
        self.count(outcome) > 0
    }

    /// Fails unless one event holds all these words, in its name or its text.
    #[track_caller]
    pub fn says(&self, words: &[&str]) -> &Self {
        let lines: Vec<_> = self.0.iter().map(|event| format!("{}: {event}", name(event))).collect();
        assert!(lines.iter().any(|line| words.iter().all(|word| line.contains(word))), "no {words:?} in {lines:#?}");
        self
    }
}

fn name(event: &Event) -> String {
    let json = serde_json::to_value(&event.outcome).unwrap();
    let outcome = json["outcome"].as_str().unwrap();
    json["detail"]["by"].as_str().map_or(outcome.to_owned(), |reason| format!("{outcome} by {reason}"))
}

pub async fn step(engine: &Engine) -> Report {
    Report::of(within_deadline("a step", engine.step()).await.unwrap().events)
}

pub async fn tick(engine: &Engine) -> Report {
    Report::of(within_deadline("a tick", engine.tick()).await.unwrap().events)
}

/// Takes one step after another, up to the one that reports `outcome`.
pub async fn step_until(engine: &Engine, outcome: &str) {
    let mut taken = Vec::new();
    while !taken.iter().any(|name| name == outcome) {
        assert!(taken.len() < 10, "never {outcome}: {taken:?}");
        let names = step(engine).await.names();
        assert!(!names.is_empty(), "never {outcome}: {taken:?}");
        taken.extend(names);
    }
}

/// Does all that can be done, as `run --once` does.
pub async fn drain(engine: &Engine) -> Report {
    let mut events = Vec::new();
    within_deadline("a run", engine.run_once(DEADLINE, |event| events.push(event.clone()))).await.unwrap();
    Report::of(events)
}
