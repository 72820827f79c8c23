//! Sweeps on a family that has buckets out of the parent's sight.

use pgretire::{Bounds, Engine, Settings};
use pgretire_tests::{DEADLINE, TestDb, eventually};

use crate::holds::{EVENTS, events, first_day, registered};
use crate::support::*;

/// Events 1 and 2 are in their grace, and 3 and 4 are of today.
pub async fn in_grace() -> (TestDb, Engine) {
    let db = database(EVENTS).await;
    let family = events().retire(true).grace("7 days".parse().unwrap());
    let engine = Engine::new(db.pool(), vec![family], Settings::default()).unwrap();
    engine.run_once(DEADLINE, |_| {}).await.unwrap();
    db.run("INSERT INTO events VALUES (3, now()), (4, now())").await;
    assert_eq!((ids(&db, "events").await, ids(&db, "day1").await), (vec![3, 4], vec![1]));
    (db, engine)
}

#[tokio::test]
async fn rows_that_were_erased_during_a_grace_do_not_come_back_with_a_restore() {
    for page_size in [1, 10] {
        let (db, engine) = in_grace().await;
        let sweeper = sweeper(&db, [declared("events", "events.id IN (1, 3)")], &settings(page_size));
        assert_eq!(counted(&sweeper).await.due, 2);
        let pass = run_once(&sweeper).await;
        assert!(pass.succeeded() && pass.sweeps[0].done == 2, "{pass:?}");
        engine.restore("events", Bounds::ALL, "restored", DEADLINE).await.unwrap();
        assert_eq!(ids(&db, "events").await, [2, 4]);
    }
}

#[tokio::test]
async fn a_held_bucket_keeps_its_rows_in_its_grace() {
    let (db, engine) = in_grace().await;
    engine.hold(Some("events"), first_day(), "case 1").await.unwrap();
    let sweeper = sweeper(&db, [declared("events", "id < 4")], &settings(10));
    assert!(run_once(&sweeper).await.succeeded());
    assert_eq!((rows(&db, "day1").await, rows(&db, "day2").await, counted(&sweeper).await.held), (1, 0, 1));
}

#[tokio::test]
async fn a_bucket_in_grace_that_lacks_a_column_is_named_and_stops_no_other() {
    let (db, _engine) = in_grace().await;
    db.run("ALTER TABLE events ADD gone boolean DEFAULT true; ALTER TABLE day2 ADD gone boolean DEFAULT true").await;
    let sweeper = sweeper(&db, [declared("events", "gone")], &settings(10));
    let pass = run_once(&sweeper).await;
    assert_eq!((rows(&db, "events").await, rows(&db, "day2").await, pass.succeeded()), (0, 0, false));
    let count = counted(&sweeper).await;
    assert!(count.failing == 1 && count.cause.as_ref().unwrap().contains("day1"), "{count:?}");

    db.run("ALTER TABLE day1 ADD gone boolean DEFAULT true").await;
    assert!(run_once(&sweeper).await.succeeded());
    assert_eq!(rows(&db, "day1").await, 0);
}

/// True of event 3 only while event 1 is out of sight.
const ORPHAN: &str = "id = 3 AND NOT EXISTS (SELECT FROM events cause WHERE cause.id = events.id - 2)";

#[tokio::test]
async fn a_condition_that_reads_its_own_table_deletes_nothing_during_a_grace() {
    let (db, engine) = in_grace().await;
    db.run("CREATE FUNCTION has(n bigint) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN n IN (SELECT id FROM events); END'")
        .await;
    let today: String = db.value("SELECT tableoid::regclass::text FROM events WHERE id = 3").await;
    let through_function = "id = 3 AND NOT has(id - 2)";
    for (table, condition) in [("events", ORPHAN), ("events", through_function), (&today, through_function)] {
        let tally = tally(&sweeper(&db, [declared(table, condition)], &settings(10))).await;
        assert_eq!(ids(&db, "events").await, [3, 4], "{table}: {condition}");
        assert!(tally.cause.unwrap().contains("out of sight"));
    }
    let hold = engine.restore("events", Bounds::ALL, "restored", DEADLINE).await.unwrap().hold.id;
    engine.release(hold).await.unwrap();
    db.run("DELETE FROM events WHERE id = 1").await;
    assert_eq!(tally(&sweeper(&db, [declared("events", ORPHAN)], &settings(10))).await.done, 1);
}

#[tokio::test]
async fn a_pending_detach_stops_only_the_conditions_that_read_the_table() {
    let db = database(EVENTS).await;
    registered(&db).await;
    db.run("INSERT INTO events VALUES (3, now()), (4, now())").await;
    db.leave_detach_pending("events", "day1").await;
    let refused = tally(&sweeper(&db, [declared("events", ORPHAN)], &settings(10))).await;
    assert_eq!(ids(&db, "events").await, [2, 3, 4]);
    assert!(refused.cause.unwrap().contains("day1"));

    // An operator began that detach, so the partition is no longer the sweep's.
    assert!(run_once(&sweeper(&db, [declared("events", "true")], &settings(10))).await.succeeded());
    assert_eq!((rows(&db, "events").await, rows(&db, "day1").await), (0, 1));
}

#[tokio::test]
async fn a_family_below_the_swept_table_is_swept_in_its_grace_too() {
    let db = database(
        "CREATE TABLE root (id bigint, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (id);
         CREATE TABLE events PARTITION OF root FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (at);
         CREATE TABLE day1 PARTITION OF events FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z') PARTITION BY HASH (id);
         CREATE TABLE all_of_day1 PARTITION OF day1 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO root VALUES (1, '2020-01-01Z'), (2, '2020-01-01Z')",
    )
    .await;
    let family = events().retire(true).grace("7 days".parse().unwrap());
    Engine::new(db.pool(), vec![family], Settings::default()).unwrap().run_once(DEADLINE, |_| {}).await.unwrap();
    db.run("INSERT INTO root VALUES (3, now()), (4, now())").await;
    for (table, condition) in [("root", "id IN (1, 3)"), ("events", "id = 4")] {
        let pass = run_once(&sweeper(&db, [declared(table, condition)], &settings(10))).await;
        assert!(pass.succeeded(), "{pass:?}");
    }
    assert_eq!((ids(&db, "day1").await, rows(&db, "root").await), (vec![2], 0));
}

#[tokio::test]
async fn a_page_scans_neither_the_table_nor_its_buckets_in_grace() {
    let db = database(&format!(
        "{EVENTS} ALTER TABLE events DROP CONSTRAINT events_pkey, ADD tenant varchar(8) DEFAULT 'a', ADD PRIMARY KEY (tenant, id, at);
         INSERT INTO events SELECT generate_series(3, 50000), '2020-01-01Z'; ANALYZE events"
    ))
    .await;
    let family = events().retire(true).grace("7 days".parse().unwrap());
    Engine::new(db.pool(), vec![family], Settings::default()).unwrap().run_once(DEADLINE, |_| {}).await.unwrap();
    let no_scan_so_far = declared("events", "pg_stat_get_xact_tuples_returned('day1'::regclass) = 0");
    assert_eq!(tally(&sweeper(&db, [no_scan_so_far], &one_turn(10))).await.done, 10);
}

#[tokio::test]
async fn a_sealed_bucket_is_swept_until_an_operator_detaches_it() {
    let db = database(&format!("{EVENTS} INSERT INTO events VALUES (5, '2020-01-01Z')")).await;
    let engine = Engine::new(db.pool(), vec![events().retire(true)], Settings::default()).unwrap();
    let sealed = "SELECT count(*) > 0 FROM pg_constraint WHERE conname = 'pgretire_bucket_retiring'";
    eventually("the first day is sealed", async || engine.step().await.is_ok() && db.value(sealed).await).await;
    assert_eq!(tally(&sweeper(&db, [declared("events", "id = 5")], &settings(10))).await.done, 1);

    db.run("ALTER TABLE events DETACH PARTITION day1").await;
    assert!(run_once(&sweeper(&db, [declared("events", "true")], &settings(10))).await.succeeded());
    assert_eq!((rows(&db, "events").await, ids(&db, "day1").await), (0, vec![1]));
}
