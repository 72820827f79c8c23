//! Dumps that leave tables out.

use pgretire_tests::{DAILY, Deployment, daily};

use crate::{day, old_rows, register, table_with};

async fn copy(site: &Deployment, config: &str, options: &[&str]) -> Deployment {
    let copy = Deployment::new().await;
    copy.run("DROP FUNCTION day").await;
    copy.load_dump_of(site, options).await;
    copy.configure(config);
    copy
}

#[tokio::test]
async fn the_registry_loads_without_a_partition_or_a_whole_table_and_keeps_its_promises() {
    let (site, config) = (table_with([-42, -41, -40, -5]).await, format!("{DAILY}{}", daily("other")));
    site.daily_table("other", [0]).await;
    register(&site, &config).await;
    site.run("SELECT pgretire.keep_until('t', day(-41), day(100))").await;
    site.pgretire(&format!("hold t {} --note audit", day(&site, -40).await)).await.exits(0);

    let copy = copy(&site, &config, &["-T", "t_m5", "-T", "other*"]).await;
    copy.pgretire("run --once").await.exits(1).says(&["t_m5", "left out of a dump"]).says(&["no table other"]);
    assert_eq!(old_rows(&copy).await, [-41, -40]);
    copy.pgretire("check").await.exits(3).says(&["t_m5"]).says(&["other", "no table"]);
}

#[tokio::test]
async fn a_table_that_took_the_name_of_one_in_its_grace_before_the_dump_is_not_dropped() {
    let site = table_with([-41, -40]).await;
    site.configure(format!("{DAILY}grace = '7 days'"));
    site.maintain().await.exits(0);
    site.run("ALTER TABLE t_m40 RENAME TO kept; CREATE TABLE t_m40 (LIKE kept INCLUDING ALL)").await;

    let copy = copy(&site, DAILY, &[]).await;
    copy.pgretire("shorten t --yes").await.exits(0);
    copy.pgretire("run --once").await.exits(0);
    assert!(copy.exists("kept").await && copy.exists("t_m40").await && !copy.exists("t_m41").await);
}

#[tokio::test]
async fn a_dump_loads_after_a_table_was_made_again_under_another_family() {
    let site = table_with([]).await;
    site.maintain().await.exits(0);
    site.run("DROP TABLE t").await;
    site.daily_table("t", [0]).await;
    let config = DAILY.replace("families.t", "families.second");
    site.configure(&config);
    site.pgretire("run --once").await.exits(0);
    copy(&site, &config, &[]).await.assert_settled().await;
}

/// The registry relies on this, and PostgreSQL's manual does not promise it.
#[tokio::test]
async fn a_generated_column_is_not_computed_again_when_other_columns_change() {
    let site = table_with([]).await;
    site.maintain().await.exits(0);
    site.run(
        "ALTER TABLE t_0 RENAME TO today; CREATE TABLE t_0 (); ALTER TABLE t RENAME TO renamed;
         UPDATE pgretire.buckets SET state = 'retiring'; UPDATE pgretire.families SET ticked_at = now()",
    )
    .await;
    let tables =
        "SELECT format('%s of %s', relation, parent) FROM pgretire.buckets, pgretire.families WHERE table_name = 't_0'";
    assert_eq!(site.value::<String>(tables).await, "today of renamed");
}
