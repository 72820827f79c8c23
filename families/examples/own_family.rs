//! A family of your own, run once: a month of invoices stays while one of them is disputed, and its
//! drop is entered in a ledger.
//!
//! ```sh
//! DATABASE_URL=postgresql://localhost/scratch cargo run --example own_family
//! ```

use std::time::Duration;

use deadpool_postgres::{Manager, Pool};
use pgretire::{
    BoxError, Bucket, Completion, Engine, FamilySpec, Guard, Interval, Schema, Settings, Summary, Verdict, async_trait,
};
use tokio_postgres::{Client, NoTls};

pub(crate) const TABLES: &str = "
    CREATE SCHEMA IF NOT EXISTS example;
    CREATE TABLE IF NOT EXISTS example.invoices (id bigint, issued_at timestamptz NOT NULL)
        PARTITION BY RANGE (issued_at);
    CREATE TABLE IF NOT EXISTS example.disputes (invoice_id bigint, settled boolean NOT NULL);
    CREATE TABLE IF NOT EXISTS example.dropped_months (month timestamptz PRIMARY KEY)";

pub(crate) struct OpenDisputes;

#[async_trait]
impl Guard for OpenDisputes {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        let disputed = format!("example.disputes d JOIN {} i ON i.id = d.invoice_id", bucket.table);
        let open: i64 = db.query_one(&format!("SELECT count(*) FROM {disputed} WHERE NOT settled"), &[]).await?.get(0);
        Ok(if open == 0 { Verdict::Clear } else { Verdict::Needed(format!("open disputes: {open}")) })
    }
}

pub(crate) struct Ledger;

#[async_trait]
impl Completion for Ledger {
    async fn complete(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError> {
        db.execute("INSERT INTO example.dropped_months VALUES ($1)", &[&bucket.bounds.lower]).await?;
        Ok(())
    }
}

pub(crate) fn invoices() -> Result<FamilySpec, BoxError> {
    let family = FamilySpec::new("invoices", "example.invoices", Interval::Month, "7 years".parse()?);
    Ok(family.guard(OpenDisputes).completion(Ledger).retire(true))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let url = std::env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL to a database that may be written to")?;
    let summary = run_once(Pool::builder(Manager::new(url.parse()?, NoTls)).build()?).await?;
    if summary.is_complete() { Ok(()) } else { Err("something that was due failed or is still waiting".into()) }
}

pub(crate) async fn run_once(pool: Pool) -> Result<Summary, BoxError> {
    pool.get().await?.batch_execute(TABLES).await?;
    Schema::engine().migrate(&pool).await?;
    let engine = Engine::new(pool, vec![invoices()?], Settings::default())?;
    Ok(engine.run_once(Duration::from_secs(60), |event| println!("{event}")).await?)
}
