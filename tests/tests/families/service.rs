//! A batch service on a clock that the test moves.

use pgretire::{Bounds, Clock, Engine, Event, Held, Outcome, Schema, Settings};
use pgretire_families::{
    Answer, Batch, BatchConfig, BatchError, BatchId, Batches, FileId, Page, Refusal, Request, Upload,
};
use pgretire_tests::{DEADLINE, Sql, TestDb, changed, eventually};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};
use tokio_postgres::{Client, IsolationLevel, Transaction};

pub const ARCHIVE: &str = "batch_archive";
pub const TEMPLATES: &str = "batch_templates";
pub const DAY: i64 = 86_400;
pub const RETENTION: Duration = Duration::days(30);
pub const LINES: [&str; 3] = ["one", "two", "three"];
pub const ALL: Page = Page::first(100_000);
pub const LEVELS: [IsolationLevel; 3] =
    [IsolationLevel::ReadCommitted, IsolationLevel::RepeatableRead, IsolationLevel::Serializable];

/// The Monday that starts week `n`. The clock starts on the Wednesday of week 0.
pub fn week(n: i64) -> OffsetDateTime {
    datetime!(2030-01-07 0:00 UTC) + Duration::weeks(n)
}

pub fn bounds(n: i64) -> Bounds {
    Bounds::new(week(n), week(n + 1))
}

pub fn start() -> OffsetDateTime {
    week(0) + Duration::days(2)
}

/// The first second in which week `n` is due.
pub fn due(n: i64) -> OffsetDateTime {
    week(n + 1) + RETENTION + Duration::SECOND
}

pub fn literal(instant: OffsetDateTime) -> String {
    format!("to_timestamp({})", instant.unix_timestamp())
}

/// Both flags are off, so that its writers meet no retry cut-off. Engines are made with their own flags.
pub fn config() -> BatchConfig {
    changed(BatchConfig::new(RETENTION.whole_seconds()), |it| (it.clock, it.brake) = (Clock::manual(start()), false))
}

pub struct Service {
    pub db: TestDb,
    pub config: BatchConfig,
    pub batches: Batches,
}

impl Service {
    pub async fn new() -> Self {
        Self::on(TestDb::new().await, config()).await
    }

    pub async fn on(db: TestDb, config: BatchConfig) -> Self {
        let batches = Batches::new(config.clone()).unwrap();
        Schema::engine().migrate(&db.pool()).await.unwrap();
        batches.migrate(&db.pool()).await.unwrap();
        let service = Self { db, config, batches };
        service.go_to(start()).await;
        service
    }

    /// Deploys other settings to the database and to the engines made from now on.
    pub async fn configure(&mut self, change: impl FnOnce(&mut BatchConfig)) {
        change(&mut self.config);
        self.batches = Batches::new(self.config.clone()).unwrap();
        self.batches.migrate(&self.db.pool()).await.unwrap();
    }

    /// An engine for both families, with the flag on for the named ones.
    pub fn engine(&self, retiring: &[&str]) -> Engine {
        let (retire_archive, retire_templates) = (retiring.contains(&ARCHIVE), retiring.contains(&TEMPLATES));
        let batches = Batches::new(changed(self.config.clone(), |it| {
            it.retire_archive = retire_archive;
            it.retire_templates = retire_templates;
        }))
        .unwrap();
        let clock = self.config.clock.clone();
        let mut settings = Settings::default();
        settings.clock = clock;
        settings.max_backoff = std::time::Duration::ZERO;
        Engine::new(self.db.pool(), batches.specs(), settings).unwrap()
    }

    pub fn set_clock(&self, instant: OffsetDateTime) {
        self.config.clock.advance(instant - self.config.clock.now().unwrap());
    }

    /// Moves the clock, and creates the weeks ahead.
    pub async fn go_to(&self, instant: OffsetDateTime) {
        self.set_clock(instant);
        self.retire(&[]).await;
    }

    /// Retires all that is due in the named families, and returns what was left.
    pub async fn retire(&self, families: &[&str]) -> Vec<Event> {
        let summary = self.engine(families).run_once(DEADLINE, |_| {}).await.unwrap();
        assert!(summary.is_complete(), "{summary:?}");
        summary.remaining
    }

    /// Steps until week 0 of a family is fenced and detached, and stops before its drop.
    pub async fn detach_first_week(&self, family: &str) {
        self.go_to(due(0)).await;
        let engine = self.engine(&[family]);
        let detached = |event: &Event| event.outcome == Outcome::Detached;
        eventually("the detach", async || engine.step().await.unwrap().events.iter().any(detached)).await;
        assert_eq!(self.state(family, 0).await, "retiring");
    }

    pub async fn restore_first_week(&self, family: &str) {
        let engine = self.engine(&[family]);
        let placed = engine.restore(family, bounds(0), "needed after all", DEADLINE).await.unwrap();
        engine.release(placed.hold.id).await.unwrap();
        assert_eq!(self.state(family, 0).await, "active");
    }

    pub async fn state(&self, family: &str, n: i64) -> String {
        self.db.value(&format!("SELECT state {}", bucket_row(family, n))).await
    }

    pub async fn count(&self, rows: &str) -> i64 {
        self.db.value(&format!("SELECT count(*) FROM batch.{rows}")).await
    }

    /// Runs calls in a transaction, and commits it whatever they return.
    pub async fn attempt<T>(
        &self,
        calls: impl AsyncFnOnce(&Batches, &Transaction<'_>) -> Result<T, BatchError>,
    ) -> Result<T, BatchError> {
        let mut client = self.db.pool().get().await.unwrap();
        let transaction = begin(&mut client, IsolationLevel::ReadCommitted).await;
        let outcome = calls(&self.batches, &transaction).await;
        if !matches!(outcome, Err(BatchError::Failed(_))) {
            transaction.run("SELECT 'the transaction is still usable'").await;
        }
        transaction.commit().await.unwrap();
        outcome
    }

    pub async fn ok<T>(&self, calls: impl AsyncFnOnce(&Batches, &Transaction<'_>) -> Result<T, BatchError>) -> T {
        self.attempt(calls).await.unwrap()
    }

    /// Also asserts that no row was written.
    pub async fn refused<T: std::fmt::Debug>(
        &self,
        calls: impl AsyncFnOnce(&Batches, &Transaction<'_>) -> Result<T, BatchError>,
    ) -> Refusal {
        let before = self.row_versions(&TABLES).await;
        let error = self.attempt(calls).await.unwrap_err();
        assert_eq!(self.row_versions(&TABLES).await, before);
        error.refusal().unwrap_or_else(|| panic!("no refusal: {error}"))
    }

    /// Changes with every write to the tables, even one that stores the same values.
    pub async fn row_versions(&self, tables: &[&str]) -> Vec<String> {
        let schema = pgretire::Ident::new(&self.config.schema);
        let each = tables.iter().map(|table| format!("SELECT concat(xmin, t) FROM {schema}.{table} t"));
        self.db.column(&format!("{} ORDER BY 1", each.collect::<Vec<_>>().join(" UNION ALL "))).await
    }

    pub async fn upload(&self) -> FileId {
        self.ok(async |b, tx| b.upload(tx, Upload::by("ada"), &LINES).await).await.id
    }

    pub async fn create(&self, file: FileId) -> BatchId {
        self.ok(async |b, tx| b.create(tx, "ada", file).await).await.id
    }

    /// Answers what is pending, and finishes.
    pub async fn finish(&self, batch: BatchId) -> BatchId {
        self.ok(async |b, tx| {
            let pending = b.pending(tx, batch, ALL).await?;
            let answers: Vec<_> = pending.iter().map(|line| (line.line, answer(&line.body))).collect();
            b.record(tx, batch, &answers).await?;
            b.finish(tx, batch).await
        })
        .await
        .id
    }

    pub async fn archive(&self, batch: BatchId) -> Batch {
        self.ok(async |b, tx| b.archive(tx, batch).await).await
    }

    pub async fn running(&self) -> BatchId {
        self.create(self.upload().await).await
    }

    pub async fn finished(&self) -> BatchId {
        self.finish(self.running().await).await
    }

    pub async fn archived(&self) -> BatchId {
        self.archive(self.finished().await).await.id
    }

    pub async fn batch(&self, batch: BatchId) -> Batch {
        self.ok(async |b, tx| b.batch(tx, batch).await).await
    }

    pub async fn results(&self, batch: BatchId) -> Result<Vec<Request>, Refusal> {
        self.attempt(async |b, tx| b.results(tx, batch, ALL).await).await.map_err(|error| error.refusal().unwrap())
    }
}

const TABLES: [&str; 6] =
    ["files", "request_templates", "batches", "requests", "batch_requests_archive", "owner_counts"];

pub fn bucket_row(family: &str, n: i64) -> String {
    format!("FROM pgretire.buckets WHERE family = '{family}' AND lower_bound = {}", literal(week(n)))
}

/// Begins a transaction and takes its snapshot.
pub async fn begin(client: &mut Client, level: IsolationLevel) -> Transaction<'_> {
    let transaction = client.build_transaction().isolation_level(level).start().await.unwrap();
    transaction.run("SELECT 1").await;
    transaction
}

pub fn answer(body: &str) -> Answer {
    if body == "two" { Answer::Failed("no".to_owned()) } else { Answer::Succeeded(body.to_uppercase()) }
}

/// The results of a batch over [`LINES`], in which these lines have no answer.
pub fn results_without(unanswered: &[i32]) -> Result<Vec<Request>, Refusal> {
    let request = |(line, body)| Request { line, answer: (!unanswered.contains(&line)).then(|| answer(body)) };
    Ok((1..).zip(LINES).map(request).collect())
}

/// The words of the guard that holds week `n` of a family.
pub fn guard_words(events: &[Event], family: &str, n: i64) -> String {
    let of_week =
        |event: &&Event| event.family == family && event.bucket.as_ref().is_some_and(|b| b.bounds == bounds(n));
    match events.iter().find(of_week).map(|event| &event.outcome) {
        Some(Outcome::Held(Held::Guard(words))) => words.clone(),
        _ => panic!("no guard holds week {n} of {family}: {events:?}"),
    }
}

/// A writer that lost a race is refused at READ COMMITTED. Above that it is asked to try again.
pub fn assert_lost<T: std::fmt::Debug>(outcome: Result<T, BatchError>, level: IsolationLevel, refusal: Refusal) {
    match (outcome, level) {
        (Err(error), IsolationLevel::ReadCommitted) => assert_eq!(error.refusal(), Some(refusal), "{error}"),
        (Err(BatchError::Failed(error)), _) => assert_eq!(error.code().unwrap().code(), "40001", "{error}"),
        (other, _) => panic!("at {level:?}: {other:?}"),
    }
}
