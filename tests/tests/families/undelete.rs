//! The window between a deletion and its erasure.

use pgretire_families::{Batch, BatchId, Refusal};
use time::Duration;

use crate::service::*;
use crate::sweeping::*;

const WINDOW: Duration = Duration::days(7);

async fn service() -> Service {
    let mut service = Service::new().await;
    service.configure(|config| config.erase_after = WINDOW.unsigned_abs()).await;
    service
}

async fn delete(service: &Service, batch: BatchId) -> Batch {
    let batch = service.batch(batch).await;
    service.delete_batch(batch.id).await;
    service.delete_file(batch.file).await;
    batch
}

async fn assert_refused(service: &Service, batch: &Batch, refusals: [Refusal; 2]) {
    assert_eq!(service.refused(async |b, tx| b.undelete_file(tx, batch.file).await).await, refusals[0]);
    assert_eq!(service.refused(async |b, tx| b.undelete_batch(tx, batch.id).await).await, refusals[1]);
}

#[tokio::test]
async fn a_deletion_can_be_undone_until_its_window_ends_and_is_erased_then() {
    let mut service = service().await;
    let (kept, erased) =
        (delete(&service, service.archived().await).await, delete(&service, service.archived().await).await);
    service.configure(|config| config.erase_after = std::time::Duration::ZERO).await;
    service.set_clock(start() + WINDOW - Duration::MICROSECOND);
    for kind in [ERASE_BATCHES, ERASE_FILES] {
        assert_eq!((service.backlog(kind).await, service.sweep(kind).await.rows), ((0, 0), 0));
    }
    assert_eq!(service.results(kept.id).await, Err(Refusal::BatchDeleted));
    assert_eq!(service.ok(async |b, tx| b.undelete_batch(tx, kept.id).await).await, kept);
    service.ok(async |b, tx| b.undelete_file(tx, kept.file).await).await;
    assert_refused(&service, &kept, [Refusal::NotDeleted; 2]).await;

    service.set_clock(start() + WINDOW);
    assert_refused(&service, &erased, [Refusal::PastUndeleteWindow; 2]).await;
    service.sweep_all(&[ERASE_BATCHES, ERASE_FILES]).await;
    assert_eq!((service.counts("ada").await, service.count("request_templates").await), ((1, 1), 3));
    assert_eq!(service.results(kept.id).await, results_without(&[]));
}

#[tokio::test]
async fn by_default_there_is_no_window() {
    let service = Service::new().await;
    let batch = delete(&service, service.finished().await).await;
    assert_refused(&service, &batch, [Refusal::PastUndeleteWindow; 2]).await;
}

#[tokio::test]
async fn what_a_sweeper_has_begun_to_erase_stays_deleted_whatever_the_callers_clock_says() {
    let service = service().await;
    let batch = delete(&service, service.create(service.upload_lines(25).await).await).await;
    service.set_clock(start() + WINDOW);
    assert_eq!((service.turn(ERASE_BATCHES).await.rows, service.turn(ERASE_FILES).await.rows), (10, 10));
    service.set_clock(start());
    assert_refused(&service, &batch, [Refusal::PastUndeleteWindow; 2]).await;
}

#[tokio::test]
async fn a_window_keeps_nothing_past_its_week() {
    let service = service().await;
    let batch = service.archived().await;
    service.go_to(due(0)).await;
    let batch = delete(&service, batch).await;
    service.retire(&[ARCHIVE, TEMPLATES]).await;
    assert_refused(&service, &batch, [Refusal::InputExpired, Refusal::ResultsExpired]).await;
}

#[tokio::test]
async fn an_unfinished_batch_runs_on_only_if_its_file_is_there() {
    let service = service().await;
    let undelete = async |batch| service.ok(async |b, tx| b.undelete_batch(tx, batch).await).await;
    let (resumed, fileless) =
        (delete(&service, service.running().await).await, delete(&service, service.running().await).await);
    assert_eq!(service.claim(10).await, []);
    service.ok(async |b, tx| b.undelete_file(tx, resumed.file).await).await;
    assert_eq!(undelete(resumed.id).await, resumed);
    assert!(undelete(fileless.id).await.is_cancelled());
    assert_eq!(service.answer(&service.claim(10).await[0]).await.unanswered(), 0);

    let expired = service.running().await;
    service.go_to(due(0)).await;
    service.delete_batch(expired).await;
    service.retire(&[TEMPLATES]).await;
    assert!(undelete(expired).await.is_cancelled());
}
