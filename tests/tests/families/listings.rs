//! What an API shows: listings, dates, and uploads in parts.

use pgretire::Moment;
use pgretire_families::{Refusal, Upload};

use crate::history::{add_history, rows_read};
use crate::service::*;

#[tokio::test]
async fn an_owner_pages_through_what_is_theirs_and_not_deleted_newest_first() {
    let service = Service::new().await;
    let mut made = Vec::new();
    for _ in 0..5 {
        let batch = service.batch(service.running().await).await;
        service.ok(async |b, tx| b.create(tx, "adam", batch.file).await).await;
        service.ok(async |b, tx| b.upload(tx, Upload::by("ad"), &LINES).await).await;
        made.insert(0, batch);
    }
    let deleted = made.remove(1);
    service.delete_batch(deleted.id).await;
    service.delete_file(deleted.file).await;
    add_history(&service).await;
    service.db.run("ANALYZE batch.files, batch.batches").await;

    let (read, mut before) = (rows_read(&service).await, None);
    for page in made.chunks(3).chain([&[][..]]) {
        let (batch, file) = before.unzip();
        assert_eq!(service.ok(async |b, tx| b.list_batches(tx, "ada", batch, 3).await).await, page);
        let files = service.ok(async |b, tx| b.list_files(tx, "ada", file, 3).await).await;
        assert!(files.iter().map(|file| file.id).eq(page.iter().map(|batch| batch.file)));
        before = page.last().map(|batch| (batch.id, batch.file));
    }
    assert_eq!(service.ok(async |b, tx| b.list_batches(tx, "history", None, 3).await).await.len(), 3);
    assert!(rows_read(&service).await - read < 200);
    assert_eq!(service.refused(async |b, tx| b.list_files(tx, "ada", None, 0).await).await, Refusal::PageOutOfRange);
}

#[tokio::test]
async fn results_stay_until_the_date_that_a_batch_shows() {
    let mut service = Service::new().await;
    let (archived, live) = (service.archived().await, service.finished().await);
    let promised = week(1) + RETENTION;
    service.configure(|config| config.max_expiry_seconds = DAY).await;
    service.go_to(promised - time::Duration::SECOND).await;
    service.retire(&[ARCHIVE]).await;
    for batch in [archived, live] {
        assert_eq!(service.batch(batch).await.kept_until, Some(Moment::from(promised)));
        assert_eq!(service.results(batch).await, results_without(&[]));
    }

    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.batch(archived).await.kept_until, Some(due(0).into()));
    let shown = service.batch(live).await.kept_until;
    assert!(shown > Some(due(0).into()));
    assert_eq!(service.archive(live).await.kept_until, shown);
}

#[tokio::test]
async fn no_batch_starts_on_an_upload_in_parts_until_it_is_complete() {
    let service = Service::new().await;
    let file = service.ok(async |b, tx| b.upload(tx, Upload::by("ada").in_parts(), &LINES[..1]).await).await.id;
    assert!(!service.ok(async |b, tx| b.append(tx, file, &LINES[1..]).await).await.complete);
    assert_eq!(service.refused(async |b, tx| b.create(tx, "ada", file).await).await, Refusal::UploadIncomplete);
    assert!(service.ok(async |b, tx| b.complete_upload(tx, file).await).await.complete);
    assert_eq!(service.results(service.finish(service.create(file).await).await).await, results_without(&[]));
}
