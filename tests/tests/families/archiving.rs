//! The sweep that archives finished batches.

use pgretire_families::Refusal;
use time::Duration;

use crate::service::*;
use crate::sweeping::*;

#[tokio::test]
async fn a_batch_is_archived_some_time_after_it_finishes_and_no_other_is() {
    let service = Service::new().await;
    service.running().await;
    service.delete_batch(service.finished().await).await;
    let batch = service.finished().await;
    service.set_clock(start() + Duration::minutes(59));
    assert_eq!((service.backlog(ARCHIVING).await, service.sweep(ARCHIVING).await.done), ((0, 0), 0));

    service.set_clock(start() + Duration::HOUR);
    assert_eq!((service.backlog(ARCHIVING).await, service.sweep(ARCHIVING).await.done), ((1, 0), 1));
    assert_eq!(service.batch(batch).await.archive_bucket, Some(week(0)));
    assert_eq!(service.count("batch_requests_archive").await, 3);
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn retried_results_are_not_discarded_while_their_week_is_between_two_partitions() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    service.finish(batch).await;
    service.go_to(week(1)).await;
    service
        .db
        .run(
            "ALTER TABLE batch.batch_requests_archive DETACH PARTITION batch.batch_requests_archive_p20300107;
             CREATE TABLE batch.later PARTITION OF batch.batch_requests_archive FOR VALUES FROM ('2030-01-08Z') TO ('2030-01-14Z')",
        )
        .await;
    service.retire(&[]).await;
    service.db.run("UPDATE pgretire.bucket_notes SET keep_until = '2020-01-01Z'").await;
    assert_eq!((service.turn(ARCHIVING).await.failed, service.count("requests").await), (1, 1));
}

#[tokio::test]
async fn batches_that_finished_at_the_same_instant_are_all_met_across_pages() {
    let service = Service::new().await;
    let file = service.upload_lines(1).await;
    for _ in 0..25 {
        service.finish(service.create(file).await).await;
    }
    service.set_clock(start() + Duration::DAY);
    assert_eq!((service.sweep(ARCHIVING).await.done, service.count("requests").await), (25, 0));
}

#[tokio::test]
async fn a_large_batch_moves_in_chunks_and_can_be_read_and_retried_between_them() {
    let service = Service::new().await;
    let batch = service.finish(service.create(service.upload_lines(35).await).await).await;
    let results = service.results(batch).await;
    service.set_clock(start() + Duration::DAY);

    assert_eq!((service.turn(ARCHIVING).await.rows, service.batch(batch).await.live_lines), (10, 25));
    assert_eq!(service.results(batch).await, results);
    assert_eq!(service.ok(async |b, tx| b.retry_requests(tx, batch, &[1, 35]).await).await.live_lines, 26);
    assert_eq!(service.sweep(ARCHIVING).await.rows, 0);

    service.finish(batch).await;
    service.set_clock(start() + Duration::days(2));
    assert_eq!((service.sweep(ARCHIVING).await.rows, service.count("requests").await), (26, 0));
    assert_eq!(service.results(batch).await, results);
}

#[tokio::test]
async fn a_batch_that_is_being_retried_is_left_alone() {
    let service = Service::new().await;
    let batch = service.finished().await;
    service.set_clock(start() + Duration::DAY);
    let mut client = service.db.connect().await;
    let writer = client.transaction().await.unwrap();
    service.batches.retry(&writer, batch).await.unwrap();
    assert_eq!(service.sweep(ARCHIVING).await.waiting, 1);
    writer.commit().await.unwrap();
    assert_eq!((service.sweep(ARCHIVING).await.rows, service.count("requests").await), (0, 3));
}

#[tokio::test]
async fn what_a_retry_left_live_is_discarded_once_the_week_has_gone_and_no_hold_keeps_it() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    service.finish(batch).await;

    service.detach_first_week(ARCHIVE).await;
    assert_eq!((service.sweep(ARCHIVING).await.waiting, service.count("requests").await), (1, 1));
    service.retire(&[ARCHIVE]).await;
    for family in [Some(ARCHIVE), None] {
        let hold = service.hold(family, bounds(0)).await;
        assert_eq!((service.sweep(ARCHIVING).await.waiting, service.count("requests").await), (1, 1));
        service.release(hold).await;
    }
    assert_eq!((service.sweep(ARCHIVING).await.done, service.request_rows().await), (1, 0));
    assert_eq!(service.results(batch).await, Err(Refusal::ResultsExpired));
}

#[tokio::test]
async fn a_chunk_that_times_out_shrinks_until_the_batch_is_archived() {
    let service = Service::new().await;
    let batch = service.finish(service.create(service.upload_lines(25).await).await).await;
    service
        .db
        .run(
            "CREATE FUNCTION too_slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 IF (SELECT count(*) FROM moved) > 3 THEN RAISE query_canceled; END IF;
                 RETURN NULL;
             END $$;
             CREATE TRIGGER too_slow AFTER DELETE ON batch.requests REFERENCING OLD TABLE AS moved
             FOR EACH STATEMENT EXECUTE FUNCTION too_slow()",
        )
        .await;
    service.set_clock(start() + time::Duration::DAY);
    let tally = service.sweep(ARCHIVING).await;
    assert_eq!((tally.done, tally.rows, tally.failed), (1, 25, 0));
    assert_eq!(service.batch(batch).await.live_lines, 0);
}

#[tokio::test]
async fn a_hold_on_the_week_of_its_creation_follows_a_batch_into_a_later_week() {
    let service = Service::new().await;
    let batch = service.finished().await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    let hold = service.hold(Some(ARCHIVE), bounds(0)).await;
    service.sweep(ARCHIVING).await;
    assert_eq!(service.batch(batch).await.archive_bucket, Some(week(1)));

    service.go_to(due(1)).await;
    let words = guard_words(&service.retire(&[ARCHIVE]).await, ARCHIVE, 1);
    assert!(words.contains("legal hold"), "{words}");
    assert_eq!(service.results(batch).await, results_without(&[]));
    service.release(hold).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.state(ARCHIVE, 1).await, "retired");
}
