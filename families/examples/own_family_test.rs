//! How a host tests a family of its own: first the guard and the completion alone, then a whole
//! retirement on a test clock. It needs an empty database.
//!
//! ```sh
//! DATABASE_URL=postgresql://localhost/scratch cargo run --example own_family_test
//! ```

#[expect(dead_code, reason = "it is also a program of its own")]
#[path = "own_family.rs"]
pub(crate) mod own_family;

use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use own_family::{Ledger, OpenDisputes, TABLES, invoices};
use pgretire::{Bounds, BoxError, Bucket, Clock, Completion, Engine, Guard, Schema, Settings, TableName, Verdict};
use time::macros::datetime;
use tokio_postgres::NoTls;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to an empty database")?;
    test(Pool::builder(Manager::new(url.parse()?, NoTls)).build()?).await
}

pub(crate) async fn test(pool: Pool) -> Result<(), BoxError> {
    let db = pool.get().await?;
    db.batch_execute(TABLES).await?;
    db.batch_execute(
        "CREATE TABLE example.january PARTITION OF example.invoices
             FOR VALUES FROM ('2030-01-01 0:00Z') TO ('2030-02-01 0:00Z');
         INSERT INTO example.invoices VALUES (7, '2030-01-15 0:00Z');
         INSERT INTO example.disputes VALUES (7, false)",
    )
    .await?;

    let january = Bounds::new(datetime!(2030-01-01 0:00 UTC), datetime!(2030-02-01 0:00 UTC));
    let bucket = Bucket::new(TableName::new("example", "invoices"), TableName::new("example", "january"), january);
    assert_eq!(OpenDisputes.check(&db, &bucket).await?, Verdict::Needed("open disputes: 1".to_owned()));
    Ledger.complete(&db, &bucket).await?;
    assert_eq!(db.execute("DELETE FROM example.dropped_months", &[]).await?, 1);

    let clock = Clock::manual(datetime!(2037-01-31 0:00 UTC));
    let mut settings = Settings::default();
    settings.clock = clock.clone();
    settings.max_backoff = Duration::ZERO;
    Schema::engine().migrate(&pool).await?;
    let engine = Engine::new(pool.clone(), vec![invoices()?.brake(false)], settings)?;
    let retired = async || engine.run_once(Duration::from_secs(60), |_| {}).await.map(|summary| summary.retired);

    assert_eq!(retired().await?, 0, "it is not due");
    clock.advance(time::Duration::days(2));
    assert_eq!(retired().await?, 0, "it is disputed");
    db.execute("UPDATE example.disputes SET settled = true", &[]).await?;
    assert_eq!(retired().await?, 1);
    assert_eq!(db.execute("SELECT FROM example.dropped_months", &[]).await?, 1);
    Ok(())
}
