//! Writers against the fence.

use pgretire::{AdmitError, BucketState, Held, Outcome, SqlGuard, admit, keep_until, try_admit};
use pgretire_tests::Sql;
use tokio_postgres::error::SqlState;

use crate::fixture::{Fixture, drain, guard_words, outcomes, spec, week};

const ADMIT: &str = "SELECT pgretire.admit('events', '2026-01-06')";

#[tokio::test]
async fn work_committed_while_the_claim_waits_stops_the_fence() {
    for isolation in ["read committed", "repeatable read", "serializable"] {
        for entry in [ADMIT, "SELECT FROM pgretire.buckets WHERE table_name = 'w0' FOR SHARE"] {
            let f = Fixture::new().await;
            f.db.run(&format!(
                "CREATE TABLE jobs (); ALTER DATABASE {} SET default_transaction_isolation = '{isolation}'",
                f.db.name()
            ))
            .await;
            let engine = f.engine(spec().guard(SqlGuard::new("SELECT EXISTS (SELECT 1 FROM jobs), 'a job runs'")));
            engine.tick().await.unwrap();
            let writer = f.db.begin(&format!("{entry}; INSERT INTO jobs DEFAULT VALUES")).await;
            f.go_to(week(3));
            let commit = async {
                f.db.wait_until_blocked_by(writer.pid().await).await;
                writer.run("COMMIT").await;
            };
            assert_eq!(
                guard_words(&tokio::join!(engine.tick(), commit).0.unwrap()),
                "a job runs",
                "{isolation}: {entry}"
            );
        }
    }
}

#[tokio::test]
async fn a_writer_after_the_fence_is_refused_with_a_stable_name() {
    let f = Fixture::new().await;
    f.go_to(week(3));
    f.engine(spec()).step().await.unwrap();
    let mut client = f.db.connect().await;
    let error = client.batch_execute(ADMIT).await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().constraint(), Some("pgretire_bucket_retiring"));
    let transaction = client.transaction().await.unwrap();
    assert!(matches!(
        admit(&transaction, "events", week(0)).await,
        Err(AdmitError::Refused { state: BucketState::Retiring, .. })
    ));
    assert_eq!(try_admit(&transaction, "events", week(1)).await.unwrap(), BucketState::Active);
    assert_eq!(try_admit(&transaction, "nope", week(1)).await.unwrap(), BucketState::Missing);
}

#[tokio::test]
async fn a_snapshot_older_than_the_fence_is_not_admitted() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    engine.tick().await.unwrap();
    let stale = f.db.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    let read_only = f.db.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT 1").await;
    f.go_to(week(3));
    engine.step().await.unwrap();
    assert_eq!(stale.batch_execute(ADMIT).await.unwrap_err().code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE));
    assert!(read_only.error(ADMIT).await.contains("cannot protect"));
}

#[tokio::test]
async fn a_writers_promise_made_while_the_claim_waits_is_kept() {
    let f = Fixture::new().await;
    let engine = f.engine(spec());
    engine.tick().await.unwrap();
    let mut client = f.db.connect().await;
    let transaction = client.transaction().await.unwrap();
    keep_until(&transaction, "events", week(0), week(4)).await.unwrap();
    f.go_to(week(3));
    let commit = async {
        f.db.wait_until_blocked_by(transaction.pid().await).await;
        transaction.commit().await.unwrap();
    };
    assert_eq!(
        outcomes(&tokio::join!(engine.tick(), commit).0.unwrap()),
        [Outcome::Held(Held::KeepUntil(week(4).into()))]
    );
    f.go_to(week(4));
    assert_eq!(drain(&engine).await, 2);
}

#[tokio::test]
async fn an_application_role_needs_only_the_documented_grants() {
    let f = Fixture::new().await;
    f.engine(spec()).tick().await.unwrap();
    let role = format!("{}_app", f.db.name());
    f.db.superuser().await.run(&format!("CREATE ROLE {role} LOGIN")).await;
    f.db.run(&format!("GRANT USAGE ON SCHEMA pgretire TO {role}")).await;
    let app = f.db.connect_as(&role).await;
    assert!(app.error(ADMIT).await.contains("permission denied"));
    f.db.run(&format!("GRANT EXECUTE ON FUNCTION pgretire.try_admit(text, timestamptz) TO {role}")).await;
    app.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {ADMIT}; COMMIT")).await;
    app.run("SELECT pgretire.admit('events', date '2026-01-06')").await;
    assert!(app.error("SELECT pgretire.keep_until('events', date '2026-01-06', now())").await.contains("denied"));
    assert!(app.error("SELECT FROM pgretire.buckets").await.contains("permission denied"));
}
