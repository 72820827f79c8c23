//! The registry says what happened, and `plan` what will.

use pgretire_tests::{DAILY, RECENT};

use crate::{day, registered, table_with};

#[tokio::test]
async fn a_table_that_someone_else_removed_is_not_recorded_as_dropped_by_pgretire() {
    let site = registered([-43, -42, -41, -40]).await;
    site.daily_table("archive", []).await;
    site.run(
        "DROP TABLE t_m43;
         ALTER TABLE t DETACH PARTITION t_m42; ALTER TABLE t_m42 RENAME TO kept;
         ALTER TABLE t DETACH PARTITION t_m41; ALTER TABLE archive ATTACH PARTITION t_m41 DEFAULT",
    )
    .await;
    site.pgretire("plan").await.exits(0).says(&["t_m41", "moved out", "closes"]).says(&["drop 1 ("]);
    site.pgretire("run --once").await.exits(0).says(&["dropped 1"]).says(&["t_m43 was removed by someone else"]);
    let status = site.pgretire("status --json").await.exits(0).json();
    let fates: Vec<_> = (0..4).map(|index| status["families"][0]["buckets"][index]["fate"].as_str()).collect();
    assert_eq!(fates, ["missing", "taken_away", "taken_away", "dropped"].map(Some));
    site.pgretire("status t").await.says(&["t_m42", "moved out", "closed"]);
    site.pgretire("check").await.exits(0);
    site.assert_settled().await;
    assert!(site.exists("kept").await && site.exists("t_m41").await);
}

#[tokio::test]
async fn a_plan_tells_a_detach_from_a_drop_and_counts_the_sweeps() {
    let site = table_with([-40]).await;
    site.run("CREATE TABLE tokens AS SELECT generate_series(1, 7) AS id; ALTER TABLE tokens ADD PRIMARY KEY (id)")
        .await;
    site.pgretire("plan").await.exits(0).says(&["t_m40", "dropped at the next run"]).says(&["and drop 1 ("]);
    site.configure(format!(
        "{DAILY}grace = '7 days'\n[sweeps.tokens]\ntable = 'tokens'\nwhere = 'id > 2'\nenabled = true"
    ));
    let plan = site.pgretire("plan").await;
    plan.exits(0)
        .says(&["t_m40", "detached at the next run"])
        .says(&["detach 1 (", "drop 0"])
        .says(&["sweeps", "5 items"]);
}

#[tokio::test]
async fn a_plan_foresees_the_creations_that_a_run_refuses() {
    let by_range = "CREATE TABLE t_3 PARTITION OF t FOR VALUES FROM (day(3)) TO (day(4)) PARTITION BY RANGE (id)";
    let strays = "CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t SELECT generate_series(1, 10001), day(4)";
    for (set_up, cause, creatable) in [(by_range, "cannot be copied", 0), (strays, "more than 10,000", 1)] {
        let site = table_with([]).await;
        site.run(&format!("DROP TABLE t_3, t_4; {set_up}")).await;
        site.pgretire("plan").await.exits(1).says(&[cause]).says(&[&format!("would create {creatable} ")]);
        site.maintain().await.exits(1).says(&[cause]).says(&[&format!("Created {creatable} ")]);
    }
}

#[tokio::test]
async fn a_hold_lists_only_the_newest_of_the_buckets_that_have_gone() {
    let site = table_with([-40]).await;
    site.maintain().await.exits(0);
    site.run(
        "INSERT INTO pgretire.buckets (family, lower_bound, upper_bound, bound_clause, table_schema, table_name, state, retired_at)
         SELECT 't', day(n), day(n + 1), '', 'public', 'old', 'retired', now() FROM generate_series(-5039, -41) n",
    )
    .await;
    let placed = site.pgretire("hold t --note audit --json").await.exits(0).json();
    let lengths = ["gone", "kept"].map(|list| placed[list].as_array().unwrap().len());
    assert_eq!((lengths, placed["gone_count"].as_u64()), ([100, RECENT.len()], Some(5_000)));
    site.pgretire(&format!("hold t {} --note audit", day(&site, -40).await)).await.says(&["too late for 1 bucket"]);
}
