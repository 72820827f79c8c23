//! When creating and retrying are refused.

use pgretire_families::{BatchId, Refusal};
use time::Duration;

use crate::service::*;

async fn assert_retries_refused(service: &Service, batch: BatchId, refusal: Refusal) {
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, refusal);
    assert_eq!(service.refused(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await, refusal);
}

/// Leaves the batch finished.
async fn assert_retries_accepted(service: &Service, batch: BatchId) {
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    service.ok(async |b, tx| b.retry(tx, batch).await).await;
    service.finish(batch).await;
}

#[tokio::test]
async fn creating_and_both_retries_need_an_active_input_week() {
    let service = Service::new().await;
    let batch = service.finished().await;
    let file = service.batch(batch).await.file;
    service.go_to(due(0)).await;
    service.finish(service.create(file).await).await;
    assert_retries_accepted(&service, batch).await;

    service.detach_first_week(TEMPLATES).await;
    for refusal in [Refusal::InputRetiring, Refusal::InputExpired] {
        assert_eq!(service.refused(async |b, tx| b.create(tx, "ada", file).await).await, refusal);
        assert_eq!(service.refused(async |b, tx| b.append(tx, file, &LINES).await).await, refusal);
        assert_eq!(service.refused(async |b, tx| b.lines(tx, file, ALL).await).await, refusal);
        assert_retries_refused(&service, batch, refusal).await;
        service.retire(&[TEMPLATES]).await;
    }
}

#[tokio::test]
async fn an_archived_or_split_batch_is_not_reset_once_its_archive_week_is_fenced() {
    let service = Service::new().await;
    let (archived, split, live) = (service.archived().await, service.archived().await, service.finished().await);
    service.ok(async |b, tx| b.retry_requests(tx, split, &[2]).await).await;
    service.finish(split).await;

    service.detach_first_week(ARCHIVE).await;
    for refusal in [Refusal::ResultsRetiring, Refusal::ResultsExpired] {
        for batch in [archived, split] {
            assert_retries_refused(&service, batch, refusal).await;
            assert!(service.batch(batch).await.finished_at.is_some());
        }
        service.retire(&[ARCHIVE]).await;
    }
    assert_retries_accepted(&service, live).await;
}

async fn assert_cutoff(service: &Service, batch: BatchId, cutoff: time::OffsetDateTime) {
    service.set_clock(cutoff);
    assert_retries_accepted(service, batch).await;
    service.set_clock(cutoff + Duration::MICROSECOND);
    assert_retries_refused(service, batch, Refusal::PastRetryCutoff).await;
}

#[tokio::test]
async fn the_cutoff_runs_from_the_files_upload() {
    let mut service = Service::new().await;
    service.configure(|config| config.retire_archive = true).await;
    let file = service.upload().await;
    service.go_to(start() + Duration::days(10)).await;
    let batch = service.finish(service.create(file).await).await;
    assert_cutoff(&service, batch, start() + Duration::days(29)).await;
}

#[tokio::test]
async fn the_cutoff_runs_from_the_batchs_creation_if_that_is_earlier() {
    let mut service = Service::new().await;
    service.configure(|config| config.retire_templates = true).await;
    let file = service.upload().await;
    service.set_clock(start() - Duration::HOUR);
    let batch = service.finish(service.create(file).await).await;
    assert_cutoff(&service, batch, start() - Duration::HOUR + Duration::days(29)).await;
}

#[tokio::test]
async fn there_is_no_cutoff_while_both_families_are_off() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.go_to(week(50)).await;
    assert_retries_accepted(&service, batch).await;
}

#[tokio::test]
async fn the_retention_rounds_up_to_whole_days() {
    for (seconds, days) in [(1, 1), (DAY, 1), (DAY + 1, 2), (3 * DAY - 1, 3)] {
        let mut config = config();
        (config.max_expiry_seconds, config.retire_archive) = (seconds, true);
        let service = Service::on(pgretire_tests::TestDb::new().await, config).await;
        assert_eq!(service.batches.warnings().len(), usize::from(days == 1));
        assert_cutoff(&service, service.finished().await, start() + Duration::days(days - 1)).await;

        for (offset, state) in [(-Duration::SECOND, "active"), (Duration::SECOND, "retired")] {
            service.set_clock(week(1) + Duration::days(days) + offset);
            service.retire(&[ARCHIVE, TEMPLATES]).await;
            assert_eq!([service.state(ARCHIVE, 0).await, service.state(TEMPLATES, 0).await], [state; 2]);
        }
    }
}

#[tokio::test]
async fn no_retry_erases_results_under_a_legal_hold() {
    for family in [Some(ARCHIVE), None] {
        let service = Service::new().await;
        let batches = [service.finished().await, service.archived().await];
        let mut client = service.db.connect().await;
        let older = begin(&mut client, tokio_postgres::IsolationLevel::RepeatableRead).await;
        let hold = service.hold(family, bounds(0)).await;
        let outcome = service.batches.retry(&older, batches[0]).await;
        assert_lost(outcome, tokio_postgres::IsolationLevel::RepeatableRead, Refusal::OnHold);
        older.rollback().await.unwrap();
        for batch in batches {
            assert_retries_refused(&service, batch, Refusal::OnHold).await;
        }
        service.release(hold).await;
        assert_retries_accepted(&service, batches[1]).await;
    }
}

#[tokio::test]
async fn a_cancelled_batch_that_is_retried_also_resumes_what_it_had_left() {
    let service = Service::new().await;
    let batch = service.running().await;
    service.ok(async |b, tx| b.record(tx, batch, &[(1, answer("one")), (2, answer("two"))]).await).await;
    assert!(service.ok(async |b, tx| b.cancel(tx, batch).await).await.is_cancelled());
    service.archive(batch).await;
    assert_eq!(service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await.live_lines, 2);
    service.finish(batch).await;
    assert_eq!(service.results(batch).await, results_without(&[]));
}
