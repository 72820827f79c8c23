//! Partitions that an operator has detached or taken away.

use std::time::Duration;

use pgretire::{Bounds, Engine, FamilySpec, Interval, Settings, SqlGuard};
use pgretire_tests::{DEADLINE, TestDb, eventually};

use crate::grace::in_grace;
use crate::holds::{EVENTS, events, registered};
use crate::support::*;

#[tokio::test]
async fn a_condition_that_reads_a_table_deletes_nothing_while_a_partition_of_it_is_detached_by_hand() {
    let db = database(&format!("{EVENTS} {}", table("users", 3))).await;
    registered(&db).await;
    db.run("ALTER TABLE events DETACH PARTITION day1").await;
    let (users, cause) = sweep_users(&db).await;
    assert!(users == [1, 2, 3] && cause.contains("day1 is out of sight"), "{users:?} {cause}");

    db.run("ALTER TABLE events ATTACH PARTITION day1 FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z')").await;
    assert_eq!(sweep_users(&db).await.0, [1, 2]);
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

/// Of the users 1 to 3, the last has its event in the DEFAULT partition `rest`.
async fn with_default_partition() -> (TestDb, Engine) {
    let db = database(&format!("{EVENTS} {} CREATE TABLE rest PARTITION OF events DEFAULT", table("users", 3))).await;
    db.run("INSERT INTO events VALUES (3, '2010-01-01Z')").await;
    let engine = registered(&db).await;
    (db, engine)
}

/// Sweeps the users who have no event. Returns those who are left, and what stopped it.
async fn sweep_users(db: &TestDb) -> (Vec<i64>, String) {
    let sweep = declared("users", "NOT EXISTS (SELECT FROM events WHERE id = users.id)");
    let cause = tally(&sweeper(db, [sweep], &settings(10))).await.cause;
    (ids(db, "users").await, cause.unwrap_or_default())
}

#[tokio::test]
async fn a_detached_default_partition_stops_a_condition_that_reads_its_table_until_it_is_renamed() {
    for then in ["", "CREATE TABLE successor PARTITION OF events DEFAULT"] {
        let (db, _) = with_default_partition().await;
        db.run(&format!("ALTER TABLE events DETACH PARTITION rest; {then}")).await;
        registered(&db).await;
        let (users, cause) = sweep_users(&db).await;
        assert!(users == [1, 2, 3] && cause.contains("rest is out of sight"), "{users:?} {cause}");

        db.run("ALTER TABLE rest RENAME TO mine").await;
        assert_eq!(sweep_users(&db).await.0, [1, 2]);
    }
}

#[tokio::test]
async fn a_running_engine_learns_the_new_name_of_an_attached_default_partition() {
    let (db, engine) = with_default_partition().await;
    engine.tick().await.unwrap();
    db.run("ALTER TABLE rest RENAME TO others").await;
    engine.tick().await.unwrap();
    db.run("ALTER TABLE events DETACH PARTITION others").await;
    assert_eq!(sweep_users(&db).await.0, [1, 2, 3]);
}

#[tokio::test]
async fn a_live_bucket_that_has_moved_to_another_parent_is_out_of_sight() {
    let (db, _) = with_default_partition().await;
    db.run(
        "CREATE TABLE next (LIKE events) PARTITION BY RANGE (at); ALTER TABLE events DETACH PARTITION day1;
         ALTER TABLE next ATTACH PARTITION day1 DEFAULT",
    )
    .await;
    assert_eq!(sweep_users(&db).await.0, [1, 2, 3]);
}

#[tokio::test]
async fn a_hold_follows_a_default_partition_that_is_detached() {
    let (db, engine) = with_default_partition().await;
    engine.hold(Some("events"), Bounds::ALL, "case 1").await.unwrap();
    db.run("ALTER TABLE events DETACH PARTITION rest").await;
    run_once(&sweeper(&db, [declared("rest", "true")], &settings(10))).await;
    assert_eq!(ids(&db, "rest").await, [3]);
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

/// Moves `day1` out of the family `events` into the table `cold`, and returns a family that retires that.
async fn move_to_cold(db: &TestDb) -> FamilySpec {
    db.run(
        "CREATE TABLE cold (LIKE events) PARTITION BY RANGE (at); ALTER TABLE events DETACH PARTITION day1;
         ALTER TABLE cold ATTACH PARTITION day1 FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z')",
    )
    .await;
    FamilySpec::new("cold", "cold", Interval::Day, "1 day".parse().unwrap()).retire(true)
}

async fn retire(db: &TestDb, family: &FamilySpec) {
    let engine = Engine::new(db.pool(), vec![family.clone()], Settings::default()).unwrap();
    engine.run_once(DEADLINE, |_| {}).await.unwrap();
}

#[tokio::test]
async fn a_hold_and_a_promise_follow_a_partition_into_another_family() {
    for protection in ["a hold", "a promise", "none"] {
        let db = database(EVENTS).await;
        let engine = registered(&db).await;
        match protection {
            "a hold" => drop(engine.hold(Some("events"), Bounds::ALL, "case 1").await.unwrap()),
            "a promise" => {
                db.run("SELECT pgretire.keep_until('events', timestamptz '2020-01-01Z', now() + '1 day')").await
            }
            _ => {}
        }
        retire(&db, &move_to_cold(&db).await).await;
        assert_eq!(db.value::<bool>("SELECT to_regclass('day1') IS NULL").await, protection == "none", "{protection}");
    }
}

#[tokio::test]
async fn a_moved_partition_goes_as_soon_as_its_former_familys_hold_is_released() {
    let db = database(EVENTS).await;
    let engine = registered(&db).await;
    let hold = engine.hold(Some("events"), Bounds::ALL, "case 1").await.unwrap().hold;
    let mut settings = Settings::default();
    settings.poll_interval = Duration::from_millis(10);
    let cold = Engine::new(db.pool(), vec![move_to_cold(&db).await], settings).unwrap();
    cold.tick().await.unwrap();
    db.run("UPDATE pgretire.families SET covered_until = NULL").await;
    let operator = async {
        let visited = "SELECT covered_until IS NOT NULL FROM pgretire.families WHERE name = 'cold'";
        eventually("a visit", async || db.value(visited).await).await;
        assert_eq!(rows(&db, "day1").await, 1);
        engine.release(hold.id).await.unwrap();
        eventually("the drop", async || db.value("SELECT to_regclass('day1') IS NULL").await).await;
    };
    cold.run(operator).await.unwrap();
}

#[tokio::test]
async fn a_hold_that_is_placed_after_the_move_keeps_the_new_familys_sweeps_off_too() {
    let db = database(EVENTS).await;
    let engine = registered(&db).await;
    retire(&db, &move_to_cold(&db).await.retire(false)).await;
    db.run("ALTER TABLE cold ADD PRIMARY KEY (id, at)").await;
    retire(&db, &events().retire(true)).await;
    let hold = engine.hold(Some("events"), Bounds::ALL, "case 1").await.unwrap().hold;
    let sweeper = sweeper(&db, [declared("cold", "true")], &settings(10));
    run_once(&sweeper).await;
    assert_eq!(rows(&db, "cold").await, 1);
    engine.release(hold.id).await.unwrap();
    run_once(&sweeper).await;
    assert_eq!(rows(&db, "cold").await, 0);
}

#[tokio::test]
async fn a_hold_follows_a_default_partition_into_another_family() {
    let db = database(&format!("{EVENTS} CREATE TABLE rest PARTITION OF events DEFAULT")).await;
    let engine = registered(&db).await;
    let hold = engine.hold(Some("events"), Bounds::ALL, "case 1").await.unwrap().hold;
    db.run(
        "CREATE TABLE cold (LIKE events) PARTITION BY RANGE (at); ALTER TABLE events DETACH PARTITION rest;
         ALTER TABLE cold ATTACH PARTITION rest FOR VALUES FROM ('2019-01-01Z') TO ('2019-01-02Z')",
    )
    .await;
    let cold = FamilySpec::new("cold", "cold", Interval::Day, "1 day".parse().unwrap()).retire(true);
    retire(&db, &cold).await;
    assert!(db.value::<bool>("SELECT to_regclass('rest') IS NOT NULL").await);
    engine.release(hold.id).await.unwrap();
    retire(&db, &cold).await;
    assert!(db.value::<bool>("SELECT to_regclass('rest') IS NULL").await);
}

#[tokio::test]
async fn a_partition_in_the_grace_of_another_family_is_not_swept_by_its_former_one() {
    let db = database(EVENTS).await;
    registered(&db).await;
    retire(&db, &move_to_cold(&db).await.grace("7 days".parse().unwrap())).await;
    assert_eq!(rows(&db, "cold").await, 0);
    run_once(&sweeper(&db, [declared("events", "true")], &settings(10))).await;
    assert_eq!((ids(&db, "day1").await, rows(&db, "day2").await), (vec![1], 0));
}

#[tokio::test]
async fn a_former_default_partition_that_shows_further_down_is_not_out_of_sight() {
    let (db, _) = with_default_partition().await;
    db.run(
        "ALTER TABLE events DETACH PARTITION rest; CREATE TABLE above PARTITION OF events DEFAULT PARTITION BY RANGE (at);
         ALTER TABLE above ATTACH PARTITION rest DEFAULT; INSERT INTO users (id) VALUES (4)",
    )
    .await;
    assert_eq!(sweep_users(&db).await.0, [1, 2, 3]);
}
