//! What people do to partitions by hand.

use pgretire_tests::{DAILY, Deployment, Sql};

use crate::{RECENT, and_recent, table_with};

/// Registers the days -40, -39 and -5, and drops none yet.
async fn registered() -> Deployment {
    let site = table_with(&[-40, -39, -5]).await;
    site.configure(DAILY.replace("retire = true", ""));
    site.maintain().await.exits(0);
    site.configure(DAILY);
    site
}

#[tokio::test]
async fn a_pending_detach_of_a_due_day_is_finished() {
    for site in [table_with(&[-40, -39, -5]).await, registered().await] {
        site.leave_detach_pending("t", "t_m39").await;
        site.maintain().await.exits(0);
        assert_eq!(site.days("t").await, and_recent(&[-5]));
        assert!(!site.exists("t_m39").await && !site.exists("t_m40").await);
    }
}

#[tokio::test]
async fn a_pending_detach_of_a_young_day_is_reported_and_left() {
    for site in [table_with(&[-40, -39, -5]).await, registered().await] {
        site.leave_detach_pending("t", "t_m5").await;
        site.maintain().await.says(&["t_m5", "pending"]);
        site.pgretire("check").await.exits(3).says(&["t_m5", "pending"]);
        assert_eq!(site.value::<i64>("SELECT count(*) FROM t_m5").await, 1);
        assert_eq!(site.fences().await, 0);
    }
}

#[tokio::test]
async fn a_pending_detach_of_a_day_with_unfinished_rows_keeps_them() {
    let site = registered().await;
    site.run("UPDATE t_m40 SET state = 'running'").await;
    site.leave_detach_pending("t", "t_m40").await;
    site.configure(format!("{DAILY}unfinished = \"state <> 'done'\""));
    site.pgretire("run --once").await.says(&["t_m40", "kept"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t_m40").await, 1);
}

#[tokio::test]
async fn a_day_dropped_by_hand_is_closed_if_it_is_due_and_otherwise_reported() {
    let site = registered().await;
    site.run("DROP TABLE t_m40, t_m5").await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    site.pgretire("check").await.exits(3).says(&["t_m5", "dropped"]).omits("t_m40");
    site.pgretire("status t").await.exits(0).says(&["t_m40", "retired"]);
}

#[tokio::test]
async fn a_day_ahead_that_was_dropped_by_hand_is_made_again() {
    let site = registered().await;
    site.run("DROP TABLE t_0, t_2").await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, and_recent(&[-5]));
    assert_eq!(site.value::<String>("SELECT pgretire.try_admit('t', day(0))").await, "active");
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn a_renamed_day_goes_and_the_table_that_took_its_name_stays() {
    let site = registered().await;
    site.run(
        "ALTER TABLE t_m40 RENAME TO renamed; CREATE TABLE t_m40 (LIKE t);
         CREATE SCHEMA attic; ALTER TABLE t_m39 SET SCHEMA attic; CREATE TABLE t_m39 (LIKE t)",
    )
    .await;
    site.pgretire("run --once").await.exits(0);
    assert!(!site.exists("renamed").await && !site.exists("attic.t_m39").await);
    assert!(site.exists("t_m40").await && site.exists("t_m39").await);
}

#[tokio::test]
async fn a_plain_table_in_the_place_of_a_dropped_day_stays() {
    let site = registered().await;
    site.run("DROP TABLE t_m40; CREATE TABLE t_m40 (LIKE t)").await;
    site.pgretire("run --once").await.exits(0);
    assert!(site.exists("t_m40").await);
}

#[tokio::test]
async fn a_day_that_someone_detached_to_keep_it_is_not_dropped() {
    let site = registered().await;
    site.run(
        "ALTER TABLE t DETACH PARTITION t_m40; ALTER TABLE t DETACH PARTITION t_m39; ALTER TABLE t_m39 RENAME TO kept",
    )
    .await;
    site.pgretire("run --once").await.says(&["t_m40"]);
    assert!(site.exists("t_m40").await && site.exists("kept").await);
}

#[tokio::test]
async fn a_day_that_moved_to_another_parent_is_not_dropped() {
    let site = registered().await;
    site.daily_table("archive", []).await;
    site.run("ALTER TABLE t DETACH PARTITION t_m40; ALTER TABLE archive ATTACH PARTITION t_m40 DEFAULT").await;
    site.pgretire("run --once").await;
    assert_eq!(site.value::<i64>("SELECT count(*) FROM archive").await, 1);
    assert!(!site.exists("t_m39").await);
}

#[tokio::test]
async fn a_day_attached_again_with_wider_bounds_expires_on_those() {
    let site = registered().await;
    site.run("ALTER TABLE t DETACH PARTITION t_m39; ALTER TABLE t ATTACH PARTITION t_m39 FOR VALUES FROM (day(-39)) TO (day(-5))")
        .await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, and_recent(&[-39, -5]));
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn a_replacement_partition_is_judged_by_its_own_bounds() {
    let site = registered().await;
    site.run(
        "ALTER TABLE t DETACH PARTITION t_m39; ALTER TABLE t_m39 RENAME TO original;
         CREATE TABLE t_m39 PARTITION OF t FOR VALUES FROM (day(-39)) TO (day(-5))",
    )
    .await;
    site.pgretire("run --once").await.exits(0);
    assert!(site.exists("original").await && site.exists("t_m39").await);
    site.assert_settled().await;
}

#[tokio::test]
async fn a_table_in_the_place_of_one_waiting_out_its_grace_is_not_dropped() {
    let site = table_with(&[-40]).await;
    site.configure(format!("{DAILY}grace = \"7 days\""));
    site.maintain().await.exits(0);
    site.run("DROP TABLE t_m40; CREATE TABLE t_m40 (LIKE t)").await;
    site.configure(DAILY);
    site.pgretire("shorten t --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert!(site.exists("t_m40").await);
    assert_eq!(site.fences().await, 0);
}

#[tokio::test]
async fn a_parent_that_was_dropped_and_made_again_starts_afresh() {
    let site = registered().await;
    site.run("DROP TABLE t").await;
    site.daily_table("t", [-40, -5, -1]).await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, and_recent(&[-5]));
}

#[tokio::test]
async fn a_renamed_parent_keeps_its_holds() {
    let site = registered().await;
    site.pgretire(&format!("hold t --before {} --note n", site.date(-39).await)).await.exits(0);
    site.run("ALTER TABLE t RENAME TO renamed").await;
    site.configure(DAILY.replace("public.t", "renamed"));
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("renamed").await, and_recent(&[-40, -5]));
}

#[tokio::test]
async fn a_table_attached_again_by_hand_during_its_grace_is_not_dropped_before_that_ends() {
    let site = table_with(&[-40]).await;
    site.configure(format!("{DAILY}grace = '7 days'"));
    site.maintain().await.exits(0);
    site.run("ALTER TABLE t ATTACH PARTITION t_m40 FOR VALUES FROM (day(-40)) TO (day(-39))").await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t_m40").await, 1);
}

#[tokio::test]
async fn a_foreign_partition_is_kept_and_named_while_later_days_go() {
    let site = table_with(&[-39]).await;
    let server = format!(
        "CREATE FOREIGN DATA WRAPPER inert; CREATE SERVER cold FOREIGN DATA WRAPPER inert; GRANT USAGE ON FOREIGN SERVER cold TO {}",
        site.name()
    );
    site.superuser().await.run(&server).await;
    site.run("CREATE FOREIGN TABLE frozen PARTITION OF t FOR VALUES FROM (day(-40)) TO (day(-39)) SERVER cold").await;
    site.maintain().await.exits(0).says(&["frozen", "kept", "foreign"]);
    site.pgretire("status t").await.exits(0).says(&["frozen", "foreign"]);
    assert_eq!(site.days("t").await, and_recent(&[-40]));
}
