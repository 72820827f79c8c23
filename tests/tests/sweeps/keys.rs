//! Pages over every shape of primary key.

use pgretire_tests::{Sql, TestDb};

use crate::support::*;

/// Sweeps the rows with an odd `id` from the 60 of `t`, and checks that each page took exactly its own.
async fn sweeps_exactly(db: &TestDb, table: &str, shape: &str) {
    let sweeper = sweeper(db, [declared(table, "id % 2 = 1")], &one_turn(7));
    let mut turns = 0;
    while rows(db, table).await > 30 {
        let tally = tally(&sweeper).await;
        turns += 1;
        assert!(tally.cause.is_none() && tally.done <= 7 && turns <= 9, "{shape}: turn {turns}: {tally:?}");
    }
    assert!(turns >= 5, "{shape}");
    assert_eq!(ids(db, table).await, (1..=30).map(|half| half * 2).collect::<Vec<_>>(), "{shape}");
}

#[tokio::test]
async fn any_key_type_is_walked_exactly_whatever_the_database_sets() {
    let db = database(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
         CREATE TYPE pair AS (a int, b text); CREATE TYPE mood AS ENUM ('z', 'm', 'a'); CREATE DOMAIN kind AS mood",
    )
    .await;
    for setting in ["DateStyle = 'SQL, DMY'", "TimeZone = 'Asia/Kolkata'", "extra_float_digits = -10"] {
        db.run(&format!("ALTER DATABASE {} SET {setting}", db.name())).await;
    }
    for (type_name, value) in [
        ("int", "i * 7 - 100"),
        ("uuid", "md5(i::text)::uuid"),
        ("text", r#"(ARRAY['', 'NULL', '''', '\', '{"a",', 'é '])[i % 6 + 1] || repeat(' ', i / 6)"#),
        ("char(8)", "i"),
        ("varchar(8)", "i"),
        ("bit(8)", "i::bit(8)"),
        ("bytea", "int4send(i * 100)"),
        ("float8", "1 + i * 3e-16::float8"),
        ("numeric(10, 3)", "i / 7.0"),
        ("date", "'2026-01-01'::date + i"),
        ("timestamptz", "'2026-03-04 05:06:07Z'::timestamptz + i * interval '1 microsecond'"),
        ("interval", "i * interval '-1 day 1 hour'"),
        ("inet", "'10.0.0.0'::inet + i"),
        ("int[]", "ARRAY[i % 3, i]"),
        ("jsonb", "jsonb_build_object('a', i)"),
        ("pair", "(i % 3, i::text)::pair"),
        ("ext.citext", "CASE i % 3 WHEN 0 THEN 'K' ELSE 'k' END || i"),
    ] {
        for key in ["k", "d, k"] {
            let name = format!("t{}", db.value::<i64>("SELECT count(*) FROM pg_class").await);
            db.run(&format!(
                "CREATE TABLE {name} (d kind, k {type_name}, id bigint, PRIMARY KEY ({key}) INCLUDE (id));
                 INSERT INTO {name} SELECT (enum_range(NULL::mood))[i % 3 + 1], {value}, i FROM generate_series(1, 60) i"
            ))
            .await;
            sweeps_exactly(&db, &name, &format!("{type_name} ({key})")).await;
        }
    }
}

#[tokio::test]
async fn a_page_may_end_inside_a_run_of_equal_leading_keys() {
    let db = database(
        r#"CREATE SCHEMA "My App";
           CREATE TABLE "My App"."T""1" ("A b" text, b boolean, id bigint, PRIMARY KEY ("A b", b, id));
           INSERT INTO "My App"."T""1" SELECT i / 25, i % 3 = 0, i FROM generate_series(1, 60) i"#,
    )
    .await;
    sweeps_exactly(&db, r#""My App"."T""1""#, "three columns").await;
}

#[tokio::test]
async fn a_lock_in_one_partition_spares_only_that_row() {
    let db = database(
        "CREATE TABLE t (part int, id bigint, PRIMARY KEY (id, part)) PARTITION BY LIST (part);
         CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
         INSERT INTO t SELECT i % 2, i FROM generate_series(1, 10) i",
    )
    .await;
    let locker = db.begin("SELECT FROM t WHERE id = 4 FOR UPDATE").await;
    pass(&sweeper(&db, [declared("t", "id <> 5")], &settings(100))).await;
    assert_eq!(ids(&db, "t").await, [4, 5]);
    locker.run("COMMIT").await;
}

#[tokio::test]
async fn a_changed_primary_key_starts_the_walk_afresh() {
    let db = database(&table("t", 30)).await;
    pass_until_done(&sweeper(&db, [declared("t", "gone")], &one_turn(10)), 10).await;
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD k uuid PRIMARY KEY DEFAULT gen_random_uuid()").await;
    assert_eq!(tally(&sweeper(&db, [declared("t", "gone")], &settings(10))).await.done, 20);
}
