//! Several engines, and several servers.

use futures_util::future::join_all;
use pgretire::Outcome;
use pgretire_tests::{DEADLINE, Options, Sql, TestDb, blocking, eventually, pool};

use crate::site::{self, assert_retired, settle};

#[tokio::test]
async fn eight_engines_share_one_backlog_and_do_each_thing_once() {
    let db = TestDb::new().await;
    site::set_up(&db, 40).await;
    let engines: Vec<_> = (0..8).map(|_| site::engine(pool(&db.url(), 4), site::family().premake(5))).collect();
    let outcomes = join_all(engines.iter().map(settle)).await.concat();
    let count = |wanted: Outcome| outcomes.iter().filter(|outcome| **outcome == wanted).count();
    assert_eq!([Outcome::Created, Outcome::Fenced, Outcome::Retired].map(count), [5, 40, 40]);
    assert!(count(Outcome::Elsewhere) > 0, "the engines never met");
    assert!(!outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_))), "{outcomes:?}");
    assert_retired(&db, 1..=40).await;
}

#[tokio::test]
async fn a_promoted_standby_finishes_a_retirement_from_any_step() {
    let primary = TestDb::dedicated(Options::default()).await;
    for (steps, pending) in [(1, false), (1, true), (2, false), (3, false), (4, false)] {
        let db = TestDb::on(primary.server()).await;
        site::set_up(&db, 2).await;
        let standby = db.standby().await;
        let (first, second) = (site::engine(db.pool(), site::family()), site::engine(standby.pool(), site::family()));
        for _ in 0..steps {
            first.step().await.unwrap();
        }
        if pending {
            let _reader = db.begin("TABLE events").await;
            first.tick().await.unwrap();
            assert!(db.value::<bool>("SELECT bool_or(inhdetachpending) FROM pg_inherits").await);
        }
        db.run("INSERT INTO files VALUES (1)").await;
        standby.wait_until("SELECT EXISTS (SELECT FROM files)").await;
        let state = "SELECT state FROM pgretire.buckets WHERE table_name = 'week1'";
        assert_eq!(standby.value::<String>(state).await, if steps < 4 { "retiring" } else { "retired" });

        let tick = second.tick().await.unwrap();
        assert!(tick.standby && tick.events.is_empty(), "{tick:?}");
        let server = standby.server().clone();
        blocking(move || server.promote()).await;
        settle(&second).await;
        assert_retired(&standby, 1..=2).await;
    }
}

#[tokio::test]
async fn a_running_engine_rides_out_a_crash_in_the_middle_of_a_retirement() {
    let db = TestDb::dedicated(Options::default()).await;
    site::set_up(&db, 3).await;
    let engine = site::engine(db.pool(), site::family());
    let blocker = db.begin("LOCK completions").await;
    let pid = blocker.pid().await;
    let crash_and_watch = async {
        db.wait_until_blocked_by(pid).await;
        let server = db.server().clone();
        blocking(move || server.crash().and_then(|()| server.resume())).await;
        db.wait_until("SELECT count(*) >= 3 FROM completions").await;
    };
    engine.run(crash_and_watch).await.unwrap();
    assert_retired(&db, 1..=3).await;
}

#[tokio::test]
async fn a_running_engine_idles_on_a_standby_and_works_once_that_is_promoted() {
    let db = TestDb::dedicated(Options::default()).await;
    site::set_up(&db, 3).await;
    site::engine(db.pool(), site::family()).step().await.unwrap();
    let standby = db.standby().await;
    let engine = site::engine(standby.pool(), site::family());
    let promote_and_watch = async {
        eventually("the engine has seen the standby", async || engine.is_healthy()).await;
        let server = standby.server().clone();
        blocking(move || server.promote()).await;
        standby.wait_until("SELECT count(*) >= 3 FROM completions").await;
    };
    engine.run(promote_and_watch).await.unwrap();
    assert_retired(&standby, 1..=3).await;
}

#[tokio::test]
async fn what_arrives_while_a_backlog_is_being_cleared_keeps_its_week() {
    let db = TestDb::new().await;
    site::set_up(&db, 7).await;
    // By the time week 2 is completed, the engine has looked at the later ones.
    db.run(
        "CREATE FUNCTION intrude() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             UPDATE week3 SET done = false;
             INSERT INTO pgretire.holds (lower_bound, upper_bound, note, placed_at)
             SELECT lower_bound, upper_bound, 'audit', now() FROM pgretire.buckets WHERE table_name = 'week4';
             PERFORM pgretire.keep_until('events', at, 'infinity') FROM week5;
             RETURN NULL;
         END $$;
         CREATE TRIGGER intrude AFTER INSERT ON completions FOR EACH ROW WHEN (NEW.week = 'week2') EXECUTE FUNCTION intrude()",
    )
    .await;
    assert!(site::engine(db.pool(), site::family()).run_once(DEADLINE, |_| {}).await.unwrap().is_complete());
    assert_retired(&db, [1, 2, 6, 7]).await;
}
