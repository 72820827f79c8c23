//! A newer replica migrates the registry while this engine runs.

use std::fs;
use std::time::Duration;

use pgretire::{Engine, Error};
use pgretire_tests::{DEADLINE, changed, eventually};
use tempfile::NamedTempFile;

use crate::gate::{Gate, slow_unfinished};
use crate::site::{Site, family};

const MIGRATE: &str = "INSERT INTO pgretire.pgretire_migrations (version) VALUES (999)";

#[tokio::test]
async fn work_that_is_under_way_drops_nothing_more() {
    for during_scan in [1, 2] {
        let site = Site::new([-40]).await;
        let engine = site.engine(family().guard(slow_unfinished()));
        let migrate = async |scan| {
            if scan == during_scan {
                site.run(MIGRATE).await;
            }
        };
        let ended = Gate::new(&site).await.during(engine.tick(), migrate).await;
        assert!(site.exists("t_m40").await, "dropped after a migration during scan {during_scan}: {ended:?}");
        assert_eq!(site.visible().await, [-40]);
        assert!(matches!(engine.tick().await, Err(Error::SchemaTooNew { found: 999, .. })));
        assert!(matches!(engine.run_once(DEADLINE, |_| {}).await, Err(Error::SchemaTooNew { found: 999, .. })));
    }
}

#[tokio::test]
async fn a_running_engine_idles_and_says_so_until_the_schema_is_its_own_again() {
    let log = NamedTempFile::new().unwrap();
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish());
    let site = Site::new([]).await;
    let settings = changed(site.settings(), |it| it.poll_interval = Duration::from_millis(10));
    let engine = Engine::new(site.pool(), vec![family()], settings).unwrap();
    let story = async {
        site.wait_until("SELECT EXISTS (SELECT FROM pgretire.buckets)").await;
        site.run(MIGRATE).await;
        site.add_days("t", [-40]).await;
        let warns = |line: &str| line.contains("WARN") && line.contains("version 999");
        eventually("it warns", async || fs::read_to_string(log.path()).unwrap().lines().any(warns)).await;
        assert_eq!((site.visible().await, site.fences().await), (vec![-40], 0));
        site.run("DELETE FROM pgretire.pgretire_migrations WHERE version = 999").await;
        eventually("it carries on", async || !site.exists("t_m40").await).await;
    };
    engine.run(story).await.expect("`run` ended");
    assert!(!site.exists("t_m40").await);
}
