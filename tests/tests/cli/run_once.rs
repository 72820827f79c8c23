//! `run --once` and its exit codes.

use pgretire_tests::{DAILY, Deployment, Options, Sql, TestDb};

use crate::{RECENT, daily, migrated};

#[tokio::test]
async fn a_run_drops_what_is_due_creates_what_is_missing_and_says_so() {
    let site = Deployment::new().await;
    site.daily_table("t", [-32, -31, -30, -1, 0, 1, 2]).await;
    let ran = site.maintain().await;
    ran.exits(0).says(&["t: public.t_m31 dropped"]).says(&["Created 2 partitions and dropped 2."]);
    assert_eq!(ran.stderr, "");
    assert_eq!(site.days("t").await, [&[-30], &RECENT[..]].concat());
    assert_eq!(site.pgretire("run --once").await.exits(0).stdout, "Created 0 partitions and dropped 0.\n");
}

#[tokio::test]
async fn without_the_flag_a_run_creates_and_reports_and_drops_nothing() {
    let site = Deployment::new().await;
    site.daily_table("t", (-50..=-40).chain([-1])).await;
    site.configure(DAILY.replace("retire = true", ""));
    site.maintain().await.exits(0).says(&["t_m50", "switched off"]).says(&["9 more"]).says(&["dropped 0; 11 kept"]);
    assert_eq!(site.days("t").await, (-50..=-40).chain(RECENT).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_day_that_a_guard_holds_is_no_failure() {
    let site = migrated(&[-42, -41, -40]).await;
    site.run("UPDATE t_m42 SET state = 'running'; CREATE TABLE jobs AS SELECT day(-41) AS at").await;
    site.configure(format!(
        "{DAILY}unfinished = \"state <> 'done'\"\nguard = \"SELECT count(*) > 0, 'a job needs it' FROM jobs WHERE at >= $1 AND at < $2\""
    ));
    let ran = site.pgretire("run --once").await;
    ran.exits(0).says(&["t_m42", "state <> 'done'"]).says(&["t_m41", "a job needs it"]).says(&["dropped 1; 2 kept"]);
    let report = site.pgretire("run --once --json").await.exits(0).json();
    assert_eq!(report["complete"], true);
    assert_eq!(report["remaining"][1]["detail"], serde_json::json!({ "by": "guard", "detail": "a job needs it" }));
}

#[tokio::test]
async fn a_guard_cannot_write_and_its_failure_shows_no_row() {
    let site = migrated(&[-40]).await;
    site.run("CREATE SEQUENCE calls; UPDATE t_m40 SET state = 'a secret'").await;
    for setting in ["guard = \"SELECT nextval('calls') < 0\"", "unfinished = 'state::int > 0'"] {
        site.configure(format!("{DAILY}{setting}"));
        site.pgretire("run --once").await.says(&["t_m40", "kept"]).omits("secret");
        site.pgretire("status t").await.says(&["t_m40", "kept"]).omits("secret");
    }
    assert!(site.exists("t_m40").await && !site.value::<bool>("SELECT is_called FROM calls").await);
}

#[tokio::test]
async fn a_run_that_is_still_waiting_at_its_timeout_exits_3_and_names_the_session() {
    let site = migrated(&[-40]).await;
    let reader = site.begin("SELECT count(*) FROM t").await;
    let pid = format!("pid {}", reader.pid().await);
    let ran = site.pgretire("run --once --timeout 2s").await;
    ran.exits(3).says(&["t_m40", &pid, "in the way"]).says(&["1 still waiting"]);
    assert!(ran.stderr.contains(&pid));
    site.pgretire("status t").await.exits(0).says(&["t_m40", &pid, "for "]);

    reader.run("COMMIT").await;
    site.pgretire("run --once").await.exits(0).says(&["t_m40 dropped"]);
}

#[tokio::test]
async fn a_shape_that_cannot_be_handled_fails_only_its_own_family() {
    let site = migrated(&[-40]).await;
    site.run(
        "CREATE TABLE odd (at bigint) PARTITION BY RANGE (at); CREATE TABLE odd_1 PARTITION OF odd FOR VALUES FROM (1) TO (1000)",
    )
    .await;
    site.configure(format!("{}key = 'epoch_seconds'\n{DAILY}", daily("odd")));
    site.pgretire("plan").await.exits(1).says(&["refused", "odd_1"]).says(&["t_m40", "next run"]);
    site.maintain().await.exits(1).says(&["odd: failed", "odd_1"]);
    assert!(site.exists("odd_1").await && !site.exists("t_m40").await);
    site.pgretire("check").await.exits(3).says(&["odd: ", "odd_1"]);
}

#[tokio::test]
async fn on_a_standby_a_run_does_nothing_and_says_so() {
    let primary = Deployment::on(TestDb::dedicated(Options::default()).await).await;
    primary.daily_table("t", [-40]).await;
    primary.run("CREATE TABLE users (id int PRIMARY KEY)").await;
    primary.configure(format!("{DAILY}[sweeps.users]\ntable = 'users'\nwhere = 'true'\nenabled = true"));
    primary.pgretire("migrate").await.exits(0);
    let standby = primary.standby().await;
    for command in ["run --once", "plan", "status"] {
        primary.pgretire(&format!("{command} --database-url {}", standby.url())).await.exits(0).says(&["standby"]);
    }
    assert_eq!(primary.days("t").await, [-40]);
}

#[tokio::test]
async fn an_unreachable_database_is_a_failure_that_shows_no_password() {
    let site = Deployment::new().await;
    let nowhere = format!("postgresql://me:hunter2@/db?host={}", site.folder().display());
    site.pgretire(&format!("run --once --database-url {nowhere}")).await.exits(1).says(&["connect"]).omits("hunter2");
}

#[tokio::test]
async fn overlapping_runs_both_succeed_and_drop_each_day_once() {
    let site = migrated(&(-60..-40).collect::<Vec<_>>()).await;
    site.pgretire("approve t").await.exits(0);
    let (first, second) = tokio::join!(site.pgretire("run --once --json"), site.pgretire("run --once --json"));
    let dropped = [first, second].map(|ran| ran.exits(0).json()["retired"].as_u64().unwrap());
    assert_eq!((dropped[0] + dropped[1], site.days("t").await), (20, RECENT.to_vec()));
}
