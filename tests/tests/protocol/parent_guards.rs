//! Guards that read the family's own table, which shows a day's rows only while that day is attached.

use pgretire::{FamilySpec, SqlGuard, Unfinished};

use crate::site::{Site, drain, family, step, step_until, with_grace};

/// Each keeps a day while a row of any day names one of its rows in `state`.
fn families() -> [FamilySpec; 4] {
    let named = |table| {
        format!(
            "SELECT EXISTS (SELECT 1 FROM {table} old JOIN {table} new ON new.state = old.id::text
                            WHERE old.at >= $1 AND old.at < $2)"
        )
    };
    [
        family().guard(SqlGuard::new(named("public.t"))),
        family().guard(SqlGuard::new(named("public.all_of_t"))),
        family().guard(SqlGuard::new("SELECT public.is_named($1, $2)")),
        family().guard(Unfinished::new("id::text IN (SELECT state FROM public.t)")),
    ]
}

async fn site_with(due: &[i32]) -> Site {
    let site = Site::new(due.to_vec()).await;
    site.run(
        "CREATE VIEW all_of_t AS TABLE t;
         CREATE FUNCTION is_named(lower timestamptz, upper timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
             RETURN EXISTS (SELECT 1 FROM public.t a JOIN public.t b ON b.state = a.id::text WHERE a.at >= lower AND a.at < upper);
         END $$",
    )
    .await;
    site
}

#[tokio::test]
async fn it_keeps_the_days_that_it_names_and_the_others_go_without_a_detach() {
    for spec in families() {
        let site = site_with(&[-41, -40, -39]).await;
        site.run("UPDATE t SET state = '-40' WHERE id = 0").await;
        let engine = site.engine(spec);
        assert_eq!(engine.validate().await.unwrap(), []);
        let report = drain(&engine).await;
        assert!(!report.says(&["t_m40", "held by guard"]).has("detached"), "{:?}", report.names());
        assert_eq!(site.visible().await, [-40]);
        site.assert_open(-40).await;
    }
}

#[tokio::test]
async fn it_keeps_a_day_that_another_day_comes_to_need_after_the_fence() {
    // `unfinished` is not asked again after the confirmation.
    let steps = [&["fenced", "confirmed"][..], &["fenced", "confirmed"], &["fenced", "confirmed"], &["fenced"]];
    for (spec, steps) in families().into_iter().zip(steps) {
        for after in steps {
            let site = site_with(&[-40]).await;
            let engine = site.engine(spec.clone());
            step_until(&engine, after).await;
            site.run("UPDATE t SET state = '-40' WHERE id = 0").await;
            let report = drain(&engine).await;
            assert_eq!(site.visible().await, [-40], "after {after}: {:?}", report.names());
            site.assert_open(-40).await;
        }
    }
}

#[tokio::test]
async fn an_engine_that_takes_over_a_confirmed_day_does_not_detach_it_either() {
    for spec in families() {
        let site = site_with(&[-40]).await;
        step_until(&site.engine(spec.clone()), "confirmed").await;
        let successor = site.engine(spec);
        assert_eq!([step(&successor).await.names(), step(&successor).await.names()], [["confirmed"], ["retired"]]);
    }
}

#[tokio::test]
async fn it_is_refused_with_a_grace_before_anything_is_changed() {
    for spec in families() {
        let site = site_with(&[-40]).await;
        let report = drain(&site.engine(with_grace(spec))).await;
        assert!(!report.says(&["grace", "public.t"]).has("fenced"), "{:?}", report.names());
        assert_eq!((site.visible().await, site.sealed().await), (vec![-40], vec![]));
    }
}
