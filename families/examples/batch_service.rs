//! A small batch service that runs the engine and the sweeper beside its own work, until Ctrl-C.
//!
//! ```sh
//! DATABASE_URL=postgresql://localhost/scratch cargo run --example batch_service
//! ```

use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use pgretire::{BoxError, Engine, Schema, Settings, SweepSettings, Sweeper};
use pgretire_families::{Answer, BatchConfig, BatchId, Batches, Page, Upload};
use tokio::sync::watch;
use tokio_postgres::NoTls;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a database that may be written to")?;
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).build()?;
    serve(pool, async { drop(tokio::signal::ctrl_c().await) }).await
}

pub(crate) async fn serve(pool: Pool, shutdown: impl Future<Output = ()>) -> Result<(), BoxError> {
    let mut config = BatchConfig::new(30 * 86_400);
    config.schema = "example_batch".to_owned();
    config.retire_archive = true;
    config.retire_templates = true;
    let batches = Batches::new(config)?;
    batches.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));

    Schema::engine().migrate(&pool).await?;
    batches.migrate(&pool).await?;

    let engine = Engine::new(pool.clone(), batches.specs(), Settings::default())?;
    let sweeper = Sweeper::new(pool.clone(), batches.sweeps(), SweepSettings::default())?;
    if let Some(wrong) = engine.validate().await?.pop() {
        return Err(wrong.into());
    }
    // The first upload needs this week's partition.
    engine.create_ahead().await?;

    let (stop, _) = watch::channel(false);
    let stopped = async || drop(stop.subscribe().wait_for(|stop| *stop).await);
    tokio::try_join!(
        async { Ok(engine.run(stopped()).await?) },
        async { Ok(sweeper.run(stopped()).await?) },
        work(&pool, &batches, stopped()),
        async {
            shutdown.await;
            Ok(stop.send_replace(true))
        },
    )?;
    Ok(())
}

/// The service's own work: a batch every second. The one under way is finished before it stops.
async fn work(pool: &Pool, batches: &Batches, stopped: impl Future<Output = ()>) -> Result<(), BoxError> {
    let mut stopped = std::pin::pin!(stopped);
    loop {
        let batch = submit(pool, batches).await?;
        run(pool, batches, batch).await?;
        if tokio::time::timeout(Duration::from_secs(1), &mut stopped).await.is_ok() {
            return Ok(());
        }
    }
}

async fn submit(pool: &Pool, batches: &Batches) -> Result<BatchId, BoxError> {
    let mut client = pool.get().await?;
    let transaction = client.transaction().await?;
    let file = batches.upload(&transaction, Upload::by("ada"), &["first line", "second line"]).await?;
    let batch = batches.create(&transaction, "ada", file.id).await?;
    transaction.commit().await?;
    Ok(batch.id)
}

async fn run(pool: &Pool, batches: &Batches, batch: BatchId) -> Result<(), BoxError> {
    let mut client = pool.get().await?;
    let mut page = Page::first(1_000);
    loop {
        let transaction = client.transaction().await?;
        let pending = batches.pending(&transaction, batch, page).await?;
        let Some(last) = pending.last() else {
            let finished = batches.finish(&transaction, batch).await?;
            transaction.commit().await?;
            tracing::info!(batch = batch.0, finished.succeeded, "a batch has finished");
            return Ok(());
        };
        page.after = last.line;
        let answers: Vec<_> = pending.iter().map(|at| (at.line, Answer::Succeeded(at.body.to_uppercase()))).collect();
        batches.record(&transaction, batch, &answers).await?;
        transaction.commit().await?;
    }
}
