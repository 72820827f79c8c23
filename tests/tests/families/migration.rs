//! Installing the schema, and the guards' indexes.

use pgretire::{Error, Schema};
use pgretire_families::Batches;
use pgretire_tests::{Sql, TestDb};

use crate::service::*;

const VALID: &str = "SELECT indisvalid FROM pg_index WHERE indexrelid = 'batch.batches_pgretire_unfinished'::regclass";

#[tokio::test]
async fn replicas_that_migrate_at_once_install_the_schema_once() {
    let (db, batches) = (TestDb::new().await, Batches::new(config()).unwrap());
    let missing = batches.require(&db.connect().await).await.unwrap_err();
    assert!(matches!(missing, Error::NotMigrated { found: 0, .. }), "{missing}");

    let pool = db.pool();
    let reports = futures_util::future::try_join_all((0..4).map(|_| batches.migrate(&pool))).await.unwrap();
    assert_eq!(reports.iter().flat_map(|report| &report.applied).collect::<Vec<_>>(), ["V1__batches", "V2__leases"]);
    assert!(reports.iter().all(|report| report.built.is_empty() && report.notices.is_empty()));
    batches.require(&db.connect().await).await.unwrap();
}

#[tokio::test]
async fn the_printed_sql_installs_what_migrate_does() {
    let (db, batches) = (TestDb::new().await, Batches::new(config()).unwrap());
    db.run(&Schema::engine().sql(0)).await;
    db.run(&batches.sql(0)).await;
    let report = batches.migrate(&db.pool()).await.unwrap();
    assert_eq!((report.applied.len(), report.built.len()), (0, 0));
    let service = Service::on(db, config()).await;
    assert_eq!(service.results(service.archived().await).await, results_without(&[]));
}

#[tokio::test]
async fn an_index_is_built_without_blocking_writers_and_rebuilt_if_that_was_interrupted() {
    let service = Service::new().await;
    service.running().await;
    service.db.run("DROP INDEX batch.batches_pgretire_unfinished").await;
    let pool = service.db.pool();

    let writer = service.db.begin("UPDATE batch.batches SET failed = 0").await;
    let interrupt = async {
        let builder = service.db.wait_until_blocked_by(writer.pid().await).await;
        // A plain build that waits would have this writer queue behind it.
        service.running().await;
        service.db.run(&format!("SELECT pg_cancel_backend({builder})")).await;
    };
    let (interrupted, ()) = tokio::join!(service.batches.migrate(&pool), interrupt);
    assert_eq!(interrupted.unwrap_err().code().unwrap().code(), "57014");
    writer.run("COMMIT").await;
    assert!(!service.db.value::<bool>(VALID).await);

    assert_eq!(service.batches.migrate(&pool).await.unwrap().built, ["batch.batches_pgretire_unfinished"]);
    assert!(service.db.value::<bool>(VALID).await);
}
