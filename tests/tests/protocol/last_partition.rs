//! New partitions are made like the newest one, which may itself expire while none can be made.

use pgretire::Schema;
use pgretire_tests::{Sql, TestDb};

use crate::site::*;

#[tokio::test]
async fn creating_goes_on_once_the_partition_that_was_to_be_copied_has_been_dropped() {
    let site = Site::empty(TestDb::new().await).await;
    site.daily_table("t", [-40]).await;
    Schema::engine().migrate(&site.pool()).await.unwrap();
    let (engine, admin) = (site.engine(family()), site.superuser().await);
    admin
        .run(
            "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not now''; END';
             CREATE EVENT TRIGGER refuse ON ddl_command_start WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION refuse()",
        )
        .await;
    tick(&engine).await.says(&["failed to create"]).says(&["retired"]);
    admin.run("DROP EVENT TRIGGER refuse").await;
    assert_eq!(tick(&engine).await.names(), [""; 0]);
    assert_eq!(site.days("t").await, Vec::from_iter(-30..=4), "every day that has not expired");
}
