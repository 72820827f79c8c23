//! What one tick does, and what it leaves alone.

use std::time::Duration;

use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use pgretire::{Engine, FamilySpec, Held, Interval, Outcome, Period, Unfinished};
use pgretire_tests::{Sql, changed, eventually, pool, within_deadline};

use crate::fixture::{Fixture, drain, keeping, outcomes, retired, spec, week};

#[tokio::test]
async fn a_bucket_goes_at_its_due_date_and_not_a_microsecond_sooner() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    f.go_to(week(3) - Duration::from_micros(1));
    assert_eq!(engine.tick().await.unwrap().events, []);
    f.go_to(week(3));
    let tick = engine.tick().await.unwrap();
    assert_eq!(outcomes(&tick), [Outcome::Fenced, Outcome::Confirmed, Outcome::Detached, Outcome::Retired]);
    assert_eq!(tick.again, Duration::ZERO);
    assert!(!f.exists("w0").await);
    assert_eq!([f.state(0).await, f.state(1).await, f.state(50).await], ["retired", "active", "missing"]);
}

#[tokio::test]
async fn ticks_claim_one_bucket_each_and_take_families_in_turn() {
    let f = Fixture::new().await;
    f.table("logs", "l").await;
    let logs = FamilySpec::new("logs", "logs", Interval::Week, Period::days(14).unwrap()).retire(true);
    let engine = Engine::new(f.db.pool(), vec![spec(), logs], f.settings()).unwrap();
    f.go_to(week(4));
    let first = engine.tick().await.unwrap();
    assert_eq!(retired(&first), ["w0"]);
    assert!(f.exists("logs_p20260302").await, "every family is created ahead in the first tick");
    for expected in [&["l0"][..], &["w1"], &["l1"], &[]] {
        assert_eq!(retired(&engine.tick().await.unwrap()), expected);
    }
}

#[tokio::test]
async fn a_family_whose_flag_is_off_is_created_ahead_and_loses_nothing() {
    let f = Fixture::new().await;
    f.go_to(week(7));
    let tick = f.engine(spec().retire(false)).tick().await.unwrap();
    assert_eq!(outcomes(&tick), vec![Outcome::Held(Held::Flag); 5]);
    assert_eq!(f.visible().await.len(), 8);
    assert_eq!([f.state(9).await, f.state(10).await], ["active", "missing"]);
}

#[tokio::test]
async fn an_engine_whose_flag_is_off_reports_a_fence_and_does_not_move_it() {
    let f = Fixture::new().await;
    f.go_to(week(3));
    assert_eq!(outcomes(&f.engine(spec()).step().await.unwrap()), [Outcome::Fenced]);
    assert_eq!(outcomes(&f.engine(spec().retire(false)).tick().await.unwrap()), [Outcome::Held(Held::StandingFence)]);
    assert_eq!(f.state(0).await, "retiring");
    assert_eq!(f.visible().await.len(), 8);
}

#[tokio::test]
async fn a_lowered_retention_keeps_what_the_longer_one_promised() {
    let f = Fixture::new().await;
    f.engine(keeping(28)).tick().await.unwrap();
    let engine = f.engine(spec());
    f.go_to(week(3));
    assert_eq!(outcomes(&engine.tick().await.unwrap()), [Outcome::Held(Held::KeepUntil(week(5).into()))]);
    f.go_to(week(5));
    assert_eq!(drain(&engine).await, 1);
}

#[tokio::test]
async fn a_raised_retention_does_not_bring_retired_weeks_back_empty() {
    let f = Fixture::new().await;
    f.go_to(week(12));
    assert_eq!(drain(&f.engine(spec())).await, 8);
    drain(&f.engine(keeping(365))).await;
    assert_eq!([f.state(7).await, f.state(9).await, f.state(10).await], ["retired", "missing", "active"]);
}

#[tokio::test]
async fn an_idle_tick_locks_no_user_table() {
    let f = Fixture::new().await;
    let guarded = || spec().guard(Unfinished::new("state <> 'done'"));
    f.engine(guarded()).tick().await.unwrap();
    let _locker = f.db.begin("LOCK TABLE events IN ACCESS EXCLUSIVE MODE").await;
    let engine = f.engine(guarded());
    assert_eq!(within_deadline("an idle tick", engine.tick()).await.unwrap().events, []);
}

#[tokio::test]
async fn a_partition_made_by_someone_else_is_noticed_by_an_idle_engine() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    engine.tick().await.unwrap();
    f.db.run("CREATE TABLE old PARTITION OF events FOR VALUES FROM ('2025-01-01') TO ('2025-02-01')").await;
    assert_eq!(retired(&engine.tick().await.unwrap()), ["old"]);
}

#[tokio::test]
async fn a_pool_of_one_is_enough_and_keeps_none_of_the_engines_settings() {
    let f = Fixture::new().await;
    let pool = pool(&f.db.url(), 1);
    let engine = Engine::new(pool.clone(), vec![spec()], f.settings()).unwrap();
    f.go_to(week(4));
    assert_eq!(drain(&engine).await, 2);
    let connection = pool.get().await.unwrap();
    let changed: Vec<String> = (**connection).column("SELECT name FROM pg_settings WHERE source = 'session'").await;
    assert_eq!(changed, Vec::<String>::new());
}

#[tokio::test]
async fn a_waiting_family_holds_up_no_other_in_run() {
    let f = Fixture::new().await;
    f.table("logs", "l").await;
    let logs = FamilySpec::new("logs", "logs", Interval::Week, Period::days(14).unwrap()).retire(true);
    let settings = changed(f.settings(), |it| it.poll_interval = Duration::from_millis(10));
    let engine = Engine::new(f.db.pool(), vec![spec(), logs], settings).unwrap();
    let reader = f.db.begin("SELECT FROM events").await;
    let watch = async {
        f.go_to(week(4));
        eventually("the free family is done", async || !f.exists("l1").await).await;
        assert_eq!(f.state(0).await, "active", "no fence is raised behind a long transaction");
        assert!(engine.is_healthy());
        reader.run("COMMIT").await;
        eventually("the other follows", async || !f.exists("w1").await).await;
    };
    engine.run(watch).await.unwrap();
}

#[tokio::test]
async fn ticks_are_counted_and_measured() {
    let f = Fixture::new().await;
    f.db.run("UPDATE events SET state = 'running' WHERE id = 0").await;
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    f.go_to(week(6));
    drain(&f.engine(spec().guard(Unfinished::new("state <> 'done'")))).await;

    let snapshot = recorder.snapshotter().snapshot().into_vec();
    let value =
        |name: &str| &snapshot.iter().find(|(key, ..)| key.key().name() == name).unwrap_or_else(|| panic!("{name}")).3;
    let three_weeks = DebugValue::Gauge((21.0 * 86_400.0).into());
    assert_eq!(*value("pgretire_buckets_retired_total"), DebugValue::Counter(3));
    assert_eq!(*value("pgretire_buckets_created_total"), DebugValue::Counter(1));
    assert_eq!(*value("pgretire_overdue_seconds"), three_weeks);
    assert_eq!(*value("pgretire_coverage_seconds"), three_weeks);
    assert!(matches!(value("pgretire_step_seconds"), DebugValue::Histogram(samples) if !samples.is_empty()));
}
