//! Keys that SQL expressions read, and keys that are expressions.

use pgretire_tests::{DAILY, Deployment};

const SNOWFLAKE: &str = r#"key = { to_time = "to_timestamp((($1 >> 22) + 1288834974657) / 1000.0)", from_time = "((extract(epoch FROM $1) * 1000)::bigint - 1288834974657) << 22" }"#;
const SNOWFLAKE_OF: &str = "((extract(epoch FROM at) * 1000)::bigint - 1288834974657) << 22";
const DIGITS_OF: &str = "to_char(at AT TIME ZONE 'UTC', 'YYYYMMDD')";
/// Digit by digit, and not as the engine does it.
const ULID_OF: &str = "(SELECT string_agg(substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ', mod(div(extract(epoch FROM at) * 1000, 32::numeric ^ (9 - n)), 32)::int + 1, 1), '' ORDER BY n)
                        FROM generate_series(0, 9) n) || '0000000000000000'";

/// `t` with partitions for these days, and a DEFAULT one. `row(at)` inserts a row at an instant.
async fn site(column: &str, key: &str, key_of: &str, days: &[i32], config: &str) -> Deployment {
    let site = Deployment::new().await;
    site.run(&format!(
        "CREATE TABLE t (day float8, k {column}) PARTITION BY RANGE ({key}); CREATE TABLE rest PARTITION OF t DEFAULT;
         CREATE FUNCTION key_of(at timestamptz) RETURNS {column} LANGUAGE sql RETURN ({key_of})::{column};
         CREATE PROCEDURE add_row(n float8) LANGUAGE sql AS 'INSERT INTO t VALUES (n, key_of(day(n)))'"
    ))
    .await;
    for day in days {
        let create = format!(
            "CREATE TABLE t_{} PARTITION OF t FOR VALUES FROM (key_of(day({day}))) TO (key_of(day({day} + 1)))",
            -day
        );
        site.run(&format!("{create}; CALL add_row({day}); CALL add_row({day} + 0.99)")).await;
    }
    site.configure(format!("{DAILY}{config}"));
    site
}

#[tokio::test]
async fn each_key_retires_on_time_creates_ahead_and_takes_its_strays() {
    let lowercase = format!("lower({ULID_OF})");
    for (column, key, key_of, config) in [
        ("int", "k", DIGITS_OF, "key = 'yyyymmdd'"),
        ("varchar(8)", "k", DIGITS_OF, "key = 'YYYYMMDD'"),
        ("char(26)", "k", ULID_OF, "key = 'ulid'"),
        ("text", "k COLLATE \"C\"", &lowercase, "key = 'ulid'"),
        ("bigint", "k", SNOWFLAKE_OF, SNOWFLAKE),
        ("timestamp", "(k::date)", "at AT TIME ZONE 'UTC'", ""),
    ] {
        let site = site(column, key, key_of, &[-31, -30, -1], config).await;
        site.run("CALL add_row(2.5)").await;
        site.maintain().await.exits(0).says(&["Created 5 partitions and dropped 1"]);
        site.run("CALL add_row(0); CALL add_row(4.99); CALL add_row(5)").await;
        assert_eq!(site.value::<f64>("SELECT min(day) FROM t").await, -30.0, "{column}");
        assert_eq!(site.column::<f64>("SELECT day FROM rest").await, [5.0], "{column}");
        site.pgretire("check").await.exits(0);
        site.assert_settled().await;
    }
}

#[tokio::test]
async fn a_partition_of_an_expression_key_comes_back_from_its_grace() {
    let site = site("timestamp", "(k::date)", "at AT TIME ZONE 'UTC'", &[-40, -1], "grace = '1 day'").await;
    site.run("DROP TABLE rest").await;
    site.maintain().await.exits(0).says(&["t_40", "grace"]);
    site.pgretire(&format!("restore t --from {} --before {}", site.date(-40).await, site.date(-39).await))
        .await
        .exits(0);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t").await, 4);
}

#[tokio::test]
async fn a_bound_that_is_no_date_ends_with_the_last_day_below_it() {
    let site = site("int", "k", DIGITS_OF, &[-1], "key = 'yyyymmdd'").await;
    for (from, to) in [(20_200_000, 20_200_100), (20_200_100, 20_200_230), (20_200_230, 20_209_999)] {
        site.run(&format!("CREATE TABLE t_{from} PARTITION OF t FOR VALUES FROM ({from}) TO ({to})")).await;
    }
    let plan = site.pgretire("plan --all").await;
    plan.exits(0).says(&["t_20200100", "2020-01-01  2020-03-01"]).says(&["t_20200230", "2020-03-01  2021-01-01"]);
}

#[tokio::test]
async fn a_bound_that_is_finer_than_the_keys_reading_is_refused() {
    let by_day = r#"key = { to_time = "to_date(($1 / 1000000)::text, 'YYYYMMDD')", from_time = "to_char($1, 'YYYYMMDD000000')::bigint" }"#;
    for (column, key) in [("text", "key = 'yyyymmdd'"), ("bigint", by_day)] {
        let site = site(column, "k", "to_char(at AT TIME ZONE 'UTC', 'YYYYMMDDHH24MISS')", &[-1], key).await;
        site.pgretire("plan").await.exits(0);
        site.run("CREATE TABLE late PARTITION OF t FOR VALUES FROM (key_of(day(-31.01))) TO (key_of(day(-30.01)))")
            .await;
        site.pgretire("plan").await.exits(2).says(&["families.t.key", "bound"]);
    }
}

#[tokio::test]
async fn expressions_that_disagree_with_each_other_or_the_bounds_are_refused() {
    let site = site("bigint", "k", SNOWFLAKE_OF, &[-40, -1], "").await;
    site.pgretire("migrate").await.exits(2).says(&["families.t.key", "serial number"]);
    site.configure(format!("{DAILY}{SNOWFLAKE}"));
    site.pgretire("migrate").await.exits(0);
    let pair =
        |to_time: &str, from_time: &str| format!("key = {{ to_time = \"{to_time}\", from_time = \"{from_time}\" }}");
    for (key, cause) in [
        (SNOWFLAKE.replace("<< 22", "<< 21"), "make each expression undo the other"),
        (SNOWFLAKE.replace("1288834974657", "0"), "ends at 198"),
        (
            pair("to_timestamp(3e9 - ($1 >> 22) / 1000)", "((3e9 - extract(epoch FROM $1)) * 1000)::bigint << 22"),
            "out of order",
        ),
        (pair("NULL", "1"), "cannot convert"),
        (pair("now()); DROP TABLE t; SELECT (now()", "1"), "one expression"),
        (pair("typo($1)", "1"), "typo"),
    ] {
        site.configure(format!("{DAILY}{key}"));
        site.pgretire("run --once").await.exits(2).says(&[":6: families.t.key", cause]);
    }
    assert_eq!(site.value::<i64>("SELECT count(*) FROM t").await, 4);
}

#[tokio::test]
async fn an_expression_that_files_rows_before_their_time_is_refused() {
    for (column, key) in
        [("timestamptz", "((k AT TIME ZONE 'America/Lima')::date)"), ("timestamp", "date_trunc('month', k)")]
    {
        let site = site(column, key, "at", &[], "").await;
        site.pgretire("plan").await.exits(2).says(&["files rows", "before that time"]);
        site.configure(format!("{}time_zone = 'America/Lima'", DAILY.replace("\"day\"", "'month'")));
        site.maintain().await.exits(0).says(&["Created 5"]);
    }
}

#[tokio::test]
async fn a_number_that_is_computed_in_another_zone_is_refused_too() {
    let part = |field| format!("extract({field} FROM k AT TIME ZONE 'America/Lima')");
    let key = format!("(({} * 10000 + {} * 100 + {})::int)", part("year"), part("month"), part("day"));
    let site = site("timestamptz", &key, "at", &[], "key = 'yyyymmdd'\n").await;
    site.pgretire("plan").await.exits(2).says(&["files rows", "before that time"]);
    site.configure(format!("{DAILY}key = 'yyyymmdd'\ntime_zone = 'America/Lima'"));
    site.maintain().await.exits(0).says(&["Created 5"]);
}

#[tokio::test]
async fn an_expression_that_cannot_be_tried_is_refused_until_its_meaning_is_stated() {
    let site = site("float8", "to_timestamp(k)", "extract(epoch FROM at)", &[], "").await;
    site.pgretire("plan").await.exits(2).says(&["families.t.key", "not made of time columns alone"]);
    site.configure(format!("{DAILY}key = {{ to_time = '$1', from_time = '$1' }}"));
    site.maintain().await.exits(0).says(&["Created 5"]);
    site.assert_settled().await;
}
