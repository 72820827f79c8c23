//! A backlog goes in groups, and each day of a group is still checked alone.

use std::ops::Range;

use pgretire::FamilySpec;
use pgretire_tests::{Options, Sql, TestDb, eventually};

use crate::gate::{Gate, slow_unfinished};
use crate::site::{ADD_DEFAULT, ADD_JOB, Site, drain, family, jobs_guard, tick, unfinished, with_grace};

const BACKLOG: Range<i32> = -46..-34;
const ADD_NOTES: &str = "CREATE TABLE notes (LIKE t, FOREIGN KEY (id, at) REFERENCES t)";

/// The backlog, with a log of the DDL that takes partitions away.
async fn backlog(db: TestDb) -> Site {
    let site = Site::on(db, BACKLOG).await;
    site.run("CREATE TABLE ddl (tag text, transaction xid8 DEFAULT pg_current_xact_id())").await;
    site.before_ddl("log_detach", "CONCURRENTLY", "INSERT INTO public.ddl VALUES ('concurrent')").await;
    site.before_ddl("log_drop", "DROP TABLE", "INSERT INTO public.ddl VALUES ('drop')").await;
    site
}

/// Clears the backlog, and returns how many transactions detached concurrently and how many dropped.
async fn clear(site: &Site, spec: FamilySpec) -> (usize, usize) {
    assert_eq!(drain(&site.engine(spec)).await.count("retired"), BACKLOG.len());
    assert_eq!(
        site.column::<String>("SELECT tablename::text FROM pg_tables WHERE tablename ~ '^t_m..'").await,
        [""; 0]
    );
    let count = async |tag| {
        let query = format!("SELECT count(DISTINCT transaction) FROM ddl WHERE tag = '{tag}'");
        site.value::<i64>(&query).await as usize
    };
    (count("concurrent").await, count("drop").await)
}

#[tokio::test]
async fn a_quiet_backlog_is_dropped_in_place_and_several_days_at_a_time() {
    // Whether groups form, and how large they grow, depends on how busy the machine is.
    eventually("a backlog has fewer detaches than drops, and fewer drops than days", async || {
        let (detaches, drops) = clear(&backlog(TestDb::new().await).await, family().guard(unfinished())).await;
        detaches < drops && drops < BACKLOG.len()
    })
    .await;
}

#[tokio::test]
async fn no_group_is_dropped_in_place_where_a_standby_would_replay_the_parents_lock() {
    let site = backlog(TestDb::dedicated(Options::default()).await).await;
    let _standby = site.standby().await;
    site.wait_until("SELECT EXISTS (SELECT FROM pg_stat_replication)").await;
    assert_eq!(clear(&site, family()).await.0, BACKLOG.len());
}

#[tokio::test]
async fn no_group_is_dropped_in_place_where_a_slot_waits_for_a_standby() {
    let site = backlog(TestDb::dedicated(Options::default()).await).await;
    site.superuser().await.run("SELECT pg_create_physical_replication_slot('away', true)").await;
    assert_eq!(clear(&site, family()).await.0, BACKLOG.len());
}

#[tokio::test]
async fn every_day_of_a_group_gets_its_grace() {
    let site = Site::new(BACKLOG).await;
    let engine = site.engine(with_grace(family()));
    let report = drain(&engine).await;
    assert_eq!([report.count("held by grace"), report.count("retired")], [BACKLOG.len(), 0]);
    assert_eq!((site.visible().await, site.sealed().await), (vec![], vec![]));
    site.end_grace();
    assert_eq!(drain(&engine).await.count("retired"), BACKLOG.len());
}

#[tokio::test]
async fn a_tick_takes_one_day_of_a_backlog() {
    let site = Site::new(BACKLOG).await;
    let engine = site.engine(family());
    for oldest_left in [-45, -44] {
        assert_eq!(tick(&engine).await.names(), ["fenced", "confirmed", "detached", "retired"]);
        assert_eq!(site.visible().await, Vec::from_iter(oldest_left..BACKLOG.end));
        site.assert_open(oldest_left).await;
    }
}

#[tokio::test]
async fn days_in_the_middle_are_kept_each_for_its_own_reason_and_the_rest_go() {
    for (set_up, referenced) in [("", false), (ADD_DEFAULT, false), (ADD_NOTES, true)] {
        let site = Site::new(BACKLOG).await;
        site.run(set_up).await;
        let engine = site.engine(family().guard(unfinished()).guard(jobs_guard()));
        engine.hold(Some("t"), site.bounds(-42).await, "audit").await.unwrap();
        site.run(&format!(
            "UPDATE t SET state = 'running' WHERE id = -44; {ADD_JOB}; CREATE VIEW evidence AS TABLE t_m39;
             SELECT pgretire.keep_until('t', day(-37), day(9))"
        ))
        .await;
        let mut kept = vec![(-44, "guard"), (-42, "hold"), (-40, "guard"), (-39, "obstacle"), (-37, "keep_until")];
        if referenced {
            site.run("INSERT INTO notes TABLE t_m36").await;
            kept.push((-36, "obstacle"));
        }
        let report = drain(&engine).await;
        assert_eq!(site.visible().await, Vec::from_iter(kept.iter().map(|(day, _)| *day)), "{set_up}");
        assert_eq!(report.count("fenced"), BACKLOG.len() - kept.len(), "a day that stays was fenced");
        for (day, reason) in kept {
            report.says(&[&format!("t_m{}", -day), &format!("held by {reason}")]);
            site.assert_open(day).await;
        }
    }
}

#[tokio::test]
async fn what_arrives_while_a_group_is_fenced_keeps_only_its_own_day() {
    for (set_up, cause) in [("", "guard"), ("", "obstacle"), ("", "hold"), (ADD_DEFAULT, "guard")] {
        // On a busy machine, a whole backlog may go one day at a time.
        eventually("two days are fenced together", async || intrude_on_a_group(set_up, cause).await).await;
    }
}

/// Returns whether there was a group.
async fn intrude_on_a_group(set_up: &str, cause: &str) -> bool {
    let site = Site::new(BACKLOG).await;
    site.run(set_up).await;
    let spec = family().guard(slow_unfinished()).guard(jobs_guard());
    let (engine, operator) = (site.engine(spec.clone()), site.engine(spec));
    let mut kept = None;
    let intrude = async |_| {
        let fenced = "SELECT replace(table_name, 't_m', '-')::int FROM pgretire.buckets WHERE state = 'retiring'";
        let (None, &[_, .., day]) = (kept, &site.column::<i32>(fenced).await[..]) else { return };
        match cause {
            "guard" => site.run(&format!("INSERT INTO jobs VALUES (day({day}))")).await,
            "obstacle" => site.run(&format!("CREATE VIEW evidence AS TABLE t_m{}", -day)).await,
            _ => drop(operator.hold(Some("t"), site.bounds(day).await, "audit").await.unwrap()),
        }
        kept = Some(day);
    };
    let report = Gate::new(&site).await.during(drain(&engine), intrude).await;
    let Some(day) = kept else { return false };
    assert_eq!(site.visible().await, [day], "{cause}, with {set_up:?}");
    report.says(&[&format!("t_m{}", -day), &format!("held by {cause}")]);
    site.assert_open(day).await;
    true
}
