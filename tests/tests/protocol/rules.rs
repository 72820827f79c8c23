//! The rules that one engine stores bind all others.

use pgretire::{BoxError, Bucket, Completion, FamilySpec, Guard, Unfinished, Verdict, async_trait};
use pgretire_tests::DAILY;
use tokio_postgres::Client;

use crate::site::{Site, drain, family, jobs_guard, step_until, tick, unfinished, with_grace};

/// A host's own guard and completion step, which find nothing to do.
pub struct Nothing;

#[async_trait]
impl Guard for Nothing {
    async fn check(&self, db: &Client, _: &Bucket) -> Result<Verdict, BoxError> {
        db.batch_execute("SELECT").await?;
        Ok(Verdict::Clear)
    }
}

#[async_trait]
impl Completion for Nothing {
    async fn complete(&self, db: &Client, _: &Bucket) -> Result<(), BoxError> {
        Ok(db.batch_execute("SELECT").await?)
    }
}

/// A family with each kind of rule, and a word by which a report names that rule.
fn stronger_families() -> [(FamilySpec, &'static str); 5] {
    [
        (family().guard(unfinished()), "state <> 'done'"),
        (family().guard(jobs_guard()), "public.jobs"),
        (family().guard(Nothing), "Nothing"),
        (family().completion(Nothing), "completion"),
        (with_grace(family()), "grace"),
    ]
}

/// An engine has run with `spec`, and day -40 has come due since.
async fn after_a_run_of(spec: FamilySpec) -> Site {
    let site = Site::new([]).await;
    drain(&site.engine(spec)).await;
    site.add_days("t", [-40]).await;
    site
}

async fn assert_drops_nothing(site: &Site, spec: FamilySpec, rule: &str) {
    let engine = site.engine(spec);
    for report in [tick(&engine).await, drain(&engine).await] {
        assert!(site.exists("t_m40").await, "dropped without {rule}: {:?}", report.names());
        report.says(&["held by rules", rule, "pgretire shorten"]);
    }
}

#[tokio::test]
async fn an_engine_that_lacks_a_rule_drops_nothing_and_says_so_until_shorten_accepts_that() {
    for (stronger, rule) in stronger_families() {
        let site = after_a_run_of(stronger).await;
        assert_drops_nothing(&site, family(), rule).await;
        site.assert_open(-40).await;
        let weaker = site.engine(family());
        weaker.shorten("t", false).await.unwrap();
        assert_drops_nothing(&site, family(), rule).await;
        weaker.shorten("t", true).await.unwrap();
        drain(&weaker).await.says(&["t_m40", "retired"]);
    }
}

#[tokio::test]
async fn another_condition_or_a_shorter_grace_is_a_weaker_rule() {
    let site = after_a_run_of(family().guard(unfinished())).await;
    assert_drops_nothing(&site, family().guard(Unfinished::new("state = 'running'")), "state <> 'done'").await;
    let site = after_a_run_of(family().grace("7 days".parse().unwrap())).await;
    assert_drops_nothing(&site, with_grace(family()), "grace").await;
    site.assert_open(-40).await;
}

#[tokio::test]
async fn a_rule_is_added_without_asking_and_then_binds_an_engine_that_was_already_running() {
    let site = Site::new([-41]).await;
    let older = site.engine(family().guard(unfinished()));
    drain(&older).await.says(&["t_m41", "retired"]);
    site.add_days("t", [-40, -39]).await;
    tick(&site.engine(family().guard(unfinished()).guard(jobs_guard()))).await.says(&["t_m40", "retired"]);
    drain(&older).await.says(&["held by rules", "public.jobs"]);
    site.assert_open(-39).await;
}

#[tokio::test]
async fn an_engine_that_lacks_a_rule_still_creates_ahead() {
    let site = after_a_run_of(family().guard(unfinished())).await;
    assert_drops_nothing(&site, family().premake(6), "state <> 'done'").await;
    assert_eq!(site.days("t").await.last(), Some(&6));
}

#[tokio::test]
async fn a_fence_that_was_raised_under_stronger_rules_is_not_finished_by_a_weaker_engine() {
    for after in ["fenced", "confirmed", "detached"] {
        let site = Site::new([-40]).await;
        let stronger = site.engine(family().guard(jobs_guard()));
        step_until(&stronger, after).await;
        assert_drops_nothing(&site, family(), "public.jobs").await;
        drain(&stronger).await.says(&["t_m40", "retired"]);
    }
}

#[tokio::test]
async fn a_rule_that_is_added_after_the_fence_stops_the_engine_that_raised_it() {
    for after in ["fenced", "confirmed", "detached"] {
        let site = Site::new([-40]).await;
        let weaker = site.engine(family());
        step_until(&weaker, after).await;
        site.engine(family().guard(jobs_guard())).create_ahead().await.unwrap();
        drain(&weaker).await.says(&["held by rules", "public.jobs"]);
        assert!(site.exists("t_m40").await, "after {after}");
    }
}

#[tokio::test]
async fn the_commands_show_the_rules_in_force_and_what_the_config_lacks() {
    let site = Site::new([]).await;
    site.configure(format!("{DAILY}unfinished = \"state <> 'done'\""));
    site.pgretire("run --once").await.exits(0);
    site.pgretire("status t").await.exits(0).says(&["unfinished", "state <> 'done'"]).omits("pgretire shorten");
    site.pgretire("check").await.exits(0);

    site.configure(DAILY);
    site.pgretire("check").await.exits(3).says(&["state <> 'done'", "pgretire shorten"]);
    site.add_days("t", [-40]).await;
    site.pgretire("run --once").await.says(&["state <> 'done'", "pgretire shorten"]);
    site.pgretire("status t").await.exits(0).says(&["state <> 'done'", "pgretire shorten"]);
    let status = site.pgretire("status --json").await.exits(0).json();
    assert_eq!(status["families"][0]["buckets"][0]["detail"]["by"], "rules");

    site.pgretire("shorten t").await.exits(3).says(&["state <> 'done'"]);
    site.pgretire("run --once").await;
    assert!(site.exists("t_m40").await);
    site.pgretire("shorten t --yes").await.exits(0).says(&["state <> 'done'"]);
    site.pgretire("run --once").await.exits(0).says(&["t_m40", "dropped"]);
    site.pgretire("check").await.exits(0);
    site.pgretire("status t").await.exits(0).omits("state <> 'done'");
}
