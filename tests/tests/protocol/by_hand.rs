//! A fenced partition that an operator detaches.

use std::time::Duration;

use pgretire::{Engine, Tolerance};
use pgretire_tests::{Sql, changed};

use crate::site::{ADD_DEFAULT, Site, drain, family, step_until, tick, with_grace};

async fn assert_left_alone(site: &Site, engine: &Engine) {
    let report = drain(engine).await;
    assert!(site.exists("t_m40").await, "it was dropped: {:?}", report.names());
    report.says(&["t_m40", "detached by someone else"]);
    site.end_grace();
    drain(engine).await;
    assert_eq!(site.column::<i64>("SELECT id FROM t_m40").await, [-40]);
    assert_eq!((site.visible().await, site.sealed().await), (vec![], vec![]), "attached again, or sealed");
    assert!(!site.exists("t_m39").await, "it holds up the next day");

    let findings = engine.check(changed(Tolerance::default(), |it| it.overdue = Duration::ZERO)).await.unwrap();
    assert!(findings.iter().any(|it| it.message.contains("t_m40 was detached by someone else")), "{findings:?}");
}

#[tokio::test]
async fn it_is_unsealed_reported_and_never_dropped() {
    for (spec, set_up) in [(family(), ""), (family(), ADD_DEFAULT), (with_grace(family()), "")] {
        for after in ["fenced", "confirmed"] {
            let site = Site::new([-40, -39]).await;
            site.run(set_up).await;
            let engine = site.engine(spec.clone());
            step_until(&engine, after).await;
            site.run("ALTER TABLE t DETACH PARTITION t_m40").await;
            assert_left_alone(&site, &engine).await;
        }
    }
}

#[tokio::test]
async fn an_engine_that_did_not_raise_the_fence_leaves_it_alone_too() {
    let site = Site::new([-40, -39]).await;
    step_until(&site.engine(family()), "fenced").await;
    site.run("ALTER TABLE t DETACH PARTITION t_m40 CONCURRENTLY").await;
    assert_left_alone(&site, &site.engine(family())).await;
}

#[tokio::test]
async fn it_is_left_alone_though_the_engine_came_while_the_operators_detach_was_waiting() {
    let site = Site::new([-40, -39]).await;
    let engine = site.impatient_engine(family());
    step_until(&engine, "fenced").await;
    let reader = site.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
    let meanwhile = async {
        site.wait_until_blocked_by(reader.pid().await).await;
        tick(&engine).await;
        reader.run("COMMIT").await;
    };
    tokio::join!(site.run("ALTER TABLE t DETACH PARTITION t_m40 CONCURRENTLY"), meanwhile);
    assert_left_alone(&site, &engine).await;
}

#[tokio::test]
async fn it_goes_once_the_operator_has_attached_it_again() {
    let site = Site::new([-40]).await;
    let engine = site.engine(family());
    step_until(&engine, "fenced").await;
    site.run("ALTER TABLE t DETACH PARTITION t_m40").await;
    drain(&engine).await;
    site.run("ALTER TABLE t ATTACH PARTITION t_m40 FOR VALUES FROM (day(-40)) TO (day(-39))").await;
    drain(&engine).await.says(&["t_m40", "retired"]);
    assert!(!site.exists("t_m40").await);
}

#[tokio::test]
async fn it_is_left_alone_though_an_engine_was_stopped_while_its_own_detach_waited() {
    let site = Site::new([-40, -39]).await;
    let engine = site.engine(family());
    step_until(&engine, "confirmed").await;
    let vacuum = site.begin("LOCK ONLY t IN SHARE UPDATE EXCLUSIVE MODE").await;
    let waiter = tokio::select! {
        _ = engine.step() => panic!("it did not wait"),
        waiter = site.wait_until_blocked_by(vacuum.pid().await) => waiter,
    };
    site.wait_until(&format!("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {waiter})")).await;
    vacuum.run("COMMIT").await;
    site.run("ALTER TABLE t DETACH PARTITION t_m40 CONCURRENTLY").await;
    assert_left_alone(&site, &site.engine(family())).await;
}

#[tokio::test]
async fn a_partition_that_takes_its_name_while_the_detach_waits_stays_attached() {
    let site = Site::new([-40]).await;
    let engine = site.engine(family());
    step_until(&engine, "confirmed").await;
    let swap =
        "LOCK ONLY t IN SHARE UPDATE EXCLUSIVE MODE; ALTER TABLE t_m40 RENAME TO old; ALTER TABLE t_0 RENAME TO t_m40";
    let operator = site.begin(swap).await;
    let commit = async {
        site.wait_until_blocked_by(operator.pid().await).await;
        operator.run("COMMIT").await;
    };
    tokio::join!(drain(&engine), commit);
    assert_eq!(site.days("t").await, pgretire_tests::RECENT);
    assert!(!site.exists("old").await);
}
