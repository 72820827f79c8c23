//! Dumps that leave tables out, or are not loaded yet.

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

#[tokio::test]
async fn nothing_goes_until_a_dump_has_been_loaded_to_its_end() {
    let site = table_with([-41, -40]).await;
    let config = format!("{DAILY}[sweeps.old]\ntable = 't'\nwhere = 'id = -40'\nenabled = true");
    site.run("ALTER TABLE t ADD PRIMARY KEY (id, at)").await;
    register(&site, DAILY).await;
    site.run("CREATE TABLE notes (LIKE t, FOREIGN KEY (id, at) REFERENCES t); INSERT INTO notes TABLE t_m40").await;

    let copy = copy(&site, &config, &["--section=pre-data", "--section=data"]).await;
    for command in ["run --once", "migrate", "check"] {
        let ran = copy.pgretire(command).await;
        assert_eq!(old_rows(&copy).await, [-41, -40]);
        ran.exits(1).says(&["dump", "REFRESH"]);
    }
    copy.load_dump_of(&site, &["--section=post-data"]).await;
    copy.configure(DAILY);
    copy.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&copy).await, [-40]);
}

#[tokio::test]
async fn what_followed_a_partition_into_another_family_outlasts_a_dump_and_a_merge() {
    for protect in ["hold t --note audit", "run --once"] {
        let site = table_with([-41, -40]).await;
        let retention = if protect.starts_with("hold") { "30 days" } else { "1 year" };
        let config = format!("{}{}", DAILY.replace("30 days", retention), daily("cold"));
        site.daily_table("cold", [0]).await;
        register(&site, &config).await;
        site.pgretire(protect).await.exits(0);
        for day in [41, 40] {
            site.run(&format!(
                "ALTER TABLE t DETACH PARTITION t_m{day}; ALTER TABLE t_m{day} RENAME TO moved{day};
                 ALTER TABLE cold ATTACH PARTITION moved{day} FOR VALUES FROM (day(-{day})) TO (day(1 - {day}))"
            ))
            .await;
        }
        let moved = "SELECT count(*) FROM cold WHERE at < day(-30)";
        site.pgretire("plan").await.exits(0).says(&["moved41", "kept"]);
        site.pgretire("run --once").await.exits(0);
        let copy = copy(&site, &config, &[]).await;
        copy.pgretire("run --once").await.exits(0);
        assert_eq!(copy.value::<i64>(moved).await, 2, "{protect}");

        site.run(
            "CREATE TABLE merged (LIKE cold); INSERT INTO merged TABLE moved41 UNION TABLE moved40; DROP TABLE moved41, moved40;
             ALTER TABLE cold ATTACH PARTITION merged FOR VALUES FROM (day(-41)) TO (day(-39))",
        )
        .await;
        site.pgretire("run --once").await.exits(0);
        assert_eq!(site.value::<i64>(moved).await, 2, "{protect}");
    }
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
