//! A slip in a config file must not empty a table.

use pgretire::{Engine, FamilySpec, Interval, Schema, Settings};
use pgretire_tests::{DAILY, DEADLINE, Deployment, RECENT};

use crate::{day, old_rows, register, table_with};

/// Twenty days of which "3 days" makes seventeen due.
async fn slipped() -> Deployment {
    let site = table_with(-20..-1).await;
    site.run("DROP TABLE t_4").await;
    site.configure(DAILY.replace("30 days", "3 days"));
    site
}

async fn go_unticked(site: &Deployment, length: &str) {
    site.run(&format!("UPDATE pgretire.families SET ticked_at = now() - interval '{length}'")).await;
}

#[tokio::test]
async fn a_first_run_asks_before_most_of_a_table_goes_and_creates_ahead_meanwhile() {
    let site = slipped().await;
    let from = site.date(-20).await.replace('Z', "");
    let figures = ["brake", "17 of 2", "kB", &from, "pgretire approve t"];
    site.pgretire("plan").await.exits(0).says(&figures).says(&["drop 0"]);
    site.maintain().await.exits(3).says(&figures);
    assert_eq!(site.days("t").await, Vec::from_iter(-20..5));
    site.pgretire("run --once").await.exits(3).says(&figures);
    site.pgretire("check").await.exits(3).says(&figures);

    site.pgretire("approve t").await.exits(0).says(&["Approved 17 of 25", &from]).says(&["t_m20"]);
    site.pgretire("approve t").await.exits(0).says(&["not stopping anything"]);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&site).await, [-3, -2]);
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn mending_the_slip_needs_no_approval_and_loses_nothing() {
    let site = slipped().await;
    site.maintain().await.exits(3);
    site.pgretire("approve t").await.exits(0);
    site.configure(DAILY);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&site).await.len(), 19);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.bucket_notes WHERE approved").await, 0);
}

#[tokio::test]
async fn it_asks_before_every_row_goes_however_few_the_partitions() {
    let site = table_with([-40]).await;
    site.run("DELETE FROM t WHERE id > -40").await;
    site.maintain().await.exits(3).says(&["brake", "1 of 7", "every row"]);
    assert_eq!(old_rows(&site).await, [-40]);
}

#[tokio::test]
async fn it_does_not_ask_about_twelve_partitions_nor_a_small_share_nor_empty_ones_nor_when_it_is_off() {
    let fill = "INSERT INTO t SELECT n, day(0) FROM generate_series(1, 20000) n";
    for (due, set_up, key) in [(12, "", ""), (13, fill, ""), (13, "TRUNCATE t", ""), (13, "", "brake = false")] {
        let site = table_with(-40 - due..-40).await;
        site.run(set_up).await;
        site.configure(format!("{DAILY}{key}"));
        site.maintain().await.exits(0);
        assert_eq!(site.days("t").await, RECENT);
    }
}

#[tokio::test]
async fn a_family_that_has_dropped_is_asked_again_only_after_a_gap_longer_than_its_retention() {
    let site = table_with([-40]).await;
    site.maintain().await.exits(0);
    site.add_days("t", -60..-40).await;
    go_unticked(&site, "29 days").await;
    site.pgretire("run --once").await.exits(0).says(&["dropped 20"]);

    site.add_days("t", -80..-60).await;
    go_unticked(&site, "31 days").await;
    site.pgretire("plan").await.says(&["brake", "20 of 26"]);
    for _ in 0..2 {
        site.pgretire("run --once").await.exits(3).says(&["brake", "20 of 26"]);
    }
}

#[tokio::test]
async fn after_a_gap_a_row_that_was_written_since_does_not_release_it() {
    let site = table_with([-40]).await;
    site.maintain().await.exits(0);
    site.add_days("t", -45..-41).await;
    site.run("INSERT INTO t SELECT n, day(-42) FROM generate_series(100, 20000) n").await;
    go_unticked(&site, "1 year").await;
    site.pgretire("run --once").await.exits(3).says(&["brake", "4 of 10"]);
}

#[tokio::test]
async fn rows_in_the_default_partition_release_it_only_if_they_are_unexpired() {
    for (day, exit_code) in [(-900, 3), (900, 0)] {
        let site = table_with([-40]).await;
        site.run(&format!(
            "DELETE FROM t WHERE id > -40; CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (0, day({day}))"
        ))
        .await;
        site.maintain().await.exits(exit_code);
        assert_eq!(site.exists("t_m40").await, exit_code == 3);
    }
}

#[tokio::test]
async fn after_a_gap_a_sweep_of_the_table_or_one_above_it_waits_with_it() {
    for table in ["t", "above"] {
        let site = table_with([-40]).await;
        site.run(
            "CREATE TABLE above (LIKE t) PARTITION BY LIST (id); ALTER TABLE above ATTACH PARTITION t DEFAULT;
             ALTER TABLE above ADD PRIMARY KEY (id, at)",
        )
        .await;
        site.maintain().await.exits(0);
        site.add_days("t", -60..-40).await;
        go_unticked(&site, "1 year").await;
        for family in [DAILY, &DAILY.replace("retire = true", "retire = false"), DAILY] {
            site.configure(format!("{family}[sweeps.old]\ntable = '{table}'\nwhere = 'true'\nenabled = true"));
            site.pgretire("run --once").await.says(&["sweep old", "brake"]);
            assert_eq!(old_rows(&site).await.len(), 20);
        }
        site.pgretire("approve t").await.exits(0);
        site.pgretire("run --once").await.exits(0);
        assert_eq!(site.value::<i64>("SELECT count(*) FROM t").await, 0);
    }
}

#[tokio::test]
async fn after_a_gap_expired_partitions_under_a_hold_do_not_release_it() {
    let site = table_with([-40]).await;
    site.maintain().await.exits(0);
    site.add_days("t", [-42, -41]).await;
    site.run("DELETE FROM t WHERE id > -41; INSERT INTO t SELECT n, day(-42) FROM generate_series(100, 20000) n").await;
    site.pgretire(&format!("hold t {} --note audit", day(&site, -42).await)).await.exits(0);
    go_unticked(&site, "1 year").await;
    site.pgretire("run --once").await.exits(3).says(&["brake", "1 of 8"]);
}

#[tokio::test]
async fn a_gap_that_it_does_not_ask_about_stops_no_sweep() {
    for family in [DAILY.to_owned(), DAILY.replace("retire = true", "retire = false")] {
        let site = table_with([-5]).await;
        site.run("ALTER TABLE t ADD PRIMARY KEY (id, at)").await;
        site.configure(&family);
        site.maintain().await.exits(0);
        go_unticked(&site, "1 year").await;
        site.configure(format!("{family}[sweeps.old]\ntable = 't'\nwhere = 'id = -5'\nenabled = true"));
        site.pgretire("run --once").await.exits(0);
        assert_eq!(old_rows(&site).await, [0; 0]);
    }
}

#[tokio::test]
async fn a_shorten_approves_what_it_listed_and_no_more() {
    let site = table_with(-20..-1).await;
    register(&site, DAILY).await;
    site.configure(DAILY.replace("30 days", "3 days"));
    site.pgretire("shorten t --yes").await.exits(0);
    site.add_days("t", -80..-50).await;
    site.pgretire("run --once").await.exits(3).says(&["dropped 17"]).says(&["brake", "30 of"]);
    site.pgretire("run --once").await.exits(3);
    assert_eq!(old_rows(&site).await.len(), 32);
}

#[tokio::test]
async fn an_approval_overrides_no_hold() {
    let site = slipped().await;
    site.maintain().await.exits(3);
    site.pgretire("approve t").await.exits(0);
    site.pgretire(&format!("hold t {} --note audit", day(&site, -10).await)).await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&site).await, [-10, -3, -2]);
}

#[tokio::test]
async fn a_hosts_own_family_is_braked_only_by_a_gap_in_ticks() {
    let site = table_with(-60..-40).await;
    Schema::engine().migrate(&site.pool()).await.unwrap();
    let spec = FamilySpec::new("t", "public.t", Interval::Day, "30 days".parse().unwrap()).retire(true);
    let engine = Engine::new(site.pool(), vec![spec], Settings::default()).unwrap();
    let run = async || engine.run_once(DEADLINE, |_| {}).await.map(|it| (it.retired, it.is_complete())).unwrap();
    assert_eq!(run().await, (20, true));

    site.add_days("t", -80..-60).await;
    go_unticked(&site, "31 days").await;
    assert_eq!(run().await, (0, false));
    assert_eq!(engine.approve("t").await.unwrap().unwrap().buckets.len(), 20);
    assert_eq!(run().await, (20, true));
}
