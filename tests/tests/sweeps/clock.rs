//! A clock that was a year ahead, and is put right.

use std::time::Duration;

use pgretire::{FindingKind, SweepSettings, Sweeper, Tolerance};
use pgretire_families::{BatchConfig, Batches};
use pgretire_tests::changed;

use crate::support::*;

pub const YEAR: time::Duration = time::Duration::days(365);

pub fn a_year_ahead(settings: SweepSettings) -> SweepSettings {
    settings.clock.advance(YEAR);
    changed(settings, |it| it.pause = Duration::from_secs(60))
}

#[tokio::test]
async fn walks_go_on_at_their_cadence_once_the_clock_is_put_right() {
    for sweep in [declared("t", "gone"), declared("t", "gone").every(Duration::from_secs(3_600))] {
        let (db, settings) = (database(&table("t", 1)).await, a_year_ahead(settings(10)));
        let sweeper = sweeper(&db, [sweep], &settings);
        assert_eq!(tally(&sweeper).await.done, 1);
        settings.clock.advance(-YEAR);
        db.run("INSERT INTO t VALUES (2)").await;
        assert_eq!(tally(&sweeper).await.done, 1);
        assert_eq!(tally(&sweeper).await.turns, 0);
    }
}

#[tokio::test]
async fn a_row_that_failed_under_a_wrong_clock_is_tried_again() {
    let db = database(&(table("t", 1) + "CREATE TABLE r (id bigint REFERENCES t); INSERT INTO r VALUES (1)")).await;
    let settings = a_year_ahead(settings(10));
    let sweeper = sweeper(&db, [declared("t", "gone")], &settings);
    assert_eq!(tally(&sweeper).await.failed, 1);
    settings.clock.advance(-YEAR);
    db.run("DELETE FROM r").await;
    assert_eq!(run_once(&sweeper).await.sweeps[0].done, 1);
}

#[tokio::test]
async fn an_item_that_failed_under_a_wrong_clock_is_delivered() {
    let db = database(&enqueue("k", &["fail"])).await;
    let (recorder, settings) = (Recorder::default(), a_year_ahead(settings(10)));
    let sweeper = sweeper(&db, [recorder.queue()], &settings);
    assert_eq!(tally(&sweeper).await.failed, 1);
    settings.clock.advance(-YEAR);
    recorder.mend();
    db.run(&enqueue("k", &["fresh"])).await;
    assert_eq!(run_once(&sweeper).await.sweeps[0].done, 2);
}

#[tokio::test]
async fn a_sweeper_that_last_worked_in_the_future_counts_as_silent() {
    let (db, settings) = (database(&table("t", 0)).await, a_year_ahead(settings(10)));
    let sweeper = sweeper(&db, [declared("t", "gone")], &settings);
    pass(&sweeper).await;
    settings.clock.advance(-YEAR);
    db.run("INSERT INTO t VALUES (1)").await;
    let findings = sweeper.check(Tolerance::default()).await.unwrap();
    assert_eq!(findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), [FindingKind::Silence]);
}

#[tokio::test]
async fn an_owner_that_was_recounted_under_a_wrong_clock_is_recounted_again() {
    let db = database("").await;
    let batches = Batches::new(BatchConfig::new(30 * 86_400)).unwrap();
    batches.migrate(&db.pool()).await.unwrap();
    db.run("INSERT INTO batch.owner_counts VALUES ('ada', 99, 99, now() + interval '1 year')").await;
    let mut sweeps = batches.sweeps();
    sweeps.retain(|sweep| sweep.name() == "batch_recount");
    let sweeper = Sweeper::new(db.pool(), sweeps, settings(10)).unwrap();
    assert_eq!(counted(&sweeper).await.due, 1);
    run_once(&sweeper).await;
    assert!(db.value::<bool>("SELECT files = 0 AND checked_at <= now() FROM batch.owner_counts").await);
}

#[tokio::test]
async fn a_sweep_of_a_familys_table_waits_for_the_engine_to_judge_a_jump() {
    let db = database(crate::holds::EVENTS).await;
    crate::holds::registered(&db).await;
    db.run("UPDATE pgretire.families SET ticked_at = '2020-01-01Z'").await;
    let cause = tally(&sweeper(&db, [declared("events", "true")], &settings(10))).await.cause;
    assert!(cause.is_some_and(|cause| cause.contains("brake")) && rows(&db, "events").await == 2);
}
