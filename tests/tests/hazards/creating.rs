//! Partitions that were hard to create, or came out unlike their siblings.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use pgretire_tests::{Deployment, Options, RECENT, Sql, TestDb};

use crate::{table_on, table_with};

const ADD_DEFAULT: &str = "CREATE TABLE rest PARTITION OF t DEFAULT";
const NEW: &str =
    "(SELECT oid FROM pg_class WHERE relname LIKE 't\\_p%' AND relkind = 'r' ORDER BY relname DESC LIMIT 1)";

fn force(table: &str) -> String {
    format!("ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;")
}

async fn assert_creates(site: &Deployment) {
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
}

#[tokio::test]
async fn a_partition_is_created_under_forced_row_security_with_foreign_keys() {
    let site = table_with([]).await;
    site.run(&format!(
        "DROP TABLE t_4; CREATE TABLE files AS SELECT id FROM t; ALTER TABLE files ADD PRIMARY KEY (id);
         ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES files, ADD other bigint;
         ALTER TABLE t_3 ADD FOREIGN KEY (other) REFERENCES files; {}{}",
        force("t"),
        force("files")
    ))
    .await;
    assert_creates(&site).await;
    let made = format!("SELECT relforcerowsecurity AND (SELECT count(*) FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f') = 2
                        FROM pg_class c WHERE oid = {NEW}");
    assert!(site.value::<bool>(&made).await);
}

#[tokio::test]
async fn rows_move_out_of_a_default_partition_that_forces_row_security() {
    let site = table_with([]).await;
    site.run(&format!(
        "DROP TABLE t_4; {ADD_DEFAULT}; INSERT INTO t VALUES (100, day(4)); {}{}",
        force("t"),
        force("rest")
    ))
    .await;
    assert_creates(&site).await;
    let moved = format!(
        "SELECT tableoid = {NEW} AND (SELECT relforcerowsecurity FROM pg_class WHERE relname = 'rest') FROM t WHERE id = 100"
    );
    assert!(site.superuser().await.value::<bool>(&moved).await);
}

#[tokio::test]
async fn todays_partition_is_created_beside_a_published_default_partition_without_a_replica_identity() {
    let site = table_with([]).await;
    site.run(&format!(
        "DROP TABLE t_0; {ADD_DEFAULT}; CREATE PUBLICATION p FOR TABLE t WITH (publish_via_partition_root)"
    ))
    .await;
    site.run("DROP TABLE t_m1").await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, RECENT[1..]);
}

#[tokio::test]
async fn a_partition_is_created_beside_a_default_partition_whose_scan_outlasts_max_stall() {
    let site = table_with([]).await;
    site.run(&format!(
        "DROP TABLE t_4; {ADD_DEFAULT}; INSERT INTO t SELECT n, day(1000) FROM generate_series(1, 1500000) n"
    ))
    .await;
    site.configure(format!("{}[engine]\nmax_stall = '20 ms'", pgretire_tests::DAILY));
    let load = pgretire_tests::traffic::Load::of(&site, &["INSERT INTO t VALUES (0, day(1000))".to_owned()]).await;
    assert_creates(&site).await;
    load.stop().await;
    assert_eq!(
        site.value::<i64>("SELECT count(*) FROM pg_constraint WHERE conname LIKE 'pgretire%' AND contype = 'c'").await,
        0
    );
}

#[tokio::test]
async fn a_check_that_a_killed_run_left_on_the_default_partition_is_removed() {
    let site = table_with([]).await;
    site.run(&format!("{ADD_DEFAULT}; ALTER TABLE rest ADD CONSTRAINT pgretire_no_strays CHECK (at <> day(9))")).await;
    site.pgretire("plan").await.says(&["rest refuses", "DROP CONSTRAINT pgretire_no_strays"]);
    assert_creates(&site).await;
    site.run("INSERT INTO t VALUES (9, day(9))").await;
}

#[tokio::test]
async fn a_new_partition_is_stored_and_described_like_its_sibling() {
    let site = table_on(TestDb::dedicated(Options::default()).await, []).await;
    let (folder, owner) = (site.server().dir().join("fast"), site.server().dir().metadata().unwrap());
    fs::create_dir(&folder).unwrap();
    chown(&folder, Some(owner.uid()), Some(owner.gid())).unwrap();
    let admin = site.superuser().await;
    admin.run(&format!("CREATE TABLESPACE fast OWNER {} LOCATION '{}'", site.name(), folder.display())).await;
    admin.run("CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler").await;
    site.run(
        "DROP TABLE t_3, t_4; CREATE INDEX ON t (id);
         CREATE UNLOGGED TABLE t_3 PARTITION OF t FOR VALUES FROM (day(3)) TO (day(4)) USING other;
         ALTER INDEX t_3_id_idx SET TABLESPACE fast; ALTER INDEX t_3_id_idx SET (fillfactor = 70);
         CREATE INDEX own ON t_3 (state) TABLESPACE fast; ALTER TABLE t_3 ALTER state SET STATISTICS 500;
         COMMENT ON TABLE t_3 IS 'it''s a day'; COMMENT ON COLUMN t_3.state IS 'a state'; COMMENT ON INDEX own IS 'ours'",
    )
    .await;
    assert_creates(&site).await;
    let looks = |table| {
        format!(
            "SELECT concat_ws(' ', relpersistence, relam, reltablespace, reloptions, obj_description(oid), col_description(oid, 3),
                              (SELECT attstattarget FROM pg_attribute WHERE attrelid = oid AND attnum = 3))
             FROM pg_class WHERE oid = {table} OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = {table}) ORDER BY 1"
        )
    };
    assert_eq!(site.column::<String>(&looks(NEW)).await, site.column::<String>(&looks("'t_3'::regclass")).await);
}

#[tokio::test]
async fn each_new_partition_has_an_exclusion_constraint_once() {
    let site = table_with([]).await;
    // Before 17 only a partition can have one.
    let table = site
        .value::<String>("SELECT CASE WHEN current_setting('server_version_num') < '17' THEN 't_0' ELSE 't' END")
        .await;
    site.run(&format!("DROP TABLE t_1, t_2, t_3, t_4; ALTER TABLE {table} ADD EXCLUDE (at WITH =, id WITH =)")).await;
    for premake in [2, 4] {
        site.configure(format!("{}premake = {premake}", pgretire_tests::DAILY));
        site.maintain().await.exits(0);
    }
    let counts =
        "SELECT count(*) FROM pg_index JOIN pg_class ON oid = indrelid WHERE relname LIKE 't\\_p%' GROUP BY oid";
    assert_eq!(site.column::<i64>(counts).await, [1; 4]);
}
