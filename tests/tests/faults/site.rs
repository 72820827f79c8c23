//! One family with weeks to retire, and what must be true of it afterwards.

use std::time::Duration;

use deadpool_postgres::Pool;
use pgretire::{
    BoxError, Bucket, Clock, Completion, Engine, FamilySpec, Interval, Outcome, Schema, Settings, SqlGuard, Tick,
    Unfinished, async_trait,
};
use pgretire_export::Store;
use pgretire_tests::{TestDb, changed, eventually_some};
use serde::{Deserialize, Serialize};
use time::macros::datetime;
use tokio_postgres::Client;

/// Creates `events` with `due` old weeks, `week1` onwards, of one row each, and the current week.
pub async fn set_up(db: &TestDb, due: i32) {
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run(&format!(
        "CREATE TABLE files (id int PRIMARY KEY);
         CREATE TABLE events (at date NOT NULL, file_id int REFERENCES files, done bool NOT NULL DEFAULT true)
             PARTITION BY RANGE (at);
         CREATE TABLE jobs ();
         CREATE TABLE completions (week text);
         CREATE TABLE current_week PARTITION OF events FOR VALUES FROM ('2030-01-07') TO ('2030-01-14');
         DO $$ DECLARE monday date; BEGIN FOR n IN 1..{due} LOOP
             monday := date '2030-01-07' - 7 * ({due} - n + 1);
             EXECUTE format('CREATE TABLE week%s PARTITION OF events FOR VALUES FROM (%L) TO (%L)',
                            n, monday, monday + 7);
             INSERT INTO events VALUES (monday);
         END LOOP; END $$"
    ))
    .await;
}

/// Writes a row for each bucket, with no key, so that a second completion would show.
pub struct Record;

#[async_trait]
impl Completion for Record {
    async fn complete(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError> {
        db.execute("INSERT INTO public.completions VALUES ($1)", &[&bucket.table.name.as_str()]).await?;
        Ok(())
    }
}

pub fn family() -> FamilySpec {
    FamilySpec::new("events", "public.events", Interval::Week, "1 day".parse().unwrap())
        .premake(0)
        .guard(Unfinished::new("NOT done"))
        .guard(SqlGuard::new("SELECT EXISTS (SELECT FROM public.jobs)"))
        .completion(Record)
        .retire(true)
}

/// What differs from one point of failure to the next.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    pub premake: u32,
    pub export: Option<String>,
}

impl Setup {
    pub fn family(&self) -> FamilySpec {
        let stores = self.export.iter().map(|folder| Store::open(folder).unwrap());
        stores.fold(family().premake(self.premake), FamilySpec::export)
    }
}

/// The clock stands still, so an engine that backs off never tries again.
pub fn settings() -> Settings {
    changed(Settings::default(), |it| it.clock = Clock::manual(datetime!(2030-01-09 0:00 UTC)))
}

pub fn engine(pool: Pool, family: FamilySpec) -> Engine {
    Engine::new(pool, vec![family], settings()).unwrap()
}

pub fn outcomes(tick: &Tick) -> Vec<Outcome> {
    tick.events.iter().map(|event| event.outcome.clone()).collect()
}

/// Ticks until there is nothing left to do or to wait for, and returns all that happened.
///
/// An engine that has work left must ask to run again soon enough to finish within 2 s.
pub async fn settle(engine: &Engine) -> Vec<Outcome> {
    let mut all = Vec::new();
    eventually_some("the engine settles", async || {
        let tick = engine.tick().await.unwrap();
        let now = outcomes(&tick);
        let busy = now.iter().any(|o| !matches!(o, Outcome::Held(_) | Outcome::Failed(_) | Outcome::Notice(_)));
        let waiting = now.iter().any(|o| matches!(o, Outcome::Waiting(_) | Outcome::Elsewhere));
        assert!(!waiting || tick.again <= Duration::from_secs(1), "{tick:?}");
        all.extend(now);
        (!busy && !tick.again.is_zero()).then_some(())
    })
    .await;
    all
}

/// Exactly these weeks are gone and were completed, once each. All others are attached, active and whole.
pub async fn assert_retired(db: &TestDb, weeks: impl IntoIterator<Item = i32>) {
    let mut weeks: Vec<_> = weeks.into_iter().map(|n| format!("week{n}")).collect();
    weeks.sort();
    assert_eq!(db.column::<String>("SELECT week FROM completions ORDER BY 1").await, weeks);
    let retired = "SELECT table_name FROM pgretire.buckets WHERE state = 'retired' ORDER BY 1";
    assert_eq!(db.column::<String>(retired).await, weeks);
    let disorder = "
        SELECT format('%s is %s', coalesce(c.relname, b.table_name), coalesce(b.state, 'unregistered'))
        FROM (SELECT oid, relname FROM pg_class WHERE relkind = 'r' AND relname ~ 'week|^events_') c
        FULL JOIN (SELECT * FROM pgretire.buckets WHERE state <> 'retired') b ON b.relation::oid = c.oid
        LEFT JOIN pg_inherits i ON i.inhrelid = c.oid
        WHERE (b.state = 'active' AND NOT i.inhdetachpending) IS NOT TRUE
           OR c.relname ~ '^week' AND NOT EXISTS (SELECT FROM events e WHERE e.tableoid = c.oid)";
    assert_eq!(db.column::<String>(disorder).await, [""; 0]);
}
