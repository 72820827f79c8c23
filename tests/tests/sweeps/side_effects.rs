//! What a sweep's DELETE sets off in a family's tables.

use pgretire::Tolerance;
use pgretire_tests::{Sql, TestDb};

use crate::holds::{EVENTS, first_day, registered};
use crate::support::*;

/// The users 1 to 3, of whom the first two have an event, and a trigger that runs `action` for each.
async fn users_whose_deletion(action: &str, timing: &str) -> TestDb {
    database(&format!(
        "{} {EVENTS}
         CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {action}; RETURN NULL; END$$;
         CREATE CONSTRAINT TRIGGER forget AFTER DELETE ON users {timing} FOR EACH ROW EXECUTE FUNCTION forget();",
        table("users", 3)
    ))
    .await
}

const DELETE_EVENTS: &str = "DELETE FROM events WHERE id = OLD.id";
const UPDATE_EVENTS: &str = "UPDATE events SET id = -id WHERE id = OLD.id";

#[tokio::test]
async fn a_row_whose_trigger_would_change_held_rows_stays_until_the_release() {
    for (action, timing) in [
        (DELETE_EVENTS, ""),
        (DELETE_EVENTS, "INITIALLY DEFERRED"),
        (UPDATE_EVENTS, ""),
        ("IF OLD.id = 1 THEN TRUNCATE day1; END IF", ""),
        ("IF OLD.id = 1 THEN DROP TABLE day1; END IF", ""),
    ] {
        let db = users_whose_deletion(action, timing).await;
        let engine = registered(&db).await;
        let hold = engine.hold(Some("events"), first_day(), "case 1").await.unwrap().hold.id;
        let sweeper = sweeper(&db, [declared("users", "gone")], &settings(10));
        let pass = run_once(&sweeper).await;
        assert!(pass.succeeded(), "{action}: {pass:?}");
        assert_eq!((ids(&db, "users").await, ids(&db, "day1").await), (vec![1], vec![1]), "{action}");
        let count = counted(&sweeper).await;
        assert_eq!((count.due, count.held, count.failing), (0, 1, 0), "{action}");
        assert_eq!(sweeper.check(Tolerance::default()).await.unwrap(), []);

        engine.release(hold).await.unwrap();
        assert!(run_once(&sweeper).await.succeeded());
        assert!(ids(&db, "users").await.is_empty() && !ids(&db, "events").await.contains(&1), "{action}");
    }
}

#[tokio::test]
async fn a_rule_cannot_erase_held_rows_and_is_not_tried_on_every_walk() {
    let rule = "CREATE SEQUENCE tries;
                CREATE RULE forget AS ON DELETE TO users
                DO ALSO DELETE FROM events WHERE id = OLD.id AND nextval('tries') > 0";
    let db = database(&format!("{} {EVENTS} {rule}", table("users", 1))).await;
    registered(&db).await.hold(Some("events"), first_day(), "case 2").await.unwrap();
    let sweeper = sweeper(&db, [declared("users", "gone")], &settings(10));
    assert_eq!((tally(&sweeper).await.waiting, ids(&db, "events").await), (1, vec![1, 2]));
    let tries: i64 = db.value("SELECT last_value FROM tries").await;
    run_once(&sweeper).await;
    assert_eq!(db.value::<i64>("SELECT last_value FROM tries").await, tries);
}

#[tokio::test]
async fn a_trigger_cannot_erase_held_rows_that_another_server_stores() {
    let db = users_whose_deletion("IF OLD.id = 1 THEN DELETE FROM far; END IF", "").await;
    let (admin, name) = (db.superuser().await, db.name());
    let (host, port): (String, String) =
        (admin.value("SHOW unix_socket_directories").await, admin.value("SHOW port").await);
    let host = host.trim_matches('"');
    db.run("ALTER TABLE events DROP CONSTRAINT events_pkey; CREATE TABLE stored AS SELECT 9::bigint id, now() at")
        .await;
    registered(&db).await.hold(Some("events"), first_day(), "case 3").await.unwrap();
    admin
        .run(&format!(
            "CREATE EXTENSION postgres_fdw;
             CREATE SERVER own FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{host}', port '{port}', dbname '{name}');
             CREATE USER MAPPING FOR {name} SERVER own OPTIONS (password_required 'false');
             CREATE FOREIGN TABLE far PARTITION OF events DEFAULT SERVER own OPTIONS (table_name 'stored');
             GRANT ALL ON far TO {name}"
        ))
        .await;
    let pass = run_once(&sweeper(&db, [declared("users", "gone")], &settings(10))).await;
    assert!(pass.succeeded(), "{pass:?}");
    assert_eq!((ids(&db, "users").await, rows(&db, "stored").await), (vec![1], 1));
}

#[tokio::test]
async fn a_server_that_counts_no_changes_sweeps_nothing_during_a_hold() {
    let db = users_whose_deletion(DELETE_EVENTS, "").await;
    db.superuser().await.run(&format!("ALTER DATABASE {} SET track_counts = off", db.name())).await;
    registered(&db).await.hold(Some("events"), first_day(), "case 4").await.unwrap();
    let tally = tally(&sweeper(&db, [declared("users", "gone")], &settings(10))).await;
    assert_eq!(ids(&db, "events").await, [1, 2]);
    assert!(tally.cause.unwrap().contains("track_counts"));
}

#[tokio::test]
async fn a_row_whose_trigger_updates_a_sealed_partition_waits_and_does_not_fail() {
    let db = users_whose_deletion(UPDATE_EVENTS, "").await;
    db.run("ALTER TABLE day1 ADD CONSTRAINT pgretire_bucket_retiring CHECK (false) NOT VALID").await;
    let sweeper = sweeper(&db, [declared("users", "gone")], &settings(10));
    let pass = run_once(&sweeper).await;
    assert!(pass.succeeded() && pass.sweeps[0].waiting == 1, "{pass:?}");
    assert_eq!(ids(&db, "users").await, [1]);

    db.run("ALTER TABLE day1 DROP CONSTRAINT pgretire_bucket_retiring").await;
    assert_eq!((tally(&sweeper).await.done, ids(&db, "events").await), (1, vec![-2, -1]));
}
