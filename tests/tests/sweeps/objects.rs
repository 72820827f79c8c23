//! The handler that deletes stored objects, on a local folder and on S3.

use std::fs;
use std::sync::Arc;

use object_store::ClientOptions;
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::local::LocalFileSystem;
use pgretire::{DeleteObjects, Queue, async_trait};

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

/// Answers an S3 client in place of its network. It has one bucket, `there`, and no objects.
#[derive(Clone, Copy, Debug)]
struct EmptyS3;

impl HttpConnector for EmptyS3 {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(*self))
    }
}

#[async_trait]
impl HttpService for EmptyS3 {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (status, body): (u16, _) = match (request.uri().path().starts_with("/there"), request.method().as_str()) {
            (false, _) => (404, "<Error><Code>NoSuchBucket</Code></Error>"),
            (true, "GET") => (200, "<ListBucketResult></ListBucketResult>"),
            // S3 itself would say 204, but some of its kin say this.
            (true, _) => (404, "<Error><Code>NoSuchKey</Code></Error>"),
        };
        let mut response = HttpResponse::new(body.to_owned().into());
        *response.status_mut() = status.try_into().unwrap();
        Ok(response)
    }
}

#[tokio::test]
async fn a_404_counts_as_deleted_only_if_the_bucket_is_there() {
    for (bucket, done, failed) in [("misspelt", 0, 2), ("there", 2, 0)] {
        let store = AmazonS3Builder::new()
            .with_http_connector(EmptyS3)
            .with_endpoint("https://127.0.0.1")
            .with_access_key_id("static")
            .with_secret_access_key("static")
            .with_bucket_name(bucket);
        let queue = Queue::new("q", DeleteObjects::new(Arc::new(store.build().unwrap()))).enabled(true);
        let db = database(&enqueue("k", &["secret/a", "secret/b"])).await;
        let tally = tally(&sweeper(&db, [queue], &settings(10))).await;
        assert_eq!((tally.done, tally.failed), (done, failed), "{bucket}");
        assert!(tally.cause.is_none_or(|cause| cause.contains("NoSuchBucket") && !cause.contains("secret")));
    }
}
