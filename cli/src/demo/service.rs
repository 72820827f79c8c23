//! The demo's batch service: the real engine, sweeper and families, on a clock of its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use deadpool_postgres::{Manager, Object, Pool};
use pgretire::{Bounds, Clock, Engine, Schema, Settings, Status, SweepSettings, Sweeper};
use pgretire_export::{Import, Imported, Store};
use pgretire_families::{Answer, BatchConfig, BatchError, BatchId, Batches, Page, Upload};
use time::OffsetDateTime;
use time::macros::datetime;
use tokio_postgres::NoTls;

pub(super) const LINES: i32 = 500;
pub(super) const RETENTION_DAYS: i64 = 14;
const TIMEOUT: Duration = Duration::from_secs(60);

/// The Wednesday of a week, counted from 1. Everything happens on those days.
pub(super) fn wednesday(week: usize) -> OffsetDateTime {
    datetime!(2030-01-02 12:00 UTC) + time::Duration::weeks(week as i64)
}

pub(super) struct Service {
    pool: Pool,
    clock: Clock,
    batches: Batches,
    engine: Engine,
    sweeper: Sweeper,
    store: Store,
}

impl Service {
    pub async fn start(url: &str, store: Store) -> Result<Self> {
        let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(8).build()?;
        let clock = Clock::manual(wednesday(1));
        let mut config = BatchConfig::new(RETENTION_DAYS * 86_400);
        config.retire_archive = true;
        config.retire_templates = true;
        config.archive_after = Duration::ZERO;
        config.clock = clock.clone();
        let batches = Batches::new(config)?;
        Schema::engine().migrate(&pool).await?;
        batches.migrate(&pool).await?;

        let mut settings = Settings::default();
        settings.clock = clock.clone();
        let specs = batches.specs().into_iter().map(|spec| spec.export(store.clone()));
        let engine = Engine::new(pool.clone(), specs.collect(), settings)?;
        let mut settings = SweepSettings::default();
        settings.clock = clock.clone();
        let sweeper = Sweeper::new(pool.clone(), batches.sweeps(), settings)?;
        engine.create_ahead().await?;
        Ok(Self { pool, clock, batches, engine, sweeper, store })
    }

    pub fn pass_a_week(&self) {
        self.clock.advance(time::Duration::WEEK);
    }

    pub async fn status(&self) -> Result<Status> {
        Ok(self.engine.status().await?)
    }

    /// Archives what has finished and retires what is due.
    pub async fn maintain(&self) -> Result<Status> {
        let pass = self.sweeper.run_once(TIMEOUT, |_| {}).await?;
        ensure!(pass.succeeded(), "the sweeps did not finish: {:?}", pass.sweeps);
        let summary = self.engine.run_once(TIMEOUT, |_| {}).await?;
        ensure!(summary.is_complete(), "the engine did not finish: {:?}", summary.remaining);
        self.status().await
    }

    /// Uploads a file and starts a batch over it.
    pub async fn submit(&self) -> Result<BatchId, BatchError> {
        let lines: Vec<_> = (1..=LINES).map(|n| format!("question {n}")).collect();
        let mut client = self.client().await?;
        let transaction = client.transaction().await?;
        let file = self.batches.upload(&transaction, Upload::by("demo"), &lines).await?;
        let batch = self.batches.create(&transaction, "demo", file.id).await?;
        transaction.commit().await?;
        Ok(batch.id)
    }

    /// Answers a batch's requests from its input, which must still be there, and finishes it.
    pub async fn complete(&self, batch: BatchId) -> Result<(), BatchError> {
        let mut client = self.client().await?;
        let transaction = client.transaction().await?;
        let pending = self.batches.pending(&transaction, batch, Page::first(LINES)).await?;
        let answers = pending.iter().map(|line| (line.line, Answer::Succeeded(format!("answer to {}", line.body))));
        self.batches.record(&transaction, batch, &answers.collect::<Vec<_>>()).await?;
        self.batches.finish(&transaction, batch).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn read(&self, batch: BatchId) -> Result<(), BatchError> {
        let mut client = self.client().await?;
        let transaction = client.transaction().await?;
        self.batches.results(&transaction, batch, Page::first(LINES)).await.map(drop)
    }

    pub async fn retry(&self, batch: BatchId) -> Result<(), BatchError> {
        let mut client = self.client().await?;
        let transaction = client.transaction().await?;
        self.batches.retry(&transaction, batch).await?;
        Ok(transaction.commit().await?)
    }

    /// Loads all that the family has exported into a new table.
    pub async fn import(&self, family: &str) -> Result<Imported> {
        let (mut client, import) = (self.client().await?, Import::new(family, Bounds::ALL, "old_results"));
        Ok(self.store.import(&mut client, &import, |_, _| {}).await?)
    }

    async fn client(&self) -> Result<Object, pgretire::Error> {
        Ok(self.pool.get().await?)
    }
}
