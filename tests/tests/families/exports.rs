//! What a user has deleted gets into no export.

use pgretire::{Engine, Period, Settings};
use pgretire_export::Store;
use pgretire_tests::{DEADLINE, changed};

use crate::service::*;
use crate::sweeping::*;

#[tokio::test]
async fn a_week_is_exported_only_once_its_deleted_files_and_batches_are_erased() {
    let (service, folder) = (Service::new().await, tempfile::tempdir().unwrap());
    let (deleted, _kept) = (service.archived().await, service.archived().await);
    let file = service.batch(deleted).await.file;
    service.delete_batch(deleted).await;
    service.delete_file(file).await;
    service.go_to(due(0)).await;
    let store = Store::open(folder.path().to_str().unwrap()).unwrap();
    let specs = service.batches.specs().into_iter().map(|spec| spec.export(store.clone()).retire(true).brake(false));
    let settings = changed(Settings::default(), |it| it.clock = service.config.clock.clone());
    let engine = Engine::new(service.db.pool(), specs.collect(), settings).unwrap();

    let kept = engine.run_once(DEADLINE, |_| {}).await.unwrap().remaining;
    assert!(guard_words(&kept, ARCHIVE, 0).contains(&format!("deleted batch {} has to be erased", deleted.0)));
    assert!(guard_words(&kept, TEMPLATES, 0).contains(&format!("deleted file {} has to be erased", file.0)));
    for kind in [ERASE_BATCHES, ERASE_FILES] {
        service.sweep(kind).await;
    }
    assert_eq!(engine.run_once(DEADLINE, |_| {}).await.unwrap().exported, 2);
    let rows: Vec<_> = store.exports(None).await.unwrap().exports.iter().map(|export| export.rows).collect();
    assert_eq!(rows, [LINES.len() as u64; 2]);
}

#[tokio::test]
async fn a_hold_on_the_week_of_its_creation_keeps_the_export_of_a_batch_that_was_archived_later() {
    let (service, folder) = (Service::new().await, tempfile::tempdir().unwrap());
    let batch = service.finished().await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!(service.archive(batch).await.archive_bucket, Some(week(1)));
    let store = Store::open(folder.path().to_str().unwrap()).unwrap();
    let archive = service.batches.specs().into_iter().find(|spec| spec.name() == ARCHIVE).unwrap();
    let spec = archive.export(store.clone()).export_retention(Period::days(31).unwrap()).retire(true).brake(false);
    let settings = changed(Settings::default(), |it| it.clock = service.config.clock.clone());
    let engine = Engine::new(service.db.pool(), vec![spec], settings).unwrap();
    let exports_at = async |instant| {
        service.set_clock(instant);
        engine.run_once(DEADLINE, |_| {}).await.unwrap();
        store.exports(None).await.unwrap().exports.len()
    };
    assert_eq!(exports_at(due(1)).await, 1);

    let (hold, expired) = (service.hold(Some(ARCHIVE), bounds(0)).await, due(1) + time::Duration::days(2));
    assert_eq!(exports_at(expired).await, 1);
    service.release(hold).await;
    assert_eq!(exports_at(expired).await, 0);
}

#[tokio::test]
async fn a_week_is_exported_only_once_its_retried_results_are_archived_again() {
    let (service, folder) = (Service::new().await, tempfile::tempdir().unwrap());
    let batch = service.archived().await;
    service.ok(async |batches, tx| batches.retry_requests(tx, batch, &[2]).await).await;
    service.go_to(due(0)).await;
    service.finish(batch).await;
    let store = Store::open(folder.path().to_str().unwrap()).unwrap();
    let archive = service.batches.specs().into_iter().find(|spec| spec.name() == ARCHIVE).unwrap();
    let settings = changed(Settings::default(), |it| it.clock = service.config.clock.clone());
    let engine =
        Engine::new(service.db.pool(), vec![archive.export(store.clone()).retire(true).brake(false)], settings)
            .unwrap();

    let kept = engine.run_once(DEADLINE, |_| {}).await.unwrap().remaining;
    assert!(guard_words(&kept, ARCHIVE, 0).contains(&format!("batch {} has to be wholly archived", batch.0)));
    service.archive(batch).await;
    assert_eq!(engine.run_once(DEADLINE, |_| {}).await.unwrap().exported, 1);
    assert_eq!(store.exports(None).await.unwrap().exports[0].rows, LINES.len() as u64);
}
