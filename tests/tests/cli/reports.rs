//! `plan`, `status` and `check`.

use pgretire_tests::{DAILY, Deployment};

use crate::{daily, migrated};

#[tokio::test]
async fn a_plan_works_before_migrate_writes_nothing_and_is_what_a_run_then_does() {
    let site = Deployment::new().await;
    site.daily_table("t", [-42, -41, -40, -1, 0, 1]).await;
    site.run("UPDATE t_m41 SET state = NULL").await;
    site.configure(format!("{DAILY}unfinished = \"state <> 'done'\""));
    let plan = site.pgretire("plan").await;
    plan.exits(0).says(&["t_m42", "dropped at the next run"]).says(&["t_m41", "kept", "state <> 'done'"]);
    plan.says(&["xKx=|==+++"]).says(&["would create 3 partitions and drop 2", "1 kept"]).says(&["pgretire migrate"]);
    assert!(!site.value::<bool>("SELECT to_regnamespace('pgretire') IS NOT NULL").await);

    site.pgretire("migrate").await.exits(0);
    site.pgretire("plan").await.exits(0).omits("pgretire migrate");
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.families").await, 0);
    site.pgretire("run --once").await.exits(0).says(&["Created 3 partitions and dropped 2; 1 kept"]);
}

#[tokio::test]
async fn status_shows_each_bucket_with_its_state_size_due_date_and_reason() {
    let site = migrated(&[-41, -40]).await;
    site.run("CREATE VIEW report AS TABLE t_m40").await;
    site.pgretire("run --once").await.exits(0);
    let due = site.date(-9).await.replace('Z', "");
    let status = site.pgretire("status t").await;
    status.exits(0).says(&["t_m41", "retired", "dropped"]).says(&["t_m40", "active", "16 KiB", &due, "view", "report"]);

    let status = site.pgretire("status --json").await.exits(0).json();
    let held = &status["families"][0]["buckets"][1];
    assert_eq!(
        (&held["table"], &held["state"], &held["bytes"]),
        (&"public.t_m40".into(), &"active".into(), &16_384.into())
    );
    assert_eq!((&held["prospect"], &held["detail"]["by"]), (&"held".into(), &"obstacle".into()));
    assert_eq!(held["due_at"], format!("{due}T00:00:00Z"));
}

#[tokio::test]
async fn runs_of_like_buckets_fold_but_never_over_a_gap_or_another_reason() {
    let site = migrated(&(-70..=-40).filter(|&day| day != -50).collect::<Vec<_>>()).await;
    site.run("CREATE VIEW report AS TABLE t_m60").await;
    site.configure(format!("{DAILY}brake = false"));
    let folded = site.pgretire("status t").await;
    folded
        .exits(0)
        .says(&["8 more", "128 KiB"])
        .says(&["t_m60", "report"])
        .says(&["t_m51"])
        .says(&["t_m49"])
        .omits("t_m55");
    site.pgretire("status --all").await.exits(0).says(&["t_m55"]).omits("... ");
}

#[tokio::test]
async fn a_report_can_be_narrowed_to_some_families() {
    let site = migrated(&[-40]).await;
    site.daily_table("other", [-40]).await;
    site.configure(format!("{DAILY}{}", daily("other")));
    site.pgretire("status other").await.exits(0).says(&["other_m40"]).omits("public.t");
    site.pgretire("plan typo").await.exits(2).says(&["\"typo\"", "t, other"]);
}

#[tokio::test]
async fn check_passes_after_a_run_and_fails_when_none_has_come_lately() {
    let site = migrated(&[]).await;
    site.pgretire("check").await.exits(3).says(&["t: ", "pgretire run"]);
    site.pgretire("run --once").await.exits(0);
    site.pgretire("check").await.exits(0).says(&["All is well"]);

    site.run("UPDATE pgretire.families SET ticked_at = now() - interval '3 hours'").await;
    assert_eq!(site.pgretire("check --json").await.exits(3).json()["findings"][0]["kind"], "silence");
    assert_eq!(site.pgretire("check --json --silence 4h").await.exits(0).json()["ok"], true);
}

#[tokio::test]
async fn check_fails_on_an_overdue_bucket_and_gives_its_reason() {
    let site = migrated(&[-40]).await;
    site.run("CREATE VIEW report AS TABLE t_m40").await;
    site.pgretire("run --once").await.exits(0);
    site.pgretire("check").await.exits(3).says(&["t_m40", "report"]);
    site.pgretire("check --overdue 11d").await.exits(0);
    site.pgretire("hold t --note audit").await.exits(0);
    site.pgretire("check").await.exits(0);
}

#[tokio::test]
async fn check_fails_when_coverage_runs_out_or_the_catalog_disagrees() {
    let site = migrated(&[]).await;
    site.pgretire("run --once").await.exits(0);
    site.run("DROP TABLE t_0, t_m1").await;
    let report = site.pgretire("check --json").await.exits(3).json();
    let kinds: Vec<_> = report["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect();
    assert!(kinds.contains(&&"coverage".into()) && kinds.contains(&&"disagreement".into()), "{report}");
}
