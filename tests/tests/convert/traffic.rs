//! Beside a running application.

use pgretire_tests::traffic::Load;
use pgretire_tests::{DAILY, Sql};

use crate::{CONVERT, HAS_CHECK, HAS_INVALID_INDEX, UNDO, is_partitioned, site_with};

#[tokio::test]
async fn no_statement_fails_and_no_row_is_lost_on_the_way_there_or_back() {
    let site = site_with(
        "CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1); CREATE TABLE log (id bigint);
         ALTER TABLE t ADD owner int DEFAULT 1 REFERENCES owners, ADD n int GENERATED ALWAYS AS IDENTITY;
         CREATE VIEW v AS SELECT * FROM t",
    )
    .await;
    // On a loaded machine the swap may need more than the default.
    site.configure(format!("[engine]\nmax_stall = '1 minute'\n{DAILY}column = 'at'"));
    let statements = [
        "WITH new AS (INSERT INTO t DEFAULT VALUES RETURNING id) INSERT INTO log TABLE new",
        "UPDATE t SET state = 'seen' WHERE id = 1",
        "SELECT 1 / count(*) FROM v WHERE id = 2",
    ];
    let mut load = Load::of(&site, &statements.map(String::from)).await;
    let reader = site.begin("SELECT FROM t LIMIT 1").await;
    let in_the_way = async {
        site.wait_until("SELECT bool_or(indisvalid) FROM pg_index JOIN pg_class ON oid = indexrelid WHERE relname LIKE 'pgretire_wide%'").await;
        for _ in 0..50 {
            load.progress().await;
        }
        assert!(!is_partitioned(&site).await);
        reader.run("COMMIT").await;
    };
    tokio::join!(site.pgretire(CONVERT), in_the_way).0.exits(0);
    load.progress().await;
    site.pgretire(UNDO).await.exits(0);
    load.progress().await;
    load.stop().await;
    let complete = "SELECT count(*) = count(DISTINCT n) AND count(*) = 100 + (SELECT count(*) FROM log) FROM t";
    assert!(site.value::<bool>(complete).await);
}

#[tokio::test]
async fn at_its_timeout_it_names_who_is_in_the_way() {
    let site = site_with("ALTER TABLE t DROP CONSTRAINT t_pkey").await;
    let reader = site.begin("SELECT FROM t LIMIT 1").await;
    let pid = format!("pid {} in the way", reader.pid().await);
    site.pgretire("convert t --timeout 1s").await.exits(3).says(&["Gave up", &pid]);
    assert!(!site.value::<bool>(&format!("SELECT {HAS_CHECK}")).await);
}

#[tokio::test]
async fn an_index_build_reports_how_it_goes_and_gives_up_at_the_timeout_too() {
    let site = site_with("").await;
    let writer = site.begin("UPDATE t SET state = 'busy' WHERE id = 1").await;
    let pid = format!("pid {} in the way", writer.pid().await);
    let gave_up = site.pgretire("convert t --widen-keys --timeout 4s").await;
    gave_up.exits(3).says(&["waiting for writers before build", &pid]).says(&["Gave up", &pid]);
    writer.run("COMMIT").await;
    site.wait_until(&format!("SELECT NOT {HAS_INVALID_INDEX}")).await;
}
