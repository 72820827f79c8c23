//! Wrong settings and wrong requests.

use pgretire_families::{Answer, BatchConfig, BatchId, Batches, FileId, Page, Refusal, Upload};
use pgretire_tests::{Sql, changed};

use crate::service::*;

#[test]
fn a_wrong_setting_is_refused_with_its_key_and_cause() {
    let named = |schema: &str| changed(config(), |it| it.schema = schema.to_owned());
    for (config, key, cause) in [
        (BatchConfig::new(0), "max_expiry_seconds", "0 is not positive"),
        (BatchConfig::new(i64::MIN), "max_expiry_seconds", "not positive"),
        (BatchConfig::new(36_525 * DAY + 1), "max_expiry_seconds", "100 years"),
        (BatchConfig::new(i64::MAX), "max_expiry_seconds", "100 years"),
        (changed(config(), |it| it.premake = 1_001), "premake", "1,000"),
        (changed(config(), |it| it.recount_every = std::time::Duration::ZERO), "recount_every", "out of range"),
        (changed(config(), |it| it.archive_after = std::time::Duration::MAX), "archive_after", "out of range"),
        (named(""), "schema", "cannot name"),
        (named(&"é".repeat(32)), "schema", "cannot name"),
        (named("a$$b"), "schema", "cannot name"),
        (named("it's"), "schema", "cannot name"),
        (named("a\nb"), "schema", "cannot name"),
        (named("pgretire"), "schema", "reserved"),
    ] {
        let error = Batches::new(config).unwrap_err();
        assert_eq!((error.section.as_deref(), error.key), (Some("batches"), key));
        assert!(error.problem.found.contains(cause), "{error}");
    }
    assert_eq!(Batches::new(BatchConfig::new(36_525 * DAY)).unwrap().retention().to_string(), "36525 days");
}

#[test]
fn a_retention_of_one_day_draws_no_warning_while_nothing_is_retired() {
    assert_eq!(Batches::new(BatchConfig::new(DAY)).unwrap().warnings(), []);
}

#[tokio::test]
async fn an_unknown_file_or_batch_is_refused() {
    let service = Service::new().await;
    let (file, batch) = (FileId(7), BatchId(7));
    assert_eq!(service.refused(async |b, tx| b.create(tx, "ada", file).await).await, Refusal::UnknownFile);
    assert_eq!(service.refused(async |b, tx| b.append(tx, file, &LINES).await).await, Refusal::UnknownFile);
    assert_eq!(service.refused(async |b, tx| b.delete_file(tx, file).await).await, Refusal::UnknownFile);
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::UnknownBatch);
    assert_eq!(service.refused(async |b, tx| b.finish(tx, batch).await).await, Refusal::UnknownBatch);
    assert_eq!(service.results(batch).await, Err(Refusal::UnknownBatch));
}

#[tokio::test]
async fn one_wrong_line_refuses_the_whole_call() {
    let service = Service::new().await;
    let (running, archived) = (service.running().await, service.archived().await);
    service.ok(async |b, tx| b.record(tx, running, &[(3, answer("three"))]).await).await;
    for wrong in [0, 1, 3, 4] {
        let answers = [(1, answer("one")), (wrong, answer("x"))];
        assert_eq!(
            service.refused(async |b, tx| b.record(tx, running, &answers).await).await,
            Refusal::RequestNotPending
        );
    }
    let uneven = format!("SELECT batch.record({}, '{{1}}', '{{t, t}}', '{{a, b}}')", running.0);
    assert!(service.db.connect().await.error(&uneven).await.contains("request not pending"));
    for lines in [&[][..], &[1, 0], &[1, 4]] {
        let refusal = service.refused(async |b, tx| b.retry_requests(tx, archived, lines).await).await;
        assert_eq!(refusal, Refusal::UnknownRequest);
    }
}

#[tokio::test]
async fn calls_out_of_order_are_refused() {
    let service = Service::new().await;
    let (running, finished) = (service.running().await, service.finished().await);
    assert_eq!(service.refused(async |b, tx| b.archive(tx, running).await).await, Refusal::BatchUnfinished);
    assert_eq!(service.refused(async |b, tx| b.finish(tx, finished).await).await, Refusal::BatchFinished);
    assert_eq!(service.refused(async |b, tx| b.pending(tx, finished, ALL).await).await, Refusal::BatchFinished);
}

#[tokio::test]
async fn a_page_past_the_limit_is_refused_and_not_clamped() {
    let service = Service::new().await;
    let batch = service.running().await;
    for page in [Page::first(0), Page::first(100_001), Page::first(1).after(-1)] {
        assert_eq!(service.refused(async |b, tx| b.results(tx, batch, page).await).await, Refusal::PageOutOfRange);
        assert_eq!(service.refused(async |b, tx| b.pending(tx, batch, page).await).await, Refusal::PageOutOfRange);
    }
}

#[tokio::test]
async fn text_that_cannot_be_stored_is_refused_and_any_other_stays_as_it_is() {
    let service = Service::new().await;
    let long = "x".repeat(1_025);
    for (upload, line) in [
        (Upload::by(""), "fine"),
        (Upload::by(&long), "fine"),
        (Upload::by("ada").object_key(&long), "fine"),
        (Upload::by("ada"), "a\0b"),
    ] {
        assert_eq!(service.refused(async |b, tx| b.upload(tx, upload, &[line]).await).await, Refusal::InvalidText);
    }
    let batch = service.running().await;
    let answers = [(1, Answer::Failed("\0".to_owned()))];
    assert_eq!(service.refused(async |b, tx| b.record(tx, batch, &answers).await).await, Refusal::InvalidText);

    let odd = ["'); DROP TABLE batch.files; --", "NULL", "", "{\"a\": \"\\n\"}\r\n", "日本語"];
    let file = service.ok(async |b, tx| b.upload(tx, Upload::by(odd[0]), &odd).await).await;
    let lines = service.ok(async |b, tx| b.lines(tx, file.id, ALL).await).await;
    assert_eq!(lines.iter().map(|line| &line.body).collect::<Vec<_>>(), odd);
    assert_eq!(file.owner, odd[0]);
}

#[tokio::test]
async fn two_files_cannot_share_a_stored_object() {
    let service = Service::new().await;
    let upload = Upload::by("ada").object_key("a/b");
    let file = service.ok(async |b, tx| b.upload(tx, upload, &LINES).await).await;
    assert_eq!(service.refused(async |b, tx| b.upload(tx, upload, &LINES).await).await, Refusal::ObjectKeyInUse);
    // Its deletion may wait in the outbox for any length of time.
    service.db.run(&format!("SELECT batch.release_objects(ARRAY[{}])", file.id.0)).await;
    assert_eq!(service.refused(async |b, tx| b.upload(tx, upload, &LINES).await).await, Refusal::ObjectKeyInUse);
}
