//! A daemon of the release that is still running drops nothing once the schema is migrated.

use pgretire::Schema;
use pgretire_tests::{DAILY, Deployment, RECENT, within_deadline};

use crate::gate::{NOWHERE, Point};
use crate::released::{AFTER_DETACH, BEFORE_DETACH, BEFORE_DROP_COMMITS, BEFORE_DROP_TABLE, Daemon, install};

const DUE_TABLES: &str = "SELECT relname::text FROM pg_class WHERE relname ~ '^t_m4.$' ORDER BY 1";
const BOTH: [&str; 2] = ["t_m40", "t_m41"];

/// The daemon has come to `point` with the older of two due buckets.
async fn paused(point: Point) -> (Deployment, Daemon) {
    let site = Deployment::new().await;
    site.daily_table("t", [-41, -40].into_iter().chain(RECENT)).await;
    install(&site, DAILY).await;
    let daemon = Daemon::paused(&site, point).await;
    (site, daemon)
}

/// The daemon has found nothing to do, and will find two due buckets at its next look.
async fn idle() -> (Deployment, Daemon) {
    let site = Deployment::new().await;
    site.daily_table("t", [-50].into_iter().chain(RECENT)).await;
    install(&site, &format!("{DAILY}[engine]\npoll_interval = '20 ms'")).await;
    let daemon = Daemon::start(&site, NOWHERE);
    site.wait_until("SELECT to_regclass('t_m50') IS NULL AND settled_until > now() FROM pgretire.families").await;
    daemon.gate.move_to(&[""]);
    daemon.gate.reached().await;
    site.add_days("t", [-41, -40]).await;
    (site, daemon)
}

/// Lets the daemon go on, and returns the due tables that it leaves. Today's code then retires them.
async fn left_by(site: &Deployment, daemon: Daemon) -> Vec<String> {
    daemon.gate.move_to(NOWHERE);
    daemon.ended().await.exits(1).says(&["upgrade pgretire"]);
    let left = site.column(DUE_TABLES).await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.column::<String>(DUE_TABLES).await, [""; 0]);
    assert_eq!((site.days("t").await, site.fences().await), (RECENT.to_vec(), 0));
    left
}

async fn assert_drops_nothing((site, daemon): (Deployment, Daemon)) {
    site.pgretire("migrate").await.exits(0);
    assert_eq!(left_by(&site, daemon).await, BOTH);
}

/// Migrates while the daemon is inside its drop, and returns the due tables that the migration found.
async fn migrate_behind_the_drop(site: &Deployment, daemon: &Daemon) -> Vec<String> {
    let (schema, pool) = (Schema::engine(), site.pool());
    let finish_the_drop = async {
        site.wait_until_any_blocked().await;
        daemon.gate.move_to(&["BEGIN"]);
    };
    // In this process, since the server ends the daemon's open transaction after five idle seconds.
    let (migrated, ()) = tokio::join!(within_deadline("the migration", schema.migrate(&pool)), finish_the_drop);
    assert!(!migrated.unwrap().applied.is_empty());
    site.column(DUE_TABLES).await
}

#[tokio::test]
async fn an_idle_daemon_drops_nothing() {
    assert_drops_nothing(idle().await).await;
}

#[tokio::test]
async fn a_daemon_that_was_about_to_fence_drops_nothing() {
    assert_drops_nothing(paused(&["SET LOCAL lock_timeout"]).await).await;
}

#[tokio::test]
async fn a_daemon_that_was_about_to_detach_drops_nothing() {
    let (site, daemon) = paused(BEFORE_DETACH).await;
    site.pgretire("migrate").await.exits(0);
    daemon.gate.move_to(NOWHERE);
    daemon.ended().await.exits(1).says(&["upgrade pgretire"]);
    assert_eq!(site.column::<String>(DUE_TABLES).await, BOTH);

    // Nothing tells its detach from an operator's, so the table is kept until it is attached again.
    site.pgretire("run --once").await;
    assert_eq!(site.column::<String>(DUE_TABLES).await, ["t_m41"]);
    site.pgretire("check").await.exits(3).says(&["t_m41", "detached"]);
    let bounds: String = site.value("SELECT bound_clause FROM pgretire.buckets WHERE table_name = 't_m41'").await;
    site.run(&format!("ALTER TABLE t ATTACH PARTITION t_m41 {bounds}")).await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.column::<String>(DUE_TABLES).await, [""; 0]);
}

#[tokio::test]
async fn a_daemon_that_was_about_to_drop_drops_nothing() {
    assert_drops_nothing(paused(AFTER_DETACH).await).await;
}

#[tokio::test]
async fn a_drop_under_way_ends_before_the_migration_and_is_the_last() {
    let (site, daemon) = paused(BEFORE_DROP_TABLE).await;
    // Whether the daemon steps aside for the migration or gets its drop in first is its own choice.
    let found = migrate_behind_the_drop(&site, &daemon).await;
    assert_eq!(found[0], "t_m40");
    assert_eq!(left_by(&site, daemon).await, found);
}

#[tokio::test]
async fn a_drop_that_is_committing_ends_before_the_migration_and_is_the_last() {
    let (site, daemon) = paused(BEFORE_DROP_COMMITS).await;
    assert_eq!(migrate_behind_the_drop(&site, &daemon).await, ["t_m40"]);
    assert_eq!(left_by(&site, daemon).await, ["t_m40"]);
}

#[tokio::test]
async fn without_the_migration_the_same_daemons_drop_everything() {
    for (site, daemon) in [idle().await, paused(BEFORE_DETACH).await, paused(AFTER_DETACH).await] {
        daemon.gate.move_to(NOWHERE);
        site.wait_until(&format!("SELECT NOT EXISTS ({DUE_TABLES})")).await;
    }
}
