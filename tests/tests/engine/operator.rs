//! The operator's calls.

use std::time::Duration;

use pgretire::{Bounds, Engine, FindingKind, Grace, Held, Outcome, Prospect, Tolerance};
use pgretire_tests::{DEADLINE, Sql, changed};

use crate::fixture::{Fixture, bounds, drain, keeping, outcomes, spec, week};

#[tokio::test]
async fn a_hold_placed_after_any_step_keeps_the_bucket_or_says_that_it_had_gone() {
    for steps in 0..=4 {
        let f = Fixture::new().await;
        let engine = f.engine(spec());
        f.go_to(week(3));
        for _ in 0..steps {
            engine.step().await.unwrap();
        }
        let placed = engine.hold(Some("events"), bounds(0), "audit").await.unwrap();
        let gone = usize::from(steps == 4);
        assert_eq!((placed.kept.len(), placed.gone.len()), (1 - gone, gone), "after {steps} steps");
        assert_eq!(drain(&engine).await, 0);
        assert_eq!(f.visible().await.len(), 8 - gone);
        engine.release(placed.hold.id).await.unwrap();
        assert_eq!(drain(&engine).await, 1 - gone);
    }
}

#[tokio::test]
async fn a_hold_overtakes_a_drop_that_is_waiting_for_its_lock() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    f.go_to(week(3));
    engine.step().await.unwrap();
    engine.step().await.unwrap();
    let reader = f.db.begin("SELECT FROM w0").await;
    let hold = async {
        f.db.wait_until_blocked_by(reader.pid().await).await;
        f.engine(spec()).hold(None, Bounds::ALL, "freeze").await.unwrap()
    };
    let (tick, placed) = tokio::join!(engine.tick(), hold);
    assert!(matches!(outcomes(&tick.unwrap())[..], [Outcome::Waiting(_)]));
    assert_eq!(placed.gone, []);
    reader.run("COMMIT").await;
    assert_eq!(drain(&engine).await, 0);
    assert_eq!(f.visible().await.len(), 8);
}

#[tokio::test]
async fn restore_puts_a_bucket_back_under_a_hold_whatever_the_flag() {
    let f = Fixture::new().await;
    let engine = f.engine(spec().grace(Grace::Forever));
    f.go_to(week(4));
    drain(&engine).await;
    assert_eq!(f.visible().await, [2, 3, 4, 5, 6, 7]);
    f.engine(spec().retire(false)).restore("events", bounds(1), "needed", DEADLINE).await.unwrap();
    assert_eq!(outcomes(&engine.tick().await.unwrap()), [Outcome::Held(Held::Hold("needed".to_owned()))]);
    assert_eq!(f.visible().await, [1, 2, 3, 4, 5, 6, 7]);
}

#[tokio::test]
async fn shorten_lists_first_and_then_lowers_promises_and_graces() {
    let f = Fixture::new().await;
    f.go_to(week(5));
    drain(&f.engine(keeping(28).grace(Grace::Forever))).await;
    let engine = f.engine(spec());
    let listed = engine.shorten("events", false).await.unwrap();
    let due: Vec<_> = listed.iter().filter(|it| it.due_now).map(|it| it.bucket.table.name.as_str()).collect();
    assert_eq!(due, ["w0", "w1", "w2"]);
    assert_eq!(drain(&engine).await, 0);
    assert_eq!(engine.shorten("events", true).await.unwrap(), listed);
    assert_eq!(drain(&engine).await, 3);
}

#[tokio::test]
async fn plan_foresees_a_run_without_the_schema_and_writes_nothing() {
    let f = Fixture::new().await;
    f.db.run("DROP SCHEMA pgretire CASCADE; CREATE VIEW report AS SELECT * FROM w1").await;
    f.go_to(week(6));
    let plan = f.engine(spec()).plan().await.unwrap();
    let family = &plan.families[0];
    let prospects: Vec<_> = family.buckets.iter().map(|bucket| &bucket.prospect).collect();
    assert!(
        matches!(
            prospects[..5],
            [Prospect::Goes, Prospect::Held(Held::Obstacle(_)), Prospect::Goes, Prospect::Goes, Prospect::Young]
        ),
        "{family:?}"
    );
    assert!(family.buckets.iter().all(|bucket| bucket.bytes > Some(0)));
    assert_eq!(family.to_create, [bounds(8)]);
    assert!(f.db.value::<bool>("SELECT to_regnamespace('pgretire') IS NULL").await);
}

#[tokio::test]
async fn status_names_the_session_in_the_way_for_every_bucket_behind_it() {
    let f = Fixture::new().await;
    let reader = f.db.begin("SELECT FROM events").await;
    f.go_to(week(4));
    f.impatient_engine(spec()).tick().await.unwrap();
    let pid = format!("pid {}", reader.pid().await);
    for bucket in &f.engine(spec()).status().await.unwrap().families[0].buckets[..2] {
        assert!(matches!(&bucket.prospect, Prospect::Delayed { cause, .. } if cause.contains(&pid)), "{bucket:?}");
    }
}

#[tokio::test]
async fn check_finds_each_kind_of_fault_and_none_after_a_run() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    let kinds = async || {
        let mut kinds: Vec<_> =
            engine.check(Tolerance::default()).await.unwrap().iter().map(|finding| finding.kind).collect();
        kinds.dedup();
        kinds
    };
    assert_eq!(kinds().await, [FindingKind::Silence]);
    drain(&engine).await;
    assert_eq!(kinds().await, []);
    f.go_to(week(7));
    f.db.run("ALTER TABLE events DETACH PARTITION w6").await;
    assert_eq!(
        kinds().await,
        [FindingKind::Overdue, FindingKind::Coverage, FindingKind::Disagreement, FindingKind::Silence]
    );
    f.db.run("ALTER TABLE events ATTACH PARTITION w6 FOR VALUES FROM ('2026-02-16 0:00+0') TO ('2026-02-23 0:00+0')")
        .await;
    drain(&engine).await;
    assert_eq!(kinds().await, []);
}

#[tokio::test]
async fn shorten_leaves_a_grace_that_began_while_it_waited() {
    let f = Fixture::new().await;
    f.engine(keeping(28)).tick().await.unwrap();
    let settings = changed(f.settings(), |it| it.max_stall = Duration::from_secs(10));
    let engine = Engine::new(f.db.pool(), vec![spec().grace(Grace::Forever)], settings).unwrap();
    let claim = f.db.begin("UPDATE pgretire.bucket_notes SET grace_until = 'infinity'").await;
    let commit = async {
        f.db.wait_until_blocked_by(claim.pid().await).await;
        claim.run("COMMIT").await;
    };
    tokio::join!(engine.shorten("events", true), commit).0.unwrap();
    assert_eq!(f.db.value::<i64>("SELECT count(*) FROM pgretire.bucket_notes WHERE grace_until IS NULL").await, 0);
}

#[tokio::test]
async fn check_finds_a_fenced_bucket_that_is_called_back_and_does_not_come() {
    for (retire, cause) in [(true, "no longer has the column"), (false, "switched off")] {
        let f = Fixture::new().await;
        f.go_to(week(3));
        drain(&f.engine(spec().grace(Grace::Forever))).await;
        f.db.run("ALTER TABLE events RENAME state TO status").await;
        let engine = f.engine(keeping(28).retire(retire));
        engine.tick().await.unwrap();
        let findings = engine.check(changed(Tolerance::default(), |it| it.overdue = Duration::ZERO)).await.unwrap();
        assert!(findings.iter().any(|it| it.message.contains("w0") && it.message.contains(cause)), "{findings:?}");
    }
}
