//! Keys and triggers that a host adds must not turn a sweep into a deletion of rows that are to be kept.

use std::sync::Arc;

use pgretire::{Bounds, DeclaredSweep, Engine, FamilySpec, Interval, Settings, SweepSettings, Sweeper};
use pgretire_tests::DEADLINE;
use time::Duration;

use crate::service::*;
use crate::sweeping::*;

/// A batch that is due for archiving, and the family `usage` with a row for each of its requests.
async fn with_usage(link: &str) -> (Service, Engine) {
    let service = Service::new().await;
    service.finished().await;
    service.set_clock(start() + Duration::DAY);
    service
        .db
        .run(&format!(
            "CREATE TABLE usage (batch_id bigint, line int, at timestamptz) PARTITION BY RANGE (at);
             CREATE TABLE usage_rest PARTITION OF usage DEFAULT;
             INSERT INTO usage SELECT batch_id, line, '2020-01-01Z' FROM batch.requests; {link}"
        ))
        .await;
    let usage = FamilySpec::new("usage", "usage", Interval::Day, "100 years".parse().unwrap());
    let engine = Engine::new(service.db.pool(), vec![usage], Settings::default()).unwrap();
    engine.create_ahead().await.unwrap();
    (service, engine)
}

async fn usage_rows(service: &Service) -> i64 {
    service.db.value("SELECT count(*) FROM usage").await
}

#[tokio::test]
async fn archiving_is_refused_if_a_key_would_carry_it_into_a_family() {
    let key = "ALTER TABLE usage ADD CONSTRAINT billed FOREIGN KEY (batch_id, line) REFERENCES batch.requests ON DELETE CASCADE";
    let (service, _) = with_usage(key).await;
    let cause = service.turn(ARCHIVING).await.cause.unwrap_or_default();
    assert!(cause.contains("family usage") && cause.contains("billed"), "{cause}");
    assert_eq!(usage_rows(&service).await, 3);
}

#[tokio::test]
async fn archiving_waits_if_its_triggers_would_change_held_rows() {
    for family in [Some("usage"), None] {
        let (service, engine) = with_usage(
            "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM usage; RETURN NULL; END';
             CREATE TRIGGER tidy AFTER DELETE ON batch.requests EXECUTE FUNCTION tidy()",
        )
        .await;
        engine.hold(family, Bounds::ALL, "audit").await.unwrap();
        assert_eq!((service.sweep(ARCHIVING).await.waiting, usage_rows(&service).await), (1, 3));
    }
}

#[tokio::test]
async fn under_a_hold_on_everything_archiving_carries_no_deletion_into_any_table() {
    let (service, engine) = with_usage(
        "CREATE TABLE notes AS SELECT batch_id, line FROM batch.requests;
         ALTER TABLE notes ADD FOREIGN KEY (batch_id, line) REFERENCES batch.requests ON DELETE CASCADE",
    )
    .await;
    let hold = engine.hold(None, Bounds::ALL, "audit").await.unwrap().hold;
    service.sweep(ARCHIVING).await;
    assert_eq!(service.db.value::<i64>("SELECT count(*) FROM notes").await, 3);
    engine.release(hold.id).await.unwrap();
    assert_eq!(service.sweep(ARCHIVING).await.done, 1);
}

#[tokio::test]
async fn a_declared_sweep_leaves_held_results_that_were_archived_into_a_later_week() {
    let service = Service::new().await;
    let batch = service.finished().await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.archive(batch).await.archive_bucket, Some(week(1)));
    service.hold(Some(ARCHIVE), bounds(0)).await;
    let sweep = Arc::new(DeclaredSweep::new("purge", "batch.batch_requests_archive", "true", &[]).enabled(true));
    let mut settings = SweepSettings::default();
    settings.clock = service.config.clock.clone();
    let pass =
        Sweeper::new(service.db.pool(), vec![sweep], settings).unwrap().run_once(DEADLINE, |_| {}).await.unwrap();
    assert_eq!((pass.succeeded(), service.count("batch_requests_archive").await), (true, 3));
}

#[tokio::test]
async fn an_erasure_waits_if_its_triggers_would_erase_what_another_weeks_hold_keeps() {
    for (erased, victim) in
        [("files", "requests"), ("files", "batches"), ("files", "batch_requests_archive"), ("batches", "requests")]
    {
        let service = Service::new().await;
        let (late, _live) = (service.finished().await, service.finished().await);
        service.go_to(due(0)).await;
        service.retire(&[ARCHIVE]).await;
        service.archive(late).await;
        let doomed = service.finished().await;
        service.delete_file(service.batch(doomed).await.file).await;
        service.delete_batch(doomed).await;
        service
            .db
            .run(&format!(
                "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM batch.{victim}; RETURN NULL; END';
                 CREATE TRIGGER tidy AFTER UPDATE OF erased_at ON batch.{erased} FOR EACH ROW EXECUTE FUNCTION tidy()"
            ))
            .await;
        service.hold(Some(ARCHIVE), bounds(0)).await;
        let before = service.count(victim).await;
        let waiting = service.sweep(&format!("batch_erase_{erased}")).await.waiting;
        assert_eq!((waiting, service.count(victim).await), (1, before), "{erased}, {victim}");
    }
}

#[tokio::test]
async fn an_erasure_waits_if_its_triggers_would_overwrite_held_results() {
    let service = Service::new().await;
    service.finished().await;
    service.go_to(week(1)).await;
    service.delete_batch(service.finished().await).await;
    service
        .db
        .run(
            "CREATE FUNCTION scrub() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE batch.requests SET result = NULL; RETURN NULL; END';
             CREATE TRIGGER scrub AFTER UPDATE OF erased_at ON batch.batches FOR EACH ROW EXECUTE FUNCTION scrub()",
        )
        .await;
    service.hold(Some(ARCHIVE), bounds(0)).await;
    assert_eq!(
        (service.sweep(ERASE_BATCHES).await.waiting, service.count("requests WHERE result IS NULL").await),
        (1, 0)
    );
}

#[tokio::test]
async fn a_declared_sweep_changes_no_held_results_that_are_yet_to_be_archived() {
    let trigger = |body| {
        format!(
            "CREATE FUNCTION purge() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; RETURN NULL; END';
             CREATE TRIGGER purge AFTER DELETE ON users EXECUTE FUNCTION purge()"
        )
    };
    let cascades = "ALTER TABLE batch.batches ADD FOREIGN KEY (owner) REFERENCES users ON DELETE CASCADE;
                    ALTER TABLE batch.requests ADD FOREIGN KEY (batch_id) REFERENCES batch.batches ON DELETE CASCADE";
    for (table, path) in [
        ("users", trigger("DELETE FROM batch.requests")),
        ("users", trigger("UPDATE batch.requests SET result = NULL")),
        ("users", cascades.to_owned()),
        ("batch.requests", String::new()),
    ] {
        let service = Service::new().await;
        service.finished().await;
        service
            .db
            .run(&format!("CREATE TABLE users (name text PRIMARY KEY); INSERT INTO users VALUES ('ada'); {path}"))
            .await;
        let hold = service.hold(Some(ARCHIVE), bounds(0)).await;
        let sweep = Arc::new(DeclaredSweep::new("purge", table, "true", &[]).enabled(true));
        let sweeper = Sweeper::new(service.db.pool(), vec![sweep], SweepSettings::default()).unwrap();
        let results_left = async || {
            assert!(sweeper.run_once(DEADLINE, |_| {}).await.unwrap().succeeded());
            service.count("requests WHERE result IS NOT NULL").await
        };
        assert_eq!(results_left().await, 3, "{path}");
        service.release(hold).await;
        assert_eq!(results_left().await, 0, "{path}");
    }
}
