//! What the commands show of exports, and the settings that they refuse.

use std::os::unix::fs::PermissionsExt;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use pgretire_tests::DAILY;

use crate::site::*;

#[tokio::test]
async fn plan_run_status_history_and_exports_show_an_export() {
    let site = Site::new([-40]).await;
    site.configure(site.config() + "export_retention = \"7 years\"\n");
    site.pgretire("exports").await.exits(0).says(&["There are no exports"]);
    let plan = site.pgretire("plan").await;
    plan.exits(0).says(&["t_m40", "exported and dropped at the next run"]).says(&["first export 1 partition"]);
    assert_eq!(site.files().len(), 0);

    let ran = site.pgretire("run --once").await;
    ran.exits(0).says(&["t_m40 exported and verified: 1 row in", site.location()]).says(&["exported 1 and dropped 1"]);
    site.assert_settled().await;
    let status = site.pgretire("status t").await;
    status.says(&["1 export ("]).says(&["export_retention `7 years`"]).says(&[
        "t_m40",
        "dropped",
        "exported: 1 row in",
        site.location(),
    ]);
    site.pgretire("history").await.says(&["exported", "t_m40", "1 rows to", site.location()]);
    site.pgretire("check").await.exits(0);

    let mut listing = site.command(&["exports", "t", "--verify", "--json"]);
    listing.env_remove("DATABASE_URL").env("PGHOST", site.folder());
    let listed = pgretire_tests::Ran::of(listing).await.exits(0).json();
    let recorded = site.pgretire("status --json").await.json()["families"][0]["buckets"][0]["export"].clone();
    for field in ["location", "rows", "bytes"] {
        assert_eq!(listed["exports"][0][field], recorded[field]);
    }
    assert_eq!(recorded["bytes"], site.file("part-00001.parquet").metadata().unwrap().len());
    let imported =
        site.pgretire("import t --from 2000-01-01Z --before 2100-01-01Z --into back --json").await.exits(0).json();
    assert_eq!((&imported["table"], &imported["rows"]), (&"public.back".into(), &1.into()));
    assert_eq!(
        site.root.path().join("t").metadata().unwrap().permissions().mode() & 0o007,
        0,
        "other users may not look"
    );

    site.configure(site.config() + "export_retention = \"31 days\"\n");
    site.pgretire("shorten t").await.exits(3).says(&["the export of public.t_m40", "due now"]);
    site.pgretire("shorten t --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0).says(&["t_m40 had its export deleted"]);
    assert_eq!(site.files().len(), 0);
}

#[tokio::test]
async fn the_metrics_count_exports_and_their_rows() {
    let (site, recorder) = (Site::new([-41, -40]).await, DebuggingRecorder::new());
    let _recording = metrics::set_default_local_recorder(&recorder);
    drain(&site.exporting()).await;
    let recorded = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &str| recorded.iter().find(|(key, ..)| key.key().name() == name).map(|(.., value)| value);
    let bytes = site.value::<i64>("SELECT sum(bytes)::bigint FROM pgretire.export_status").await;
    assert_eq!(value("pgretire_exports_total"), Some(&DebugValue::Counter(2)));
    assert_eq!(value("pgretire_exported_rows_total"), Some(&DebugValue::Counter(2)));
    assert_eq!(value("pgretire_exported_bytes_total"), Some(&DebugValue::Counter(bytes.unsigned_abs())));
    assert!(matches!(value("pgretire_export_seconds"), Some(DebugValue::Histogram(times)) if times.len() == 2));
}

#[tokio::test]
async fn wrong_settings_are_refused_with_their_line_and_without_a_secret() {
    let site = Site::new([-40]).await;
    for (settings, words) in [
        ("export = 'archive'", "is relative"),
        ("export = '~/archive'", "is relative"),
        ("export = '/var/../archive'", "`..`"),
        ("export = 'gs://bucket'", "neither a folder nor an S3 bucket"),
        ("export = 's3:///prefix'", "name of a bucket"),
        ("export = 's3://key:hunter2@bucket/prefix'", "credentials"),
        ("export = true", "expected a string"),
        ("export_retention = '1 year'", "without `export`"),
        ("export_retention = '30 days'\nexport = '/archive'", "delete each export at once"),
        ("export = '/archive'\ngrace = 'forever'", "just before its drop"),
    ] {
        site.configure(format!("{DAILY}{settings}\n"));
        site.pgretire("run --once").await.exits(2).says(&["pgretire.toml:6", words]).omits("hunter2");
    }
    site.configure(DAILY);
    site.pgretire("exports").await.exits(2).says(&["no section of the config file has `export`"]);
    assert_eq!(site.visible().await, [-40]);
}

#[tokio::test]
async fn the_defaults_and_the_batch_families_take_an_export_and_a_section_can_opt_out() {
    let site = Site::new([]).await;
    let export = format!("export = \"{}//\"\nexport_retention = '1 year'\n", site.location());
    site.configure(format!(
        "[defaults]\n{export}{DAILY}export = false\n[batches]\nmax_expiry_seconds = 86400\n{export}"
    ));
    site.maintain().await.exits(0);
    let status = site.pgretire("status --json").await.exits(0).json();
    let stores: Vec<_> =
        status["families"].as_array().unwrap().iter().map(|family| family["export"].as_str()).collect();
    assert_eq!(stores, [None, Some(site.location()), Some(site.location())]);
}
