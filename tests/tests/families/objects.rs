//! A file's stored object goes with the file, or with its week.

use std::sync::Arc;

use object_store::local::LocalFileSystem;
use pgretire::{DeleteObjects, Queue, SweepSettings, Sweeper};
use pgretire_families::{FileId, Upload};
use pgretire_tests::{DEADLINE, changed};

use crate::service::*;
use crate::sweeping::*;

const BOTH: [&str; 2] = [ERASE_FILES, OBJECTS];

impl Service {
    async fn upload_object(&self, key: &str) -> FileId {
        let upload = Upload::by("ada").object_key(key);
        self.ok(async |b, tx| b.upload(tx, upload, &LINES).await).await.id
    }

    pub async fn outbox(&self) -> Vec<String> {
        self.db.column("SELECT item FROM pgretire.outbox WHERE queue = 'batch_objects' ORDER BY 1").await
    }
}

#[tokio::test]
async fn the_objects_of_an_erased_file_and_of_a_retired_week_are_deleted_from_their_store() {
    let (service, folder) = (Service::new().await, tempfile::tempdir().unwrap());
    service.upload_object("expired").await;
    service.go_to(week(1)).await;
    service.delete_file(service.upload_object("erased").await).await;
    service.upload_object("kept").await;
    for name in ["expired", "erased", "kept"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    service.go_to(due(0)).await;
    service.retire(&[TEMPLATES]).await;

    let store = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
    let mut sweeps = service.batches.sweeps();
    sweeps.push(Arc::new(Queue::new(service.batches.objects_queue(), DeleteObjects::new(store)).enabled(true)));
    let settings = changed(SweepSettings::default(), |it| it.clock = service.config.clock.clone());
    let pass = Sweeper::new(service.db.pool(), sweeps, settings).unwrap().run_once(DEADLINE, |_| {}).await.unwrap();
    assert!(pass.succeeded(), "{pass:?}");
    let left: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["kept"]);
}

#[tokio::test]
async fn the_drop_enqueues_nothing_and_each_object_is_then_enqueued_once() {
    let service = Service::new().await;
    let keys: Vec<_> = (10..35).map(|n| n.to_string()).collect();
    let mut files = Vec::new();
    for key in &keys {
        files.push(service.upload_object(key).await);
    }
    service.delete_file(files[0]).await;
    service.sweep(ERASE_FILES).await;
    service.delete_file(files[1]).await;
    service.go_to(due(0)).await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!((service.outbox().await.len(), service.backlog(OBJECTS).await), (1, (24, 0)));

    futures_util::future::join_all((0..3).map(|_| service.sweep_all(&BOTH))).await;
    service.delete_file(files[2]).await;
    service.sweep_all(&BOTH).await;
    assert_eq!((service.outbox().await, service.backlog(OBJECTS).await), (keys, (0, 0)));
}

#[tokio::test]
async fn no_object_of_a_week_that_may_come_back_is_enqueued() {
    let service = Service::new().await;
    service.upload_object("expired").await;
    service.delete_file(service.upload_object("deleted").await).await;
    service.detach_first_week(TEMPLATES).await;
    service.sweep_all(&BOTH).await;
    assert_eq!(service.outbox().await, [""; 0]);

    service.restore_first_week(TEMPLATES).await;
    service.sweep_all(&BOTH).await;
    assert_eq!(service.outbox().await, ["deleted"]);
}

#[tokio::test]
async fn a_week_that_a_batch_holds_keeps_its_objects_while_later_weeks_lose_theirs() {
    let service = Service::new().await;
    service.create(service.upload_object("read").await).await;
    service.go_to(week(1)).await;
    service.upload_object("expired").await;
    service.go_to(due(1)).await;
    service.retire(&[TEMPLATES]).await;
    service.sweep(OBJECTS).await;
    assert_eq!(service.outbox().await, ["expired"]);
}

#[tokio::test]
async fn a_hold_that_came_too_late_for_the_week_still_keeps_its_objects() {
    for family in [Some(TEMPLATES), None] {
        let service = Service::new().await;
        service.upload_object("expired").await;
        service.delete_file(service.upload_object("deleted").await).await;
        service.go_to(due(0)).await;
        service.retire(&[TEMPLATES]).await;

        let hold = service.hold(family, bounds(0)).await;
        service.sweep_all(&BOTH).await;
        assert_eq!((service.outbox().await.len(), service.backlog(OBJECTS).await), (0, (0, 2)));
        service.release(hold).await;
        service.sweep_all(&BOTH).await;
        assert_eq!(service.outbox().await, ["deleted", "expired"]);
    }
}
