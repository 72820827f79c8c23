//! Obstacles that arise after the fence.

use pgretire::{Bounds, Engine, FamilySpec, Interval};
use pgretire_tests::Sql;

use crate::site::{Site, drain, family, step_until, with_grace};

/// Day -40 is itself partitioned by time, and has just been detached. Any grace is over.
async fn detached(grace: bool) -> (Site, Engine) {
    let site = Site::new([]).await;
    site.run(
        "ALTER TABLE t DROP CONSTRAINT t_pkey;
         CREATE TABLE t_m40 PARTITION OF t FOR VALUES FROM (day(-40)) TO (day(-39)) PARTITION BY RANGE (at);
         CREATE TABLE morning PARTITION OF t_m40 FOR VALUES FROM (day(-40)) TO (day(-39.5));
         INSERT INTO t VALUES (-40, day(-40), 'done')",
    )
    .await;
    let engine = site.engine(if grace { with_grace(family()) } else { family() });
    step_until(&engine, "detached").await;
    if grace {
        drain(&engine).await.says(&["t_m40", "held by grace"]);
        site.end_grace();
    }
    (site, engine)
}

async fn assert_kept(site: &Site, engine: &Engine, cause: &str) {
    let report = drain(engine).await;
    assert!(site.exists("morning").await, "it was dropped: {:?}", report.names());
    report.says(&["t_m40", "held by obstacle", cause]);
    assert_eq!((site.column::<i64>("SELECT id FROM morning").await, site.sealed().await), (vec![-40], vec![]));
}

#[tokio::test]
async fn a_hold_on_a_family_inside_a_detached_day_keeps_it() {
    for grace in [true, false] {
        let (site, engine) = detached(grace).await;
        let inner = FamilySpec::new("inner", "public.t_m40", Interval::Hour, "10 years".parse().unwrap());
        let operator = site.engine(inner);
        operator.hold(Some("inner"), Bounds::ALL, "audit").await.unwrap();
        assert_kept(&site, &engine, "family inner").await;
    }
}

#[tokio::test]
async fn a_foreign_table_that_joins_a_day_in_its_grace_keeps_it() {
    let (site, engine) = detached(true).await;
    let server = "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
                  GRANT USAGE ON FOREIGN SERVER nowhere TO PUBLIC";
    site.superuser().await.run(server).await;
    site.run(
        "CREATE FOREIGN TABLE evening PARTITION OF t_m40 FOR VALUES FROM (day(-39.5)) TO (day(-39)) SERVER nowhere",
    )
    .await;
    assert_kept(&site, &engine, "foreign table").await;
}

#[tokio::test]
async fn a_days_only_partition_that_is_half_detached_keeps_it_also_after_analyze() {
    let site = Site::new([]).await;
    site.run(
        "ALTER TABLE t DROP CONSTRAINT t_pkey;
         CREATE TABLE t_m40 PARTITION OF t FOR VALUES FROM (day(-40)) TO (day(-39)) PARTITION BY LIST (state);
         CREATE TABLE done PARTITION OF t_m40 FOR VALUES IN ('done')",
    )
    .await;
    let (reader, operator) = (site.begin("TABLE t_m40").await, site.connect().await);
    operator.run("SET lock_timeout = '100ms'").await;
    operator.batch_execute("ALTER TABLE t_m40 DETACH PARTITION done CONCURRENTLY").await.unwrap_err();
    reader.run("COMMIT").await;
    site.run("ANALYZE t_m40").await;
    drain(&site.engine(family())).await.says(&["t_m40", "held by obstacle", "pending"]);
}

#[tokio::test]
async fn a_view_on_a_detached_day_keeps_it() {
    for grace in [true, false] {
        let (site, engine) = detached(grace).await;
        site.run("CREATE VIEW evidence AS TABLE morning").await;
        assert_kept(&site, &engine, "evidence").await;
    }
}

#[tokio::test]
async fn a_view_or_a_referencing_row_that_arrives_after_the_fence_lifts_it() {
    for (obstacle, cause) in
        [("CREATE VIEW evidence AS TABLE t_m40", "evidence"), ("INSERT INTO notes TABLE t_m40", "notes")]
    {
        for after in ["fenced", "confirmed"] {
            let site = Site::new([-40]).await;
            site.run("CREATE TABLE notes (LIKE t, FOREIGN KEY (id, at) REFERENCES t)").await;
            let engine = site.engine(family());
            step_until(&engine, after).await;
            site.run(obstacle).await;
            drain(&engine).await.says(&["t_m40", "held by obstacle", cause]);
            site.assert_open(-40).await;
        }
    }
}
