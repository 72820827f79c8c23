//! A small batch service: a client, four workers, the engine and the sweeper, until Ctrl-C.
//! Any number of copies may run, and any of them may be killed at any moment.
//!
//! ```sh
//! DATABASE_URL=postgresql://localhost/scratch cargo run --example batch_service
//! ```

use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use futures_util::future::try_join_all;
use pgretire::{BoxError, Engine, Schema, Settings, SweepSettings, Sweeper};
use pgretire_families::{Answer, BatchConfig, BatchError, Batches, Leased, Page, Upload};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_postgres::{NoTls, Transaction};

const OWNERS: [&str; 3] = ["ada", "bob", "eve"];
const WORKERS: usize = 4;
/// How long the requests of a worker that died stay taken. A real service allows minutes.
const LEASE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(50);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a database that may be written to")?;
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(16).build()?;
    serve(pool, async { drop(tokio::signal::ctrl_c().await) }).await
}

pub(crate) fn config() -> BatchConfig {
    let mut config = BatchConfig::new(30 * 86_400);
    config.schema = "example_batch".to_owned();
    config.retire_archive = true;
    config.retire_templates = true;
    config.archive_after = Duration::ZERO;
    config
}

pub(crate) async fn serve(pool: Pool, shutdown: impl Future<Output = ()>) -> Result<(), BoxError> {
    let batches = Batches::new(config())?;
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

    let (stop, stopping) = watch::channel(false);
    let stopped = async || drop(stop.subscribe().wait_for(|stop| *stop).await);
    tokio::try_join!(
        async { Ok(engine.run(stopped()).await?) },
        async { Ok(sweeper.run(stopped()).await?) },
        try_join_all((0..WORKERS).map(|_| work(&pool, &batches, &stopping))),
        play_users(&pool, &batches, &stopping),
        async {
            shutdown.await;
            Ok(stop.send_replace(true))
        },
    )?;
    Ok(())
}

/// One worker. It holds no transaction while it executes requests.
pub(crate) async fn work(pool: &Pool, batches: &Batches, stopping: &watch::Receiver<bool>) -> Result<(), BoxError> {
    let mut client = pool.get().await?;
    while !*stopping.borrow() {
        let transaction = client.transaction().await?;
        let leases = batches.claim(&transaction, 10, LEASE).await?;
        transaction.commit().await?;
        if leases.is_empty() {
            sleep(PAUSE).await;
        }
        for lease in leases {
            let mut answers = Vec::new();
            for request in &lease.requests {
                answers.push((request.line, execute(request).await));
            }
            let transaction = client.transaction().await?;
            match batches.answer(&transaction, lease.id, &answers).await {
                Ok(batch) if batch.finished_at.is_some() => tracing::info!(batch = batch.id.0, "finished"),
                // The batch was cancelled or deleted, or another worker has these requests now.
                Ok(_) | Err(BatchError::Refused(_)) => {}
                Err(error) => return Err(error.into()),
            }
            transaction.commit().await?;
        }
    }
    Ok(())
}

async fn execute(request: &Leased) -> Answer {
    sleep(Duration::from_millis(2)).await;
    match request.line % 10 {
        0 => Answer::Failed(format!("cannot do {}", request.body)),
        _ => Answer::Succeeded(request.body.to_uppercase()),
    }
}

/// What the service's users ask of it. A real service gives a refusal back as the answer to its call.
async fn play_users(pool: &Pool, batches: &Batches, stopping: &watch::Receiver<bool>) -> Result<(), BoxError> {
    let mut client = pool.get().await?;
    for owner in OWNERS.into_iter().cycle().take_while(|_| !*stopping.borrow()) {
        for submits in [true, false] {
            let transaction = client.transaction().await?;
            let outcome = if submits {
                submit(batches, &transaction, owner).await
            } else {
                change_mind(batches, &transaction, owner).await
            };
            match outcome {
                Ok(()) => transaction.commit().await?,
                Err(BatchError::Refused(refusal)) => tracing::info!(owner, "refused: {refusal}"),
                Err(error) => return Err(error.into()),
            }
            sleep(PAUSE / 2).await;
        }
    }
    Ok(())
}

async fn submit(batches: &Batches, transaction: &Transaction<'_>, owner: &str) -> Result<(), BatchError> {
    let lines: Vec<_> = (1..=40).map(|line| format!("request {line} of {owner}")).collect();
    let file = batches.upload(transaction, Upload::by(owner), &lines).await?;
    let batch = batches.create(transaction, owner, file.id).await?;
    tracing::info!(batch = batch.id.0, "started");
    Ok(())
}

/// Cancels, deletes or retries some of an owner's latest batches.
async fn change_mind(batches: &Batches, transaction: &Transaction<'_>, owner: &str) -> Result<(), BatchError> {
    let listed = batches.list_batches(transaction, owner, None, 2).await?;
    let [newest, older] = &listed[..] else { return Ok(()) };
    match newest.id.0 % 7 {
        0 => batches.cancel(transaction, newest.id).await.map(drop),
        1 => batches.delete_batch(transaction, newest.id).await,
        2 => batches.delete_file(transaction, newest.file).await,
        3 => batches.retry(transaction, newest.id).await.map(drop),
        4 if older.failed > 0 => {
            let results = batches.results(transaction, older.id, Page::first(older.lines)).await?;
            let failed = results.iter().filter(|request| matches!(request.answer, Some(Answer::Failed(_))));
            let lines: Vec<_> = failed.map(|request| request.line).collect();
            batches.retry_requests(transaction, older.id, &lines).await.map(drop)
        }
        _ => Ok(()),
    }
}
