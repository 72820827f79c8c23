//! Writers that race the engine's claim.

use pgretire::{Engine, Outcome};
use pgretire_families::Refusal;
use pgretire_tests::{Sql, TestDb, within_deadline};
use tokio_postgres::Transaction;

use crate::service::*;

const DEFAULT_LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];

async fn service_defaulting_to(level: &str) -> Service {
    let db = TestDb::new().await;
    db.run(&format!("ALTER DATABASE {} SET default_transaction_isolation = '{level}'", db.name())).await;
    Service::on(db, config()).await
}

/// Commits once the claim waits for the writer, and asserts that the guard then stops the fence.
async fn commit_under_the_claim(service: &Service, family: &str, writer: Transaction<'_>) {
    let (engine, pid) = (service.engine(&[family]), writer.pid().await);
    let commit = async {
        service.db.wait_until_blocked_by(pid).await;
        writer.commit().await.unwrap();
    };
    let (events, ()) = within_deadline("the claim", async { tokio::join!(tick_until_held(&engine), commit) }).await;
    assert!(events.iter().all(|event| event.outcome != Outcome::Fenced), "{events:?}");
    assert!(guard_words(&events[events.len() - 1..], family, 0).starts_with("unfinished batch"));
    assert_eq!(service.state(family, 0).await, "active");
}

async fn tick_until_held(engine: &Engine) -> Vec<pgretire::Event> {
    let mut events = Vec::new();
    loop {
        for event in engine.tick().await.unwrap().events {
            let last = matches!(event.outcome, Outcome::Held(pgretire::Held::Guard(_)) | Outcome::Fenced);
            events.push(event);
            if last {
                return events;
            }
        }
    }
}

#[tokio::test]
async fn a_batch_admitted_and_committed_while_the_claim_waits_stops_the_fence() {
    for (default, level) in DEFAULT_LEVELS.into_iter().zip(LEVELS) {
        let service = service_defaulting_to(default).await;
        let file = service.upload().await;
        service.go_to(due(0)).await;
        let mut client = service.db.connect().await;
        let writer = begin(&mut client, level).await;
        service.batches.create(&writer, "ada", file).await.unwrap();
        commit_under_the_claim(&service, TEMPLATES, writer).await;
    }
}

#[tokio::test]
async fn a_batch_that_locked_the_bucket_row_for_share_stops_the_fence_too() {
    for default in DEFAULT_LEVELS {
        for family in [ARCHIVE, TEMPLATES] {
            let service = service_defaulting_to(default).await;
            let file = service.upload().await;
            service.go_to(due(0)).await;
            let mut client = service.db.connect().await;
            let writer = client.transaction().await.unwrap();
            let insert = "INSERT INTO batch.batches (owner, file_id, created_at, lines, live_lines)";
            let (bucket, created_at) = (bucket_row(family, 0), literal(start()));
            writer
                .run(&format!("SELECT {bucket} FOR SHARE; {insert} VALUES ('ada', {}, {created_at}, 3, 3)", file.0))
                .await;
            commit_under_the_claim(&service, family, writer).await;
        }
    }
}

#[tokio::test]
async fn a_retry_that_is_moving_rows_back_keeps_both_weeks() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.go_to(due(0)).await;
    let mut client = service.db.connect().await;
    let writer = client.transaction().await.unwrap();
    service.batches.retry_requests(&writer, batch, &[2]).await.unwrap();
    for family in [ARCHIVE, TEMPLATES] {
        let events = service.engine(&[family]).tick().await.unwrap().events;
        assert!(events.iter().any(|event| matches!(event.outcome, Outcome::Waiting(_))), "{events:?}");
    }
    writer.commit().await.unwrap();

    let left = service.retire(&[ARCHIVE, TEMPLATES]).await;
    assert!([ARCHIVE, TEMPLATES].iter().all(|family| guard_words(&left, family, 0).starts_with("unfinished batch")));
    assert_eq!(service.results(batch).await, results_without(&[2]));
}

/// The engine waits for the parent's users before it claims. This writer only checks and so is none
/// of them, which leaves its admission as the only thing between it and the drop.
#[tokio::test]
async fn a_retry_committed_while_the_claim_waits_stops_the_fence_of_either_week() {
    for level in LEVELS {
        for family in [ARCHIVE, TEMPLATES] {
            let service = Service::new().await;
            let batch = service.archived().await.0;
            service.go_to(due(0)).await;
            let mut client = service.db.connect().await;
            let writer = begin(&mut client, level).await;
            let reopen = format!("UPDATE batch.batches SET counts_frozen_at = NULL WHERE id = {batch}");
            writer.run(&format!("SELECT batch.check_retry({batch}); {reopen}")).await;
            commit_under_the_claim(&service, family, writer).await;
        }
    }
}

#[tokio::test]
async fn a_writer_whose_transaction_began_before_the_fence_is_refused_after_it() {
    for level in LEVELS {
        for family in [ARCHIVE, TEMPLATES] {
            let service = Service::new().await;
            let batch = service.batch(service.archived().await).await;
            let mut client = service.db.connect().await;
            let writer = begin(&mut client, level).await;
            service.detach_first_week(family).await;
            if family == ARCHIVE {
                assert_lost(service.batches.retry(&writer, batch.id).await, level, Refusal::ResultsRetiring);
            } else {
                assert_lost(service.batches.create(&writer, "ada", batch.file).await, level, Refusal::InputRetiring);
            }
        }
    }
}
