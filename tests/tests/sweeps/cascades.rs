//! Foreign keys that would carry a sweep into a family.

use pgretire::DeclaredSweep;
use pgretire_tests::{Sql, TestDb};

use crate::holds::{EVENTS, events, registered};
use crate::support::*;

/// `users`, then `teams` and `events`, each with a column that could reference the one before.
async fn tables(keys: &str) -> TestDb {
    database(&format!(
        "{} {EVENTS}
         CREATE TABLE teams (id bigint PRIMARY KEY, owner bigint UNIQUE); INSERT INTO teams VALUES (1, 1);
         ALTER TABLE events ADD ref bigint; UPDATE events SET ref = 1; {keys}",
        table("users", 2)
    ))
    .await
}

fn key(from: &str, to: &str) -> String {
    let column = if from == "teams" { "owner" } else { "ref" };
    format!("ALTER TABLE {from} ADD CONSTRAINT {from}_key FOREIGN KEY ({column}) REFERENCES {to};")
}

fn knowing_the_family() -> DeclaredSweep {
    DeclaredSweep::new("users", "users", "gone", &[events()]).enabled(true)
}

async fn untouched(db: &TestDb) -> bool {
    db.value("SELECT count(ref) = 2 FROM events").await
}

#[tokio::test]
async fn a_sweep_whose_keys_reach_a_family_that_is_only_configured_is_refused() {
    for keys in [
        key("events", "users ON DELETE CASCADE"),
        key("events", "users ON DELETE SET NULL"),
        key("events", "users ON DELETE SET DEFAULT"),
        key("day2", "users ON DELETE CASCADE"),
        key("teams", "users ON DELETE CASCADE") + &key("events", "teams ON DELETE CASCADE"),
        key("teams", "users ON DELETE SET NULL") + &key("events", "teams (owner) ON UPDATE CASCADE"),
    ] {
        let db = tables(&keys).await;
        let refusal = refusal(&db, knowing_the_family()).await;
        assert!(refusal.contains("family events") && refusal.contains("_key"), "{keys}: {refusal}");
        assert!(!run_once(&sweeper(&db, [knowing_the_family()], &settings(10))).await.succeeded());
        assert!(untouched(&db).await, "{keys}");
    }
}

#[tokio::test]
async fn keys_that_change_no_row_of_a_family_are_allowed() {
    for keys in [
        key("events", "users") + "UPDATE users SET gone = id > 1",
        key("teams", "users ON DELETE CASCADE"),
        key("teams", "users ON DELETE SET NULL") + &key("events", "teams ON DELETE CASCADE ON UPDATE CASCADE"),
    ] {
        let db = tables(&keys).await;
        let pass = run_once(&sweeper(&db, [knowing_the_family()], &settings(10))).await;
        assert!(pass.succeeded() && pass.sweeps[0].done > 0 && untouched(&db).await, "{keys}: {pass:?}");
    }
}

#[tokio::test]
async fn a_family_that_only_the_registry_knows_counts_too_also_when_detached() {
    let db = tables(&key("day1", "users ON DELETE CASCADE")).await;
    registered(&db).await;
    assert!(refusal(&db, declared("users", "gone")).await.contains("day1_key"));
    db.run("ALTER TABLE events DETACH PARTITION day1").await;
    assert!(refusal(&db, declared("users", "gone")).await.contains("day1_key"));
}

#[tokio::test]
async fn a_key_that_commits_in_the_middle_of_a_turn_rolls_it_back() {
    let db = tables(&key("teams", "users ON DELETE CASCADE")).await;
    let migration = db.begin(&key("events", "teams ON DELETE CASCADE")).await;
    let sweeper = sweeper(&db, [knowing_the_family()], &settings(10));
    let (tally, ()) = tokio::join!(tally(&sweeper), async {
        db.wait_until_any_blocked().await;
        migration.run("COMMIT").await;
    });
    assert!(tally.cause.unwrap().contains("events_key"));
    assert!(untouched(&db).await && rows(&db, "users").await == 2);
}

#[tokio::test]
async fn a_row_that_commits_while_a_page_is_deleted_is_not_taken_by_the_cascade() {
    // The first cart's trigger makes the DELETE wait, until the sequence has been used.
    let db = database(&format!(
        "{} CREATE TABLE items (cart bigint REFERENCES carts ON DELETE CASCADE); CREATE SEQUENCE go;
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN WHILE NOT (SELECT is_called FROM go) LOOP PERFORM pg_sleep(0.01); END LOOP; RETURN OLD; END';
         CREATE TRIGGER dawdle BEFORE DELETE ON carts FOR EACH ROW WHEN (OLD.id = 1) EXECUTE FUNCTION dawdle()",
        table("carts", 2)
    ))
    .await;
    let sweeper =
        sweeper(&db, [declared("carts", "NOT EXISTS (SELECT FROM items WHERE cart = carts.id)")], &settings(10));
    let write = async {
        db.wait_until("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep')").await;
        let writer = db.connect().await;
        let written = writer.batch_execute("SET LOCAL lock_timeout = '10ms'; INSERT INTO items VALUES (2)").await;
        db.run("SELECT nextval('go')").await;
        written.is_ok()
    };
    let (_, committed) = tokio::join!(run_once(&sweeper), write);
    assert_eq!((rows(&db, "items").await, rows(&db, "carts").await), (committed.into(), committed.into()));
}

#[tokio::test]
async fn a_row_whose_referencing_row_is_not_committed_yet_is_left_for_the_next_walk() {
    let db =
        database(&format!("{} CREATE TABLE items (cart bigint REFERENCES carts ON DELETE CASCADE)", table("carts", 2)))
            .await;
    let _writer = db.begin("INSERT INTO items VALUES (2)").await;
    let tally = tally(&sweeper(&db, [declared("carts", "true")], &settings(10))).await;
    assert_eq!((tally.done, tally.waiting, ids(&db, "carts").await), (1, 1, vec![2]));
}
