//! Two writers on one file or batch. The second waits for the first, at each isolation level.

use pgretire_families::{BatchError, Batches, Refusal};
use pgretire_tests::Sql;
use tokio_postgres::{IsolationLevel, Transaction};

use crate::service::*;

/// Runs `second` until it waits for `first`, commits that, and returns how `second` ends.
pub async fn race<A, B>(
    service: &Service,
    level: IsolationLevel,
    first: impl AsyncFnOnce(&Batches, &Transaction<'_>) -> Result<A, BatchError>,
    second: impl AsyncFnOnce(&Batches, &Transaction<'_>) -> Result<B, BatchError>,
) -> Result<B, BatchError> {
    let (mut one, mut other) = (service.db.connect().await, service.db.connect().await);
    let (leader, follower) = (begin(&mut one, level).await, begin(&mut other, level).await);
    let pid = follower.pid().await;
    assert!(first(&service.batches, &leader).await.is_ok());
    let commit = async {
        service.db.wait_until_blocked(pid).await;
        leader.commit().await.unwrap();
    };
    let (outcome, ()) = tokio::join!(second(&service.batches, &follower), commit);
    follower.commit().await.unwrap();
    outcome
}

#[tokio::test]
async fn nothing_is_created_from_added_to_or_retried_on_a_file_that_is_being_deleted() {
    let service = Service::new().await;
    for level in LEVELS {
        for call in ["create", "append", "retry"] {
            let batch = service.batch(service.finished().await).await;
            let second = async |b: &Batches, tx: &Transaction<'_>| match call {
                "create" => b.create(tx, "ada", batch.file).await.map(drop),
                "append" => b.append(tx, batch.file, &LINES).await.map(drop),
                _ => b.retry(tx, batch.id).await.map(drop),
            };
            let outcome = race(&service, level, async |b, tx| b.delete_file(tx, batch.file).await, second).await;
            assert_lost(outcome, level, Refusal::FileDeleted);
        }
    }
    assert_eq!(service.count("batches WHERE counts_frozen_at IS NULL").await, 0);
}

#[tokio::test]
async fn deleting_a_file_waits_for_a_batch_that_is_being_created() {
    let service = Service::new().await;
    let file = service.upload().await;
    let create = async |b: &Batches, tx: &Transaction<'_>| b.create(tx, "ada", file).await;
    race(&service, IsolationLevel::ReadCommitted, create, async |b, tx| b.delete_file(tx, file).await).await.unwrap();
    assert_eq!(service.count("batches WHERE counts_frozen_at IS NULL").await, 1);
}

#[tokio::test]
async fn nothing_is_recorded_archived_or_retried_on_a_batch_that_is_being_deleted() {
    let service = Service::new().await;
    for level in LEVELS {
        for call in ["record", "archive", "retry"] {
            let batch = if call == "record" { service.running().await } else { service.finished().await };
            let second = async |b: &Batches, tx: &Transaction<'_>| match call {
                "record" => b.record(tx, batch, &[(1, answer("one"))]).await,
                "archive" => b.archive(tx, batch).await,
                _ => b.retry(tx, batch).await,
            };
            let outcome = race(&service, level, async |b, tx| b.delete_batch(tx, batch).await, second).await;
            assert_lost(outcome, level, Refusal::BatchDeleted);
        }
    }
}

#[tokio::test]
async fn a_batch_that_is_being_retried_is_not_archived() {
    let service = Service::new().await;
    for level in LEVELS {
        let batch = service.finished().await;
        let retry = async |b: &Batches, tx: &Transaction<'_>| b.retry(tx, batch).await;
        let outcome = race(&service, level, retry, async |b, tx| b.archive(tx, batch).await).await;
        assert_lost(outcome, level, Refusal::BatchUnfinished);
    }
    assert_eq!(service.count("batch_requests_archive").await, 0);
}

#[tokio::test]
async fn a_retry_that_waited_for_archiving_brings_back_the_rows_just_archived() {
    let service = Service::new().await;
    let batch = service.finished().await;
    let archive = async |b: &Batches, tx: &Transaction<'_>| b.archive(tx, batch).await;
    let retried = race(&service, IsolationLevel::ReadCommitted, archive, async |b, tx| b.retry(tx, batch).await).await;
    assert_eq!(retried.unwrap().live_lines, 3);
    assert_eq!((service.count("requests").await, service.count("batch_requests_archive").await), (3, 0));
}

#[tokio::test]
async fn a_retry_whose_snapshot_predates_archiving_is_asked_to_try_again() {
    let service = Service::new().await;
    let batch = service.finished().await;
    let archive = async |b: &Batches, tx: &Transaction<'_>| b.archive(tx, batch).await;
    let level = IsolationLevel::RepeatableRead;
    let Err(BatchError::Failed(error)) = race(&service, level, archive, async |b, tx| b.retry(tx, batch).await).await
    else {
        panic!("the retry did not fail");
    };
    assert_eq!(error.code().unwrap().code(), "40001");
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn no_answer_is_recorded_behind_frozen_counts() {
    let service = Service::new().await;
    for level in LEVELS {
        let batch = service.running().await;
        let cancel = async |b: &Batches, tx: &Transaction<'_>| b.cancel(tx, batch).await;
        let outcome =
            race(&service, level, cancel, async |b, tx| b.record(tx, batch, &[(1, answer("one"))]).await).await;
        assert_lost(outcome, level, Refusal::BatchFinished);
    }
}

#[tokio::test]
async fn two_appends_take_turns_and_number_their_lines_in_order() {
    let service = Service::new().await;
    let file = service.upload().await;
    let first = async |b: &Batches, tx: &Transaction<'_>| b.append(tx, file, &["four"]).await;
    race(&service, IsolationLevel::ReadCommitted, first, async |b, tx| b.append(tx, file, &["five"]).await)
        .await
        .unwrap();
    let lines = service.ok(async |b, tx| b.lines(tx, file, ALL).await).await;
    assert_eq!(lines.iter().map(|line| &line.body).collect::<Vec<_>>(), ["one", "two", "three", "four", "five"]);
}

#[tokio::test]
async fn a_worker_that_saw_nothing_pending_does_not_finish_over_a_retry() {
    let service = Service::new().await;
    for level in LEVELS {
        let batch = service.running().await;
        let answers: Vec<_> = (1..).zip(LINES.map(answer)).collect();
        service.ok(async |b, tx| b.record(tx, batch, &answers).await).await;
        let retry = async |b: &Batches, tx: &Transaction<'_>| b.retry_requests(tx, batch, &[2]).await;
        let finish = async |b: &Batches, tx: &Transaction<'_>| {
            assert_eq!(b.pending(tx, batch, ALL).await?, []);
            b.finish(tx, batch).await
        };
        assert_lost(race(&service, level, retry, finish).await, level, Refusal::RequestsPending);
    }
}
