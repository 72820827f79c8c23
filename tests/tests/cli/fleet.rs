//! The overview, `history`, `forget`, the views and uninstalling.

use pgretire_tests::{DAILY, RECENT, Sql};

use crate::manual::page::Page;
use crate::{daily, migrated};

#[tokio::test]
async fn status_gives_each_family_a_line_of_80_columns_with_trouble_first() {
    let site = migrated(&[]).await;
    for table in ["stuck", "paused", "a_table_whose_name_is_too_long_for_its_column"] {
        site.daily_table(table, [&[-40][..], &RECENT].concat()).await;
    }
    site.run("CREATE VIEW a_report_that_someone_made_on_one_partition AS TABLE stuck_m40").await;
    let paused = daily("paused").replace("true", "false");
    site.configure(format!(
        "{DAILY}{}{paused}{}",
        daily("a_table_whose_name_is_too_long_for_its_column"),
        daily("stuck")
    ));
    site.pgretire("run --once").await.exits(0);
    site.pgretire("run --once").await.exits(0);

    let status = site.pgretire("status").await;
    let lines: Vec<Vec<_>> = status.exits(0).stdout.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(
        lines[1..5].iter().map(|words| (words[0], words[1], words[4])).collect::<Vec<_>>(),
        [
            ("stuck", "7", "OVERDUE:"),
            ("paused", "7", "1"),
            ("t", "6", "ok"),
            ("a_table_whose_name_is_too_long_fo…", "6", "ok"),
        ]
    );
    assert!(status.stdout.lines().all(|line| line.chars().count() <= 80), "{}", status.stdout);
    status.says(&["1 of 4 in trouble"]).omits("held");

    site.run("DROP TABLE t_0").await;
    site.pgretire("status").await.says(&["2 of 4 in trouble"]);
}

#[tokio::test]
async fn the_history_says_what_happened_when_and_by_whom_and_a_read_only_role_sees_it() {
    let site = migrated(&[-41, -40]).await;
    site.run("DROP TABLE t_4; DELETE FROM t WHERE at > day(-30)").await;
    site.configure(format!("{DAILY}grace = '1 day'"));
    site.pgretire("run --once").await.exits(3);
    let restore = format!("restore t --from {} --before {}", site.date(-40).await, site.date(-39).await);
    for command in ["approve t", "run --once", &restore, "hold --all --note lawsuit", "release 2"] {
        site.pgretire(command).await.exits(0);
    }
    site.configure(DAILY);
    site.pgretire("shorten t --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0);

    let expected =
        ["created", "approved", "detached", "detached", "held", "restored", "held", "released", "shortened", "dropped"];
    let history = site.pgretire("history t --json").await.exits(0).json();
    assert_eq!(history["history"].as_array().unwrap().iter().map(|it| &it["event"]).collect::<Vec<_>>(), expected);
    let shown = site.pgretire("history --limit 3").await;
    shown
        .exits(0)
        .says(&[site.name(), "dropped", "t_m41"])
        .says(&["everything", "released", "hold 2: lawsuit"])
        .omits("created");
    shown.says(&["shortened", "gave up grace"]);

    let role = format!("{}_viewer", site.name());
    site.superuser().await.run(&format!("CREATE ROLE {role} LOGIN")).await;
    let manual = Page::read("docs/monitoring.md");
    site.run(&manual.block_with("GRANT").replace("monitoring", &role)).await;
    let viewer = site.connect_as(&role).await;
    assert_eq!(viewer.column::<String>("SELECT event FROM pgretire.history ORDER BY id").await, expected);
    assert_eq!(
        viewer.column::<String>("SELECT table_name FROM pgretire.bucket_status WHERE hold = 'restored'").await,
        ["t_m40"]
    );
    let healthy = "SELECT partitions = 7 AND due_at > now() AND covered_until > now() AND trouble IS NULL FROM pgretire.family_status";
    assert!(viewer.value::<bool>(healthy).await);
    viewer.run(&manual.block_with("WHERE due_at")).await;
    assert!(viewer.error("DELETE FROM pgretire.history").await.contains("permission denied"));
}

#[tokio::test]
async fn forgetting_a_family_and_uninstalling_leave_the_tables_as_they_are() {
    let site = migrated(&[-40]).await;
    site.configure(format!("{DAILY}grace = 'forever'"));
    site.pgretire("run --once").await.exits(0);
    site.pgretire("hold t --from 2100-01-01Z --note n").await.exits(0);
    site.pgretire("forget t").await.exits(1).says(&["still configured"]);

    std::fs::remove_file(site.folder().join("pgretire.toml")).unwrap();
    site.pgretire("forget typo").await.exits(1).says(&["no family \"typo\""]);
    site.pgretire("forget t").await.exits(1).says(&["pgretire release 1"]);
    site.pgretire("release 1").await.exits(0);
    site.run("UPDATE pgretire.bucket_notes SET stage = 'detached' WHERE stage = 'grace'").await;
    site.pgretire("forget t").await.exits(1).says(&["t_m40", "closed to writers"]);
    site.run("UPDATE pgretire.bucket_notes SET stage = 'grace' WHERE stage = 'detached'").await;
    site.pgretire("forget t").await.exits(0).says(&["1 table detached"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.bucket_status").await, 0);
    site.pgretire("history t").await.exits(0).says(&["forgotten"]).says(&["detached", "t_m40"]);

    site.run(&Page::read("docs/operations.md").block_with("DROP SCHEMA")).await;
    site.run("INSERT INTO t VALUES (1, now()); INSERT INTO t_m40 VALUES (1, day(-40))").await;
    assert_eq!(site.days("t").await, RECENT);
}
