//! A logical subscriber keeps its plain table, and stays in step.

use pgretire_tests::{Deployment, Options, SUPERUSER, Sql, TestDb, eventually};

use crate::{CONVERT, TABLE, UNDO, rows, site_on};

/// Writes to the first partition and to a later one, and waits until the subscriber has the same rows.
async fn assert_in_step(site: &Deployment, subscriber: &TestDb, ahead: i32) {
    site.run(&format!(
        "INSERT INTO t (at) VALUES (day(0)), (day({ahead})); UPDATE t SET state = concat(state, '+') WHERE id > 98;
         UPDATE t SET at = day({ahead}) WHERE id = (SELECT min(id) FROM t WHERE at < day(0));
         DELETE FROM t WHERE id = (SELECT max(id) FROM t WHERE id < 90)"
    ))
    .await;
    let expected = rows(site).await;
    eventually("the subscriber has the same rows", async || rows(subscriber).await == expected).await;
}

async fn publishing(tables: &str) -> (Deployment, TestDb) {
    let site = site_on(TestDb::dedicated(Options::default().setting("wal_level", "logical")).await, TABLE).await;
    let subscriber = TestDb::dedicated(Options::default().setting("wal_retrieve_retry_interval", "50ms")).await;
    subscriber.load_dump_of(&site, &["--schema-only"]).await;
    let (owner, url) = (site.name(), site.server().url(SUPERUSER, site.name()));
    site.superuser().await.run(&format!("CREATE PUBLICATION p FOR {tables}")).await;
    if tables == "TABLE t" {
        site.superuser().await.run(&format!("ALTER PUBLICATION p OWNER TO {owner}")).await;
    }
    subscriber.superuser().await.run(&format!("CREATE SUBSCRIPTION s CONNECTION '{url}' PUBLICATION p")).await;
    subscriber.wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel").await;
    assert_in_step(&site, &subscriber, 0).await;
    (site, subscriber)
}

#[tokio::test]
async fn a_subscriber_stays_in_step_through_a_conversion_and_its_undo() {
    let (site, subscriber) = publishing("TABLE t").await;
    site.pgretire(CONVERT).await.exits(0).says(&["publication p gets publish_via_partition_root"]);
    assert_in_step(&site, &subscriber, 3).await;
    site.pgretire(UNDO).await.exits(0);
    assert_in_step(&site, &subscriber, 4).await;

    subscriber.run("DROP FUNCTION day; DROP SCHEMA pgretire CASCADE").await;
    let subscriber = site_on(subscriber, "").await;
    subscriber.pgretire(CONVERT).await.exits(1).says(&["a subscription writes to the table"]);
}

#[tokio::test]
async fn a_subscriber_to_all_tables_stays_in_step_and_gets_no_row_twice() {
    let (site, subscriber) = publishing("ALL TABLES WITH (publish_via_partition_root)").await;
    site.pgretire(CONVERT).await.exits(0);
    assert_in_step(&site, &subscriber, 3).await;
    site.pgretire(UNDO).await.exits(1).says(&["publication p takes in every table"]);
    site.run("DELETE FROM t WHERE at >= day(2)").await;
    site.pgretire(UNDO).await.exits(0);
    assert_in_step(&site, &subscriber, 4).await;
}
