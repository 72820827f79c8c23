use std::time::Duration;

use pgretire::deadpool_postgres::{Manager, Pool};
use pgretire::tokio_postgres::NoTls;
use pgretire::{BoxError, Engine, FamilySpec, Interval, Schema, Settings, Unfinished};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    maintain(&std::env::var("DATABASE_URL")?).await
}

pub async fn maintain(url: &str) -> Result<(), BoxError> {
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).build()?;
    Schema::engine().migrate(&pool).await?;

    let events = FamilySpec::new("events", "public.events", Interval::Day, "30 days".parse()?)
        .guard(Unfinished::new("state <> 'done'"))
        .retire(true);
    let engine = Engine::new(pool, vec![events], Settings::default())?;
    let summary = engine.run_once(Duration::from_secs(60), |event| println!("{event}")).await?;
    if summary.is_complete() { Ok(()) } else { Err("something failed or is still waiting".into()) }
}
