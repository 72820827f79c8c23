//! PgBouncer between the database and a writer or an engine.

use pgretire::{AdmitError, BucketState, Error, Schema, admit};
use pgretire_tests::{Options, PgBouncer, Sql, TestDb, connect, pool};
use time::macros::datetime;

use crate::site::{self, assert_retired, settle};

async fn behind_pgbouncer(mode: &str) -> (TestDb, PgBouncer) {
    let db = TestDb::dedicated(Options::default()).await;
    site::set_up(&db, 1).await;
    let pooler = PgBouncer::start(&db, mode).await;
    (db, pooler)
}

#[tokio::test]
async fn a_writer_admitted_through_pgbouncer_stops_the_fence_and_a_later_one_is_refused() {
    let (db, pooler) = behind_pgbouncer("transaction").await;
    site::engine(db.pool(), site::family()).create_ahead().await.unwrap();
    let (engine, instant) = (site::engine(db.pool(), site::family()), datetime!(2030-01-01 0:00 UTC));
    let mut writer = connect(pooler.url()).await;

    let transaction = writer.transaction().await.unwrap();
    admit(&transaction, "events", instant).await.unwrap();
    let outcomes = site::outcomes(&engine.tick().await.unwrap());
    assert!(matches!(outcomes[..], [pgretire::Outcome::Waiting(_)]), "{outcomes:?}");
    transaction.run("INSERT INTO jobs DEFAULT VALUES").await;
    transaction.commit().await.unwrap();
    settle(&engine).await;
    assert_retired(&db, []).await;

    // Keeps the writer's former server connection busy, so that it gets another.
    let other = connect(pooler.url()).await;
    other.run("DELETE FROM jobs").await;
    other.run("BEGIN").await;
    settle(&site::engine(db.pool(), site::family())).await;
    assert_retired(&db, [1]).await;
    let refusal = admit(&writer.transaction().await.unwrap(), "events", instant).await;
    assert!(matches!(refusal, Err(AdmitError::Refused { state: BucketState::Retired, .. })), "{refusal:?}");
}

#[tokio::test]
async fn the_engine_refuses_pgbouncer_in_transaction_mode_however_many_connections_it_has_warm() {
    let (db, pooler) = behind_pgbouncer("transaction").await;
    for warm in [0, 1, 2, 10] {
        let mut clients = Vec::new();
        for _ in 0..warm {
            let client = connect(pooler.url()).await;
            client.run("BEGIN").await;
            clients.push(client);
        }
        for client in clients {
            client.run("COMMIT").await;
        }
        let pool = pool(pooler.url(), 4);
        let error = site::engine(pool.clone(), site::family()).tick().await.unwrap_err();
        assert!(matches!(error, Error::TransactionPooler), "{error}");
        assert!(error.to_string().contains("transaction mode"));
        assert!(matches!(Schema::engine().migrate(&pool).await, Err(Error::TransactionPooler)));
    }
    assert_eq!(db.value::<i64>("SELECT count(*) FROM pgretire.buckets").await, 0);
    assert_eq!(db.value::<i64>("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'").await, 0);
}

#[tokio::test]
async fn the_engine_works_through_pgbouncer_in_session_mode() {
    let (db, pooler) = behind_pgbouncer("session").await;
    settle(&site::engine(pool(pooler.url(), 4), site::family())).await;
    assert_retired(&db, [1]).await;
}
