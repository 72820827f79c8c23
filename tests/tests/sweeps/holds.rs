//! Legal holds against sweeps and the outbox.

use pgretire::{Bounds, Engine, FamilySpec, Interval, Settings};
use pgretire_tests::{Sql, TestDb};
use time::macros::datetime;

use crate::support::*;

/// Family `events` with the ids 1 and 2 on as many days of January 2020.
pub const EVENTS: &str = "
    CREATE TABLE events (id bigint, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
    CREATE TABLE day1 PARTITION OF events FOR VALUES FROM ('2020-01-01Z') TO ('2020-01-02Z');
    CREATE TABLE day2 PARTITION OF events FOR VALUES FROM ('2020-01-02Z') TO ('2020-01-03Z');
    INSERT INTO events VALUES (1, '2020-01-01Z'), (2, '2020-01-02Z');";

pub fn events() -> FamilySpec {
    FamilySpec::new("events", "events", Interval::Day, "1 day".parse().unwrap()).premake(1)
}

pub async fn registered(db: &TestDb) -> Engine {
    let engine = Engine::new(db.pool(), vec![events()], Settings::default()).unwrap();
    engine.create_ahead().await.unwrap();
    engine
}

pub fn first_day() -> Bounds {
    Bounds::new(datetime!(2020-01-01 10:00 UTC), datetime!(2020-01-02 0:00 UTC))
}

#[tokio::test]
async fn rows_of_held_and_unadopted_partitions_stay() {
    let db = database(&(table("other", 3) + EVENTS)).await;
    let engine = registered(&db).await;
    let hold = engine.hold(Some("events"), first_day(), "case 1").await.unwrap().hold.id;
    db.run(
        "CREATE TABLE day3 PARTITION OF events FOR VALUES FROM ('2020-01-03Z') TO ('2020-01-04Z');
         CREATE TABLE strays PARTITION OF events DEFAULT;
         INSERT INTO events VALUES (3, '2020-01-03Z'), (4, '2020-01-04Z')",
    )
    .await;
    let sweeps = ["events", "day1", "day3", "other"].map(|table| declared(table, "true"));
    let sweeper = sweeper(&db, sweeps, &settings(10));
    let before = counted(&sweeper).await;
    assert_eq!((before.due, before.held), (1, 3));
    assert!(run_once(&sweeper).await.succeeded());
    assert_eq!((ids(&db, "events").await, rows(&db, "other").await), (vec![1, 3, 4], 0));

    engine.release(hold).await.unwrap();
    run_once(&sweeper).await;
    assert_eq!(rows(&db, "events").await, 0);
}

#[tokio::test]
async fn a_held_partition_stays_when_it_is_detached() {
    let db = database(EVENTS).await;
    registered(&db).await.hold(Some("events"), first_day(), "case 1").await.unwrap();
    db.run("ALTER TABLE events DETACH PARTITION day1").await;
    assert!(run_once(&sweeper(&db, [declared("day1", "true")], &settings(10))).await.succeeded());
    assert_eq!(rows(&db, "day1").await, 1);
}

#[tokio::test]
async fn a_hold_on_everything_stops_every_sweep_that_destroys_whatever_its_range() {
    let db = database(&(table("t", 3) + EVENTS + &enqueue("k", &["a"]))).await;
    registered(&db).await.hold(None, first_day(), "case 2").await.unwrap();
    let rows_sweeper = sweeper(&db, [declared("t", "gone")], &settings(10));
    assert_eq!(tally(&rows_sweeper).await.held.as_deref(), Some("case 2"));
    let count = counted(&rows_sweeper).await;
    assert_eq!((count.due, count.held, rows(&db, "t").await), (0, 3, 3));

    let queue = Recorder::default().queue();
    assert_eq!(tally(&sweeper(&db, [queue.clone()], &settings(10))).await.done, 0);
    assert_eq!(tally(&sweeper(&db, [queue.destroys(false)], &settings(10))).await.done, 1);
}

#[tokio::test]
async fn a_hold_that_commits_while_a_turn_waits_for_it_binds_that_turn() {
    let db = database(EVENTS).await;
    let engine = registered(&db).await;
    // Stops the hold after it has shut deleters out, and before it is visible.
    let gate = db.begin("LOCK pgretire.holds IN SHARE MODE").await;
    let sweeper = sweeper(&db, [declared("events", "true")], &settings(10));
    let placing = async { engine.hold(Some("events"), first_day(), "case 3").await.unwrap() };
    tokio::join!(placing, async {
        let placer = db.wait_until_blocked_by(gate.pid().await).await;
        tokio::join!(pass(&sweeper), async {
            db.wait_until_blocked_by(placer).await;
            gate.run("COMMIT").await;
        });
    });
    assert_eq!(ids(&db, "events").await, [1]);
}

#[tokio::test]
async fn a_hold_is_not_placed_while_a_handler_is_still_destroying() {
    let db = database(&(EVENTS.to_owned() + &enqueue("k", &["wait"]))).await;
    let (engine, recorder) = (registered(&db).await, Recorder::default());
    let sweeper = sweeper(&db, [recorder.queue()], &settings(10));
    tokio::join!(pass(&sweeper), async {
        recorder.has_seen(1).await;
        let placing = async {
            engine.hold(None, Bounds::ALL, "case 4").await.unwrap();
            assert_eq!(rows(&db, "pgretire.outbox").await, 0);
        };
        tokio::join!(placing, async {
            db.wait_until_any_blocked().await;
            recorder.mend();
        });
    });
}

#[tokio::test]
async fn a_hold_on_a_family_keeps_the_items_that_may_belong_to_it() {
    let db = database(&format!(
        "{EVENTS}
         SELECT pgretire.enqueue('q', 'k', 'inside', 'events', '2020-01-01 12:00Z');
         SELECT pgretire.enqueue('q', 'k', 'any time', 'events');
         SELECT pgretire.enqueue('q', 'k', 'misspelt', 'event', '2020-01-01 12:00Z');
         SELECT pgretire.enqueue('q', 'k', 'outside', 'events', '2020-01-02Z');
         SELECT pgretire.enqueue('q', 'k', 'unrelated');"
    ))
    .await;
    let (engine, recorder) = (registered(&db).await, Recorder::default());
    let hold = engine.hold(Some("events"), first_day(), "case 5").await.unwrap().hold.id;
    let sweeper = sweeper(&db, [recorder.queue().batch_size(1)], &settings(1));
    assert!(run_once(&sweeper).await.succeeded());
    assert_eq!(recorder.seen(), ["outside", "unrelated"]);
    let count = counted(&sweeper).await;
    assert_eq!((count.due, count.held), (0, 3));
    engine.release(hold).await.unwrap();
    assert_eq!(tally(&sweeper).await.done, 3);
}
