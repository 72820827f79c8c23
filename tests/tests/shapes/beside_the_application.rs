//! Applications that create their own partitions, and tables that keep everything.

use pgretire_tests::{DAILY, Deployment};

#[tokio::test]
async fn a_family_that_creates_nothing_only_retires_and_needs_no_interval() {
    let site = Deployment::new().await;
    site.daily_table("t", [-40, -2]).await;
    site.configure(DAILY.replace("interval = \"day\"", "create = false"));
    site.maintain().await.exits(0);
    site.pgretire("check").await.exits(0);
    site.add_days("t", [-50, 0, 1]).await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, [-2, 0, 1]);
}

#[tokio::test]
async fn a_retention_of_forever_only_creates_and_is_a_promise() {
    let site = Deployment::new().await;
    site.daily_table("t", [-4_000, -1]).await;
    site.run("CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, day(-5000))").await;
    site.configure(DAILY.replace("30 days", "Forever"));
    site.maintain().await.exits(0);
    site.pgretire("check").await.exits(0);
    site.pgretire("status t").await.exits(0).says(&["kept for ever"]);
    site.configure(DAILY);
    site.pgretire("run --once").await.says(&["t_m4000", "promised"]);
    assert_eq!(site.days("t").await, [-4_000, -1, 0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn the_application_finds_its_partition_under_its_own_name() {
    let site = Deployment::new().await;
    site.daily_table("t", [-1]).await;
    site.configure(format!("{DAILY}partition_name = 'Old \"{{table}}\" {{yyyy-mm-dd}}'"));
    site.maintain().await.exits(0);
    let date = site.date(1).await.replace('Z', "");
    site.run(&format!(
        r#"CREATE TABLE IF NOT EXISTS "Old ""t"" {date}" PARTITION OF t FOR VALUES FROM (day(1)) TO (day(2))"#
    ))
    .await;
    site.assert_settled().await;
}
