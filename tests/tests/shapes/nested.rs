//! A family whose table is itself a partition: one tenant's part of a table that is listed by tenant.

use pgretire_tests::{DAILY, Deployment, Sql, daily};

use crate::{RECENT, and_recent};

/// `t` takes the rows of `tenants` whose state is 'done'.
async fn nested() -> Deployment {
    let site = Deployment::new().await;
    site.run(
        "CREATE TABLE tenants (id bigint, at timestamptz, state text, PRIMARY KEY (id, at, state)) PARTITION BY LIST (state);
         CREATE TABLE t PARTITION OF tenants FOR VALUES IN ('done') PARTITION BY RANGE (at);
         CREATE TABLE others PARTITION OF tenants DEFAULT",
    )
    .await;
    site.add_days("t", [-40, -39, -1]).await;
    site
}

#[tokio::test]
async fn its_days_come_and_go() {
    let site = nested().await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
    site.run("INSERT INTO tenants VALUES (1, day(4), 'done')").await;
    site.assert_settled().await;
}

#[tokio::test]
async fn a_key_that_references_the_table_above_holds_a_day_and_survives() {
    for default in ["", "CREATE TABLE rest PARTITION OF t DEFAULT"] {
        let site = nested().await;
        site.run(&format!(
            "CREATE TABLE notes (id bigint, at timestamptz, state text, CONSTRAINT noted FOREIGN KEY (id, at, state) REFERENCES tenants);
             INSERT INTO notes TABLE t_m40; {default}"
        ))
        .await;
        site.maintain().await.exits(0).says(&["t_m40", "kept", "noted"]);
        assert_eq!((site.days("t").await, site.fences().await), (and_recent(&[-40]), 0));
        assert!(site.connect().await.error("INSERT INTO notes VALUES (9, day(0), 'done')").await.contains("noted"));
    }
}

#[tokio::test]
async fn a_guard_that_reads_the_table_above_is_refused_with_a_grace() {
    let site = nested().await;
    site.configure(format!(
        "{DAILY}grace = '1 day'\nguard = 'SELECT count(*) > 0 FROM tenants WHERE at >= $1 AND at < $2'"
    ));
    site.pgretire("migrate").await.exits(2).says(&["families.t.guard", "use `unfinished`"]);
}

#[tokio::test]
async fn a_new_day_shows_no_row_that_the_policies_of_the_table_above_hide() {
    let site = nested().await;
    let reader = format!("{}_reader", site.name());
    site.superuser().await.run(&format!("CREATE ROLE {reader} LOGIN")).await;
    site.run(&format!(
        "ALTER TABLE tenants ENABLE ROW LEVEL SECURITY; GRANT SELECT ON t TO {reader};
         ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}"
    ))
    .await;
    site.maintain().await.exits(0);
    site.run("INSERT INTO tenants VALUES (1, day(4), 'done')").await;
    let newest: String = site.value("SELECT tableoid::regclass::text FROM t WHERE at = day(4)").await;
    assert_eq!(site.connect_as(&reader).await.value::<i64>(&format!("SELECT count(*) FROM {newest}")).await, 0);
}

#[tokio::test]
async fn a_family_inside_another_is_refused_and_keeps_the_day_around_it() {
    let site = Deployment::new().await;
    site.daily_table("t", RECENT).await;
    site.run(
        "CREATE TABLE old PARTITION OF t FOR VALUES FROM (day(-50)) TO (day(-40)) PARTITION BY RANGE (at);
         CREATE TABLE old_day PARTITION OF old FOR VALUES FROM (day(-50)) TO (day(-49))",
    )
    .await;
    for config in [format!("{DAILY}{}", daily("old")), format!("{}{DAILY}", daily("old"))] {
        site.configure(config);
        site.pgretire("migrate").await.exits(2).says(&["families.old.table", "inside", "family t"]);
    }
    site.configure(DAILY.replace("true", "false"));
    site.maintain().await.exits(0);
    site.configure(daily("old"));
    site.pgretire("run --once").await.exits(2).says(&["families.old.table", "inside", "family t"]);
    site.run("ALTER TABLE t DETACH PARTITION old").await;
    site.pgretire("run --once").await.exits(2).says(&["families.old.table", "inside", "family t"]);
    assert!(site.exists("old_day").await);

    let refused = site.pgretire("plan").await;
    let remedy = refused.stderr.split('`').find_map(|words| words.strip_prefix("pgretire ")).expect(&refused.stderr);
    site.pgretire(remedy).await.exits(0);
    site.pgretire("plan").await.exits(0);
}
