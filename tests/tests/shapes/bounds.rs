//! Uneven bounds, open bounds and gaps.

use pgretire_tests::{DAILY, Deployment};

use crate::{RECENT, and_recent};

#[tokio::test]
async fn a_partition_from_2020_to_tomorrow_stays_and_days_follow_it() {
    let site = Deployment::new().await;
    site.daily_table("t", []).await;
    site.run("CREATE TABLE history PARTITION OF t FOR VALUES FROM ('2020-01-01Z') TO (day(1)); INSERT INTO t VALUES (1, '2020-02-02')")
        .await;
    site.maintain().await.exits(0);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM history").await, 1);
    assert_eq!(site.ranges("t").await[1..], [(1, 2), (2, 3), (3, 4), (4, 5)]);
    site.assert_settled().await;
}

#[tokio::test]
async fn each_uneven_partition_expires_on_its_own_upper_bound() {
    let site = Deployment::new().await;
    site.daily_table("t", []).await;
    site.run(
        "CREATE TABLE long_gone PARTITION OF t FOR VALUES FROM (day(-900)) TO (day(-30));
         CREATE TABLE not_yet PARTITION OF t FOR VALUES FROM (day(-30)) TO (day(-29));
         CREATE TABLE rest PARTITION OF t FOR VALUES FROM (day(-29)) TO (day(0.25))",
    )
    .await;
    site.maintain().await.exits(0);
    assert!(!site.exists("long_gone").await && site.exists("not_yet").await && site.exists("rest").await);
    site.run("INSERT INTO t SELECT 1, day(hour / 24.0) FROM generate_series(-24 * 30, 24 * 5 - 1) hour").await;
    site.assert_settled().await;
}

#[tokio::test]
async fn a_first_partition_from_minvalue_expires_like_any_other() {
    for start in ["MINVALUE", "'-infinity'"] {
        let site = Deployment::new().await;
        site.daily_table("t", RECENT).await;
        site.run(&format!("CREATE TABLE first PARTITION OF t FOR VALUES FROM ({start}) TO (day(-20))")).await;
        site.maintain().await.exits(0);
        assert!(site.exists("first").await, "{start}");

        site.configure(DAILY.replace("30 days", "10 days"));
        site.pgretire("shorten t --yes").await.exits(0);
        site.pgretire("run --once").await.exits(0).says(&["first", "dropped"]);
        assert!(!site.exists("first").await, "{start}");
    }
}

#[tokio::test]
async fn a_last_partition_to_maxvalue_never_expires_and_is_named_as_what_stops_creating_ahead() {
    for end in ["MAXVALUE", "'infinity'", "'9999-12-31 23:59:59Z'", "'20000-01-01Z'"] {
        let site = Deployment::new().await;
        site.daily_table("t", [-50]).await;
        site.run(&format!("CREATE TABLE the_rest PARTITION OF t FOR VALUES FROM (day(-49)) TO ({end})")).await;
        site.run("INSERT INTO t VALUES (0, now())").await;
        let ran = site.maintain().await;
        ran.exits(0);
        assert!(site.exists("the_rest").await && !site.exists("t_m50").await, "{end}");
        let status = site.pgretire("status t").await;
        status.exits(0);
        if end.ends_with("MAXVALUE") {
            ran.says(&["the_rest", "ahead"]);
            status.says(&["warning", "the_rest", "ahead"]);
        }
        site.assert_settled().await;
    }
}

#[tokio::test]
async fn after_a_gap_today_is_created_first_and_nothing_expired_is_created() {
    let site = Deployment::new().await;
    site.daily_table("t", [-62, -61]).await;
    site.run("TRUNCATE t").await;
    site.pgretire("migrate").await.exits(0);
    let today: String = site.value("SELECT to_char(day(0) AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T00:00:00Z\"')").await;
    let report = site.pgretire("run --once --json").await.exits(0).json();
    assert_eq!(report["changes"][0]["outcome"], "created");
    assert_eq!(report["changes"][0]["bucket"]["bounds"]["lower"], today);
    assert_eq!(report["retired"], 2, "what was created had not expired");
    assert_eq!(site.days("t").await, (-30..=4).collect::<Vec<_>>());
    site.assert_settled().await;
}

#[tokio::test]
async fn a_hole_among_the_days_ahead_is_filled_and_a_far_partition_does_not_move_the_horizon() {
    let site = Deployment::new().await;
    site.daily_table("t", [-1, 0, 3, 400]).await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, [and_recent(&[]), vec![400]].concat());
}

#[tokio::test]
async fn a_table_with_no_partition_gets_its_first() {
    let site = Deployment::new().await;
    site.daily_table("t", []).await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, [0, 1, 2, 3, 4]);
    site.assert_settled().await;
}
