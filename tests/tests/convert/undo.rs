//! `--undo`.

use pgretire_tests::{DAILY, Deployment, Sql};

use crate::{CONVERT, UNDO, assert_same_schema, configure, is_partitioned, rows, schema, site_with};

async fn converted(more: &str) -> Deployment {
    let site = site_with(more).await;
    site.pgretire(CONVERT).await.exits(0);
    site
}

#[tokio::test]
async fn rows_written_since_come_along_and_fire_nothing_and_the_table_converts_again() {
    let site = converted(
        "CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN ASSERT current_setting(''application_name'') = ''app''; RETURN NEW; END';
         CREATE TRIGGER each AFTER INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION object();
         CREATE TRIGGER whole BEFORE INSERT OR DELETE OR TRUNCATE ON t EXECUTE FUNCTION object()",
    )
    .await;
    site.run(
        "SET application_name = app; CREATE TABLE rest PARTITION OF t DEFAULT; ALTER TABLE t ADD added int; CREATE INDEX added ON t (added);
         INSERT INTO t (at) VALUES (day(0)), (day(3)), (day(4)), (day(400))",
    )
    .await;
    let all = rows(&site).await;
    site.pgretire("convert t --undo --dry-run").await.exits(0).says(&["Move 3 rows"]).says(&["t_pkey is (id) again"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.families").await, 1);
    site.pgretire(UNDO).await.exits(0).says(&["a plain table again"]);
    assert_eq!((rows(&site).await, is_partitioned(&site).await), (all, false));
    let relations = "SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1";
    assert_eq!(site.column::<String>(relations).await, ["added", "t", "t_id_seq", "t_pkey"]);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.families").await, 0);

    site.run("SET application_name = app; DELETE FROM t WHERE at = day(400)").await;
    site.pgretire(CONVERT).await.exits(0);
    site.assert_settled().await;
}

#[tokio::test]
async fn ids_that_are_no_longer_unique_are_refused_unless_the_keys_stay_wide() {
    for day in [0, 3] {
        let site = converted("").await;
        site.run(&format!("INSERT INTO t VALUES (1, day({day}))")).await;
        site.pgretire(UNDO).await.exits(1).says(&["differ only in `at`", "--widen-keys"]);
        site.wait_until("SELECT NOT EXISTS (SELECT FROM pg_class WHERE relname LIKE 'pgretire_narrow%')").await;
        site.pgretire("convert t --undo --widen-keys").await.exits(0);
        assert_eq!((rows(&site).await.len(), is_partitioned(&site).await), (101, false));
    }
}

#[tokio::test]
async fn what_an_undo_would_lose_or_cannot_do_in_time_is_refused() {
    let site = converted("").await;
    site.run("INSERT INTO t (at) SELECT day(3) FROM generate_series(1, 1001)").await;
    let before = schema(&site, &[]).await;
    site.configure(format!("[engine]\nmax_stall = '10ms'\n{DAILY}"));
    site.pgretire(UNDO).await.exits(1).says(&["more than 1000 rows", "raise `max_stall`"]);
    configure(&site, "");

    site.pgretire("hold t --note audit").await.exits(0);
    site.pgretire(UNDO).await.exits(1).says(&["hold 1", "pgretire release 1"]).omits("Step");
    site.pgretire("release 1").await.exits(0);
    site.run("CREATE TABLE notes (id bigint, at timestamptz, FOREIGN KEY (id, at) REFERENCES t ON DELETE CASCADE)")
        .await;
    site.pgretire(UNDO).await.exits(1).says(&["notes_id_at_fkey", "add it again"]);
    site.run("DROP TABLE notes").await;
    assert_same_schema(&schema(&site, &[]).await, &before, "");

    let later: String = site.value("SELECT DISTINCT tableoid::regclass::text FROM t WHERE at = day(3)").await;
    site.leave_detach_pending("t", &later).await;
    site.pgretire(UNDO).await.exits(1).says(&["a detach of", "is pending"]);
    site.connect().await.run("DROP TABLE t_initial").await;
    site.pgretire(UNDO).await.exits(1).says(&["no partition from MINVALUE"]);
}

#[tokio::test]
async fn a_foreign_key_to_a_partitioned_table_is_never_lost() {
    let site = converted(
        "CREATE TABLE kinds (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE any_kind PARTITION OF kinds DEFAULT;
         ALTER TABLE t ADD kind int REFERENCES kinds",
    )
    .await;
    let undo = site.pgretire(UNDO).await;
    match site.server().binaries().major() {
        14 => undo.exits(1).says(&["would lose or damage the foreign key t_kind_fkey"]),
        _ => undo.exits(0),
    };
    for day in [0, 3] {
        let refusal = site.connect().await.error(&format!("INSERT INTO t (at, kind) VALUES (day({day}), 7)")).await;
        assert!(refusal.contains("violates foreign key"), "{refusal}");
    }
}

#[tokio::test]
async fn a_partition_that_was_detached_by_hand_is_not_left_behind() {
    let site = converted("").await;
    site.pgretire("run --once").await.exits(0);
    let later: String = site.value("INSERT INTO t (at) VALUES (day(3)) RETURNING tableoid::regclass::text").await;
    site.run(&format!("ALTER TABLE t DETACH PARTITION {later}")).await;
    site.pgretire(UNDO).await.exits(1).says(&[&later, "left behind"]);
    site.run(&format!("DROP TABLE {later}")).await;
    site.pgretire(UNDO).await.exits(0);
}
