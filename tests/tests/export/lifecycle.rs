//! Where the export stands among the steps, and what goes on beside it.

use std::time::Duration;

use pgretire::{Engine, FamilySpec, Interval};
use pgretire_tests::{DEADLINE, RECENT, Sql, changed, within_deadline};

use crate::faulty::{Fault, Faulty};
use crate::protocol::{ADD_DEFAULT, ADD_JOB, jobs_guard, write};
use crate::site::*;

#[tokio::test]
async fn a_tick_exports_one_bucket_while_its_rows_are_in_sight_and_then_drops_it() {
    let site = Site::new([-41, -40]).await;
    let names = tick(&site.exporting()).await.names();
    assert_eq!(names, ["fenced", "confirmed", "exporting", "exported", "detached", "retired"]);
    assert_eq!((site.exported().await, site.visible().await), (vec![-41], vec![-40]));
    site.assert_kept(-40).await;

    let engine = site.exporting();
    step_until(&engine, "exported").await;
    assert_eq!((site.exported().await, site.visible().await), (vec![-41, -40], vec![-40]));
    assert_eq!(
        drain(&site.exporting()).await.names(),
        ["confirmed", "detached", "retired"],
        "it is not exported twice"
    );
    assert_eq!(site.exported().await, [-41, -40]);
    assert_eq!(tick(&engine).await.names(), [""; 0]);
}

#[tokio::test]
async fn a_backlog_goes_whole_with_empty_and_subpartitioned_buckets_beside_a_default_partition() {
    let site = Site::new(-45..=-41).await;
    site.add_hashed_day().await;
    site.run(&format!(
        "{ADD_DEFAULT}; INSERT INTO t VALUES (1, day(-40)), (2, day(-40)), (3, day(-40)); DELETE FROM t_m43"
    ))
    .await;
    let report = drain(&site.exporting()).await;
    assert_eq!((report.count("exported"), report.count("retired")), (6, 6), "{report:?}");
    assert_eq!((site.exported().await, site.visible().await), (vec![-45, -44, -42, -41, -40, 1, 2, 3], vec![]));
}

#[tokio::test]
async fn with_a_grace_the_export_has_the_rows_as_they_are_at_its_end() {
    let site = Site::new([-40]).await;
    let engine = site.engine(with_grace(site.family()));
    assert!(drain(&engine).await.has("grace_began"));
    assert_eq!(site.exported().await, [0; 0]);
    site.run("UPDATE t_m40 SET id = 7").await;
    site.end_grace();
    assert_eq!(drain(&engine).await.names(), ["sealed", "confirmed", "exporting", "exported", "retired"]);
    assert_eq!(site.exported().await, [7]);
}

#[tokio::test]
async fn an_engine_without_the_export_or_with_another_store_drops_nothing() {
    let (site, other) = (Site::new([-40]).await, Site::new([]).await);
    site.exporting().create_ahead().await.unwrap();
    for spec in [family(), other.family()] {
        drain(&site.engine(spec)).await.says(&["held by rules", site.location()]);
        site.assert_kept(-40).await;
    }
    assert_eq!(other.files().len(), 0);
}

#[tokio::test]
async fn work_that_arrives_during_the_export_keeps_the_bucket_in_sight_and_its_files_go() {
    let site = Site::new([-40]).await;
    let engine = site.engine(site.family().guard(jobs_guard()));
    step_until(&engine, "exported").await;
    site.run(ADD_JOB).await;
    let report = drain(&engine).await;
    assert!(report.has("restored") && !report.has("detached"), "{report:?}");
    site.assert_kept(-40).await;
    assert_eq!(site.exported().await, [0; 0]);

    site.run("INSERT INTO t VALUES (1, day(-40)); DELETE FROM jobs").await;
    drain(&engine).await;
    assert_eq!((site.exported().await, site.visible().await), (vec![-40, 1], vec![]));
}

/// Runs `meanwhile` while an export of `t` waits for its store, under an engine that has the family `u` too.
async fn during_a_long_export(call: impl AsyncFnOnce(&Engine), meanwhile: impl AsyncFnOnce(&Site)) {
    let site = Site::new([-40]).await;
    site.daily_table("u", RECENT).await;
    let (store, other) = (Faulty::new(&site), FamilySpec::new("u", "u", Interval::Day, "1 day".parse().unwrap()));
    store.on("put", Fault::Hang);
    let settings = changed(site.settings(), |it| (it.concurrency, it.poll_interval) = (1, Duration::from_millis(10)));
    let engine = Engine::new(site.pool(), vec![family().export(store.store()), other.retire(true)], settings).unwrap();
    let watch = async {
        store.wait_until_struck().await;
        site.clock.advance(time::Duration::days(2));
        for family in ["t", "u"] {
            site.wait_until(&format!(
                "SELECT max(lower_bound) = day(6) FROM pgretire.buckets WHERE family = '{family}'"
            ))
            .await;
        }
        meanwhile(&site).await;
        assert_eq!(site.visible().await, [-40]);
        store.mend();
        site.wait_until("SELECT to_regclass('t_m40') IS NULL").await;
    };
    let work = async {
        call(&engine).await;
        std::future::pending().await
    };
    tokio::select! { () = watch => {}, () = work => {} }
    assert_eq!(site.exported().await, [-40]);
}

#[tokio::test]
async fn a_long_export_delays_no_creating_ahead_and_no_other_family() {
    let other_goes = async |site: &Site| site.wait_until("SELECT to_regclass('u_m1') IS NULL").await;
    during_a_long_export(async |engine| engine.run(std::future::pending()).await.unwrap(), other_goes).await;
    during_a_long_export(async |engine| drop(engine.run_once(DEADLINE, |_| {}).await.unwrap()), other_goes).await;
    during_a_long_export(async |engine| drop(engine.tick().await.unwrap()), async |_| {}).await;
}

#[tokio::test]
async fn families_take_turns_at_the_places_for_exports_and_none_waits_sealed() {
    let site = Site::new([-41, -40]).await;
    for table in ["u", "v"] {
        site.daily_table(table, [-41, -40].into_iter().chain(RECENT)).await;
    }
    let store = Faulty::new(&site);
    store.on("put", Fault::Hang);
    let specs = ["t", "u", "v"].map(|table| family().export(store.store()).for_table(table, table));
    let engine = Engine::new(site.pool(), specs.into(), changed(site.settings(), |it| it.concurrency = 1)).unwrap();
    let (report, ()) = tokio::join!(drain(&engine), async {
        store.wait_until_struck().await;
        site.wait_until("SELECT count(covered_until) = 3 FROM pgretire.families").await;
        assert_eq!(site.sealed().await.len(), 1);
        store.mend();
    });
    assert_eq!((report.count("exported"), report.count("retired")), (6, 6), "{report:?}");
}

#[tokio::test]
async fn a_second_engine_leaves_a_running_export_alone_and_seals_no_other_bucket() {
    let site = Site::new([-41, -40]).await;
    let store = Faulty::new(&site);
    store.on("put manifest", Fault::Hang);
    let first = site.engine(family().export(store.store()));
    tokio::join!(tick(&first), async {
        store.wait_until_struck().await;
        assert_eq!(tick(&site.exporting()).await.names(), ["elsewhere"]);
        assert_eq!((site.sealed().await, site.files().len()), (vec!["t_m41".to_owned()], 1));
        store.mend();
    });
    assert_eq!((site.exported().await, site.visible().await), (vec![-41], vec![-40]));
}

#[tokio::test]
async fn a_copy_lets_the_application_read_and_write_and_steps_aside_for_its_ddl() {
    let site = Site::new([-40]).await;
    site.fill(50).await;
    let store = Faulty::new(&site);
    store.on("put", Fault::Hang);
    let engine = site.engine(family().export(store.store()));
    let (report, ()) = tokio::join!(drain(&engine), async {
        store.wait_until_struck().await;
        let client = site.connect().await;
        assert_eq!(write(&client, "UPDATE t SET state = 'new' WHERE id = 0").await, Some(1));
        assert_eq!(site.visible().await.len(), 51);
        within_deadline("the application's DDL", client.run("ALTER TABLE t ADD later int DEFAULT 5")).await;
        store.mend();
    });
    report.says(&["waiting to export"]).says(&["retired"]);
    assert_eq!(site.exported().await.len(), 51);
    assert!(site.files().len() > 3, "it takes several files");
    site.import(site.bounds(-40).await, "back").await.unwrap();
    assert_eq!(site.value::<i64>("SELECT sum(later + length(noise) / 1048576) FROM back").await, 50 * 6);
}

#[tokio::test]
async fn a_hold_during_an_export_opens_the_bucket_at_once() {
    let site = Site::new([-40]).await;
    let store = Faulty::new(&site);
    store.on("put manifest", Fault::Hang);
    let engine = site.engine(family().export(store.store()));
    tokio::join!(drain(&engine), async {
        store.wait_until_struck().await;
        site.exporting().restore("t", site.bounds(-40).await, "audit", DEADLINE).await.unwrap();
        site.assert_kept(-40).await;
        store.mend();
    });
    assert_eq!((site.exported().await, site.visible().await), (vec![], vec![-40]));
}

#[tokio::test]
async fn an_index_build_that_waits_for_old_snapshots_does_not_restart_a_copy() {
    let site = Site::new([-40]).await;
    site.fill(50).await;
    let store = Faulty::new(&site);
    store.on("put", Fault::Hang);
    let (engine, builder) = (site.engine(family().export(store.store())), site.connect().await);
    let pid = builder.pid().await;
    let build = async {
        store.wait_until_struck().await;
        builder.run("CREATE INDEX CONCURRENTLY ON jobs (at)").await;
    };
    let (report, (), ()) = tokio::join!(drain(&engine), build, async {
        let long = "waitstart < now() - interval '0.5 s'";
        site.wait_until(&format!("SELECT count(*) > 0 FROM pg_locks WHERE pid = {pid} AND {long}")).await;
        store.mend();
    });
    assert_eq!((report.count("exporting"), report.count("retired")), (1, 1), "{report:?}");
}

#[tokio::test]
async fn a_reader_at_the_drop_does_not_cost_a_long_export() {
    let site = Site::new([-40]).await;
    site.run(ADD_DEFAULT).await;
    let store = Faulty::new(&site);
    store.on("put manifest", Fault::Hang);
    let engine = site.impatient_engine(family().export(store.store()));
    let (report, reader) = tokio::join!(tick(&engine), async {
        store.wait_until_struck().await;
        let reader = site.begin("LOCK ONLY t IN ACCESS SHARE MODE; SELECT pg_sleep(2)").await;
        store.mend();
        reader
    });
    assert!(report.has("waiting") && !report.has("restored"), "{report:?}");
    reader.run("COMMIT").await;
    assert_eq!(drain(&engine).await.count("exporting"), 0);
    assert_eq!((site.exported().await, site.visible().await), (vec![-40], vec![]));
}

#[tokio::test]
async fn a_bucket_stays_while_the_detach_of_a_partition_of_its_own_is_pending() {
    let site = Site::new([]).await;
    site.add_hashed_day().await;
    site.run("INSERT INTO t SELECT generate_series(1, 20), day(-40)").await;
    let leaf: String = site.value("SELECT min(tableoid::regclass::text) FROM t_m40").await;
    site.leave_detach_pending("t_m40", &leaf).await;
    drain(&site.exporting()).await.says(&[&leaf, "pending"]);
    assert_eq!(site.exported().await, [0; 0]);
    assert!(site.value::<i64>(&format!("SELECT count(*) FROM {leaf}")).await > 0);
}
