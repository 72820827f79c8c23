//! What the application finds under the name afterwards.

use pgretire_tests::{DAILY, Ran, Sql, TestDb};

use crate::{CONVERT, UNDO, assert_same_schema, configure, is_partitioned, rows, schema, site_on, site_with};

#[tokio::test]
async fn a_dry_run_names_steps_locks_and_consequences_and_writes_nothing() {
    let site = site_with("CREATE VIEW recent AS SELECT * FROM t; DROP SCHEMA pgretire CASCADE").await;
    let before = schema(&site, &[]).await;
    site.run(&format!("ALTER DATABASE {} SET default_transaction_read_only = on", site.name())).await;
    (site.pgretire("convert t --widen-keys --dry-run").await.exits(0))
        .says(&["1. Build a unique index on (id, at)", "t_pkey"])
        .says(&["Locks: SHARE UPDATE EXCLUSIVE", "reads and writes go on"])
        .says(&["Locks: ACCESS EXCLUSIVE", "recent", "250 ms"])
        .says(&["(id) alone is no longer unique", "ON CONFLICT (id) must become ON CONFLICT (id, at)"])
        .says(&["ctid is unique only within one partition"])
        .says(&["the view public.recent"])
        .says(&["public.t_initial, holds", "is due as a whole on"]);
    site.pgretire(CONVERT).await.exits(1).says(&["pgretire migrate"]);
    assert_same_schema(&schema(&site, &[]).await, &before, "");
}

#[tokio::test]
async fn triggers_fire_once_and_views_and_prepared_statements_reach_every_partition() {
    let site = site_with(
        "CREATE TABLE fired (name text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO fired VALUES (TG_NAME); RETURN NEW; END';
         CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TRIGGER b AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note();
         CREATE TRIGGER c AFTER INSERT ON t EXECUTE FUNCTION note();
         CREATE TRIGGER off AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note(); ALTER TABLE t DISABLE TRIGGER off;
         CREATE VIEW fresh AS SELECT * FROM t WHERE state = 'new'",
    )
    .await;
    let application = site.connect().await;
    application
        .run("PREPARE add (int) AS INSERT INTO t (at, state) VALUES (day($1), 'new'); EXECUTE add(0); TRUNCATE fired")
        .await;
    site.pgretire(CONVERT).await.exits(0).says(&["Step 4 of 6", "t_initial"]).says(&["The trigger a runs after"]);

    application.run("EXECUTE add(0); EXECUTE add(4)").await;
    assert_eq!(site.column::<String>("SELECT name FROM fired ORDER BY 1").await, ["a", "a", "b", "b", "c", "c"]);
    assert_eq!(site.column::<i64>("SELECT id FROM fresh ORDER BY 1").await, [101, 102, 103]);
    application.run("INSERT INTO t VALUES (1, day(-1)) ON CONFLICT (id, at) DO NOTHING").await;
    application.run("INSERT INTO t VALUES (1, day(-1)) ON CONFLICT ON CONSTRAINT t_pkey DO NOTHING").await;
    assert_eq!(rows(&site).await.len(), 103);
    assert!(site.value::<bool>("SELECT EXISTS (SELECT FROM pg_stats WHERE tablename = 't' AND inherited)").await);
    let options =
        "SELECT bool_and(reloptions = '{autovacuum_enabled=off}') FROM pg_inherits JOIN pg_class ON oid = inhrelid
                   WHERE inhparent = 't'::regclass";
    assert!(site.value::<bool>(options).await);
}

#[tokio::test]
async fn nobody_reads_through_a_partition_what_the_table_hid() {
    let site = site_with("").await;
    let [reader, stranger] = ["reader", "stranger"].map(|role| format!("{}_{role}", site.name()));
    site.superuser().await.run(&format!("CREATE ROLE {reader} LOGIN; CREATE ROLE {stranger} LOGIN")).await;
    site.run(&format!(
        "GRANT SELECT (id, at) ON t TO {reader}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}, {stranger};
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id <= 3) WITH CHECK (true)"
    ))
    .await;
    site.pgretire(CONVERT).await.exits(0).says(&["Row security hides rows from this role"]);
    site.run("INSERT INTO t (at) VALUES (day(4))").await;
    let partitions: Vec<String> =
        site.column("SELECT inhrelid::regclass::text FROM pg_inherits WHERE inhparent = 't'::regclass").await;
    let (reader, stranger) = (site.connect_as(&reader).await, site.connect_as(&stranger).await);
    for partition in &partitions {
        assert!(reader.error(&format!("SELECT id FROM {partition}")).await.contains("permission denied"));
        assert!(stranger.error(&format!("SELECT FROM {partition}")).await.contains("permission denied"));
    }
    for undone in [false, true] {
        if undone {
            site.pgretire(UNDO).await.exits(0);
        }
        assert_eq!(reader.value::<i64>("SELECT count(id) FROM t").await, 3);
        assert_eq!(site.value::<i64>("SELECT count(*) FROM t").await, 3);
        assert!(reader.error("SELECT state FROM t").await.contains("permission denied"));
        assert!(stranger.error("SELECT FROM t").await.contains("permission denied"));
        assert_eq!(rows(&site).await.len(), 101);
    }
}

#[tokio::test]
async fn a_member_of_the_owner_converts_and_the_owner_stays() {
    let site = site_with("ALTER TABLE t ADD n int GENERATED ALWAYS AS IDENTITY; CREATE VIEW v AS TABLE t").await;
    let (owner, member) = (site.name(), format!("{}_member", site.name()));
    site.superuser().await.run(&format!("CREATE ROLE {member} LOGIN IN ROLE {owner}")).await;
    let mut command = site.command(&["convert", "t", "--widen-keys"]);
    command.env("DATABASE_URL", site.server().url(&member, owner));
    Ran::of(command).await.exits(0);
    let owners = "SELECT DISTINCT relowner::regrole::text FROM pg_class WHERE relnamespace = 'public'::regnamespace";
    assert_eq!(site.column::<String>(owners).await, [owner]);
}

#[tokio::test]
async fn odd_long_and_taken_names_stay_names() {
    let (table, column) = (format!("\"A'pp\".\"{}\u{1b}\"\"; --\"", "é".repeat(28)), "\"At \"\"%s\"");
    let setup = format!(
        "CREATE SCHEMA \"A'pp\"; CREATE TABLE {table} (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, {column} timestamptz NOT NULL);
         CREATE INDEX ON {table} ({column}); CREATE INDEX ON {table} ({column}); INSERT INTO {table} VALUES (DEFAULT, now());
         CREATE TABLE \"A'pp\".\"{}_initial\" ()",
        "é".repeat(27)
    );
    let site = site_on(TestDb::new().await, &setup).await;
    let spelled = serde_json::to_string(&table).unwrap();
    site.configure(DAILY.replace("\"public.t\"", &spelled) + "column = 'At \"%s'\n");
    let before = schema(&site, &[]).await;
    site.pgretire("convert t --widen-keys --dry-run").await.exits(0).omits("\u{1b}").says(&["_2_initial"]);
    site.pgretire(CONVERT).await.exits(0).omits("\u{1b}");
    site.run(&format!("INSERT INTO {table} VALUES (DEFAULT, day(4))")).await;
    site.pgretire(UNDO).await.exits(0).omits("\u{1b}");
    assert_eq!(site.column::<i32>(&format!("SELECT id FROM {table} ORDER BY 1")).await, [1, 2]);
    assert_same_schema(&schema(&site, &[]).await, &before, "");
}

#[tokio::test]
async fn the_swap_reads_no_row_whatever_the_key() {
    let millis = "(extract(epoch FROM day(-1)) * 1000)::bigint";
    let uuid = format!("rpad(lpad(to_hex({millis}), 12, '0'), 32, '0')::uuid");
    for (kind, value, key) in [
        ("timestamptz", "day(-1)", "time_zone = 'Asia/Kathmandu'"),
        ("date", "day(-1)", ""),
        ("instant", "day(-1)", ""),
        ("bigint", millis, "key = 'epoch_millis'"),
        ("numeric", millis, "key = 'epoch_millis'"),
        ("uuid", &uuid, "key = 'uuidv7'"),
        ("varchar(8)", "to_char(day(-1), 'YYYYMMDD')", "key = 'yyyymmdd'"),
    ] {
        let setup = format!(
            "CREATE DOMAIN instant AS timestamptz; CREATE TABLE owners (id int PRIMARY KEY); INSERT INTO owners VALUES (1);
             CREATE TABLE t (id int PRIMARY KEY REFERENCES owners CHECK (id > 0), at {kind}); CREATE INDEX ON t (at);
             INSERT INTO t VALUES (1, {value});
             CREATE TABLE scans (count bigint);
             CREATE FUNCTION count_scans() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                 INSERT INTO scans SELECT pg_stat_get_xact_numscans(oid) FROM pg_class
                 WHERE relname IN ('t', 't_initial') AND relkind = 'r' AND current_query() LIKE '%EXECUTE pgretire_fingerprint%';
             END $$"
        );
        let site = site_on(TestDb::new().await, &setup).await;
        let triggers = "CREATE EVENT TRIGGER early ON ddl_command_start EXECUTE FUNCTION count_scans();
                        CREATE EVENT TRIGGER late ON ddl_command_end EXECUTE FUNCTION count_scans()";
        site.superuser().await.run(triggers).await;
        configure(&site, key);
        site.pgretire(CONVERT).await.exits(0).says(&["The column at becomes NOT NULL"]);
        assert!(is_partitioned(&site).await);
        assert_eq!(site.value::<i64>("SELECT count(DISTINCT count) FROM scans").await, 1, "{kind}");
        site.assert_settled().await;
    }
}
