//! Logical replication, which carries no new partition.

use pgretire_tests::{Deployment, Options, SUPERUSER, Sql, TestDb};

use crate::{table_on, table_with};

#[tokio::test]
async fn a_publication_of_single_partitions_is_named() {
    let site = table_with([]).await;
    site.run("CREATE PUBLICATION days FOR TABLE t_0, t_1").await;
    site.pgretire("plan").await.exits(0).says(&["publication days", "misses new ones"]);
    site.maintain().await.exits(0);
    site.pgretire("check").await.exits(3).says(&["publication days", "publish public.t instead"]);
    site.run("DROP PUBLICATION days; CREATE PUBLICATION days FOR TABLE t WITH (publish_via_partition_root)").await;
    site.pgretire("check").await.exits(0);
    site.pgretire("plan").await.exits(0).omits("publication");
}

#[tokio::test]
async fn a_subscriber_to_all_tables_follows_new_partitions_and_the_registry() {
    let site = table_on(TestDb::dedicated(Options::default().setting("wal_level", "logical")).await, [-40]).await;
    site.pgretire("migrate").await.exits(0);
    let receiving = Options::default().setting("wal_retrieve_retry_interval", "50ms");
    let subscriber = Deployment::on(TestDb::dedicated(receiving).await).await;
    subscriber.run("DROP FUNCTION day").await;
    site.run("DROP TABLE t_4").await;
    subscriber.load_dump_of(&site, &["--schema-only"]).await;
    subscriber.run("CREATE TABLE rest PARTITION OF t DEFAULT").await;
    site.superuser().await.run("CREATE PUBLICATION everything FOR ALL TABLES WITH (publish_via_partition_root)").await;
    let url = site.server().url(SUPERUSER, site.name());
    let subscribe =
        format!("CREATE SUBSCRIPTION all_of_it CONNECTION '{url}' PUBLICATION everything WITH (copy_data = false)");
    subscriber.superuser().await.run(&subscribe).await;

    site.pgretire("plan").await.exits(0).says(&["publication everything", "registry"]);
    site.pgretire("run --once").await.exits(0).says(&["Created 1 partition and dropped 1"]);
    site.run("INSERT INTO t VALUES (100, day(4))").await;
    subscriber.wait_until("SELECT EXISTS (SELECT FROM t WHERE id = 100)").await;
}
