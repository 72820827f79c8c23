//! A fence is raised only when the rest can follow, and lifted when it cannot.

use pgretire::Engine;
use pgretire_tests::{Options, Sql, TestDb, eventually, eventually_some};

use crate::gate::Gate;
use crate::site::{ADD_DEFAULT, Site, drain, family, step_until, tick};

/// Far more tries than it takes to see that a step will not get through.
const MOST_TRIES: i32 = 10;

/// Ticks, an hour apart, until the fence is lifted.
async fn tick_until_restored(site: &Site, engine: &Engine) {
    eventually("the fence is lifted", async || {
        site.clock.advance(time::Duration::HOUR);
        tick(engine).await.has("restored")
    })
    .await;
}

/// A detach scans the referencing table with its writers locked out. Here that scan never ends in time.
#[tokio::test]
async fn a_fence_is_lifted_when_a_referencing_table_is_too_large_to_check_within_the_stall_budget() {
    let site = Site::new([-40]).await;
    site.run("CREATE TABLE notes (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t)").await;
    let gate = Gate::new(&site).await;
    site.before_ddl("scan", "DETACH", "LOCK public.notes IN SHARE MODE; PERFORM public.gate()").await;
    let engine = site.engine(family());
    let write = async |tries| {
        assert!(tries <= MOST_TRIES, "the fence still stands");
        site.run("INSERT INTO notes VALUES (0, day(0.5))").await;
    };
    gate.during(tick_until_restored(&site, &engine), write).await;
    site.assert_open(-40).await;
}

/// Has autovacuum start on day -40, too slowly to end, and returns its pid.
async fn slow_autovacuum(site: &Site, cause: &str) -> i32 {
    site.run(
        "ALTER TABLE t_m40 SET (autovacuum_enabled = off, autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
         INSERT INTO t SELECT n, day(-40), repeat('x', 500) FROM generate_series(100, 20000) n",
    )
    .await;
    site.run(cause).await;
    let superuser = site.superuser().await;
    let vacuum = "SELECT min(pid) FROM pg_stat_progress_vacuum WHERE relid = 't_m40'::regclass";
    eventually_some("autovacuum starts", async || superuser.value(vacuum).await).await
}

async fn eager_to_vacuum(options: Options) -> Site {
    Site::on(TestDb::dedicated(options.setting("autovacuum_naptime", "1")).await, [-40]).await
}

#[tokio::test]
async fn no_fence_stands_behind_a_vacuum_against_wraparound() {
    let site = eager_to_vacuum(Options::default()).await;
    let age = "DO $$ BEGIN
                   ALTER TABLE t_m40 SET (autovacuum_freeze_max_age = 100000);
                   FOR n IN 1..100100 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP;
               END $$";
    let pid = slow_autovacuum(&site, age).await;
    let engine = site.impatient_engine(family());
    for _ in 0..3 {
        tick(&engine).await.says(&["t_m40", "waiting", &pid.to_string()]);
        site.assert_open(-40).await;
    }
}

/// Autovacuum gives way only to a session that has waited for `deadlock_timeout`.
#[tokio::test]
async fn no_fence_stands_behind_an_autovacuum_that_is_slow_to_give_way() {
    let site = eager_to_vacuum(Options::default().setting("deadlock_timeout", "5s")).await;
    let pid = slow_autovacuum(&site, "ALTER TABLE t_m40 SET (autovacuum_enabled = on)").await;
    let report = tick(&site.impatient_engine(family())).await;
    assert_eq!((site.fences().await, site.sealed().await), (0, vec![]), "after {:?}", report.names());
    if site.exists("t_m40").await {
        report.says(&["t_m40", "waiting", &pid.to_string()]);
    }
}

#[tokio::test]
async fn a_fence_is_lifted_behind_a_long_reader_of_the_parent_that_came_after_it() {
    let site = Site::new([-40]).await;
    site.run(ADD_DEFAULT).await;
    let engine = site.impatient_engine(family());
    step_until(&engine, "fenced").await;
    let reader = site.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
    tick_until_restored(&site, &engine).await;
    site.assert_open(-40).await;
    reader.run("COMMIT").await;
    drain(&engine).await.says(&["t_m40", "retired"]);
}

#[tokio::test]
async fn a_fence_is_lifted_when_the_next_step_fails() {
    for set_up in ["", ADD_DEFAULT] {
        let site = Site::new([-40]).await;
        site.run(set_up).await;
        site.before_ddl("forbid", "DETACH|DROP TABLE", "RAISE insufficient_privilege").await;
        drain(&site.engine(family())).await.says(&["t_m40", "failed"]);
        site.assert_open(-40).await;
    }
}

/// There is no way back from a pending detach, so here the fence has to stand.
#[tokio::test]
async fn a_finalize_that_the_server_keeps_refusing_is_reported_and_the_tick_ends() {
    for refusal in ["foreign_key_violation", "dependent_objects_still_exist", "insufficient_privilege"] {
        let site = Site::new([-40]).await;
        site.run("CREATE SEQUENCE tries").await;
        site.before_ddl("refuse", "FINALIZE", &format!("PERFORM nextval('public.tries'); RAISE {refusal}")).await;
        let engine = site.impatient_engine(family());
        step_until(&engine, "fenced").await;
        let reader = site.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
        tick(&engine).await;
        assert!(site.value::<bool>("SELECT bool_or(inhdetachpending) FROM pg_inherits").await);
        reader.run("COMMIT").await;

        let too_many = format!("SELECT last_value > 2 * {MOST_TRIES} FROM tries");
        let report = tokio::select! {
            report = drain(&engine) => report,
            () = site.wait_until(&too_many) => panic!("FINALIZE is tried without end after a {refusal}"),
        };
        report.says(&["t_m40", "refuse()"]);
        let findings = engine.check(pgretire::Tolerance::default()).await.unwrap();
        assert!(findings.iter().any(|finding| finding.message.contains("refuse()")), "{findings:?}");
        site.superuser().await.run("DROP EVENT TRIGGER refuse").await;
        drain(&engine).await.says(&["t_m40", "retired"]);
    }
}
