//! A logical subscriber on another server.

use pgretire_tests::{Options, SUPERUSER, Sql, TestDb, start_server};

use crate::site::{Site, drain, family, step_until, tick, write};

const ROWS: &str = "SELECT concat_ws(' ', id, state) FROM t ORDER BY id";

/// Both start with the same rows, so nothing is copied.
async fn subscribe(publisher: &Site, subscriber: &Site, via_root: bool) {
    let (name, url) = (publisher.name(), publisher.server().url(SUPERUSER, publisher.name()));
    let publish = format!("CREATE PUBLICATION all_of_t FOR TABLE t WITH (publish_via_partition_root = {via_root})");
    publisher.run(&publish).await;
    let subscribe =
        format!("CREATE SUBSCRIPTION {name} CONNECTION '{url}' PUBLICATION all_of_t WITH (copy_data = false)");
    subscriber.superuser().await.run(&subscribe).await;
}

#[tokio::test]
async fn the_subscriber_agrees_after_a_day_is_put_back_over_a_write_that_came_after_the_fence() {
    let logical = Options::default().setting("wal_level", "logical");
    let receiving = Options::default().setting("wal_retrieve_retry_interval", "50ms");
    let (here, there) = tokio::join!(start_server(logical), start_server(receiving));
    for via_root in [true, false] {
        let site = Site::on(TestDb::on(&here).await, [-40]).await;
        let subscriber = Site::on(TestDb::on(&there).await, [-40]).await;
        subscribe(&site, &subscriber, via_root).await;
        let engine = site.impatient_engine(family());
        step_until(&engine, "fenced").await;

        // Its snapshot would still show a day whose detach is pending.
        let writer = site.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; TABLE t; SAVEPOINT before").await;
        tick(&engine).await.says(&["t_m40", "waiting"]);
        // A seal refuses the first write, and lets the second through.
        if write(&writer, "INSERT INTO t VALUES (100, day(-40), 'late')").await.is_none() {
            writer.run("ROLLBACK TO before").await;
        }
        assert_eq!(write(&writer, "DELETE FROM t WHERE id = -40").await, Some(1));
        writer.run("COMMIT").await;
        engine.hold(Some("t"), site.bounds(-40).await, "audit").await.unwrap();
        drain(&engine).await;

        site.run("INSERT INTO t VALUES (101, day(-40), 'back'), (102, day(0), 'last')").await;
        subscriber.wait_until("SELECT EXISTS (SELECT FROM t WHERE id = 102)").await;
        assert_eq!(subscriber.column::<String>(ROWS).await, site.column::<String>(ROWS).await, "via root: {via_root}");
    }
}
