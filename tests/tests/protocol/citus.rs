//! Transactions that are prepared, here or on a Citus worker. Citus itself is not run.

use pgretire::Unfinished;
use pgretire_tests::{Options, Sql, TestDb};

use crate::site::{Site, drain, family, tick, unfinished};

/// Lists `t` in a stand-in for the catalog of Citus.
pub async fn distribute(site: &Site) {
    let catalog = "SET allow_system_table_mods = on;
                   CREATE TABLE pg_catalog.pg_dist_partition AS SELECT relid AS logicalrelid FROM pg_partition_tree('t');
                   GRANT SELECT ON pg_dist_partition TO PUBLIC";
    site.superuser().await.run(catalog).await;
}

async fn with_two_phase_commit() -> Site {
    let site =
        Site::on(TestDb::dedicated(Options::default().setting("max_prepared_transactions", "2")).await, [-40]).await;
    distribute(&site).await;
    site
}

/// The table `shard` stands for the partition's rows on a worker: queries and DDL reach it, and the
/// coordinator's own locks say nothing of it.
#[tokio::test]
async fn a_row_that_is_prepared_on_a_worker_keeps_its_day() {
    let site = with_two_phase_commit().await;
    site.run("CREATE TABLE shard (state text)").await;
    site.before_ddl("reach_the_worker", "t_m40", "LOCK public.shard").await;
    let engine = site.engine(family().guard(Unfinished::new("EXISTS (SELECT 1 FROM public.shard)")));
    engine.create_ahead().await.unwrap();

    // The coordinator commits first, which ends the admission.
    let coordinator = site.begin("SELECT pgretire.admit('t', day(-40))").await;
    site.begin("INSERT INTO shard VALUES ('running'); PREPARE TRANSACTION 'worker'").await;
    coordinator.run("COMMIT").await;
    let commit = async {
        site.wait_until_any_blocked().await;
        site.run("COMMIT PREPARED 'worker'").await;
    };
    let (report, ()) = tokio::join!(drain(&engine), commit);
    assert_eq!(site.visible().await, [-40], "{:?}", report.names());
    report.says(&["t_m40", "held by guard"]);
    site.assert_open(-40).await;
}

#[tokio::test]
async fn a_row_that_is_prepared_in_the_partition_itself_keeps_its_day() {
    let site = with_two_phase_commit().await;
    let engine = site.impatient_engine(family().guard(unfinished()));
    site.begin("INSERT INTO t VALUES (100, day(-40), 'running'); PREPARE TRANSACTION 'late'").await;
    tick(&engine).await.says(&["t_m40", "waiting", "prepared transaction"]);
    site.assert_open(-40).await;
    site.run("COMMIT PREPARED 'late'").await;
    drain(&engine).await.says(&["t_m40", "held by guard"]);
    assert_eq!(site.visible().await, [-40, 100]);
}
