//! Keys that are misread, and keys that compare in their own way.

use pgretire_tests::{DAILY, Deployment, Sql};

use crate::{old_rows, table_with};

/// Partitions with one row each, for these days. `key` makes a bound of `ms`, in milliseconds since 1970.
async fn numbered(key: &str, unit: &str, days: &[i32]) -> Deployment {
    let site = Deployment::new().await;
    site.run(&format!(
        "CREATE TABLE t (id bigint, at bigint NOT NULL) PARTITION BY RANGE (at);
         CREATE FUNCTION key(n int) RETURNS bigint LANGUAGE sql
             RETURN (SELECT {key} FROM (SELECT (extract(epoch FROM day(n)) * 1000)::bigint) instant (ms))"
    ))
    .await;
    for day in days {
        let name = format!("t_{day}").replace('-', "m");
        site.run(&format!(
            "CREATE TABLE {name} PARTITION OF t FOR VALUES FROM (key({day})) TO (key({day} + 1));
             INSERT INTO t VALUES ({day}, key({day}))"
        ))
        .await;
    }
    site.configure(format!("{DAILY}key = '{unit}'"));
    site
}

#[tokio::test]
async fn snowflake_ids_that_are_declared_as_nanoseconds_lose_no_row() {
    // With an epoch twelve years back, they read as nanoseconds of 2020.
    let site = numbered("(ms - (extract(epoch FROM day(-4400)) * 1000)::bigint) << 22", "epoch_nanos", &[-1, 0]).await;
    site.maintain().await.exits(3).says(&["brake", "every row"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t").await, 2);
}

#[tokio::test]
async fn a_stray_partition_in_1970_is_judged_on_its_own() {
    let site = numbered("ms", "epoch_millis", &[-40, 0]).await;
    site.run(
        "CREATE TABLE unset PARTITION OF t FOR VALUES FROM (0) TO (86400000);
         CREATE TABLE in_seconds PARTITION OF t FOR VALUES FROM (key(0) / 1000) TO (key(1) / 1000)",
    )
    .await;
    site.maintain().await.exits(0).says(&["in_seconds", "kept", "another unit"]).says(&["created"]);
    assert!(site.exists("in_seconds").await && !site.exists("unset").await && !site.exists("t_m40").await);
}

#[tokio::test]
async fn a_referencing_row_that_is_equal_only_as_citext_keeps_its_bucket() {
    let site = table_with([-41, -40]).await;
    site.superuser()
        .await
        .run("CREATE SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC; CREATE EXTENSION citext SCHEMA ext")
        .await;
    site.run(
        "ALTER TABLE t ADD mail ext.citext DEFAULT 'Ann', ADD UNIQUE (mail, at);
         CREATE TABLE notes (mail ext.citext, at timestamptz, FOREIGN KEY (mail, at) REFERENCES t (mail, at));
         INSERT INTO notes VALUES ('ANN', day(-39.5))",
    )
    .await;
    site.pgretire("plan").await.exits(0).says(&["t_m40", "kept", "reference it"]);
    site.maintain().await.exits(0).says(&["t_m40", "kept", "reference it"]);
    assert_eq!((old_rows(&site).await, site.fences().await), (vec![-40], 0));
}
