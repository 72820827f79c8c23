//! An independent reader sees the right values, with one glob.

use std::process::Command;

use pgretire_tests::{Ran, installed};

use crate::site::*;

/// A column's type and value, and the type and text that DuckDB has to show.
const SEEN: &[[&str; 4]] = &[
    ["boolean", "true", "BOOLEAN", "true"],
    ["smallint", "-32768", "SMALLINT", "-32768"],
    ["integer", "2147483647", "INTEGER", "2147483647"],
    ["bigint", "-9223372036854775808", "BIGINT", "-9223372036854775808"],
    ["real", "NaN", "FLOAT", "nan"],
    ["float8", "0.1", "DOUBLE", "0.1"],
    ["numeric(5, 2)", "-0.05", "DECIMAL(5,2)", "-0.05"],
    ["numeric(18, 4)", "12345678901234.5678", "DECIMAL(18,4)", "12345678901234.5678"],
    [
        "numeric(38, 1)",
        "-1234567890123456789012345678901234567.8",
        "DECIMAL(38,1)",
        "-1234567890123456789012345678901234567.8",
    ],
    ["numeric", "-100000000.00100", "VARCHAR", "-100000000.00100"],
    ["numeric(5, 2)", "NaN", "VARCHAR", "NaN"],
    ["text", "é漢😀", "VARCHAR", "é漢😀"],
    ["bytea", "\\x00ff", "BLOB", "\\x00\\xFF"],
    ["jsonb", "{\"a\":1}", "JSON", "{\"a\": 1}"],
    ["uuid", "f0000000-0123-4567-89ab-cdef00000001", "UUID", "f0000000-0123-4567-89ab-cdef00000001"],
    ["date", "1969-12-31", "DATE", "1969-12-31"],
    ["date", "-infinity", "DATE", "-infinity"],
    ["time", "23:59:59.999999", "TIME", "23:59:59.999999"],
    ["timestamp", "2026-03-01 09:30:00.000001", "TIMESTAMP", "2026-03-01 09:30:00.000001"],
    ["timestamp", "infinity", "TIMESTAMP", "infinity"],
    ["timestamp", "-infinity", "TIMESTAMP", "-infinity"],
    ["timestamp", "294276-01-01", "VARCHAR", "294276-01-01 00:00:00"],
    ["timestamptz", "2026-03-01 09:30+01", "TIMESTAMP WITH TIME ZONE", "2026-03-01 08:30:00+00"],
    [
        "interval",
        "1 mon -2 days 3 us",
        "STRUCT(\"months\" INTEGER, \"days\" INTEGER, \"microseconds\" BIGINT)",
        "{'months': 1, 'days': -2, 'microseconds': 3}",
    ],
    ["int[]", "{1,NULL,3}", "INTEGER[]", "[1, NULL, 3]"],
    ["text[]", "{}", "VARCHAR[]", "[]"],
    ["int[]", "{{1},{2}}", "VARCHAR", "{{1},{2}}"],
    ["int4range", "[1,5]", "VARCHAR", "[1,6)"],
    ["inet", "10.0.0.1", "VARCHAR", "10.0.0.1"],
];

/// The lines that DuckDB prints for a query on the table `exported`. It loads no extension from elsewhere.
async fn query(site: &Site, sql: &str) -> Vec<String> {
    let glob = format!("{}/t/*/*/*.parquet", site.location());
    let script = format!("SET autoinstall_known_extensions = false; {}", sql.replace("exported", &format!("'{glob}'")));
    let mut duckdb = Command::new(installed("duckdb-cli", "duckdb"));
    duckdb.env("TZ", "UTC").args(["-init", "/dev/null", "-batch", "-list", "-noheader", "-c", &script]);
    Ran::of(duckdb).await.exits(0).stdout.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn duckdb_sees_numbers_times_and_lists_and_the_exact_text_of_the_rest() {
    let site = Site::new([-41, -40]).await;
    let added = SEEN
        .iter()
        .enumerate()
        .map(|(n, [kind, value, ..])| format!("ALTER TABLE t ADD c{n} {kind} DEFAULT '{value}';"));
    site.run(&added.collect::<String>()).await;
    drain(&site.exporting()).await;
    let each =
        (0..SEEN.len()).map(|n| format!("SELECT typeof(c{n}), c{n}::varchar, count(*) FROM exported GROUP BY ALL;"));
    let expected: Vec<_> = SEEN.iter().map(|[.., kind, text]| format!("{kind}|{text}|2")).collect();
    assert_eq!(query(&site, &each.collect::<String>()).await, expected);
}

#[tokio::test]
async fn duckdb_reads_many_rows_from_compressed_groups_that_have_statistics_on_the_time() {
    let site = Site::new([-40]).await;
    site.run(
        "ALTER TABLE t ADD amount numeric(12, 2), ADD big bigint;
         INSERT INTO t SELECT n, day(-40) + n * interval '0.1 s', nullif(repeat(md5((n % 9000)::text), n % 20), ''), n / 100.0, hashint8extended(n, 0)
         FROM generate_series(1, 60000) n",
    )
    .await;
    let sums = "SELECT concat_ws('|', count(*), sum(id), count(state), sum(length(state)), sum(amount), sum(big), \
                sum((extract(epoch FROM \"at\") * 10)::bigint), max(state), count(DISTINCT state))";
    let expected: String = site.value(&format!("{sums} FROM t_m40")).await;
    drain(&site.exporting()).await;
    assert_eq!(query(&site, &format!("{sums} FROM exported")).await, [expected]);
    let groups = "SELECT count(*) > 1, bool_and(compression = 'ZSTD'), bool_and(stats_min_value <= stats_max_value), \
                  count(stats_min_value) = count(*) FROM parquet_metadata(exported) WHERE path_in_schema = 'at'";
    assert_eq!(query(&site, groups).await, ["true|true|true|true"]);
}
