//! Foreign keys to the table, and objects that depend on a partition.

use pgretire_tests::{DAILY, Deployment, Sql, daily};

use crate::{RECENT, and_recent, table_with};

async fn assert_held_until_the_rows_go(site: Deployment, action: &str) {
    site.run(&format!(
        "ALTER TABLE t ADD PRIMARY KEY (id, at);
         CREATE TABLE notes (id bigint, at timestamptz, CONSTRAINT noted FOREIGN KEY (id, at) REFERENCES t {action});
         INSERT INTO notes SELECT id, at FROM t WHERE id IN (-40, 0)"
    ))
    .await;
    site.maintain().await.exits(0).says(&["t_m40", "kept", "noted"]);
    site.pgretire("status t").await.exits(0).says(&["t_m40", "kept", "noted"]);
    assert_eq!((site.days("t").await, site.fences().await), (and_recent(&[-40]), 0));
    assert_eq!(site.value::<i64>("SELECT count(id) FROM notes").await, 2);

    site.run("DELETE FROM notes WHERE id = -40").await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    assert!(site.connect().await.error("INSERT INTO notes VALUES (99, day(0))").await.contains("noted"));
}

#[tokio::test]
async fn a_referenced_day_is_held_until_its_references_go_and_the_key_survives() {
    for action in ["", "ON DELETE CASCADE", "ON DELETE SET NULL DEFERRABLE INITIALLY DEFERRED"] {
        assert_held_until_the_rows_go(table_with(&[-40, -39]).await, action).await;
    }
}

#[tokio::test]
async fn the_key_survives_beside_a_default_partition_too() {
    let site = table_with(&[-40, -39]).await;
    site.run("CREATE TABLE rest PARTITION OF t DEFAULT").await;
    assert_held_until_the_rows_go(site, "").await;
}

#[tokio::test]
async fn two_families_joined_by_a_key_retire_in_one_run_whichever_is_declared_first() {
    let referencing = daily("lines");
    for config in [format!("{DAILY}{referencing}"), format!("{referencing}{DAILY}")] {
        let site = Deployment::new().await;
        for table in ["t", "lines"] {
            site.daily_table(table, [-41, -40, -39, -1]).await;
        }
        site.run("ALTER TABLE t ADD PRIMARY KEY (id, at); ALTER TABLE lines ADD FOREIGN KEY (id, at) REFERENCES t")
            .await;
        site.configure(config);
        site.maintain().await.exits(0);
        assert_eq!([site.days("t").await, site.days("lines").await], [RECENT, RECENT]);
        site.run("INSERT INTO t VALUES (1, day(4)); INSERT INTO lines VALUES (1, day(4))").await;
        site.connect().await.error("INSERT INTO lines VALUES (2, day(4))").await;
    }
}

#[tokio::test]
async fn a_table_that_references_itself_retires_once_no_later_day_needs_the_rows() {
    let site = table_with(&[-41, -40, -39]).await;
    site.run(
        "ALTER TABLE t ADD PRIMARY KEY (id, at), ADD up bigint, ADD up_at timestamptz;
         ALTER TABLE t ADD CONSTRAINT thread FOREIGN KEY (up, up_at) REFERENCES t;
         INSERT INTO t VALUES (1, day(0), 'done', -40, day(-39.5))",
    )
    .await;
    site.maintain().await.says(&["t_m40", "kept", "thread"]);
    assert_eq!((site.days("t").await, site.fences().await), (and_recent(&[-40]), 0));
}

#[tokio::test]
async fn what_depends_on_one_partition_holds_it_by_name_while_later_days_go() {
    for (create, remove) in [
        ("CREATE VIEW report AS SELECT * FROM t_m40", "DROP VIEW report"),
        ("CREATE MATERIALIZED VIEW report AS SELECT count(*) FROM t_m40", "DROP MATERIALIZED VIEW report"),
        ("CREATE FUNCTION report() RETURNS SETOF t_m40 LANGUAGE sql AS 'TABLE t_m40'", "DROP FUNCTION report"),
        (
            "ALTER TABLE t_m40 ADD UNIQUE (id); CREATE TABLE report (id bigint REFERENCES t_m40 (id))",
            "DROP TABLE report",
        ),
        (
            "CREATE SEQUENCE numbers OWNED BY t_m40.id; CREATE TABLE report (id bigint DEFAULT nextval('numbers'))",
            "DROP TABLE report",
        ),
    ] {
        let site = table_with(&[-40, -39]).await;
        site.run(create).await;
        site.maintain().await.exits(0).says(&["t_m40", "kept", "report"]);
        site.pgretire("plan").await.exits(0).says(&["t_m40", "kept", "report"]);
        assert_eq!((site.days("t").await, site.fences().await), (and_recent(&[-40]), 0), "{create}");

        site.run(remove).await;
        site.pgretire("run --once").await.exits(0);
        assert_eq!(site.days("t").await, RECENT, "{create}");
    }
}

#[tokio::test]
async fn a_view_on_the_parent_holds_nothing() {
    let site = table_with(&[-40]).await;
    site.run("CREATE VIEW report AS SELECT * FROM t; CREATE STATISTICS s ON id, state FROM t_m40").await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    assert!(site.exists("report").await);
}

#[tokio::test]
async fn references_count_while_a_pending_detach_hides_them() {
    let site = Deployment::new().await;
    for table in ["t", "orders"] {
        site.daily_table(table, and_recent(&[-40, -39])).await;
    }
    site.run(
        "DELETE FROM t_m39; ALTER TABLE orders ADD PRIMARY KEY (id, at);
         ALTER TABLE t ADD CONSTRAINT ordered FOREIGN KEY (id, at) REFERENCES orders",
    )
    .await;
    site.leave_detach_pending("t", "t_m40").await;
    site.configure(daily("orders"));
    site.maintain().await.exits(0).says(&["orders_m40", "kept", "ordered"]);
    assert_eq!(site.days("orders").await, and_recent(&[-40]));
}

#[tokio::test]
async fn a_sweep_deletes_nothing_by_the_evidence_of_a_table_whose_rows_are_out_of_sight() {
    let unused = "NOT EXISTS (SELECT 1 FROM t WHERE t.id = blobs.id)";
    for (key, condition, grace) in [(true, "id < -30", false), (false, unused, false), (false, unused, true)] {
        let site = table_with(&[-40]).await;
        site.run("CREATE TABLE blobs (id bigint PRIMARY KEY); INSERT INTO blobs SELECT id FROM t").await;
        if key {
            site.run("ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES blobs").await;
        }
        let sweep = format!("[sweeps.blobs]\ntable = 'blobs'\nwhere = '{condition}'\nenabled = true");
        if grace {
            site.configure(format!("{DAILY}grace = '1 day'"));
            site.maintain().await.exits(0);
        } else {
            site.leave_detach_pending("t", "t_m40").await;
        }
        site.configure(&sweep);
        site.maintain().await.exits(1).says(&["t_m40", "out of sight"]);
        assert!(site.value::<bool>("SELECT EXISTS (SELECT 1 FROM blobs WHERE id = -40)").await);

        site.configure(format!("{DAILY}{sweep}"));
        site.pgretire("shorten t --yes").await.exits(0);
        site.pgretire("run --once").await;
        site.pgretire("run --once").await.exits(0);
        assert_eq!(site.value::<i64>("SELECT count(*) FROM blobs").await, RECENT.len() as i64);
    }
}
