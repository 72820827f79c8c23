//! Workers that share requests.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use pgretire_families::{Answer, Batch, BatchError, Batches, Lease, Refusal, Upload};
use pgretire_tests::Sql;
use tokio_postgres::Transaction;

use crate::history::rows_read;
use crate::rival_writers::race;
use crate::service::*;

const MINUTE: Duration = Duration::from_secs(60);

impl Service {
    pub async fn claim(&self, most: i32) -> Vec<Lease> {
        self.ok(async |b, tx| b.claim(tx, most, MINUTE).await).await
    }

    async fn lease(&self, most: i32) -> Lease {
        let [lease] = self.claim(most).await.try_into().expect("one lease");
        lease
    }

    pub async fn answer(&self, lease: &Lease) -> Batch {
        self.ok(async |b, tx| answer_all(b, tx, lease).await).await
    }

    async fn answer_refusal(&self, lease: &Lease) -> Refusal {
        self.refused(async |b, tx| answer_all(b, tx, lease).await).await
    }
}

async fn answer_all(batches: &Batches, tx: &Transaction<'_>, lease: &Lease) -> Result<Batch, BatchError> {
    let answers: Vec<_> = lease.requests.iter().map(|request| (request.line, answer(&request.body))).collect();
    batches.answer(tx, lease.id, &answers).await
}

fn lines(lease: &Lease) -> Vec<(i32, i32)> {
    lease.requests.iter().map(|request| (request.line, request.attempt)).collect()
}

#[tokio::test]
async fn four_workers_execute_each_request_once_and_one_of_them_finishes_the_batch() {
    let service = Service::new().await;
    let batch = service.create(service.upload_lines(2_000).await).await;
    let worker = async || {
        let (mut executed, mut finishes) = (Vec::new(), 0);
        while let Some(lease) = service.claim(30).await.pop() {
            executed.extend(lines(&lease));
            finishes += usize::from(service.answer(&lease).await.finished_at.is_some());
        }
        (executed, finishes)
    };
    let (executed, finishes): (Vec<_>, Vec<_>) = join_all((0..4).map(|_| worker())).await.into_iter().unzip();
    let mut executed = executed.concat();
    executed.sort();
    assert_eq!(executed, (1..=2_000).map(|line| (line, 1)).collect::<Vec<_>>());
    assert_eq!((finishes.iter().sum::<usize>(), service.batch(batch).await.succeeded), (1, 2_000));
}

#[tokio::test]
async fn a_claim_passes_over_requests_that_another_is_claiming() {
    let service = Service::new().await;
    service.running().await;
    let _rival = service.db.begin("SELECT batch.claim(2, 60)").await;
    assert_eq!(lines(&service.lease(10).await), [(3, 1)]);
}

#[tokio::test]
async fn owners_take_turns_however_much_each_has_waiting() {
    let service = Service::new().await;
    let file = service.upload_lines(50).await;
    for owner in ["ada", "ada", "ada", "bob", "eve", "ada"] {
        service.ok(async |b, tx| b.create(tx, owner, file).await).await;
    }
    for _ in 0..3 {
        let mut served = BTreeSet::new();
        for _ in 0..3 {
            served.insert(service.lease(5).await.id.batch.0);
        }
        assert_eq!(served, BTreeSet::from([1, 4, 5]));
    }
    let rest = service.claim(1_000).await;
    assert_eq!(rest.iter().map(|lease| lease.requests.len()).collect::<Vec<_>>(), [35, 50, 50, 35, 35, 50]);
}

#[tokio::test]
async fn a_lease_that_has_run_out_answers_until_it_is_claimed_again() {
    let service = Service::new().await;
    let batch = service.running().await;
    let (lost, late) = (service.lease(2).await, service.lease(1).await);
    assert_eq!(lost.expires_at, start() + MINUTE);
    service.set_clock(start() + MINUTE - time::Duration::MICROSECOND);
    assert_eq!(service.claim(10).await, []);

    service.set_clock(start() + MINUTE);
    assert_eq!(service.answer(&late).await.unanswered(), 2);
    let again = service.lease(1).await;
    assert_eq!(lines(&again), [(1, 2)]);
    assert_eq!(service.answer_refusal(&lost).await, Refusal::LeaseLost);
    assert_eq!(service.answer_refusal(&late).await, Refusal::LeaseLost);
    service.answer(&again).await;
    assert!(service.answer(&service.lease(10).await).await.finished_at.is_some());
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn a_lease_can_be_extended_or_given_back() {
    let service = Service::new().await;
    service.running().await;
    let lease = service.lease(3).await.id;
    assert_eq!(service.ok(async |b, tx| b.extend(tx, lease, &[1], Duration::ZERO).await).await, [1]);
    assert_eq!(lines(&service.lease(3).await), [(1, 2)]);
    assert_eq!(service.ok(async |b, tx| b.extend(tx, lease, &[1, 2], 2 * MINUTE).await).await, [2]);
    assert_eq!(service.refused(async |b, tx| b.extend(tx, lease, &[1], MINUTE).await).await, Refusal::LeaseLost);
    service.set_clock(start() + MINUTE);
    assert_eq!(lines(&service.lease(3).await), [(1, 3), (3, 2)]);
}

#[tokio::test]
async fn an_answer_from_before_a_retry_or_a_cancellation_is_refused() {
    let service = Service::new().await;
    let batch = service.running().await;
    let (retried, spared) = (service.lease(1).await, service.lease(1).await);
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[1]).await).await;
    assert_eq!(service.answer_refusal(&retried).await, Refusal::LeaseLost);
    service.answer(&spared).await;

    let cancelled = service.lease(10).await;
    assert_eq!(lines(&cancelled), [(1, 1), (3, 1)]);
    assert_eq!(service.refused(async |b, tx| b.finish(tx, batch).await).await, Refusal::RequestsPending);
    service.ok(async |b, tx| b.cancel(tx, batch).await).await;
    assert_eq!(service.answer_refusal(&cancelled).await, Refusal::BatchFinished);
    service.set_clock(start() + MINUTE);
    assert_eq!(service.claim(10).await, []);
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    assert_eq!(service.answer_refusal(&cancelled).await, Refusal::LeaseLost);
}

#[tokio::test]
async fn the_later_of_two_last_answers_finishes_the_batch() {
    let service = Service::new().await;
    service.running().await;
    let (one, other) = (service.lease(1).await, service.lease(2).await);
    let first = async |b: &Batches, tx: &Transaction<'_>| answer_all(b, tx, &one).await;
    let last = race(&service, LEVELS[0], first, async |b, tx| answer_all(b, tx, &other).await).await.unwrap();
    assert_eq!((last.finished_at, last.is_cancelled()), (Some(start()), false));
}

#[tokio::test]
async fn a_record_that_waited_for_a_claim_takes_the_request() {
    let service = Service::new().await;
    let batch = service.running().await;
    let claim = async |b: &Batches, tx: &Transaction<'_>| b.claim(tx, 1, MINUTE).await;
    race(&service, LEVELS[0], claim, async |b, tx| b.record(tx, batch, &[(1, answer("one"))]).await).await.unwrap();
    assert_eq!(service.results(batch).await, results_without(&[2, 3]));
}

#[tokio::test]
async fn wrong_claims_and_answers_are_refused_by_name() {
    let service = Service::new().await;
    service.running().await;
    for most in [0, -1, 100_001] {
        assert_eq!(service.refused(async |b, tx| b.claim(tx, most, MINUTE).await).await, Refusal::PageOutOfRange);
    }
    assert_eq!(service.refused(async |b, tx| b.claim(tx, 1, Duration::MAX).await).await, Refusal::LeaseOutOfRange);
    let lease = service.lease(2).await.id;
    for (wrong, refusal) in [(1, Refusal::RequestNotPending), (3, Refusal::LeaseLost), (9, Refusal::LeaseLost)] {
        let answers = [1, wrong].map(|line| (line, Answer::Failed(String::new())));
        assert_eq!(service.refused(async |b, tx| b.answer(tx, lease, &answers).await).await, refusal);
    }
    for (call, name) in [
        ("claim(NULL, 1)", "page out of range"),
        ("claim(1, 'NaN')", "lease out of range"),
        ("answer(1, NULL, '{3}', '{t}', '{a}')", "lease lost"),
        ("answer(1, 1, '{1}', '{t}', '{NULL}')", "request not pending"),
        ("append(1, '{a, NULL}')", "invalid text"),
    ] {
        let error = service.db.connect().await.error(&format!("SELECT batch.{call}")).await;
        assert!(error.contains(name), "{call}: {error}");
    }
}

#[tokio::test]
async fn a_claim_and_its_answer_read_only_their_own_requests_whatever_the_statistics() {
    for statistics in ["ALTER TABLE batch.requests SET (autovacuum_enabled = off)", "VACUUM ANALYZE"] {
        let service = Service::new().await;
        service.finished().await;
        service.db.run(statistics).await;
        let file = service.ok(async |b, tx| b.upload(tx, Upload::by("ada"), &vec!["line"; 20_000]).await).await;
        service.create(file.id).await;
        let before = rows_read(&service).await;
        let lease = service.lease(100).await;
        service.ok(async |b, tx| b.extend(tx, lease.id, &[1, 2], MINUTE).await).await;
        service.answer(&lease).await;
        let read = rows_read(&service).await - before;
        assert!((100..1_000).contains(&read), "{read} rows were read");
    }
}

#[tokio::test]
async fn an_answer_that_waited_for_another_change_of_its_request_is_stored() {
    let service = Service::new().await;
    service.running().await;
    let lease = service.lease(3).await;
    let touch = async |_: &Batches, tx: &Transaction<'_>| {
        Ok(tx.batch_execute("UPDATE batch.requests SET line = 2 WHERE line = 2").await?)
    };
    let answered = race(&service, LEVELS[0], touch, async |b, tx| answer_all(b, tx, &lease).await).await.unwrap();
    assert_eq!((answered.succeeded, answered.failed), (2, 1));
}

#[tokio::test]
async fn requests_whose_week_was_detached_by_hand_use_up_neither_attempts_nor_the_claim() {
    let service = Service::new().await;
    let hidden = service.running().await;
    service.go_to(week(1)).await;
    let shown = service.running().await;
    let table = service.detach_by_hand(TEMPLATES, "batch.request_templates").await;
    assert_eq!(service.lease(3).await.id.batch, shown);
    assert_eq!(service.claim(3).await, []);

    service.attach_by_hand("batch.request_templates", &table).await;
    let lease = service.lease(3).await;
    assert_eq!((lease.id.batch, lease.requests.iter().map(|it| it.attempt).collect()), (hidden, vec![1, 1, 1]));
}
