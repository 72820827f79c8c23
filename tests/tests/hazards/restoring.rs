//! A table comes back from its grace to a parent that has changed.

use pgretire_tests::{DAILY, Deployment, Ran, Sql};

use crate::{day, old_rows, table_with};

async fn restore_after(set_up: &str, change: &str) -> (Deployment, Ran) {
    let site = table_with([-40]).await;
    site.run(set_up).await;
    site.configure(format!("{DAILY}grace = '7 days'"));
    site.maintain().await.exits(0);
    site.run(change).await;
    let ran = site.pgretire(&format!("restore t {}", day(&site, -40).await)).await;
    (site, ran)
}

#[tokio::test]
async fn it_gains_the_columns_constraints_and_indexes_that_its_parent_has() {
    let change = "
        ALTER TABLE t ADD colour text COLLATE \"C\" NOT NULL DEFAULT 'it''s red', ADD size int, ADD tags int[] DEFAULT '{1,2}',
                      ADD twice bigint GENERATED ALWAYS AS (id * 2) STORED;
        ALTER TABLE t ALTER size SET DEFAULT 7, ALTER state SET NOT NULL, ADD CHECK (id < 1000), ADD PRIMARY KEY (id, at);
        ALTER TABLE t ADD later text DEFAULT 'then'; ALTER TABLE t ALTER later SET DEFAULT 'now';
        CREATE TABLE files AS SELECT generate_series(-50, 50)::bigint AS id; ALTER TABLE files ADD PRIMARY KEY (id);
        ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES files; CREATE INDEX ON t (lower(state)) WHERE size > 0";
    for set_up in ["", "CREATE TABLE rest PARTITION OF t DEFAULT"] {
        let (site, restored) = restore_after(set_up, change).await;
        restored.exits(0);
        let row = "SELECT concat_ws('|', colour, size, twice, later) FROM t WHERE id = -40";
        assert_eq!(site.value::<String>(row).await, "it's red|-80|then");
        let counts = "SELECT DISTINCT concat_ws(' ', (SELECT count(*) FROM pg_index WHERE indrelid = c.oid),
                          (SELECT count(*) FROM pg_constraint WHERE conrelid = c.oid AND (contype IN ('p', 'f') OR conname ~ '^pgretire')))
                      FROM pg_class c WHERE relname IN ('t_m40', 't_0')";
        assert_eq!(site.column::<String>(counts).await, ["2 2"]);
    }
}

#[tokio::test]
async fn a_column_that_was_renamed_meanwhile_is_named_and_not_lost() {
    let (site, restored) = restore_after("", "ALTER TABLE t RENAME state TO status").await;
    restored.exits(1).says(&["no longer has the column state", "rename"]);
    site.run("ALTER TABLE t_m40 RENAME state TO status").await;
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.value::<String>("SELECT status FROM t WHERE id = -40").await, "done");
}

#[tokio::test]
async fn rows_that_break_a_new_check_stay_detached_and_the_check_is_named() {
    let (site, restored) = restore_after("", "ALTER TABLE t ADD CONSTRAINT recent CHECK (id > -10)").await;
    restored.exits(1).says(&["recent", "violated"]);
    assert_eq!((old_rows(&site).await, site.value("SELECT count(*) FROM t_m40").await), (vec![], 1_i64));
}

#[tokio::test]
async fn the_attach_scans_nothing_after_a_plain_detach() {
    let site = table_with([-40]).await;
    site.run("CREATE PUBLICATION p FOR TABLE t; ALTER TABLE t ADD CHECK (at > '2000-01-01'); CREATE TABLE scans (rows bigint)").await;
    site.configure(format!("{DAILY}grace = '7 days'"));
    site.maintain().await.exits(0);
    let count = "
        CREATE FUNCTION count_scans() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO scans SELECT pg_stat_get_xact_numscans('t_m40'::regclass) * CASE TG_EVENT WHEN 'ddl_command_end' THEN 1 ELSE -1 END
            WHERE current_query() ~ 'ATTACH PARTITION';
        END $$;
        CREATE EVENT TRIGGER before ON ddl_command_start EXECUTE FUNCTION count_scans();
        CREATE EVENT TRIGGER after ON ddl_command_end EXECUTE FUNCTION count_scans()";
    site.superuser().await.run(count).await;
    site.pgretire(&format!("restore t {}", day(&site, -40).await)).await.exits(0);
    assert_eq!(site.value::<Option<i64>>("SELECT sum(rows)::bigint FROM scans").await, Some(0));
}

#[tokio::test]
async fn it_loses_what_its_parent_has_lost_or_redefined_and_keeps_its_own() {
    let set_up = "
        CREATE TABLE files AS SELECT id FROM t; ALTER TABLE files ADD PRIMARY KEY (id);
        ALTER TABLE t ADD CONSTRAINT to_files FOREIGN KEY (id) REFERENCES files ON DELETE CASCADE, ALTER id SET NOT NULL,
                      ADD CONSTRAINT states CHECK (state = 'done'), ADD CONSTRAINT small CHECK (id < 100);
        CREATE UNIQUE INDEX once ON t (at); ALTER TABLE t_m40 ADD CONSTRAINT own CHECK (id <> 7)";
    let change = "
        ALTER TABLE t DROP CONSTRAINT to_files, DROP CONSTRAINT states, DROP CONSTRAINT small, ALTER id DROP NOT NULL;
        ALTER TABLE t ADD CONSTRAINT states CHECK (state IN ('done', 'lost')); DROP INDEX once";
    let (site, restored) = restore_after(set_up, change).await;
    restored.exits(0);
    site.run("DELETE FROM files; INSERT INTO t VALUES (100, day(-39.5), 'lost'), (NULL, day(-39.5), 'done')").await;
    assert_eq!(old_rows(&site).await, [-40]);
    assert!(site.connect().await.error("INSERT INTO t VALUES (7, day(-40), 'done')").await.contains("\"own\""));
}

#[tokio::test]
async fn a_table_that_someone_else_detached_is_not_reported_as_restored() {
    let site = crate::registered([-40]).await;
    site.run("ALTER TABLE t DETACH PARTITION t_m40").await;
    site.pgretire(&format!("restore t {}", day(&site, -40).await)).await.exits(1).says(&["t_m40", "someone else"]);
}
