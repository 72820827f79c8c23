//! Installing the registry.

use futures_util::future::join_all;
use pgretire::{Engine, Error, Schema, Settings};
use pgretire_tests::TestDb;

async fn tick(db: &TestDb) -> pgretire::Result<pgretire::Tick> {
    Engine::new(db.pool(), Vec::new(), Settings::default()).unwrap().tick().await
}

#[tokio::test]
async fn of_replicas_that_migrate_at_once_exactly_one_applies_each_migration() {
    let db = TestDb::new().await;
    let migrate = |_| async { Schema::engine().migrate(&db.pool()).await.unwrap().applied.len() };
    let applied: usize = join_all((0..6).map(migrate)).await.into_iter().sum();
    assert_eq!(applied as i64, db.value::<i64>("SELECT count(*) FROM pgretire.pgretire_migrations").await);
    tick(&db).await.unwrap();
}

#[tokio::test]
async fn the_printed_sql_installs_what_migrate_would() {
    let db = TestDb::new().await;
    db.run(&Schema::engine().sql(0)).await;
    tick(&db).await.unwrap();
    assert_eq!(Schema::engine().migrate(&db.pool()).await.unwrap().applied, Vec::<String>::new());
}

#[tokio::test]
async fn a_missing_or_newer_schema_is_named_with_the_remedy() {
    let db = TestDb::new().await;
    assert!(tick(&db).await.unwrap_err().to_string().contains("run `pgretire migrate`"));
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run("INSERT INTO pgretire.pgretire_migrations (version) VALUES (999)").await;
    assert!(matches!(tick(&db).await, Err(Error::SchemaTooNew { found: 999, .. })));
    assert!(matches!(Schema::engine().migrate(&db.pool()).await, Err(Error::SchemaTooNew { .. })));
}
