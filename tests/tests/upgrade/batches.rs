//! A batch service that the release has run.

use std::fs;
use std::path::PathBuf;

use pgretire_tests::{Deployment, Sql};

use crate::migration::{live_site, migrate_under_traffic};
use crate::released::{AFTER_DETACH, Daemon, install, released};

const READ: &str = "SELECT FROM batch.read_results(4, 0, 10)";

/// The config of a service whose stored objects are in the returned folder. Lines appended to it are their queue's.
pub fn with_objects(site: &Deployment) -> (String, PathBuf) {
    let folder = site.folder().join("objects");
    fs::create_dir(&folder).unwrap();
    let config = format!(
        "[batches]\nmax_expiry_seconds = 2592000\nretire_archive = true\nretire_templates = true\n\
         [batches.objects]\nfolder = {folder:?}\nenabled = true\n"
    );
    (config, folder)
}

async fn add_week(site: &Deployment, day: i32) {
    for table in ["request_templates", "batch_requests_archive"] {
        site.run(&format!(
            "CREATE TABLE batch.{table}_{} PARTITION OF batch.{table}
             FOR VALUES FROM (batch.week_of(day({day}))) TO (batch.week_of(day({day} + 7)))",
            -day
        ))
        .await;
    }
}

/// Uploads a file of two lines, whose object is named `owner` too, and starts a batch on it.
async fn start(site: &Deployment, owner: &str, day: i32) -> i64 {
    fs::write(site.folder().join("objects").join(owner), "lines").unwrap();
    site.value(&format!(
        "SELECT (batch.create_batch('{owner}', id, day({day}))).id
         FROM batch.upload('{owner}', '{{a,b}}', 2592000, NULL, '{owner}', day({day}))"
    ))
    .await
}

async fn finish(site: &Deployment, batch: i64) -> i64 {
    site.run(&format!(
        "SELECT batch.record({batch}, '{{1,2}}', '{{true,false}}', '{{yes,no}}');
         SELECT batch.finish({batch}); SELECT batch.archive({batch})"
    ))
    .await;
    batch
}

async fn assert_expired(site: &Deployment, batch: i64) {
    let refusal = site.connect().await.error(&format!("SELECT batch.read_results({batch}, 0, 10)")).await;
    assert!(refusal.contains("results expired"), "{refusal}");
}

#[tokio::test]
async fn due_weeks_go_and_a_running_batch_keeps_its_own_until_it_finishes() {
    let site = live_site().await;
    let (config, folder) = with_objects(&site);
    install(&site, &config).await;
    add_week(&site, -70).await;
    add_week(&site, -56).await;
    install(&site, &config).await;
    let expired = finish(&site, start(&site, "expired", -70).await).await;
    let deleted = finish(&site, start(&site, "deleted", -70).await).await;
    let running = start(&site, "running", -56).await;
    let recent = finish(&site, start(&site, "recent", 0).await).await;
    // Both families are left with the older week detached.
    for flag in ["retire_archive", "retire_templates"] {
        site.configure(config.replace(&format!("{flag} = true"), ""));
        Daemon::paused(&site, AFTER_DETACH).await.kill(&site).await;
    }
    assert_eq!(site.fences().await, 2);
    site.run(&format!("SELECT batch.delete_batch({deleted})")).await;
    site.configure(&config);
    released(&site, "status").await.exits(0).says(&[&format!("batch {running}")]);

    let load = migrate_under_traffic(&site, &[READ]).await;
    site.pgretire("run --once").await.exits(0);
    load.stop().await;
    assert_expired(&site, expired).await;
    assert_eq!(
        site.column::<i64>("SELECT id FROM batch.batches WHERE retention_expired_at IS NOT NULL").await,
        [deleted]
    );
    let objects = ["expired", "deleted", "running", "recent"].map(|name| folder.join(name).exists());
    assert_eq!(objects, [false, false, true, true]);
    assert_eq!(
        site.column::<String>(&format!("SELECT body FROM batch.read_pending({running}, 0, 10)")).await,
        ["a", "b"]
    );

    site.run("SELECT batch.answer(batch_id, lease, ARRAY[line], '{true}', ARRAY[body]) FROM batch.claim(10, 60)").await;
    site.run(&format!("SELECT batch.archive({running})")).await;
    site.pgretire("run --once").await.exits(0);
    assert_expired(&site, running).await;
    let results = format!("SELECT result FROM batch.read_results({recent}, 0, 10)");
    assert_eq!(site.column::<String>(&results).await, ["yes", "no"]);
    assert_eq!(site.fences().await, 0);
}

#[tokio::test]
async fn a_batch_that_was_finished_early_and_retried_can_still_finish_and_a_deletion_is_erased_at_once() {
    let site = live_site().await;
    let (config, _) = with_objects(&site);
    install(&site, &config).await;
    let (batch, deleted) = (start(&site, "early", 0).await, start(&site, "deleted", 0).await);
    site.run(&format!(
        "SELECT batch.finish({batch}); SELECT batch.archive({batch}); SELECT batch.retry({batch}, '{{2}}', 2592000);
         SELECT batch.delete_batch({deleted})"
    ))
    .await;
    site.configure(config.replace("[batches]", "[batches]\nerase_after = '7 days'"));
    site.pgretire("migrate").await.exits(0).says(&["Built index", "requests_pgretire_pending"]);
    site.pgretire("run --once").await.exits(0);

    let answer = "SELECT (batch.answer(batch_id, lease, ARRAY[line], '{t}', ARRAY[body])).counts_frozen_at IS NOT NULL
                  FROM batch.claim(10, 60)";
    assert!(site.value::<bool>(answer).await);
    let results = format!("SELECT result FROM batch.read_results({batch}, 0, 10)");
    assert_eq!(site.column::<Option<String>>(&results).await, [None, Some("b".to_owned())]);
    assert_eq!(site.column::<i64>("SELECT id FROM batch.batches WHERE erased_at IS NOT NULL").await, [deleted]);
}
