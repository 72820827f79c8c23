//! From upload to deletion, with no week going.

use pgretire_families::{Counts, Line, Page, Refusal, Upload};
use pgretire_tests::{TestDb, changed};
use time::Duration;

use crate::service::*;

#[tokio::test]
async fn results_read_the_same_whether_live_archived_or_split() {
    let service = Service::new().await;
    let batch = service.running().await;
    assert_eq!(service.results(batch).await, results_without(&[1, 2, 3]));
    service.finish(batch).await;
    assert_eq!(service.results(batch).await, results_without(&[]));

    let archived = service.archive(batch).await;
    assert_eq!((archived.archive_bucket, archived.live_lines), (Some(week(0)), 0));
    assert_eq!((archived.succeeded, archived.failed), (2, 1));
    assert_eq!((service.count("requests").await, service.count("batch_requests_archive").await), (0, 3));
    assert_eq!(service.results(batch).await, results_without(&[]));

    let split = service.ok(async |b, tx| b.retry_requests(tx, batch, &[2, 2]).await).await;
    assert_eq!((split.live_lines, split.succeeded, split.failed, split.finished_at), (1, 2, 0, None));
    assert_eq!(service.results(batch).await, results_without(&[2]));
    let pending = service.ok(async |b, tx| b.pending(tx, batch, ALL).await).await;
    assert_eq!(pending, [Line { line: 2, body: "two".to_owned() }]);

    service.go_to(week(2)).await;
    assert_eq!(service.archive(service.finish(batch).await).await.archive_bucket, Some(week(0)));
    assert_eq!(service.results(batch).await, results_without(&[]));
}

#[tokio::test]
async fn a_whole_retry_brings_every_request_back_without_its_answer() {
    let service = Service::new().await;
    let (live, archived, split) = (service.finished().await, service.archived().await, service.archived().await);
    service.ok(async |b, tx| b.retry_requests(tx, split, &[1]).await).await;
    service.finish(split).await;
    for batch in [live, archived, split] {
        let retried = service.ok(async |b, tx| b.retry(tx, batch).await).await;
        assert_eq!((retried.live_lines, retried.succeeded, retried.failed, retried.finished_at), (3, 0, 0, None));
        assert_eq!(service.results(batch).await, results_without(&[1, 2, 3]));
    }
    assert_eq!((service.count("requests").await, service.count("batch_requests_archive").await), (9, 0));
}

#[tokio::test]
async fn pages_follow_each_other_and_only_the_one_past_the_end_is_empty() {
    let service = Service::new().await;
    let batch = service.archived().await;
    let file = service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await.file;
    for (after, expected) in [(0, vec![1, 2]), (2, vec![3]), (3, vec![]), (i32::MAX, vec![])] {
        let page = Page::first(2).after(after);
        let results = service.ok(async |b, tx| b.results(tx, batch, page).await).await;
        let lines = service.ok(async |b, tx| b.lines(tx, file, page).await).await;
        assert_eq!(results.iter().map(|request| request.line).collect::<Vec<_>>(), expected);
        assert_eq!(lines.iter().map(|line| line.line).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn an_upload_that_runs_past_sunday_midnight_stays_in_the_week_that_it_began_in() {
    let service = Service::new().await;
    service.go_to(week(1) - Duration::SECOND).await;
    let file = service.upload().await;
    service.go_to(week(1) + Duration::SECOND).await;
    assert_eq!(service.ok(async |b, tx| b.append(tx, file, &["four"]).await).await.lines, 4);

    let last = service.ok(async |b, tx| b.lines(tx, file, Page::first(9).after(3)).await).await;
    assert_eq!(last, [Line { line: 4, body: "four".to_owned() }]);
    let partition = format!("(SELECT relation {})", bucket_row(TEMPLATES, 0));
    assert_eq!(service.count(&format!("request_templates WHERE tableoid = {partition}")).await, 4);
}

#[tokio::test]
async fn deleting_hides_at_once_removes_no_row_and_is_final() {
    let service = Service::new().await;
    let batch = service.archived().await;
    let file = service.batch(batch).await.file;

    service.ok(async |b, tx| b.delete_file(tx, file).await).await;
    assert_eq!(service.refused(async |b, tx| b.file(tx, file).await).await, Refusal::FileDeleted);
    assert_eq!(service.refused(async |b, tx| b.lines(tx, file, ALL).await).await, Refusal::FileDeleted);
    assert_eq!(service.refused(async |b, tx| b.append(tx, file, &LINES).await).await, Refusal::FileDeleted);
    assert_eq!(service.refused(async |b, tx| b.create(tx, "ada", file).await).await, Refusal::FileDeleted);
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::FileDeleted);
    assert_eq!(service.refused(async |b, tx| b.delete_file(tx, file).await).await, Refusal::FileDeleted);
    assert_eq!(service.results(batch).await, results_without(&[]));

    service.ok(async |b, tx| b.delete_batch(tx, batch).await).await;
    assert_eq!(service.results(batch).await, Err(Refusal::BatchDeleted));
    assert_eq!(service.refused(async |b, tx| b.batch(tx, batch).await).await, Refusal::BatchDeleted);
    assert_eq!(service.refused(async |b, tx| b.record(tx, batch, &[]).await).await, Refusal::BatchDeleted);
    assert_eq!(service.refused(async |b, tx| b.finish(tx, batch).await).await, Refusal::BatchDeleted);
    assert_eq!(service.refused(async |b, tx| b.archive(tx, batch).await).await, Refusal::BatchDeleted);
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::BatchDeleted);
    assert_eq!(service.refused(async |b, tx| b.delete_batch(tx, batch).await).await, Refusal::BatchDeleted);

    assert_eq!((service.count("request_templates").await, service.count("batch_requests_archive").await), (3, 3));
    assert_eq!(service.ok(async |b, tx| b.counts(tx, "ada").await).await, Counts { files: 1, batches: 1 });
}

#[tokio::test]
async fn a_refusal_keeps_the_earlier_work_of_its_transaction() {
    let service = Service::new().await;
    let file = service
        .ok(async |b, tx| {
            let file = b.upload(tx, Upload::by("ada"), &[""; 0]).await?.id;
            assert_eq!(b.create(tx, "ada", file).await.unwrap_err().refusal(), Some(Refusal::EmptyFile));
            b.append(tx, file, &LINES).await
        })
        .await;
    assert_eq!(service.ok(async |b, tx| b.file(tx, file.id).await).await, file);
}

#[tokio::test]
async fn the_schema_and_the_sessions_settings_make_no_difference() {
    let db = TestDb::new().await;
    db.run(&format!(
        "ALTER DATABASE {0} SET timezone = 'Pacific/Kiritimati'; ALTER DATABASE {0} SET search_path = '';
         ALTER DATABASE {0} SET datestyle = 'German'",
        db.name()
    ))
    .await;
    let schema = r#"My "batch.jobs"; --ü"#.to_owned();
    let service = Service::on(db, changed(config(), |it| it.schema = schema)).await;
    service.go_to(week(1) - Duration::HOUR).await;
    let batch = service.archived().await;
    assert_eq!(service.batch(batch).await.archive_bucket, Some(week(0)));

    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE, TEMPLATES]).await;
    assert_eq!(service.results(batch).await, Err(Refusal::ResultsExpired));
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::InputExpired);
}
