//! A host on sqlx: pgretire gets a small pool of its own, and the service calls the SQL functions.
//!
//! ```sh
//! DATABASE_URL=postgresql://localhost/scratch cargo run --example sqlx_host
//! ```

use pgretire::deadpool_postgres::{Manager, Pool};
use pgretire::tokio_postgres::NoTls;
use pgretire::{BoxError, Engine, Schema, Settings};
use pgretire_families::{BatchConfig, Batches, Refusal};
use sqlx::{PgPool, query, query_as, query_scalar};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a database that may be written to")?;
    println!("{:?}", run(&url, PgPool::connect(&url).await?).await?);
    Ok(())
}

fn refusal(error: &sqlx::Error) -> Option<Refusal> {
    Refusal::from_constraint(error.as_database_error()?.constraint()?)
}

/// Runs one batch, and returns its results.
pub(crate) async fn run(url: &str, db: PgPool) -> Result<Vec<String>, BoxError> {
    let batches = Batches::new(BatchConfig::new(30 * 86_400))?;
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).build()?;
    Schema::engine().migrate(&pool).await?;
    batches.migrate(&pool).await?;
    // A service goes on to run this engine and a sweeper, as `batch_service.rs` does.
    Engine::new(pool, batches.specs(), Settings::default())?.create_ahead().await?;

    let batch: i64 = query_scalar("SELECT b.id FROM batch.upload($1, $2) f, batch.create_batch($1, f.id) b")
        .bind("ada")
        .bind(["first line", "second line"])
        .fetch_one(&db)
        .await?;
    let early = query("SELECT batch.finish($1)").bind(batch).execute(&db).await;
    assert_eq!(early.err().as_ref().and_then(refusal), Some(Refusal::RequestsPending));

    let claimed: Vec<(i64, i64, i32, String)> =
        query_as("SELECT batch_id, lease, line, body FROM batch.claim(100, 60)").fetch_all(&db).await?;
    for (batch, lease, line, body) in claimed {
        let answer = query("SELECT batch.answer($1, $2, ARRAY[$3], ARRAY[true], ARRAY[$4])");
        answer.bind(batch).bind(lease).bind(line).bind(body.to_uppercase()).execute(&db).await?;
    }
    Ok(query_scalar("SELECT result FROM batch.read_results($1, 0, 100)").bind(batch).fetch_all(&db).await?)
}
