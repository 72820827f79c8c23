//! `pgretire migrate` under a live application, which loses no statement and nothing that was stored.

use std::collections::BTreeMap;

use pgretire_tests::traffic::Load;
use pgretire_tests::{Deployment, Sql, daily, within_deadline};
use serde_json::Value;

use crate::released::install;

/// Each locks one table of the registry, until its transaction ends.
const READS_FAMILIES: &str = "SELECT pgretire.admit('live', current_date)";
const WRITES_NOTES: &str = "SELECT pgretire.keep_until('live', now(), now())";

/// A site on which the release runs the family `live`, for the application to write to.
pub async fn live_site() -> Deployment {
    let site = Deployment::new().await;
    site.daily_table("live", [0]).await;
    install(&site, &daily("live")).await;
    site
}

/// Migrates, and returns the application, which is still running. `also` are more of its statements.
pub async fn migrate_under_traffic(site: &Deployment, also: &[&str]) -> Load {
    let statements = [
        &format!("{READS_FAMILIES}; {WRITES_NOTES}; INSERT INTO live VALUES (1, now())"),
        &format!("{WRITES_NOTES}; {READS_FAMILIES}; UPDATE live SET state = 'seen' WHERE id = 0"),
        "BEGIN ISOLATION LEVEL REPEATABLE READ; \
         DO $$ BEGIN PERFORM pgretire.admit('live', now()); EXCEPTION WHEN serialization_failure THEN END $$; COMMIT",
        "BEGIN; SELECT pgretire.enqueue('mail', 'ann', 'hello', 'live', now()); ROLLBACK",
    ];
    let before = stored(site).await;
    let mut load = Load::of(site, &statements.iter().chain(also).map(ToString::to_string).collect::<Vec<_>>()).await;
    site.pgretire("migrate").await.exits(0).says(&["Applied V4"]);
    load.progress().await;
    assert_kept(&before, &stored(site).await);
    load
}

/// The rows of every table, by its name and its place, but for those that the application and `migrate` write.
async fn stored(site: &Deployment) -> BTreeMap<String, Vec<Value>> {
    let tables = "
        SELECT ARRAY[oid::regclass::text, concat_ws(' ', inhparent::regclass, pg_get_expr(relpartbound, 0), inhdetachpending)]
        FROM pg_class LEFT JOIN pg_inherits ON inhrelid = oid
        WHERE relkind = 'r' AND pg_get_userbyid(relowner) = current_user
          AND inhparent IS DISTINCT FROM 'live'::regclass AND relname <> 'pgretire_migrations'";
    let mut stored = BTreeMap::new();
    for table in site.column::<Vec<String>>(tables).await {
        let rows = format!("SELECT to_jsonb(stored)::text FROM {} stored", table[0]);
        let rows = site.column::<String>(&rows).await;
        stored.insert(table.join(" "), rows.iter().map(|row| serde_json::from_str(row).unwrap()).collect());
    }
    stored
}

/// Tables and columns may be added. `rechecked` goes to shut out a running release, and `settled_for` is a cache.
fn assert_kept(before: &BTreeMap<String, Vec<Value>>, after: &BTreeMap<String, Vec<Value>>) {
    assert!(before.keys().any(|table| table.starts_with("pgretire.buckets")), "{:?}", before.keys());
    for (table, rows) in before {
        let kept = after.get(table).unwrap_or_else(|| panic!("{table} is not among {:?}", after.keys()));
        assert_eq!(kept.len(), rows.len(), "the rows of {table}");
        for row in rows {
            let columns = || {
                row.as_object()
                    .unwrap()
                    .iter()
                    .filter(|(column, _)| !["rechecked", "settled_for"].contains(&column.as_str()))
            };
            let is_kept = kept.iter().any(|new| columns().all(|(column, value)| new.get(column) == Some(value)));
            assert!(is_kept, "{table} has lost {row}, and now holds {kept:#?}");
        }
    }
}

async fn assert_migration_gives_way(first: &str, second: &str) {
    let site = live_site().await;
    let writer = site.begin(first).await;
    let application = async {
        site.wait_until_blocked_by(writer.pid().await).await;
        // However long that transaction lasts, others get through meanwhile.
        within_deadline("another writer gets through", site.run(&format!("{first}; {second}"))).await;
        writer.run(&format!("{second}; COMMIT")).await;
    };
    let (migrated, ()) = tokio::join!(site.pgretire("migrate"), application);
    migrated.exits(0).says(&["Applied V4"]);
}

#[tokio::test]
async fn the_migration_gives_way_to_a_writer_that_has_admitted_and_then_promises() {
    assert_migration_gives_way(READS_FAMILIES, WRITES_NOTES).await;
}

#[tokio::test]
async fn the_migration_gives_way_to_a_writer_that_has_promised_and_then_admits() {
    assert_migration_gives_way(WRITES_NOTES, READS_FAMILIES).await;
}

#[tokio::test]
async fn a_snapshot_from_before_the_migration_is_asked_to_try_again() {
    let site = live_site().await;
    let writer = site.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    site.pgretire("migrate").await.exits(0);
    let refused = writer.batch_execute(READS_FAMILIES).await.unwrap_err();
    assert_eq!(refused.code(), Some(&tokio_postgres::error::SqlState::T_R_SERIALIZATION_FAILURE), "{refused:?}");
    site.run(READS_FAMILIES).await;
}
