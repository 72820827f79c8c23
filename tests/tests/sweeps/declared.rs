//! Walking a table and deleting what meets a condition.

use std::sync::Arc;
use std::time::Duration;

use pgretire::{DeclaredSweep, FindingKind, Sweeper, Tolerance};
use pgretire_tests::{Sql, TestDb, changed};

use crate::support::*;

#[tokio::test]
async fn only_rows_for_which_the_condition_is_true_go() {
    let db = database(&(table("t", 25) + "UPDATE t SET gone = nullif(id, 7) <> 9")).await;
    let sweeper = sweeper(&db, [declared("t", "t.gone -- a comment")], &settings(10));
    let first = run_once(&sweeper).await;
    assert!(first.succeeded(), "{first:?}");
    assert_eq!((first.sweeps[0].done, ids(&db, "t").await), (23, vec![7, 9]));
    assert_eq!(run_once(&sweeper).await.sweeps[0].done, 0);
}

#[tokio::test]
async fn a_sweep_that_is_not_enabled_only_counts() {
    let db = database(&table("t", 5)).await;
    let sweeper = sweeper(&db, [DeclaredSweep::new("t", "t", "id > 2", &[])], &settings(10));
    assert!(run_once(&sweeper).await.sweeps.is_empty());
    assert_eq!((counted(&sweeper).await.due, rows(&db, "t").await), (3, 5));
    assert_eq!(sweeper.check(Tolerance::default()).await.unwrap(), []);
}

#[tokio::test]
async fn counting_works_before_migrate_and_writes_nothing() {
    let db = TestDb::new().await;
    db.run(&table("t", 5)).await;
    let sweeps = vec![Arc::new(declared("t", "gone")) as _, Arc::new(Recorder::default().queue()) as _];
    let sweeper = Sweeper::new(db.pool(), sweeps, settings(10)).unwrap();
    assert_eq!(sweeper.validate().await.unwrap(), []);
    let backlogs = sweeper.backlogs().await.unwrap();
    assert_eq!(backlogs[0].counted.as_ref().unwrap().due, 5);
    assert_eq!((&backlogs[1].counted, &backlogs[1].trouble), (&None, &None));
    assert!(sweeper.pass().await.unwrap_err().to_string().contains("pgretire migrate"));
    assert!(db.value::<bool>("SELECT to_regnamespace('pgretire') IS NULL").await);
    assert_eq!(rows(&db, "t").await, 5);
}

#[tokio::test]
async fn three_rows_go_in_the_first_pass_beside_600_000_of_another_kind() {
    let db = database(&(table("many", 600_000) + &table("few", 3))).await;
    let sweeper = sweeper(&db, [declared("many", "gone"), declared("few", "gone")], &settings(5_000));
    let (mut many, mut many_before_few) = (0, None);
    let observe = |tally: &pgretire::SweepTally| match tally.name.as_str() {
        "many" => many = tally.done,
        _ if tally.done == 3 => drop(many_before_few.get_or_insert(many)),
        _ => {}
    };
    assert!(sweeper.run_once(Duration::ZERO, observe).await.unwrap().succeeded());
    assert_eq!((many_before_few, many), (Some(5_000), 600_000));
}

#[tokio::test]
async fn no_kind_starves_when_the_budget_cuts_every_pass_short() {
    let names = ["a", "b", "c"];
    let db = database(&names.map(|name| table(name, 1_000)).concat()).await;
    let sweeper = sweeper(&db, names.map(|name| declared(name, "gone")), &one_turn(10));
    for _ in 0..9 {
        let pass = pass(&sweeper).await;
        assert_eq!((pass.sweeps.iter().map(|tally| tally.turns).sum::<u64>(), pass.again_in), (1, Duration::ZERO));
    }
    for name in names {
        assert_eq!(rows(&db, name).await, 970, "{name}");
    }
}

#[tokio::test]
async fn a_restart_resumes_the_walk_and_the_next_walk_meets_what_arrived_behind() {
    let db = database(&table("t", 25)).await;
    let settings = changed(settings(10), |it| it.pause = Duration::from_secs(60));
    pass_until_done(
        &sweeper(&db, [declared("t", "gone")], &changed(settings.clone(), |it| it.budget = Duration::ZERO)),
        10,
    )
    .await;
    db.run("INSERT INTO t VALUES (3)").await;

    let restarted = sweeper(&db, [declared("t", "gone")], &settings);
    assert_eq!((tally(&restarted).await.done, ids(&db, "t").await), (15, vec![3]));
    settings.clock.advance(time::Duration::seconds(59));
    let resting = pass(&restarted).await;
    assert_eq!((resting.sweeps[0].turns, resting.again_in), (0, Duration::from_secs(1)));
    settings.clock.advance(time::Duration::seconds(1));
    assert_eq!(tally(&restarted).await.done, 1);
}

#[tokio::test]
async fn run_once_finishes_a_walk_under_way_and_makes_a_whole_one() {
    let db = database(&table("t", 25)).await;
    let settings = changed(one_turn(10), |it| it.pause = Duration::from_secs(60));
    let sweeper = sweeper(&db, [declared("t", "gone")], &settings);
    pass_until_done(&sweeper, 10).await;
    db.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(run_once(&sweeper).await.sweeps[0].done, 16);
}

#[tokio::test]
async fn a_condition_that_matches_one_row_in_a_million_advances_page_by_page() {
    let db = database(&table("t", 1_000_000)).await;
    let tally = tally(&sweeper(&db, [declared("t", "id % 1000000 = 999999")], &settings(20_000))).await;
    assert_eq!((tally.done, rows(&db, "t").await), (1, 999_999));
    assert!((50..=52).contains(&tally.turns), "{tally:?}");
}

#[tokio::test]
async fn a_row_that_can_never_be_deleted_backs_off_and_blocks_no_other() {
    for key in ["", "DEFERRABLE INITIALLY DEFERRED"] {
        let referenced = format!("CREATE TABLE r (id bigint REFERENCES t {key}); INSERT INTO r VALUES (1), (437)");
        let db = database(&(table("t", 1_000) + &referenced)).await;
        let settings = settings(100);
        let sweeper = sweeper(&db, [declared("t", "gone")], &settings);
        let first = tally(&sweeper).await;
        assert_eq!((first.done, first.failed, ids(&db, "t").await), (998, 2, vec![1, 437]));
        let cause = first.cause.unwrap();
        assert!(cause.contains("r_id_fkey") && !cause.contains("437"), "{cause}");

        db.run("INSERT INTO t VALUES (0), (2), (438)").await;
        let again = run_once(&sweeper).await;
        assert_eq!((again.sweeps[0].done, again.sweeps[0].failed, again.succeeded()), (3, 0, false));
        let findings = sweeper.check(Tolerance::default()).await.unwrap();
        assert!(findings[0].kind == FindingKind::Overdue && findings[0].message.starts_with("2 failing"));

        for (seconds, failed) in [(1, 2), (1, 0), (1, 2)] {
            settings.clock.advance(time::Duration::seconds(seconds));
            assert_eq!(tally(&sweeper).await.failed, failed);
        }
        db.run("DELETE FROM r").await;
        settings.clock.advance(time::Duration::seconds(4));
        assert!(run_once(&sweeper).await.succeeded());
        assert_eq!((rows(&db, "t").await, counted(&sweeper).await.failing), (0, 0));
    }
}

#[tokio::test]
async fn a_row_on_which_the_condition_fails_blocks_no_other_and_is_not_quoted() {
    let db = database(
        "CREATE TABLE t (a int, id bigint, v text, PRIMARY KEY (a, id));
         INSERT INTO t SELECT i % 3, i, CASE i WHEN 20 THEN 'secret' ELSE '1' END FROM generate_series(1, 50) i;
         ANALYZE t",
    )
    .await;
    let tally = tally(&sweeper(&db, [declared("t", "v::int = 1")], &settings(30))).await;
    assert_eq!((tally.failed, ids(&db, "t").await), (1, vec![20]));
    assert!(!tally.cause.unwrap().contains("secret"));
}

#[tokio::test]
async fn a_locked_row_is_left_for_the_next_walk_and_then_judged_afresh() {
    let db = database(&table("t", 20)).await;
    let writer = db.begin("UPDATE t SET gone = false WHERE id = 5; SELECT FROM t WHERE id = 6 FOR KEY SHARE").await;
    let sweeper = sweeper(&db, [declared("t", "gone")], &settings(100));
    let first = tally(&sweeper).await;
    assert_eq!((first.done, first.waiting, first.failed), (18, 2, 0));
    writer.run("COMMIT").await;
    pass(&sweeper).await;
    assert_eq!(ids(&db, "t").await, [5]);
}

#[tokio::test]
async fn a_row_that_is_revived_after_it_was_first_judged_stays() {
    let gate =
        "CREATE FUNCTION gate() RETURNS boolean LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(1); SELECT true'";
    let db = database(&(table("t", 3) + gate)).await;
    let gate = db.begin("SELECT pg_advisory_xact_lock(1)").await;
    let sweeper = sweeper(&db, [declared("t", "gone AND gate()")], &settings(100));
    tokio::join!(pass(&sweeper), async {
        db.wait_until_any_blocked().await;
        gate.run("UPDATE t SET gone = false WHERE id = 2; COMMIT").await;
    });
    assert_eq!(ids(&db, "t").await, [2]);
}

#[tokio::test]
async fn a_locked_table_fails_its_kind_and_no_row_or_other_kind() {
    let db = database(&(table("a", 5) + &table("b", 5))).await;
    let indexer = db.begin("LOCK a IN SHARE MODE").await;
    let settings = changed(settings(10), |it| it.lock_timeout = Duration::from_millis(200));
    let sweeper = sweeper(&db, [declared("a", "gone"), declared("b", "gone")], &settings);
    let first = pass(&sweeper).await;
    assert_eq!((first.sweeps[0].failed, first.sweeps[1].done, first.succeeded()), (0, 5, false));
    assert!(backlog(&sweeper).await.trouble.unwrap().contains("lock timeout"));
    indexer.run("COMMIT").await;
    assert!(pass(&sweeper).await.succeeded());
    assert_eq!((rows(&db, "a").await, backlog(&sweeper).await.trouble), (0, None));
}

#[tokio::test]
async fn a_row_that_outlasts_the_statement_timeout_blocks_no_other() {
    let db = database(&table("t", 2)).await;
    let settings = changed(settings(2), |it| it.statement_timeout = Duration::from_secs(3));
    let slow = declared("t", "CASE id WHEN 1 THEN pg_sleep(600) IS NULL ELSE true END");
    let tally = tally(&sweeper(&db, [slow], &settings)).await;
    assert_eq!((tally.failed, ids(&db, "t").await), (1, vec![1]));
    assert!(tally.cause.unwrap().contains("statement timeout"));
}

#[tokio::test]
async fn anything_but_one_condition_is_refused() {
    let db = database(&table("t", 3)).await;
    for condition in [
        "false) OR (true",
        "true; DELETE FROM t",
        "true ORDER BY 1",
        "id",
        "id = $1",
        "missing_column",
        "EXISTS (WITH d AS (DELETE FROM t RETURNING 1) SELECT FROM d)",
    ] {
        assert!(refusal(&db, declared("t", condition)).await.starts_with("t: where: "), "{condition}");
        assert!(!run_once(&sweeper(&db, [declared("t", condition)], &settings(10))).await.succeeded());
    }
    assert_eq!(rows(&db, "t").await, 3);
}

#[tokio::test]
async fn a_condition_cannot_write_through_a_function() {
    let writes = "CREATE FUNCTION writes() RETURNS boolean LANGUAGE sql AS 'DELETE FROM other; SELECT true'";
    let db = database(&(table("t", 3) + &table("other", 3) + writes)).await;
    let sweeper = sweeper(&db, [declared("t", "writes()")], &settings(10));
    assert!(tally(&sweeper).await.cause.unwrap().contains("read-only"));
    assert!(backlog(&sweeper).await.trouble.unwrap().contains("read-only"));
    assert_eq!((rows(&db, "t").await, rows(&db, "other").await), (3, 3));
}

#[tokio::test]
async fn a_table_that_cannot_be_swept_is_refused_by_name() {
    let db = database(
        &(table("closed", 1)
            + "REVOKE DELETE ON closed FROM current_user;
         CREATE TABLE bare (id int); CREATE VIEW v AS SELECT 1"),
    )
    .await;
    for (table, cause) in [
        ("missing", "there is no table missing"),
        ("a.b.c.d", "a.b.c.d"),
        ("bare", "primary key"),
        ("v", "primary key"),
        ("closed", "privilege"),
        ("pgretire.holds", "not the application's"),
    ] {
        let refusal = refusal(&db, declared(table, "true")).await;
        assert!(refusal.contains(": table: ") && refusal.contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn row_security_stops_a_sweep_loudly_instead_of_blinding_it() {
    let hide = "ALTER TABLE hidden ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY";
    let db = database(&(table("t", 3) + &table("hidden", 3) + hide)).await;
    assert!(refusal(&db, declared("hidden", "gone")).await.contains("row security"));
    let orphans = declared("t", "NOT EXISTS (SELECT FROM hidden h WHERE h.id = t.id)");
    let sweeper = sweeper(&db, [orphans], &settings(10));
    assert!(tally(&sweeper).await.cause.unwrap().contains("row-level security"));
    assert_eq!((backlog(&sweeper).await.counted, rows(&db, "t").await), (None, 3));
}

#[tokio::test]
async fn settings_past_their_limits_are_refused_and_never_clamped() {
    let pool = pgretire_tests::pool("dbname=never_connected", 1);
    let refusal = |sweeps: &[DeclaredSweep], page_size| {
        let sweeps = sweeps.iter().map(|sweep| Arc::new(sweep.clone()) as _).collect();
        Sweeper::new(pool.clone(), sweeps, settings(page_size)).err().unwrap().to_string()
    };
    assert_eq!(refusal(&[], 100_001), "page_size: 100001 is out of range; use 1 to 100000");
    assert!(refusal(&[declared("t", "gone").page_size(0)], 1).starts_with("t: page_size: 0"));
    assert!(refusal(&[declared("t", " ")], 1).starts_with("t: where: "));
    assert!(refusal(&[declared("t", "a"), declared("t", "b")], 1).contains("used twice"));
}

#[tokio::test]
async fn one_row_that_raises_what_looks_like_a_missing_privilege_or_bad_syntax_blocks_no_other() {
    let protect = "CREATE FUNCTION protect() RETURNS trigger LANGUAGE plpgsql
                   AS 'BEGIN RAISE insufficient_privilege USING MESSAGE = OLD.words; END';
                   CREATE TRIGGER protect BEFORE DELETE ON things FOR EACH ROW WHEN (OLD.id = 2) EXECUTE FUNCTION protect()";
    for (set_up, condition) in [(protect, "gone"), ("", "to_tsquery(words) IS NOT NULL")] {
        let words =
            "ALTER TABLE things ADD words text DEFAULT 'one'; UPDATE things SET words = 'secret words' WHERE id = 2";
        let db = database(&format!("{} {words}; {set_up}", table("things", 5))).await;
        let pass = run_once(&sweeper(&db, [declared("things", condition)], &settings(10))).await;
        assert_eq!(ids(&db, "things").await, [2], "{pass:?}");
        assert!(!pass.sweeps[0].cause.as_ref().unwrap().contains("secret"), "{pass:?}");
    }
}

#[tokio::test]
async fn the_guard_before_an_export_reads_the_condition_in_the_sweeps_time_zone() {
    let db = database(&format!(
        "{} ALTER TABLE events ADD erase_at timestamp DEFAULT timezone('UTC', now()) - interval '1 hour'",
        crate::holds::EVENTS
    ))
    .await;
    let backlog = pgretire::SweepBacklog::of(&[declared("events", "erase_at < now()")]).unwrap();
    let family = crate::holds::events().time_zone("America/Los_Angeles").retire(true).guard(backlog);
    let engine = pgretire::Engine::new(db.pool(), vec![family], Default::default()).unwrap();
    engine.run_once(pgretire_tests::DEADLINE, |_| {}).await.unwrap();
    assert_eq!(ids(&db, "events").await, [1, 2]);
}
