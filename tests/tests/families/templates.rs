//! When a week of request templates goes.

use pgretire_families::Refusal;
use pgretire_tests::Sql;

use crate::service::*;

#[tokio::test]
async fn a_week_retires_on_age_and_no_file_row_is_written() {
    let service = Service::new().await;
    let file = service.batch(service.finished().await).await.file;
    service.upload().await;
    service.go_to(due(0)).await;
    let before = service.row_versions(&["files", "batches"]).await;

    service.retire(&[TEMPLATES]).await;
    assert_eq!(service.state(TEMPLATES, 0).await, "retired");
    assert_eq!(service.row_versions(&["files", "batches"]).await, before);
    assert_eq!(service.refused(async |b, tx| b.lines(tx, file, ALL).await).await, Refusal::InputExpired);
}

#[tokio::test]
async fn an_unfinished_batch_holds_the_week_of_its_input_and_no_other() {
    let service = Service::new().await;
    service.upload().await;
    service.go_to(week(1)).await;
    let file = service.upload().await;
    service.go_to(week(2)).await;
    let readers = [service.create(file).await, service.create(file).await];
    service.go_to(due(2)).await;

    let left = service.retire(&[TEMPLATES]).await;
    let words = format!("unfinished batch {} reads a file uploaded in this week (and 1 more)", readers[0].0);
    assert_eq!(guard_words(&left, TEMPLATES, 1), words);
    for (n, state) in [(0, "retired"), (1, "active"), (2, "retired")] {
        assert_eq!(service.state(TEMPLATES, n).await, state);
    }

    assert_eq!(service.results(service.finish(readers[0]).await).await, results_without(&[]));
    service.ok(async |b, tx| b.delete_batch(tx, readers[1]).await).await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!(service.state(TEMPLATES, 1).await, "retired");
}

#[tokio::test]
async fn a_template_with_no_file_holds_its_week() {
    let service = Service::new().await;
    service.db.run(&format!("INSERT INTO batch.request_templates VALUES (NULL, 1, {}, '')", literal(start()))).await;
    service.go_to(due(1)).await;

    let left = service.retire(&[TEMPLATES]).await;
    assert!(guard_words(&left, TEMPLATES, 0).contains("a template with no file"));
    assert_eq!(service.state(TEMPLATES, 1).await, "retired");

    service.db.run("DELETE FROM batch.request_templates WHERE file_id IS NULL").await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!(service.state(TEMPLATES, 0).await, "retired");
}

#[tokio::test]
async fn a_template_with_no_file_cannot_slip_in_behind_the_fence() {
    let service = Service::new().await;
    service.detach_first_week(TEMPLATES).await;
    let partition: String = service.db.value(&format!("SELECT relation::text {}", bucket_row(TEMPLATES, 0))).await;
    let insert = format!("INSERT INTO {partition} VALUES (NULL, 1, {}, '')", literal(start()));
    assert!(service.db.connect().await.error(&insert).await.contains("pgretire_bucket_retiring"));
}
