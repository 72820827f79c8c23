//! Guards that are blind, slow or indiscreet.

use std::sync::{Arc, Mutex};

use pgretire::{BoxError, Bucket, Clock, Engine, Grace, Guard, Outcome, SqlGuard, Unfinished, Verdict, async_trait};
use pgretire_tests::pool;
use tokio_postgres::Client;

use crate::fixture::{Fixture, drain, guard_words, outcomes, spec, week};

#[tokio::test]
async fn a_condition_that_reads_the_parent_through_a_function_keeps_its_bucket_attached_until_the_drop() {
    for exclusion in ["partition", "on"] {
        let f = Fixture::new().await;
        f.db.run(&format!(
            "CREATE FUNCTION is_open(int) RETURNS boolean LANGUAGE plpgsql
             AS 'BEGIN RETURN EXISTS (SELECT 1 FROM events WHERE id = $1 AND state <> ''done''); END';
             ALTER DATABASE {} SET constraint_exclusion = '{exclusion}'",
            f.db.name()
        ))
        .await;
        let engine = |family| Engine::new(pool(&f.db.url(), 4), vec![family], f.settings()).unwrap();
        f.go_to(week(3));
        let tick = engine(spec().guard(Unfinished::new("is_open(id)"))).tick().await.unwrap();
        assert_eq!(outcomes(&tick), [Outcome::Fenced, Outcome::Confirmed, Outcome::Retired]);

        f.go_to(week(4));
        let engine = engine(spec().guard(Unfinished::new("is_open(id)")).grace(Grace::Forever));
        assert!(guard_words(&engine.tick().await.unwrap()).contains("it reads public.events"));
        let prospect = format!("{:?}", engine.status().await.unwrap().families[0].buckets[1].prospect);
        assert!(prospect.contains("it reads public.events"), "{prospect}");
    }
}

#[tokio::test]
async fn a_guard_on_a_table_whose_rows_a_pending_detach_hides_lets_nothing_go() {
    let f = Fixture::new().await;
    f.table("jobs", "j").await;
    f.db.run("UPDATE j0 SET state = 'running'").await;
    f.db.leave_detach_pending("jobs", "j0").await;
    let engine = f.engine(spec().guard(SqlGuard::new("SELECT EXISTS (SELECT 1 FROM jobs WHERE state = 'running')")));
    f.go_to(week(3));
    assert!(guard_words(&engine.tick().await.unwrap()).contains("j0"));
    f.db.run("ALTER TABLE jobs DETACH PARTITION j0 FINALIZE").await;
    assert_eq!(drain(&engine).await, 1);
}

#[tokio::test]
async fn an_error_that_quotes_a_row_is_shown_without_it() {
    let f = Fixture::new().await;
    f.db.run(
        "CREATE TABLE jobs AS SELECT 'secret words' AS name;
         CREATE FUNCTION complain(text) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''no %'', $1; END'",
    )
    .await;
    f.go_to(week(3));
    for (test, shown) in
        [("complain(name)", "complain"), ("to_tsquery(name) IS NULL", "tsquery"), ("name::bool", "bool")]
    {
        let engine = f.engine(spec().guard(SqlGuard::new(format!("SELECT {test} FROM jobs"))));
        engine.shorten("events", true).await.unwrap();
        let words = guard_words(&engine.tick().await.unwrap());
        assert!(words.contains(shown) && !words.contains("secret"), "{words}");
    }
}

/// Takes four days over every answer, and notes whom it was asked about.
struct Slow(Clock, Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Guard for Slow {
    async fn check(&self, _db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        self.0.advance(time::Duration::days(4));
        self.1.lock().unwrap().push(bucket.table.name.as_str().to_owned());
        Ok(Verdict::Needed("still busy".to_owned()))
    }
}

#[tokio::test]
async fn slow_guards_make_way_for_creating_ahead_and_the_rest_are_asked_next() {
    let (f, asked) = (Fixture::new().await, Arc::default());
    let engine = f.engine(spec().guard(Slow(f.clock.clone(), Arc::clone(&asked))));
    f.go_to(week(8));
    for _ in 0..3 {
        engine.tick().await.unwrap();
        f.db.run(&format!("INSERT INTO events VALUES (0, '{}')", f.clock.now().unwrap().date())).await;
    }
    assert_eq!(*asked.lock().unwrap(), ["w0", "w1", "w2", "w3", "w4", "w5"]);
}
