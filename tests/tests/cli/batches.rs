//! The batch families, their sweeps and their stored objects, through the command.

use std::fs;
use std::path::PathBuf;

use pgretire_families::{BatchConfig, Batches, Upload};
use pgretire_tests::Deployment;

const BATCHES: &str = "[batches]\nmax_expiry_seconds = 2592000\nretire_archive = true\nretire_templates = true\n";

/// A service whose stored objects are in the returned folder.
async fn with_objects(settings: &str) -> (Deployment, PathBuf) {
    let site = Deployment::new().await;
    let folder = site.folder().join("objects");
    fs::create_dir(&folder).unwrap();
    site.configure(format!("{BATCHES}[batches.objects]\nfolder = {folder:?}\n{settings}"));
    site.maintain().await.exits(0);
    (site, folder)
}

async fn upload_and_delete(site: &Deployment, object_key: &str) {
    let batches = Batches::new(BatchConfig::new(2_592_000)).unwrap();
    let mut client = site.connect().await;
    let transaction = client.transaction().await.unwrap();
    let upload = Upload::by("ann").object_key(object_key);
    let file = batches.upload(&transaction, upload, &["a line"]).await.unwrap();
    batches.delete_file(&transaction, file.id).await.unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn the_batch_families_go_from_a_plan_to_a_passing_check() {
    let site = Deployment::new().await;
    site.configure(BATCHES);
    site.pgretire("plan").await.exits(0).says(&["batch families", "pgretire migrate"]);
    site.pgretire("run --once").await.exits(1).says(&["batch", "pgretire migrate"]);
    site.maintain().await.exits(0).says(&["batch_archive: ", "created"]).says(&["batch_templates: ", "created"]);
    site.pgretire("status --all")
        .await
        .exits(0)
        .says(&["batch_archive: ", "kept 30 days"])
        .says(&["batch_erase_files", "on"]);
    site.pgretire("hold batch_templates --note n").await.exits(0).says(&["request_templates"]);
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn a_retention_of_one_day_warns_that_no_retry_is_possible() {
    let site = Deployment::new().await;
    site.configure(BATCHES.replace("2592000", "3600"));
    site.maintain().await.exits(0).says(&["warning", "every retry"]);
}

#[tokio::test]
async fn a_missing_table_of_a_service_that_has_its_own_is_refused_by_migrate() {
    let site = Deployment::new().await;
    site.configure(format!("{BATCHES}[batches.own_tables]\narchive = 'results'\ntemplates = 'lines'"));
    site.pgretire("migrate").await.exits(2).says(&["pgretire.toml:5: batches.own_tables", "results"]);
    assert!(!site.exists("pgretire.buckets").await);
}

#[tokio::test]
async fn one_run_erases_a_deleted_file_and_deletes_its_stored_object() {
    let (site, folder) = with_objects("enabled = true").await;
    for name in ["doomed", "other"] {
        fs::write(folder.join(name), "lines").unwrap();
    }
    upload_and_delete(&site, "doomed").await;
    site.pgretire("plan").await.exits(0).says(&["batch_erase_files", " 1 "]);
    site.pgretire("run --once").await.exits(0).says(&["outbox:batch_objects: 1 done"]);
    assert!(!folder.join("doomed").exists() && folder.join("other").exists());
}

#[tokio::test]
async fn stored_objects_stay_until_their_queue_is_enabled() {
    let (site, folder) = with_objects("").await;
    fs::write(folder.join("doomed"), "lines").unwrap();
    upload_and_delete(&site, "doomed").await;
    site.pgretire("run --once").await.exits(0);
    site.pgretire("status").await.exits(0).says(&["outbox:batch_objects", "off", " 1 "]);
    assert!(folder.join("doomed").exists());
}

#[tokio::test]
async fn an_object_that_cannot_be_deleted_is_parked_until_it_is_requeued() {
    let (site, folder) = with_objects("enabled = true\nmax_attempts = 1").await;
    fs::create_dir(folder.join("doomed")).unwrap();
    upload_and_delete(&site, "doomed").await;
    site.pgretire("run --once").await.exits(1).says(&["outbox:batch_objects", "1 failed"]).omits("doomed");
    site.pgretire("status").await.exits(0).says(&["outbox:batch_objects", "1 parked"]);
    site.pgretire("check").await.exits(3).says(&["pgretire requeue"]);

    fs::remove_dir(folder.join("doomed")).unwrap();
    fs::write(folder.join("doomed"), "lines").unwrap();
    site.pgretire("requeue batch_objects --key other").await.exits(0).says(&["no such parked items"]);
    site.pgretire("requeue outbox:batch_objects").await.exits(0).says(&["Requeued 1 item."]);
    site.pgretire("run --once").await.exits(0);
    assert!(!folder.join("doomed").exists());
}

#[tokio::test]
async fn a_missing_folder_stops_a_run_but_not_a_look() {
    let (site, folder) = with_objects("enabled = true").await;
    fs::remove_dir(folder).unwrap();
    site.pgretire("run --once").await.exits(2).says(&[":6: batches.objects.folder", "not a folder"]);
    site.pgretire("status").await.exits(0);
}

#[tokio::test]
async fn a_run_stores_the_settings_and_check_shows_an_overdue_erasure_and_each_sweeps_duration() {
    let site = Deployment::new().await;
    site.configure(BATCHES);
    site.maintain().await.exits(0);
    site.configure(format!("{BATCHES}erase_after = '7 days'"));
    site.pgretire("run --once").await.exits(0);
    site.configure(BATCHES);
    site.pgretire("run --once").await.exits(0);
    site.pgretire("check").await.exits(3).says(&["other settings", "erase_after is 168:00:00", "pgretire migrate"]);
    upload_and_delete(&site, "doomed").await;
    site.pgretire("migrate").await.exits(0);
    assert!(site.value::<bool>("SELECT erase_at - deleted_at = '7 days' FROM batch.files").await);
    site.pgretire("check").await.exits(0).says(&["batch_erase_files", " s"]);

    site.run("UPDATE batch.files SET erase_at = now() - interval '2 days'").await;
    site.pgretire("check").await.exits(3).says(&["batch_erase_files", "1 left", "due since"]);
    let report = site.pgretire("check --json").await.json();
    assert!(report["sweeps"][0]["walk_seconds"].is_number(), "{report}");
}
