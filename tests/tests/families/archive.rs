//! When a week of archived results goes, and what readers then see.

use pgretire::Outcome;
use pgretire_families::Refusal;
use time::Duration;

use crate::service::*;

#[tokio::test]
async fn a_week_retires_with_no_finished_batchs_row_written() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.finished().await;
    service.go_to(due(0)).await;
    let before = service.row_versions(&["batches", "files", "requests"]).await;

    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.state(ARCHIVE, 0).await, "retired");
    assert_eq!(service.count("batch_requests_archive").await, 0);
    assert_eq!(service.row_versions(&["batches", "files", "requests"]).await, before);
    assert_eq!(service.results(batch).await, Err(Refusal::ResultsExpired));
}

#[tokio::test]
async fn only_the_deleted_batches_of_that_week_are_stamped() {
    let service = Service::new().await;
    let (deleted, never_archived) = (service.archived().await, service.finished().await);
    service.archived().await;
    service.go_to(week(1)).await;
    for batch in [deleted, never_archived, service.archived().await] {
        service.ok(async |b, tx| b.delete_batch(tx, batch).await).await;
    }
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;

    assert_eq!(service.count("batches WHERE retention_expired_at IS NOT NULL").await, 1);
    let stamp = format!("SELECT retention_expired_at FROM batch.batches WHERE id = {}", deleted.0);
    assert_eq!(service.db.value::<time::OffsetDateTime>(&stamp).await, due(0));
}

#[tokio::test]
async fn a_late_finish_does_not_hold_the_week() {
    let service = Service::new().await;
    let batch = service.running().await;
    service.go_to(due(0)).await;
    assert_eq!(service.archive(service.finish(batch).await).await.archive_bucket, Some(week(0)));
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.state(ARCHIVE, 0).await, "retired");
}

#[tokio::test]
async fn a_young_week_is_no_candidate() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.go_to(due(0) - Duration::seconds(2)).await;
    assert_eq!(service.retire(&[ARCHIVE, TEMPLATES]).await, []);
    assert_eq!(service.state(ARCHIVE, 0).await, "active");
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn only_an_unfinished_batch_created_in_the_week_holds_it_and_later_weeks_go() {
    let service = Service::new().await;
    let deleted = service.running().await;
    service.ok(async |b, tx| b.delete_batch(tx, deleted).await).await;
    let old_file = service.upload().await;
    service.go_to(week(1)).await;
    let holder = service.create(old_file).await;
    service.go_to(due(2)).await;

    let left = service.retire(&[ARCHIVE]).await;
    assert_eq!(guard_words(&left, ARCHIVE, 1), format!("unfinished batch {} was created in this week", holder.0));
    for (n, state) in [(0, "retired"), (1, "active"), (2, "retired")] {
        assert_eq!(service.state(ARCHIVE, n).await, state);
    }
    service.finish(holder).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.state(ARCHIVE, 1).await, "retired");
}

#[tokio::test]
async fn a_batch_whose_week_is_fenced_is_archived_into_the_next_and_holds_that_when_retried() {
    for lines in [None, Some([2])] {
        let service = Service::new().await;
        let batch = service.finished().await;
        service.detach_first_week(ARCHIVE).await;
        assert_eq!(service.archive(batch).await.archive_bucket, Some(week(1)));
        service.retire(&[ARCHIVE]).await;
        assert_eq!(service.results(batch).await, results_without(&[]));

        match lines {
            None => service.ok(async |b, tx| b.retry(tx, batch).await).await,
            Some(lines) => service.ok(async |b, tx| b.retry_requests(tx, batch, &lines).await).await,
        };
        service.go_to(due(1)).await;
        let left = service.retire(&[ARCHIVE]).await;
        assert_eq!(guard_words(&left, ARCHIVE, 1), format!("unfinished batch {} is archived in this week", batch.0));
    }
}

#[tokio::test]
async fn archiving_passes_over_any_number_of_weeks_that_have_gone_or_never_were() {
    let service = Service::new().await;
    let batch = service.finished().await;
    service.go_to(week(20)).await;
    service.retire(&[ARCHIVE]).await;
    let oldest = "SELECT min(lower_bound) FROM pgretire.buckets WHERE family = 'batch_archive' AND state = 'active'";
    assert_eq!(service.archive(batch).await.archive_bucket, service.db.value(oldest).await);
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn a_split_batch_expires_as_a_whole_and_never_moves_to_another_week() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    service.finish(batch).await;

    service.detach_first_week(ARCHIVE).await;
    assert_eq!(service.results(batch).await, Err(Refusal::ResultsRetiring));
    assert_eq!(service.refused(async |b, tx| b.archive(tx, batch).await).await, Refusal::ResultsRetiring);
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.results(batch).await, Err(Refusal::ResultsExpired));
    assert_eq!(service.refused(async |b, tx| b.archive(tx, batch).await).await, Refusal::ResultsExpired);
}

#[tokio::test]
async fn results_come_back_with_a_restored_week() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.detach_first_week(ARCHIVE).await;
    assert_eq!(service.results(batch).await, Err(Refusal::ResultsRetiring));
    service.restore_first_week(ARCHIVE).await;
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn a_reader_whose_transaction_began_before_the_drop_gets_no_empty_list() {
    for level in LEVELS {
        let service = Service::new().await;
        let batch = service.archived().await;
        service.go_to(due(0)).await;
        let mut client = service.db.connect().await;
        let reader = begin(&mut client, level).await;
        service.retire(&[ARCHIVE]).await;
        assert_lost(service.batches.results(&reader, batch, ALL).await, level, Refusal::ResultsExpired);
    }
}

#[tokio::test]
async fn a_week_emptied_by_hand_does_not_pass_for_an_empty_batch() {
    let service = Service::new().await;
    let batch = service.archived().await;
    let (file, running) = (service.batch(batch).await.file, service.running().await);
    service.db.run("TRUNCATE batch.batch_requests_archive, batch.request_templates").await;
    assert_eq!(service.results(batch).await, Err(Refusal::RowsMissing));
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::RowsMissing);
    assert_eq!(service.refused(async |b, tx| b.lines(tx, file, ALL).await).await, Refusal::RowsMissing);
    assert_eq!(service.refused(async |b, tx| b.pending(tx, running, ALL).await).await, Refusal::RowsMissing);
}

#[tokio::test]
async fn a_tick_claims_one_bucket_at_most_and_a_family_whose_flag_is_off_loses_none() {
    for (retiring, archive_weeks, template_weeks) in
        [(&[][..], 0, 0), (&[ARCHIVE], 3, 0), (&[TEMPLATES], 0, 3), (&[ARCHIVE, TEMPLATES], 3, 3)]
    {
        let service = Service::new().await;
        service.go_to(due(2)).await;
        let claimed = async |family: &str| {
            let sql = format!("SELECT count(*) FROM pgretire.buckets WHERE state <> 'active' AND family ~ '{family}'");
            service.db.value::<i64>(&sql).await
        };
        let engine = service.engine(retiring);
        for _ in 0..8 {
            let before = claimed("batch").await;
            let tick = engine.tick().await.unwrap();
            assert!(tick.events.iter().filter(|event| event.outcome == Outcome::Fenced).count() <= 1);
            assert!(claimed("batch").await - before <= 1);
        }
        service.retire(retiring).await;
        assert_eq!((claimed(ARCHIVE).await, claimed(TEMPLATES).await), (archive_weeks, template_weeks));
    }
}
