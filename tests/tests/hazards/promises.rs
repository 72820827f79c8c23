//! Promises and holds belong to time ranges, and not to tables.

use pgretire_tests::{DAILY, Deployment};

use crate::{day, old_rows, register, registered, table_with};

const MERGE: &str = "
    ALTER TABLE t DETACH PARTITION t_m41; ALTER TABLE t DETACH PARTITION t_m40;
    INSERT INTO t_m41 TABLE t_m40; DROP TABLE t_m40;
    ALTER TABLE t ATTACH PARTITION t_m41 FOR VALUES FROM (day(-41)) TO (day(-39))";
/// The row of day -40 is at noon, so it leaves the table.
const SHRINK: &str = "
    ALTER TABLE t DETACH PARTITION t_m40; CREATE TABLE afternoon AS TABLE t_m40; DELETE FROM t_m40;
    ALTER TABLE afternoon ALTER at SET NOT NULL;
    ALTER TABLE t ATTACH PARTITION t_m40 FOR VALUES FROM (day(-40)) TO (day(-39.5))";
const ATTACH_AFTERNOON: &str = "ALTER TABLE t ATTACH PARTITION afternoon FOR VALUES FROM (day(-39.5)) TO (day(-39))";

async fn promised() -> Deployment {
    let site = registered([-42, -41, -40]).await;
    site.run("SELECT pgretire.keep_until('t', day(-39.5), day(100))").await;
    site
}

async fn assert_kept_until_shortened(site: &Deployment, kept: &[i64]) {
    site.pgretire("plan").await.exits(0).says(&["promised until"]);
    site.pgretire("run --once").await.exits(0).says(&["promised until"]);
    assert_eq!(old_rows(site).await, kept);
    site.pgretire("check").await.exits(0);
    site.pgretire("shorten t --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(site).await, [0; 0]);
}

#[tokio::test]
async fn a_promise_survives_a_merge() {
    let site = promised().await;
    site.run(MERGE).await;
    assert_kept_until_shortened(&site, &[-41, -40]).await;
}

#[tokio::test]
async fn a_promise_survives_a_split() {
    let site = promised().await;
    site.run(&format!("{SHRINK}; {ATTACH_AFTERNOON}")).await;
    assert_kept_until_shortened(&site, &[-40]).await;
}

#[tokio::test]
async fn a_promise_waits_for_the_half_of_a_split_that_is_attached_later() {
    let site = promised().await;
    site.run(SHRINK).await;
    site.pgretire("run --once").await.exits(0);
    site.run(ATTACH_AFTERNOON).await;
    assert_kept_until_shortened(&site, &[-40]).await;
}

#[tokio::test]
async fn a_partition_without_an_end_hands_no_promise_to_those_that_follow_it() {
    let site = table_with([]).await;
    site.run("CREATE TABLE rest PARTITION OF t FOR VALUES FROM (day(5)) TO (MAXVALUE)").await;
    site.maintain().await.exits(0);
    site.run("DROP TABLE rest").await;
    site.configure(format!("{DAILY}premake = 6"));
    site.pgretire("run --once").await.exits(0);
    let status = site.pgretire("status --json").await.exits(0).json();
    let newest = status["families"][0]["buckets"].as_array().unwrap().last().unwrap().clone();
    assert_eq!(site.days("t").await.last(), Some(&6));
    assert_ne!(newest["due_at"], "infinity");
}

#[tokio::test]
async fn no_sweep_deletes_held_rows_that_a_merge_has_moved() {
    let site = table_with([-41, -40]).await;
    site.run("ALTER TABLE t ADD PRIMARY KEY (id, at)").await;
    register(&site, &format!("{DAILY}time_zone = 'Europe/Berlin'")).await;
    site.pgretire(&format!("hold t {} --note audit", day(&site, -40).await)).await.exits(0);
    site.run(MERGE).await;
    // Another process, which does not have the family.
    site.configure("[sweeps.all]\ntable = 'public.t'\nwhere = 'true'\nenabled = true");
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.column::<i64>("SELECT id FROM t ORDER BY id").await, [-41, -40]);
}

#[tokio::test]
async fn a_hold_keeps_its_buckets_through_changes_of_the_time_zone() {
    let site = Deployment::new().await;
    site.run(
        "CREATE TABLE t (id bigint, at timestamp NOT NULL) PARTITION BY RANGE (at);
         DO $$ DECLARE start timestamp; BEGIN FOR n IN 0..5 LOOP
             start := (day(-40) AT TIME ZONE 'UTC') + n * interval '1 hour';
             EXECUTE format('CREATE TABLE h%s PARTITION OF t FOR VALUES FROM (%L) TO (%L)', n, start, start + '1 hour');
             INSERT INTO t VALUES (n - 10, start);
         END LOOP; END $$;
         CREATE TABLE recent PARTITION OF t FOR VALUES FROM ((day(-1) AT TIME ZONE 'UTC')) TO ((day(3) AT TIME ZONE 'UTC'));
         INSERT INTO t VALUES (0, day(0) AT TIME ZONE 'UTC')",
    )
    .await;
    let hourly = DAILY.replace("\"day\"", "\"hour\"");
    register(&site, &hourly).await;
    let date = site.date(-40).await.replace('Z', "");
    let hold = format!("hold t --from {date}T02:00Z --before {date}T04:00Z --note audit");
    site.pgretire(&hold).await.exits(0).says(&["h2"]).says(&["h3"]);

    for zone in ["Asia/Tokyo", "America/Los_Angeles", "UTC"] {
        site.configure(format!("{hourly}time_zone = '{zone}'"));
        site.pgretire("plan --all").await.exits(0).says(&["h2", "legal hold"]).says(&["h3", "legal hold"]);
        site.pgretire("run --once").await.exits(0);
        assert_eq!(old_rows(&site).await, [-8, -7], "in {zone}");
    }
    assert_eq!(site.pgretire("status --json").await.json()["holds"].as_array().unwrap().len(), 1);
    site.pgretire("release 1").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&site).await, [0; 0]);
}

#[tokio::test]
async fn no_sweep_deletes_held_rows_from_a_table_that_has_taken_the_familys_name() {
    let site = registered([-40]).await;
    site.pgretire(&format!("hold t {} --note audit", day(&site, -40).await)).await.exits(0);
    site.run("ALTER TABLE t RENAME TO old; CREATE TABLE t AS TABLE old; ALTER TABLE t ADD PRIMARY KEY (id)").await;
    site.configure("[sweeps.all]\ntable = 'public.t'\nwhere = 'true'\nenabled = true");
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&site).await, [-40]);
}

#[tokio::test]
async fn a_partition_that_is_given_an_end_is_not_promised_for_ever() {
    let site = Deployment::new().await;
    site.daily_table("t", []).await;
    site.run("CREATE TABLE rest PARTITION OF t FOR VALUES FROM (day(-5)) TO (MAXVALUE)").await;
    site.maintain().await.exits(0);
    site.run("ALTER TABLE t DETACH PARTITION rest; ALTER TABLE t ATTACH PARTITION rest FOR VALUES FROM (day(-5)) TO (day(0))").await;
    site.pgretire("run --once").await.exits(0);
    site.pgretire("status --all").await.exits(0).says(&["rest", "active"]).omits("infinity");
}
