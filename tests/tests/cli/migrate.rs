//! `migrate`, and the other commands' need of it.

use std::fs;

use pgretire_tests::{DAILY, Deployment, Ran};

use crate::{RECENT, migrated};

#[tokio::test]
async fn migrating_installs_the_schema_once_and_touches_no_partition() {
    let site = Deployment::new().await;
    site.daily_table("t", [-40]).await;
    site.pgretire("migrate").await.exits(0).says(&["Applied V1"]);
    site.pgretire("migrate").await.exits(0).says(&["up to date"]).omits("Applied");
    assert_eq!(site.pgretire("migrate --json").await.json()["applied"], serde_json::json!([]));
    assert_eq!(site.days("t").await, [-40]);
}

#[tokio::test]
async fn migrating_needs_no_config_file_unless_one_is_named() {
    let site = Deployment::new().await;
    fs::remove_file(site.folder().join("pgretire.toml")).unwrap();
    site.pgretire("migrate --config mine.toml").await.exits(2).says(&["mine.toml", "no such file"]);
    assert!(!site.exists("pgretire.buckets").await);
    site.pgretire("migrate").await.exits(0);
    assert!(site.exists("pgretire.buckets").await);
}

#[tokio::test]
async fn the_printed_sql_installs_what_migrate_would() {
    let site = Deployment::new().await;
    site.daily_table("t", [-40, -1]).await;
    site.configure(format!("{DAILY}[batches]\nmax_expiry_seconds = 172800"));
    let mut print = site.command(&["migrate", "--print"]);
    print.env("DATABASE_URL", format!("host={}", site.folder().display()));
    site.run(&Ran::of(print).await.exits(0).stdout).await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    site.pgretire("migrate").await.exits(0).omits("Applied");
}

#[tokio::test]
async fn a_missing_schema_is_named_with_the_command_to_run() {
    let site = Deployment::new().await;
    site.daily_table("t", [-40]).await;
    for command in ["run --once", "status", "check", "hold t --note n", "release 1", "shorten t", "requeue q"] {
        site.pgretire(command).await.exits(1).says(&["pgretire migrate"]);
    }
    assert_eq!(site.days("t").await, [-40]);
}

#[tokio::test]
async fn a_newer_schema_is_refused_by_every_command_that_ends() {
    let site = migrated(&[-40]).await;
    site.run("INSERT INTO pgretire.pgretire_migrations VALUES (99, 'later', '2030-01-01T00:00:00Z', '0')").await;
    for command in ["migrate", "plan", "run --once", "status", "hold t --note n"] {
        site.pgretire(command).await.exits(1).says(&["version 99", "upgrade pgretire"]);
    }
    assert!(site.exists("t_m40").await);
}
