//! The running sweeper: outages, shutdown, logs and gauges.

use std::fs::{self, File};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use pgretire::Error;
use pgretire_tests::{Options, Sql, TestDb, blocking, changed, within_deadline};

use crate::support::*;

#[tokio::test]
async fn an_outage_ends_the_pass_and_the_daemon_carries_on_after_it() {
    let db = prepared(TestDb::dedicated(Options::default()).await, &table("t", 30)).await;
    let [single, daemon] = [(); 2].map(|()| sweeper(&db, [declared("t", "gone")], &settings(10)));
    let outage = async {
        db.wait_until("SELECT count(*) = 0 FROM t").await;
        let server = db.server().clone();
        blocking(move || server.stop()).await;
        assert!(matches!(single.pass().await, Err(Error::Database(_))));
        let server = db.server().clone();
        blocking(move || server.resume()).await;
        db.run("INSERT INTO t VALUES (1)").await;
        db.wait_until("SELECT count(*) = 0 FROM t").await;
    };
    daemon.run(outage).await.unwrap();
    assert_eq!(counted(&single).await.failing, 0);
}

#[tokio::test]
async fn the_daemon_refuses_a_database_that_is_not_migrated() {
    let db = TestDb::new().await;
    let sweeper = sweeper(&db, [declared("t", "gone")], &settings(10));
    let daemon = tokio::spawn(async move { sweeper.run(pending()).await });
    assert!(matches!(within_deadline("the refusal", daemon).await.unwrap(), Err(Error::NotMigrated { .. })));
}

#[tokio::test]
async fn on_a_standby_a_pass_does_nothing_and_counting_works() {
    let primary = prepared(TestDb::dedicated(Options::default()).await, &table("t", 3)).await;
    let standby = primary.standby().await;
    let sweeper = sweeper(&standby, [declared("t", "gone")], &settings(10));
    assert!(pass(&sweeper).await.standby);
    assert_eq!(counted(&sweeper).await.due, 3);
}

#[tokio::test]
async fn a_shutdown_in_mid_statement_logs_the_pass_and_leaves_no_lock_or_setting() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(Arc::new(File::create(&log).unwrap()));
    // Global, because tracing caches for all threads whether anyone listens to a log line.
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();
    let db = database(&(table("logged", 3) + &table("stuck", 3))).await;
    let blocker = db.begin("LOCK stuck IN SHARE MODE").await;
    let sweeper = sweeper(&db, [declared("logged", "gone"), declared("stuck", "gone")], &settings(10));
    sweeper.run(async { _ = db.wait_until_any_blocked().await }).await.unwrap();

    let log = fs::read_to_string(&log).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("logged: 3 done")).collect();
    assert!(lines.len() == 1 && lines[0].contains("cancelled"), "{log}");
    db.wait_until(
        "SELECT count(*) = 0 FROM pg_locks JOIN pg_database d ON d.oid = database
         WHERE locktype = 'advisory' AND datname = current_database()",
    )
    .await;
    blocker.run("COMMIT").await;
    assert_eq!(db.pool().get().await.unwrap().value::<String>("SHOW row_security").await, "on");
    assert_eq!(rows(&db, "stuck").await, 3);
}

#[tokio::test]
async fn the_backlog_gauge_shows_zero_and_is_nan_when_the_count_fails() {
    let db = database(&(table("three", 3) + &table("none", 0))).await;
    let recorder = DebuggingRecorder::new();
    let _local = metrics::set_default_local_recorder(&recorder);
    let sweeper = sweeper(&db, ["three", "none", "missing"].map(|name| declared(name, "gone")), &settings(10));
    sweeper.backlogs().await.unwrap();
    let mut gauges = Vec::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        if let ("pgretire_sweep_backlog", DebugValue::Gauge(value)) = (key.key().name(), value) {
            gauges.push(format!("{} {value}", key.key().labels().next().unwrap().value()));
        }
    }
    gauges.sort();
    assert_eq!(gauges, ["missing NaN", "none 0", "three 3"]);
}

#[tokio::test]
async fn the_server_takes_the_locks_of_a_sweeper_that_freezes_in_a_turn() {
    let db = database(&table("things", 3)).await;
    let settings = changed(settings(10), |it| it.statement_timeout = Duration::from_secs(2));
    let sweeper = sweeper(&db, [declared("things", "gone")], &settings);
    let blocker = db.begin("LOCK things").await;
    // A future that is kept and not polled sends nothing more, like a stopped process.
    let mut pass = std::pin::pin!(sweeper.pass());
    tokio::select! {
        _ = &mut pass => panic!("the pass ended"),
        _ = db.wait_until_any_blocked() => blocker.run("COMMIT").await,
    }
    within_deadline("the locks go", db.run("BEGIN; LOCK things; COMMIT")).await;
}
