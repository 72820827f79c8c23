//! The release is stopped at each step of a retirement, and today's code carries on from there.

use pgretire_tests::{Deployment, RECENT, Sql, daily};

use crate::migration::{live_site, migrate_under_traffic};
use crate::released::{AFTER_DETACH, BEFORE_DETACH, BEFORE_DROP_TABLE, Daemon, hold, install, released};

/// The families, named for what becomes of their fenced bucket once the release has stopped.
const FAMILIES: [&str; 4] = ["due", "held", "guarded", "unfinished"];
/// The days of each family's due buckets: the one that is fenced, and one that it had not come to.
const FENCED: i32 = -50;
const NEXT: i32 = -49;
/// The days of those that are promised, on hold, needed by the guard, and unfinished.
const KEPT: [i32; 4] = [-44, -43, -42, -41];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stop {
    Fenced,
    FencedWithDefault,
    DetachPending,
    Detached,
    Dropping,
    FencedBeforeGrace,
    DetachedBeforeGrace,
    InGrace,
    GraceOver,
}

impl Stop {
    fn has_grace(self) -> bool {
        matches!(self, Self::FencedBeforeGrace | Self::DetachedBeforeGrace | Self::InGrace | Self::GraceOver)
    }

    fn config(self, family: &str) -> String {
        format!(
            "{}unfinished = \"state <> 'done'\"\n{}\
             guard = \"SELECT count(*) > 0 FROM needed WHERE family = '{family}' AND at >= $1 AND at < $2\"\n",
            daily(family),
            if self.has_grace() { "grace = '7 days'\n" } else { "" },
        )
    }

    /// What [`placement`] shows for the fenced bucket.
    fn leaves(self) -> &'static str {
        match self {
            Self::Fenced | Self::FencedWithDefault | Self::FencedBeforeGrace => "retiring attached",
            Self::DetachPending => "retiring pending",
            _ => "retiring detached",
        }
    }

    /// Has the release retire the configured family up to here.
    async fn reach(self, site: &Deployment, family: &str) {
        let point = match self {
            Self::Fenced | Self::FencedBeforeGrace | Self::DetachPending => BEFORE_DETACH,
            Self::Detached | Self::DetachedBeforeGrace => AFTER_DETACH,
            Self::FencedWithDefault | Self::Dropping => BEFORE_DROP_TABLE,
            Self::InGrace | Self::GraceOver => {
                released(site, "run --once").await.exits(0);
                return;
            }
        };
        let daemon = Daemon::paused(site, point).await;
        if self != Self::DetachPending {
            return daemon.kill(site).await;
        }
        let reader = site.begin(&format!("LOCK ONLY {family} IN ACCESS SHARE MODE")).await;
        daemon.gate.move_to(&["FINALIZE"]);
        site.wait_until(&format!(
            "SELECT bool_or(inhdetachpending) FROM pg_inherits WHERE inhparent = '{family}'::regclass"
        ))
        .await;
        daemon.kill(site).await;
        reader.run("COMMIT").await;
    }
}

/// A bucket's state, and where its table is.
async fn placement(site: &Deployment, family: &str, day: i32) -> String {
    site.value(&format!(
        "SELECT state || CASE WHEN c.oid IS NULL THEN ' dropped' WHEN inhdetachpending THEN ' pending'
                              WHEN relispartition THEN ' attached' ELSE ' detached' END
         FROM pgretire.buckets LEFT JOIN pg_class c ON relname = table_name LEFT JOIN pg_inherits ON inhrelid = c.oid
         WHERE family = '{family}' AND lower_bound = day({day})"
    ))
    .await
}

async fn set_up_family(site: &Deployment, stop: Stop, family: &str) {
    let [promised, held, needed, unfinished] = KEPT;
    site.daily_table(family, [FENCED, NEXT].into_iter().chain(KEPT).chain(RECENT)).await;
    if stop == Stop::FencedWithDefault {
        site.run(&format!("CREATE TABLE {family}_default PARTITION OF {family} DEFAULT")).await;
    }
    install(site, &stop.config(family)).await;
    hold(site, family, held).await;
    site.run(&format!(
        "SELECT pgretire.keep_until('{family}', day({promised}), day(100));
         INSERT INTO needed VALUES ('{family}', day({needed}));
         UPDATE {family} SET state = 'running' WHERE id = {unfinished}"
    ))
    .await;
}

async fn stopped_at(stop: Stop) -> Deployment {
    let site = live_site().await;
    site.run("CREATE TABLE needed (family text, at timestamptz)").await;
    for family in FAMILIES {
        set_up_family(&site, stop, family).await;
        stop.reach(&site, family).await;
        assert_eq!(placement(&site, family, FENCED).await, stop.leaves(), "{family}");
    }
    site.configure(daily("live") + &FAMILIES.map(|family| stop.config(family)).concat());
    hold(&site, "held", FENCED).await;
    // The release did not seal, so a writer that never admits could still do this.
    site.run(&format!(
        "INSERT INTO needed VALUES ('guarded', day({FENCED})); UPDATE unfinished_m{} SET state = 'running'",
        -FENCED
    ))
    .await;
    if stop == Stop::GraceOver {
        let_the_grace_pass(&site).await;
    }
    site
}

/// The command reads the real clock, so the dates move instead.
pub async fn let_the_grace_pass(site: &Deployment) {
    site.run(
        "UPDATE pgretire.buckets SET fenced_at = fenced_at - interval '8 days' WHERE state = 'retiring';
         UPDATE pgretire.bucket_notes SET grace_until = grace_until - interval '8 days';
         UPDATE pgretire.families SET settled_until = settled_until - interval '8 days';
         DO $$ BEGIN
             UPDATE pgretire.bucket_notes SET grace_from = grace_from - interval '8 days';
         EXCEPTION WHEN undefined_column THEN -- The release has none.
         END $$",
    )
    .await;
}

async fn assert_carries_on(stop: Stop) {
    let site = stopped_at(stop).await;
    let load = migrate_under_traffic(&site, &[]).await;
    if stop.has_grace() && stop != Stop::GraceOver {
        site.pgretire("run --once").await.exits(0);
        for day in [FENCED, NEXT] {
            assert_eq!(placement(&site, "due", day).await, "retiring detached", "day {day} is in its grace");
        }
        assert_whole(&site, "held", FENCED).await;
        let_the_grace_pass(&site).await;
    }
    site.pgretire("run --once").await.exits(0);
    load.stop().await;

    assert_eq!(placement(&site, "due", FENCED).await, "retired dropped");
    for family in FAMILIES {
        assert_eq!(placement(&site, family, NEXT).await, "retired dropped", "{family}");
        for day in KEPT.into_iter().chain(RECENT).chain((family != "due").then_some(FENCED)) {
            assert_whole(&site, family, day).await;
        }
    }
    site.assert_settled().await;
}

/// The bucket admits, and its row can be read and written through the parent.
async fn assert_whole(site: &Deployment, family: &str, day: i32) {
    assert_eq!(placement(site, family, day).await, "active attached", "day {day} of {family}");
    let write = format!("UPDATE {family} SET state = state WHERE at = day({day} + 0.5) RETURNING id");
    assert_eq!(site.column::<i64>(&write).await, [i64::from(day)], "day {day} of {family}");
}

#[tokio::test]
async fn a_retirement_goes_on_from_the_fence() {
    assert_carries_on(Stop::Fenced).await;
}

#[tokio::test]
async fn a_retirement_goes_on_from_the_fence_beside_a_default_partition() {
    assert_carries_on(Stop::FencedWithDefault).await;
}

#[tokio::test]
async fn a_retirement_goes_on_from_a_pending_detach() {
    assert_carries_on(Stop::DetachPending).await;
}

#[tokio::test]
async fn a_retirement_goes_on_from_the_detach() {
    assert_carries_on(Stop::Detached).await;
}

#[tokio::test]
async fn a_retirement_goes_on_from_a_drop_that_was_cut_short() {
    assert_carries_on(Stop::Dropping).await;
}

#[tokio::test]
async fn a_fenced_bucket_still_gets_its_grace() {
    assert_carries_on(Stop::FencedBeforeGrace).await;
}

#[tokio::test]
async fn a_detached_bucket_still_gets_its_grace() {
    assert_carries_on(Stop::DetachedBeforeGrace).await;
}

#[tokio::test]
async fn a_bucket_in_its_grace_stays_until_the_end_of_it() {
    assert_carries_on(Stop::InGrace).await;
}

#[tokio::test]
async fn a_bucket_whose_grace_is_over_goes_unless_something_needs_it() {
    assert_carries_on(Stop::GraceOver).await;
}

#[tokio::test]
async fn what_the_release_dropped_stays_retired_and_what_it_promised_outlasts_a_lower_retention() {
    let site = live_site().await;
    site.daily_table("t", [-40, -20, 0]).await;
    install(&site, &daily("t")).await;
    released(&site, "run --once").await.exits(0);
    site.configure(daily("t").replace("30 days", "10 days"));

    migrate_under_traffic(&site, &[]).await.stop().await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.value::<String>("SELECT pgretire.try_admit('t', day(-40))").await, "retired");
    assert_whole(&site, "t", -20).await;
    site.pgretire("shorten t --yes").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(placement(&site, "t", -20).await, "retired dropped");
}
