//! Settings of the database or the role that could end or change a sweep's work.

use pgretire_tests::{Sql, TestDb};

use crate::support::*;

/// Sets it for the database's new sessions, if the server has such a setting.
async fn set(db: &TestDb, name: &str, value: &str) {
    let admin = db.superuser().await;
    if admin.value(&format!("SELECT current_setting('{name}', true) IS NOT NULL")).await {
        admin.run(&format!("ALTER DATABASE {} SET {name} = '{value}'", db.name())).await;
    }
}

#[tokio::test]
async fn a_turn_outlasts_the_databases_time_outs() {
    let db = database(&table("t", 1)).await;
    for name in ["transaction_timeout", "statement_timeout"] {
        set(&db, name, "1s").await;
    }
    let slow = declared("t", "pg_sleep(0.6)::text = ''");
    assert_eq!(tally(&sweeper(&db, [slow], &settings(10))).await.done, 1);
}

#[tokio::test]
async fn a_failing_row_does_not_end_the_session() {
    let db = database(&table("t", 3)).await;
    set(&db, "exit_on_error", "on").await;
    let tally = tally(&sweeper(&db, [declared("t", "1 / (id - 2) <> 0")], &settings(10))).await;
    assert_eq!((tally.done, tally.failed), (2, 1));
}

#[tokio::test]
async fn a_condition_means_the_same_whatever_the_database_sets() {
    let tags = "CREATE TABLE tags AS SELECT ARRAY[0, i::bigint] AS ids FROM generate_series(1, 2000) i;
                CREATE INDEX ON tags USING gin (ids); ANALYZE tags";
    for (name, value, condition) in [
        ("transform_null_equals", "on", "nullif(id, id) = NULL"),
        ("array_nulls", "off", "('{NULL}'::text[])[1] IS NOT NULL"),
        ("gin_fuzzy_search_limit", "1", "(SELECT count(*) FROM tags WHERE ids @> '{0}') < 2000"),
    ] {
        let db = database(&(table("t", 3) + tags)).await;
        set(&db, name, value).await;
        set(&db, "enable_seqscan", "off").await;
        assert!(run_once(&sweeper(&db, [declared("t", condition)], &settings(10))).await.succeeded());
        assert_eq!(rows(&db, "t").await, 3, "{name}");
    }
}

#[tokio::test]
async fn a_turn_is_durable_before_anything_follows_from_it() {
    let db = database(&table("t", 1)).await;
    set(&db, "synchronous_commit", "off").await;
    let durable = declared("t", "current_setting('synchronous_commit') = 'local'");
    assert_eq!(tally(&sweeper(&db, [durable], &settings(10))).await.done, 1);
}

#[tokio::test]
async fn a_session_that_would_skip_foreign_keys_deletes_nothing() {
    let db = database(&(table("t", 1) + "CREATE TABLE r (id bigint REFERENCES t); INSERT INTO r VALUES (1)")).await;
    set(&db, "session_replication_role", "replica").await;
    let outcome = sweeper(&db, [declared("t", "gone")], &settings(10)).pass().await;
    assert_eq!(rows(&db, "t").await, 1);
    assert!(outcome.unwrap_err().to_string().contains("session_replication_role"));
}
