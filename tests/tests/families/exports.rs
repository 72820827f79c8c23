//! What a user has deleted gets into no export.

use pgretire::{Engine, Settings};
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
