//! Guards that are blind, slow or indiscreet.

use std::sync::{Arc, Mutex};

use pgretire::{BoxError, Bucket, Clock, Guard, SqlGuard, Unfinished, Verdict, async_trait};
use tokio_postgres::Client;

use crate::fixture::{Fixture, drain, guard_words, spec, week};

#[tokio::test]
async fn a_condition_that_reads_the_parent_through_a_function_lets_nothing_go() {
    let f = Fixture::new().await;
    f.db.run(
        "CREATE FUNCTION is_open(int) RETURNS boolean LANGUAGE plpgsql
         AS 'BEGIN RETURN EXISTS (SELECT 1 FROM events WHERE id = $1 AND state <> ''done''); END'",
    )
    .await;
    let engine = f.engine(spec().guard(Unfinished::new("is_open(id)")));
    f.go_to(week(3));
    engine.step().await.unwrap();
    f.db.run("UPDATE w0 SET state = 'running'").await;
    assert_eq!(drain(&engine).await, 0);
    assert_eq!(f.visible().await.len(), 8);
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
