//! What stops a retirement, before the fence and after it.

use pgretire::{Error, Grace, Held, Outcome, SqlGuard, Step, Unfinished};
use pgretire_tests::Sql;

use crate::fixture::{Fixture, bounds, drain, guard_words, outcomes, retired, spec, week};

fn unfinished() -> Unfinished {
    Unfinished::new("state <> 'done'")
}

#[tokio::test]
async fn a_held_bucket_does_not_block_later_ones_and_goes_when_its_work_is_done() {
    let f = Fixture::new().await;
    f.db.run("UPDATE events SET state = CASE id WHEN 0 THEN 'running' END WHERE id < 2").await;
    let engine = f.engine(spec().guard(unfinished()));
    f.go_to(week(5));
    assert_eq!(retired(&engine.tick().await.unwrap()), ["w2"], "NULL holds a bucket too");
    f.db.run("UPDATE events SET state = 'done'").await;
    assert_eq!(drain(&engine).await, 2);
}

#[tokio::test]
async fn a_row_that_slips_in_before_the_seal_brings_the_bucket_back() {
    for variant in ["plain", "grace", "default partition"] {
        let f = Fixture::new().await;
        f.db.run("CREATE TABLE jobs ()").await;
        let mut spec = spec().guard(unfinished()).guard(SqlGuard::new("SELECT EXISTS (TABLE jobs)"));
        match variant {
            "grace" => spec = spec.grace("7 days".parse().unwrap()),
            "default partition" => f.db.run("CREATE TABLE rest PARTITION OF events DEFAULT").await,
            _ => {}
        }
        let engine = f.engine(spec);
        f.go_to(week(3));
        // The second guard waits, so the row arrives after `unfinished` has let the bucket go.
        let writer = f.db.begin("LOCK jobs").await;
        let commit = async {
            f.db.wait_until_blocked_by(writer.pid().await).await;
            writer.run("INSERT INTO events VALUES (100, '2026-01-06', 'running'); COMMIT").await;
        };
        let tick = tokio::join!(engine.tick(), commit).0.unwrap();
        assert!(
            matches!(outcomes(&tick)[..], [Outcome::Fenced, Outcome::Restored, Outcome::Held(Held::Guard(_))]),
            "{variant}: {tick:?}"
        );
        assert_eq!(f.visible().await, [0, 1, 2, 3, 4, 5, 6, 7, 100], "{variant}");
        assert_eq!(f.state(0).await, "active");
    }
}

#[tokio::test]
async fn a_guard_gives_its_own_words_and_doubt_keeps_the_bucket() {
    let f = Fixture::new().await;
    f.db.run("CREATE TABLE jobs (secret text); INSERT INTO jobs VALUES ('hunter2');").await;
    f.db.run("CREATE FUNCTION wipe() RETURNS boolean LANGUAGE sql AS 'DELETE FROM jobs; SELECT false'").await;
    f.go_to(week(3));
    for (guard, words) in [
        ("SELECT true, 'export ' || $1::date || ' is running';", "export 2026-01-05 is running"),
        ("VALUES (false), (true)", "is true"),
        ("VALUES (false), (NULL)", "NULL"),
        ("SELECT false WHERE false", "no row"),
        ("SELECT wipe()", "read-only"),
        ("SELECT secret::int > 0 FROM jobs", "invalid input syntax"),
    ] {
        let engine = f.engine(spec().guard(SqlGuard::new(guard)));
        assert_eq!(engine.validate().await.unwrap(), []);
        engine.shorten("events", true).await.unwrap();
        let found = guard_words(&engine.tick().await.unwrap());
        assert!(found.contains(words) && !found.contains("hunter2"), "{guard}: {found}");
    }
    let engine = f.engine(spec().guard(SqlGuard::new("SELECT false -- nothing")));
    engine.shorten("events", true).await.unwrap();
    assert_eq!(drain(&engine).await, 1);
}

#[tokio::test]
async fn a_policy_cannot_blind_a_guard() {
    let f = Fixture::new().await;
    f.db.run("CREATE TABLE jobs (); INSERT INTO jobs DEFAULT VALUES").await;
    f.db.run("ALTER TABLE jobs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    f.go_to(week(3));
    let tick = f.engine(spec().guard(SqlGuard::new("SELECT EXISTS (SELECT 1 FROM jobs)"))).tick().await.unwrap();
    assert!(guard_words(&tick).contains("row-level security"));
}

#[tokio::test]
async fn guards_that_could_never_work_are_refused() {
    let f = Fixture::new().await;
    f.db.run("CREATE VIEW all_events AS SELECT * FROM events; CREATE TABLE jobs ()").await;
    let guards = [
        "SELECT 1",
        "SELECT nope",
        "SELECT false; SELECT false",
        "DELETE FROM jobs RETURNING false",
        "SELECT count(*) > 0 FROM all_events",
    ];
    let conditions = ["nope", "id", "false) OR (false", "false; DROP TABLE jobs", "id IN (SELECT id FROM events)"];
    // Reading the parent is unsound only with a grace.
    let spec = || spec().grace(Grace::Forever);
    let guards = guards.map(|sql| (sql, "guard", spec().guard(SqlGuard::new(sql))));
    for (sql, key, spec) in
        guards.into_iter().chain(conditions.map(|sql| (sql, "unfinished", spec().guard(Unfinished::new(sql)))))
    {
        let wrong = f.engine(spec).validate().await.unwrap();
        assert_eq!(wrong.iter().map(|error| error.key).collect::<Vec<_>>(), [key], "{sql}");
    }
    assert_eq!(f.engine(spec().guard(Unfinished::new("events.state <> 'done' -- open"))).validate().await.unwrap(), []);
}

#[tokio::test]
async fn a_long_transaction_is_named_and_no_fence_is_raised_behind_it() {
    let f = Fixture::new().await;
    let engine = f.impatient_engine(spec());
    let reader = f.db.begin("SELECT FROM events").await;
    f.go_to(week(4));
    for _ in 0..2 {
        let tick = engine.tick().await.unwrap();
        let [Outcome::Waiting(wait)] = &outcomes(&tick)[..] else { panic!("{tick:?}") };
        assert_eq!((wait.step, &wait.pids[..]), (Step::Claim, &[reader.pid().await][..]));
    }
    assert_eq!(f.state(0).await, "active");
    reader.run("COMMIT").await;
    assert_eq!(drain(&engine).await, 2);
}

#[tokio::test]
async fn a_grace_keeps_the_detached_table_and_is_not_cut_short_by_another_engine() {
    let f = Fixture::new().await;
    f.go_to(week(3));
    let tick = f.engine(spec().grace("6 days".parse().unwrap())).tick().await.unwrap();
    let end = week(3) + time::Duration::days(6);
    assert_eq!(
        outcomes(&tick),
        [
            Outcome::Fenced,
            Outcome::Confirmed,
            Outcome::Detached,
            Outcome::GraceBegan,
            Outcome::Held(Held::Grace(end.into()))
        ]
    );
    let graceless = f.engine(spec());
    assert_eq!(drain(&graceless).await, 0);
    assert_eq!(f.db.value::<i32>("SELECT id FROM w0").await, 0);
    f.go_to(end);
    assert_eq!(drain(&graceless).await, 0);
    let tick = f.engine(spec().grace("6 days".parse().unwrap())).tick().await.unwrap();
    assert_eq!(outcomes(&tick), [Outcome::Sealed, Outcome::Confirmed, Outcome::Retired]);
}

#[tokio::test]
async fn a_table_that_takes_a_detached_tables_name_is_never_dropped() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    f.go_to(week(3));
    for outcome in [Outcome::Fenced, Outcome::Confirmed, Outcome::Detached] {
        assert_eq!(outcomes(&engine.step().await.unwrap()), [outcome]);
    }
    f.db.run("ALTER TABLE w0 RENAME TO evidence; CREATE TABLE w0 ()").await;
    let tick = engine.tick().await.unwrap();
    assert!(matches!(outcomes(&tick)[..], [Outcome::Closed(pgretire::Fate::TakenAway)]), "{tick:?}");
    assert!(f.exists("w0").await && f.exists("evidence").await);
}

#[tokio::test]
async fn a_renamed_family_cannot_shed_its_promises() {
    let f = Fixture::new().await;
    f.engine(spec().grace(Grace::Forever)).tick().await.unwrap();
    let renamed = pgretire::FamilySpec::new("other", "events", pgretire::Interval::Week, "1 day".parse().unwrap());
    let engine = f.engine(renamed.retire(true));
    assert_eq!(engine.validate().await.unwrap()[0].key, "table");
    assert!(matches!(outcomes(&engine.tick().await.unwrap())[..], [Outcome::Failed(_)]));
    assert!(matches!(engine.hold(Some("other"), pgretire::Bounds::ALL, "audit").await, Err(Error::Config(_))));
    assert_eq!(f.visible().await.len(), 8);
}

#[tokio::test]
async fn a_bucket_detached_under_one_time_zone_is_restored_under_another() {
    let f = Fixture::new().await;
    f.go_to(week(3));
    drain(&f.engine(spec().grace(Grace::Forever))).await;
    let engine = f.engine(spec().time_zone("Asia/Tokyo"));
    engine.restore("events", bounds(0), "needed", std::time::Duration::from_secs(5)).await.unwrap();
    assert_eq!(f.visible().await.len(), 8);
}

#[tokio::test]
async fn an_engine_carries_on_after_another_ran_with_a_different_time_zone() {
    let f = Fixture::new().await;
    let engine = f.engine(spec().retire(true).guard(unfinished()));
    f.db.run("UPDATE events SET state = 'running'").await;
    f.go_to(week(3));
    engine.tick().await.unwrap();
    f.engine(spec().retire(false).time_zone("Asia/Tokyo")).tick().await.unwrap();
    f.db.run("UPDATE events SET state = 'done'").await;
    assert_eq!(drain(&engine).await, 1);
}

#[tokio::test]
async fn a_bucket_that_contains_another_family_is_held() {
    let f = Fixture::new().await;
    f.db.run(
        "CREATE TABLE old PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2026-01-01') PARTITION BY RANGE (at)",
    )
    .await;
    let inner = pgretire::FamilySpec::new("old", "old", pgretire::Interval::Year, "10 years".parse().unwrap());
    f.engine(inner).hold(Some("old"), pgretire::Bounds::ALL, "audit").await.unwrap();
    let tick = f.engine(spec()).tick().await.unwrap();
    assert!(
        matches!(&outcomes(&tick)[..], [Outcome::Held(Held::Obstacle(problem))] if problem.found.contains("family old"))
    );
}

#[tokio::test]
async fn a_bucket_that_run_once_left_held_is_tried_again_by_later_ticks() {
    let f = Fixture::new().await;
    f.db.run("UPDATE events SET state = 'running'").await;
    let engine = f.engine(spec().guard(unfinished()));
    f.go_to(week(3));
    assert_eq!(drain(&engine).await, 0);
    f.db.run("UPDATE events SET state = 'done'").await;
    assert_eq!(retired(&engine.tick().await.unwrap()), ["w0"]);
}

#[tokio::test]
async fn an_engine_that_may_not_cancel_steps_aside_by_closing_its_connection() {
    let f = Fixture::new().await;
    f.db.superuser().await.run("REVOKE EXECUTE ON FUNCTION pg_cancel_backend FROM PUBLIC").await;
    f.db.run("CREATE TABLE files (id int PRIMARY KEY); INSERT INTO files SELECT id FROM events").await;
    f.db.run("ALTER TABLE events ADD FOREIGN KEY (id) REFERENCES files").await;
    let engine = f.engine(spec());
    f.go_to(week(3));
    for _ in 0..3 {
        engine.step().await.unwrap();
    }
    let reader = f.db.begin("SELECT FROM files").await;
    let queue_behind = async {
        f.db.wait_until_blocked_by(reader.pid().await).await;
        f.db.run("SET lock_timeout = '30s'; SELECT FROM files").await;
    };
    let error = tokio::join!(engine.tick(), queue_behind).0.unwrap_err();
    assert!(error.to_string().contains("pg_cancel_backend"), "{error}");
    assert_eq!(f.state(0).await, "retiring");
}
