//! The handler that deletes stored objects, on a local folder.

use std::fs;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use pgretire::{DeleteObjects, Queue};

use crate::support::*;

#[tokio::test]
async fn objects_go_missing_ones_count_as_gone_and_bad_paths_fail_alone() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("store");
    fs::create_dir_all(root.join("secret-folder")).unwrap();
    let files = ["a b.jsonl", "secret-folder/é", "kept", "../outside"];
    for file in files {
        fs::write(root.join(file), "content").unwrap();
    }
    let items = ["a b.jsonl", "../outside", "", "missing", "secret-folder", "secret-folder/é", "/kept", "kept/"];
    let db = database(&enqueue("k", &items)).await;
    let handler = DeleteObjects::new(Arc::new(LocalFileSystem::new_with_prefix(&root).unwrap()));
    let tally = tally(&sweeper(&db, [Queue::new("q", handler).enabled(true)], &settings(10))).await;

    assert_eq!((tally.done, tally.failed), (3, 5));
    assert_eq!(files.map(|file| root.join(file).exists()), [false, false, true, true]);
    let causes: Vec<String> = db.column("SELECT cause FROM pgretire.outbox").await;
    assert!(causes.iter().all(|cause| !cause.contains("secret") && !cause.contains("outside")), "{causes:?}");
}

#[tokio::test]
async fn nothing_counts_as_deleted_while_the_folder_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let (root, elsewhere) = (folder.path().join("store"), folder.path().join("elsewhere"));
    fs::create_dir_all(root.join("secret")).unwrap();
    fs::write(root.join("secret/file"), "content").unwrap();
    let handler = DeleteObjects::new(Arc::new(LocalFileSystem::new_with_prefix(&root).unwrap()));
    let (db, settings) = (database(&enqueue("k", &["secret/file", "never/there"])).await, settings(10));
    let sweeper = sweeper(&db, [Queue::new("q", handler).enabled(true)], &settings);

    fs::rename(&root, &elsewhere).unwrap();
    let missing = tally(&sweeper).await;
    assert_eq!((missing.done, missing.failed), (0, 2));
    assert!(missing.cause.is_some_and(|cause| cause.contains("store") && !cause.contains("secret")));

    fs::rename(&elsewhere, &root).unwrap();
    settings.clock.advance(time::Duration::HOUR);
    assert_eq!((tally(&sweeper).await.done, root.join("secret/file").exists()), (2, false));
}
