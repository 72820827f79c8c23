//! A grace, also beside a DEFAULT partition, which catches the rows of a day that is detached.

use pgretire::Engine;
use pgretire_tests::{DEADLINE, Sql};

use crate::site::{ADD_DEFAULT, ADD_JOB, Site, drain, family, jobs_guard, step_until, tick, unfinished, with_grace};

/// Day -40 is in its grace.
async fn in_grace(set_up: &str) -> (Site, Engine) {
    let site = Site::new([-40]).await;
    site.run(set_up).await;
    let engine = site.engine(with_grace(family().guard(unfinished()).guard(jobs_guard())));
    assert_eq!(tick(&engine).await.names(), ["fenced", "confirmed", "detached", "grace_began", "held by grace"]);
    assert_eq!((site.visible().await, site.column::<i64>("SELECT id FROM t_m40").await), (vec![], vec![-40]));
    (site, engine)
}

#[tokio::test]
async fn a_day_is_sealed_and_confirmed_again_after_its_grace() {
    for set_up in ["", ADD_DEFAULT] {
        let (site, engine) = in_grace(set_up).await;
        site.end_grace();
        assert_eq!(tick(&engine).await.names(), ["sealed", "confirmed", "retired"]);
        assert!(!site.exists("t_m40").await);
    }
}

#[tokio::test]
async fn a_grace_is_counted_from_the_detach_however_long_ago_the_fence_was_raised() {
    for after in ["fenced", "detached"] {
        let site = Site::new([-40]).await;
        let engine = site.engine(with_grace(family()));
        step_until(&engine, after).await;
        site.end_grace();
        drain(&engine).await.says(&["t_m40", "held by grace"]);
        site.clock.advance(time::Duration::hours(23));
        drain(&engine).await;
        assert!(site.exists("t_m40").await);
        site.clock.advance(time::Duration::HOUR);
        drain(&engine).await.says(&["t_m40", "retired"]);
    }
}

#[tokio::test]
async fn a_table_that_someone_puts_under_another_during_its_grace_is_theirs() {
    let (site, engine) = in_grace("").await;
    site.run("CREATE TABLE kept (LIKE t); ALTER TABLE t_m40 INHERIT kept").await;
    site.end_grace();
    drain(&engine).await;
    assert_eq!(site.column::<i64>("SELECT id FROM kept").await, [-40]);
}

#[tokio::test]
async fn a_cascade_reaches_a_day_in_its_grace() {
    let (site, _engine) = in_grace(
        "CREATE TABLE states (state text PRIMARY KEY); INSERT INTO states VALUES ('done');
         ALTER TABLE t ADD FOREIGN KEY (state) REFERENCES states ON DELETE SET NULL",
    )
    .await;
    site.run("DELETE FROM states").await;
    assert_eq!(site.value::<Option<String>>("SELECT state FROM t_m40").await, None);
}

#[tokio::test]
async fn work_that_is_written_into_a_day_during_its_grace_brings_it_back() {
    for set_up in ["", ADD_DEFAULT] {
        let (site, engine) = in_grace(set_up).await;
        site.run("UPDATE t_m40 SET state = 'running'").await;
        site.end_grace();
        drain(&engine).await.says(&["t_m40", "held by guard"]);
        site.assert_open(-40).await;
    }
}

#[tokio::test]
async fn the_way_back_takes_along_the_rows_that_the_default_partition_caught() {
    for cause in ["restore", "hold", "guard"] {
        let (site, engine) = in_grace(ADD_DEFAULT).await;
        site.run("INSERT INTO t VALUES (100, day(-40), 'done'), (101, day(-50), 'done')").await;
        let day = site.bounds(-40).await;
        match cause {
            "restore" => drop(engine.restore("t", day, "needed", DEADLINE).await.unwrap()),
            "hold" => drop(engine.hold(Some("t"), day, "audit").await.unwrap()),
            _ => site.run(ADD_JOB).await,
        }
        site.end_grace();
        drain(&engine).await;
        let places = "SELECT id || ' in ' || tableoid::regclass FROM t WHERE at < day(-30) ORDER BY id";
        assert_eq!(site.column::<String>(places).await, ["-40 in t_m40", "100 in t_m40", "101 in rest"], "{cause}");
        site.assert_open(-40).await;
    }
}

#[tokio::test]
async fn a_caught_row_that_clashes_with_one_of_the_day_stops_the_way_back_and_both_stay() {
    let (site, engine) = in_grace(ADD_DEFAULT).await;
    site.run("INSERT INTO t VALUES (-40, day(-39.5), 'again')").await;
    let refusal = engine.restore("t", site.bounds(-40).await, "needed", DEADLINE).await.unwrap_err();
    assert!(refusal.to_string().contains("t_m40"), "{refusal}");
    site.end_grace();
    drain(&engine).await;
    let states = "SELECT state FROM t_m40 UNION ALL SELECT state FROM rest ORDER BY 1";
    assert_eq!(site.connect().await.column::<String>(states).await, ["again", "done"]);
}

#[tokio::test]
async fn the_drop_leaves_the_rows_that_the_default_partition_caught() {
    let (site, engine) = in_grace(ADD_DEFAULT).await;
    site.run("INSERT INTO t VALUES (100, day(-40), 'running')").await;
    site.end_grace();
    drain(&engine).await.says(&["t_m40", "retired"]);
    assert_eq!(site.visible().await, [100]);
}
