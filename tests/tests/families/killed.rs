//! The example service, killed at random while it works.

use std::hash::{BuildHasher, RandomState};
use std::process::Stdio;
use std::time::Duration;

use pgretire::{Clock, Engine, Settings, SweepSettings, Sweeper};
use pgretire_families::Batches;
use pgretire_tests::{DEADLINE, TestDb, changed, without_pg_environment};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use crate::documented::batch_service;

const KILLS: usize = 12;

/// Records each answer that is stored, and each time that a request starts afresh.
const AUDIT: &str = "
    CREATE TABLE audit (id bigserial, batch_id bigint, line int, result text);
    CREATE TABLE finishes (id bigserial, batch_id bigint, finished boolean);
    CREATE FUNCTION note_request() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO audit VALUES (DEFAULT, NEW.batch_id, NEW.line, NEW.result); RETURN NULL; END';
    CREATE FUNCTION note_batch() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO finishes VALUES (DEFAULT, NEW.id, NEW.counts_frozen_at IS NOT NULL); RETURN NULL; END';
    CREATE TRIGGER audit AFTER INSERT OR UPDATE OF result ON example_batch.requests
        FOR EACH ROW EXECUTE FUNCTION note_request();
    CREATE TRIGGER audit AFTER UPDATE OF counts_frozen_at ON example_batch.batches
        FOR EACH ROW EXECUTE FUNCTION note_batch();
    CREATE VIEW stored AS SELECT batch_id, line, result FROM example_batch.requests
        UNION ALL SELECT batch_id, line, result FROM example_batch.batch_requests_archive";

/// Each query must find nothing.
const FAULTS: [(&str, &str); 6] = [
    (
        "a request was answered twice",
        "(SELECT result, lag(result) OVER (PARTITION BY batch_id, line ORDER BY id) FROM audit) a
         WHERE result IS NOT NULL AND lag IS NOT NULL",
    ),
    (
        "a batch finished twice",
        "(SELECT finished, lag(finished) OVER (PARTITION BY batch_id ORDER BY id) FROM finishes) f WHERE finished AND lag",
    ),
    (
        "an answer was lost",
        "((SELECT DISTINCT ON (batch_id, line) batch_id, line, result FROM audit ORDER BY batch_id, line, id DESC)
          EXCEPT TABLE stored) lost JOIN example_batch.batches b ON b.id = batch_id WHERE deleted_at IS NULL",
    ),
    (
        "a batch that nobody ended has requests without an answer",
        "example_batch.batches b JOIN example_batch.files f ON f.id = file_id
         WHERE b.deleted_at IS NULL AND f.deleted_at IS NULL AND b.id % 7 <> 0 AND succeeded + failed < b.lines",
    ),
    (
        "a batch's counts are not its requests'",
        "example_batch.batches b WHERE deleted_at IS NULL
         AND (lines, succeeded + failed) <> (SELECT count(*), count(result) FROM stored WHERE batch_id = b.id)",
    ),
    (
        "something that was deleted is still there",
        "(SELECT FROM stored JOIN example_batch.batches b ON b.id = batch_id WHERE deleted_at IS NOT NULL UNION ALL
          SELECT FROM example_batch.request_templates JOIN example_batch.files f ON f.id = file_id
          WHERE deleted_at IS NOT NULL) kept",
    ),
];

/// What the service must have been through.
const REACHED: &str = "
    SELECT EXISTS (SELECT FROM finishes WHERE NOT finished)
       AND EXISTS (SELECT FROM example_batch.files WHERE deleted_at IS NOT NULL)
       AND EXISTS (SELECT FROM example_batch.batches WHERE deleted_at IS NOT NULL)
       AND EXISTS (SELECT FROM example_batch.batches WHERE counts_frozen_at IS NOT NULL AND succeeded + failed < lines)
       AND EXISTS (SELECT FROM example_batch.requests WHERE lease_count > 1)";

fn start(db: &TestDb) -> Child {
    let command = without_pg_environment(std::process::Command::new(env!("CARGO_BIN_EXE_batch-service-under-test")));
    Command::from(command).env("DATABASE_URL", db.url()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
async fn every_request_gets_one_answer_and_nothing_is_lost_or_kept_too_long() {
    let (db, batches) = (TestDb::new().await, Batches::new(batch_service::config()).unwrap());
    batches.migrate(&db.pool()).await.unwrap();
    db.run(AUDIT).await;

    let mut copies = [start(&db), start(&db)];
    for kill in 0.. {
        let random = RandomState::new().hash_one(kill);
        let events: i64 = db.value("SELECT count(*) FROM audit").await;
        db.wait_until(&format!("SELECT count(*) > {events} + {} FROM audit", random % 500)).await;
        tokio::time::sleep(Duration::from_millis(random % 23)).await;
        let victim = &mut copies[(random % 2) as usize];
        assert_eq!(victim.try_wait().unwrap(), None, "the service has ended by itself");
        victim.kill().await.unwrap();
        *victim = start(&db);
        if kill >= KILLS && db.value(REACHED).await {
            break;
        }
        assert!(kill < 50 * KILLS, "the service never did all that it can");
    }
    for copy in &mut copies {
        copy.kill().await.unwrap();
    }

    let (pool, (stop, stopping)) = (db.pool(), watch::channel(false));
    let sweep = async || {
        let sweeper = Sweeper::new(db.pool(), batches.sweeps(), SweepSettings::default()).unwrap();
        assert!(sweeper.run_once(DEADLINE, |_| {}).await.unwrap().succeeded());
    };
    let drained = async {
        let left = "SELECT NOT EXISTS (SELECT FROM example_batch.batches WHERE counts_frozen_at IS NULL AND deleted_at IS NULL)
                       AND NOT EXISTS (SELECT FROM example_batch.requests)
                       AND NOT EXISTS (SELECT FROM example_batch.files WHERE deleted_at IS NOT NULL AND erased_at IS NULL)
                       AND NOT EXISTS (SELECT FROM example_batch.batches WHERE deleted_at IS NOT NULL AND erased_at IS NULL)";
        pgretire_tests::eventually("the work ends", async || {
            sweep().await;
            db.value(left).await
        })
        .await;
        stop.send_replace(true);
    };
    tokio::join!(batch_service::work(&pool, &batches, &stopping), drained).0.unwrap();
    for (fault, rows) in FAULTS {
        assert_eq!(db.value::<i64>(&format!("SELECT count(*) FROM {rows}")).await, 0, "{fault}");
    }

    let clock = Clock::manual(time::OffsetDateTime::now_utc() + time::Duration::days(38));
    let later = Batches::new(changed(batch_service::config(), |it| it.brake = false)).unwrap();
    let engine = Engine::new(pool, later.specs(), changed(Settings::default(), |it| it.clock = clock)).unwrap();
    assert!(engine.run_once(DEADLINE, |_| {}).await.unwrap().is_complete());
    let rest = "SELECT (SELECT count(*) FROM stored) + (SELECT count(*) FROM example_batch.request_templates)";
    assert_eq!(db.value::<i64>(rest).await, 0);
}
