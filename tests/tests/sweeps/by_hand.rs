//! Partitions that an operator has detached or taken away.

use pgretire::{Engine, FamilySpec, Interval, Settings, SqlGuard};
use pgretire_tests::{DEADLINE, eventually};

use crate::grace::in_grace;
use crate::holds::{EVENTS, events, registered};
use crate::support::*;

#[tokio::test]
async fn a_condition_that_reads_a_table_deletes_nothing_while_a_partition_of_it_is_detached_by_hand() {
    let db = database(&format!("{EVENTS} {}", table("users", 3))).await;
    registered(&db).await;
    db.run("ALTER TABLE events DETACH PARTITION day1").await;
    let sweeper =
        || sweeper(&db, [declared("users", "NOT EXISTS (SELECT FROM events WHERE id = users.id)")], &settings(10));
    let cause = tally(&sweeper()).await.cause;
    assert_eq!(ids(&db, "users").await, [1, 2, 3]);
    assert!(cause.unwrap().contains("day1 is out of sight"));

    db.run("ALTER TABLE events ATTACH PARTITION day1 FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z')").await;
    tally(&sweeper()).await;
    assert_eq!(ids(&db, "users").await, [1, 2]);
}

#[tokio::test]
async fn a_guard_that_reads_a_table_lets_nothing_go_while_a_partition_of_it_is_detached_by_hand() {
    guard_waits_for_the_first_day(false).await;
}

#[tokio::test]
async fn a_guard_waits_too_if_that_partition_was_fenced_first() {
    guard_waits_for_the_first_day(true).await;
}

async fn guard_waits_for_the_first_day(fenced: bool) {
    let db = database(&format!(
        "{EVENTS} CREATE TABLE orders (id bigint, at timestamptz) PARTITION BY RANGE (at);
         CREATE TABLE old_orders PARTITION OF orders FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z')"
    ))
    .await;
    registered(&db).await;
    if fenced {
        let engine = Engine::new(db.pool(), vec![events().retire(true)], Settings::default()).unwrap();
        let is_fenced = "SELECT state = 'retiring' FROM pgretire.buckets WHERE table_name = 'day1'";
        eventually("the fence", async || engine.step().await.is_ok() && db.value(is_fenced).await).await;
    }
    db.run("ALTER TABLE events DETACH PARTITION day1").await;
    let orders = FamilySpec::new("orders", "orders", Interval::Day, "1 day".parse().unwrap())
        .retire(true)
        .guard(SqlGuard::new("SELECT EXISTS (SELECT FROM events WHERE id = 1)"));
    let run = async || {
        let engine = Engine::new(db.pool(), vec![orders.clone()], Settings::default()).unwrap();
        format!("{:?}", engine.run_once(DEADLINE, |_| {}).await.unwrap().remaining)
    };
    let remaining = run().await;
    assert!(remaining.contains("day1 is detached"), "{remaining}");
    db.run("DROP TABLE day1").await;
    run().await;
    assert!(db.value::<bool>("SELECT to_regclass('old_orders') IS NULL").await);
}

#[tokio::test]
async fn a_table_that_was_taken_away_during_its_grace_is_not_swept() {
    for (take_away, name) in [("RENAME TO mine", "mine"), ("SET SCHEMA mine", "mine.day1")] {
        let (db, _engine) = in_grace().await;
        db.run(&format!("CREATE SCHEMA mine; ALTER TABLE day1 {take_away}")).await;
        assert!(run_once(&sweeper(&db, [declared("events", "true")], &settings(10))).await.succeeded());
        assert_eq!((ids(&db, name).await, rows(&db, "day2").await), (vec![1], 0));
    }
}

#[tokio::test]
async fn a_detached_default_partition_stops_a_condition_that_reads_its_table_until_it_is_renamed() {
    let db = database(&format!("{EVENTS} {} CREATE TABLE rest PARTITION OF events DEFAULT", table("users", 3))).await;
    db.run("INSERT INTO events VALUES (3, '2010-01-01Z')").await;
    registered(&db).await;
    db.run("ALTER TABLE events DETACH PARTITION rest").await;
    registered(&db).await;
    let sweeper =
        || sweeper(&db, [declared("users", "NOT EXISTS (SELECT FROM events WHERE id = users.id)")], &settings(10));
    let cause = tally(&sweeper()).await.cause;
    assert_eq!(ids(&db, "users").await, [1, 2, 3]);
    assert!(cause.unwrap().contains("rest is out of sight"));

    db.run("ALTER TABLE rest RENAME TO mine").await;
    tally(&sweeper()).await;
    assert_eq!(ids(&db, "users").await, [1, 2]);
}

#[tokio::test]
async fn a_pending_detach_does_not_stop_a_cascading_sweep_of_its_own_table() {
    let db = database(&format!(
        "{EVENTS} CREATE TABLE notes (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES events ON DELETE CASCADE)"
    ))
    .await;
    db.leave_detach_pending("events", "day1").await;
    assert!(run_once(&sweeper(&db, [declared("events", "true")], &settings(10))).await.succeeded());
    assert_eq!((rows(&db, "day1").await, rows(&db, "day2").await), (1, 0));
}
