//! Keys that are not timestamps, and units that could be misread.

use pgretire_tests::{DAILY, Deployment, Sql};

const SECONDS: &str = "extract(epoch FROM day(n))::bigint";

/// A table `t` whose key for day n is `key(n)`, with the days -32, -30 and 0.
async fn keyed(key_type: &str, key: &str) -> Deployment {
    let site = Deployment::new().await;
    site.run(&format!(
        "CREATE FUNCTION key(n float8) RETURNS {key_type} LANGUAGE sql IMMUTABLE RETURN ({key})::{key_type};
         CREATE TABLE t (at {key_type} NOT NULL) PARTITION BY RANGE (at);
         CREATE TABLE due PARTITION OF t FOR VALUES FROM (key(-32)) TO (key(-30));
         CREATE TABLE young PARTITION OF t FOR VALUES FROM (key(-30)) TO (key(-29));
         CREATE TABLE today PARTITION OF t FOR VALUES FROM (key(-29)) TO (key(1))"
    ))
    .await;
    site
}

async fn assert_days_come_and_go(key_type: &str, key: &str, setting: &str) {
    let site = keyed(key_type, key).await;
    site.configure(format!("{DAILY}{setting}"));
    site.maintain().await.exits(0);
    assert!(!site.exists("due").await && site.exists("young").await, "{key_type} {setting}");
    site.run("INSERT INTO t SELECT key(hour / 24.0) FROM generate_series(24, 24 * 5 - 1) hour").await;
    assert_eq!(site.column::<i64>("SELECT count(*) FROM t GROUP BY tableoid").await, [24; 4], "{key_type} {setting}");
    site.assert_settled().await;
}

#[tokio::test]
async fn dates_and_timestamps_come_and_go_by_the_day() {
    for key_type in ["date", "timestamp", "timestamp(0)"] {
        assert_days_come_and_go(key_type, "day(n) AT TIME ZONE 'UTC'", "").await;
    }
    assert_days_come_and_go("timestamptz(3)", "day(n)", "").await;
}

#[tokio::test]
async fn epochs_come_and_go_in_every_unit() {
    for (key_type, unit, factor) in [
        ("integer", "seconds", 1),
        ("bigint", "seconds", 1),
        ("bigint", "millis", 1_000),
        ("numeric", "millis", 1_000),
        ("bigint", "micros", 1_000_000),
        ("bigint", "nanos", 1_000_000_000),
    ] {
        assert_days_come_and_go(key_type, &format!("{SECONDS} * {factor}"), &format!("key = \"epoch_{unit}\"")).await;
    }
}

#[tokio::test]
async fn uuids_of_version_7_come_and_go_whatever_the_tail_of_their_bounds() {
    for tail in ["00000000000000000000", "70008000000000000000"] {
        let key = format!("lpad(to_hex({SECONDS} * 1000), 12, '0') || '{tail}'");
        assert_days_come_and_go("uuid", &key, "key = \"uuidv7\"").await;
    }
}

#[tokio::test]
async fn a_key_declared_in_the_wrong_unit_is_refused_and_nothing_is_dropped() {
    for (factor, declared) in
        [(1_000_000_000, "seconds"), (1_000, "seconds"), (1, "nanos"), (1, "millis"), (1_000, "micros")]
    {
        let site = keyed("bigint", &format!("{SECONDS} * {factor}")).await;
        site.configure("");
        site.pgretire("migrate").await.exits(0);
        site.configure(format!("{DAILY}key = \"epoch_{declared}\""));
        let ran = site.pgretire("run --once").await;
        assert_ne!(ran.says(&[&format!("epoch_{declared}"), "`key`"]).code, Some(0));
        assert_eq!(site.value::<i64>("SELECT count(*) FROM pg_inherits").await, 3);
    }
}

#[tokio::test]
async fn a_serial_key_is_not_taken_for_a_time() {
    let site = keyed("bigint", "(n + 40) * 1000000").await;
    site.configure("");
    site.pgretire("migrate").await.exits(0);
    site.configure(format!("{DAILY}key = \"epoch_seconds\""));
    assert_ne!(site.pgretire("run --once").await.says(&["epoch_seconds"]).code, Some(0));
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pg_inherits").await, 3);
}

#[tokio::test]
async fn an_integer_key_needs_its_unit() {
    let site = keyed("bigint", SECONDS).await;
    site.pgretire("migrate").await.exits(2).says(&["pgretire.toml:1: families.t.key", "epoch_millis"]);
}

#[tokio::test]
async fn a_doubtful_retention_is_refused_and_nothing_is_dropped() {
    let site = crate::table_with(&[-400]).await;
    site.pgretire("migrate").await.exits(0);
    for (retention, cause) in [("10", "no unit"), ("\"6m\"", "minutes or months"), ("\"0 days\"", "zero")] {
        site.configure(DAILY.replace("\"30 days\"", retention));
        site.pgretire("run --once").await.exits(2).says(&["families.t.retention", cause]);
    }
    assert!(site.exists("t_m400").await);
}

#[tokio::test]
async fn every_interval_and_a_time_zone_are_taken_from_the_config_file() {
    let site = Deployment::new().await;
    let intervals = ["hour", "day", "week", "month", "quarter", "year"];
    let mut config = String::new();
    for interval in intervals {
        site.daily_table(&format!("by_{interval}"), []).await;
        config += &format!(
            "[families.{interval}]\ntable = 'by_{interval}'\ninterval = '{interval}'\nretention = '1 day'\n\
             time_zone = 'Asia/Kathmandu'\n"
        );
    }
    site.configure(config);
    site.maintain().await.exits(0);
    for interval in intervals {
        let aligned = format!(
            "SELECT count(*) >= 5 AND bool_and(lower_bound = date_trunc('{interval}', lower_bound, 'Asia/Kathmandu')
                AND upper_bound = date_trunc('{interval}', lower_bound + (upper_bound - lower_bound) * 1.5, 'Asia/Kathmandu'))
             FROM pgretire.buckets WHERE family = '{interval}'"
        );
        assert!(site.value::<bool>(&aligned).await, "{interval}");
        site.run(&format!("INSERT INTO by_{interval} VALUES (1, now())")).await;
    }
}

#[tokio::test]
async fn a_date_key_cannot_have_hourly_partitions() {
    let site = keyed("date", "day(n) AT TIME ZONE 'UTC'").await;
    site.configure(DAILY.replace("\"day\"", "\"hour\""));
    site.pgretire("migrate").await.exits(2).says(&["pgretire.toml:3: families.t.interval", "no hours"]);
}

#[tokio::test]
async fn encoded_keys_may_have_open_or_extreme_bounds() {
    let uuid = format!("lpad(to_hex({SECONDS} * 1000), 12, '0') || repeat('0', 20)");
    for (key_type, key, unit, least, most) in [
        ("bigint", SECONDS, "epoch_seconds", "MINVALUE", "MAXVALUE"),
        ("bigint", SECONDS, "epoch_seconds", "0", "9223372036854775807"),
        ("integer", SECONDS, "epoch_seconds", "-2147483648", "2147483647"),
        ("uuid", &uuid, "uuidv7", "'00000000-0000-0000-0000-000000000000'", "'ffffffff-ffff-ffff-ffff-ffffffffffff'"),
    ] {
        let site = keyed(key_type, key).await;
        site.run(&format!(
            "CREATE TABLE first PARTITION OF t FOR VALUES FROM ({least}) TO (key(-32));
             CREATE TABLE last PARTITION OF t FOR VALUES FROM (key(1)) TO ({most})"
        ))
        .await;
        site.configure(format!("{DAILY}key = '{unit}'"));
        site.maintain().await.exits(0).says(&["Created 0 partitions and dropped 2"]);
        assert!(site.exists("last").await && site.exists("young").await, "{most}");
        site.pgretire("status t").await.exits(0).says(&["public.last", "active"]);
    }
}

#[tokio::test]
async fn a_key_may_be_a_domain() {
    let site = Deployment::new().await;
    site.run("CREATE DOMAIN instant AS timestamptz; CREATE TABLE t (id bigint, at instant, state text) PARTITION BY RANGE (at)").await;
    site.add_days("t", [-40, -1]).await;
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, crate::RECENT);
}

#[tokio::test]
async fn admit_reads_a_date_or_timestamp_as_the_table_would_whatever_the_sessions_zone() {
    // A wall-clock key is in the family's zone; an insert into a timestamptz key uses the session's.
    for (key, in_tokyo, in_chicago) in
        [("date", "retired", "retired"), ("timestamp", "retired", "retired"), ("timestamptz", "missing", "retired")]
    {
        let site = Deployment::new().await;
        site.run(&format!(
            "SET TimeZone = 'UTC'; CREATE TABLE t (at {key}) PARTITION BY RANGE (at);
             CREATE TABLE old PARTITION OF t FOR VALUES FROM ('2020-03-02') TO ('2020-03-03')"
        ))
        .await;
        site.maintain().await.exits(0);
        let writer = site.connect().await;
        for (zone, state) in [("Asia/Tokyo", in_tokyo), ("America/Chicago", in_chicago)] {
            writer.run(&format!("SET TimeZone = '{zone}'")).await;
            for day in ["date '2020-03-02'", "timestamp '2020-03-02 00:00'"] {
                let answer: String = writer.value(&format!("SELECT pgretire.try_admit('t', {day})")).await;
                assert_eq!(answer, state, "{key}, {zone}, {day}");
                for call in [format!("admit('t', {day})"), format!("keep_until('t', {day}, now())")] {
                    assert!(writer.error(&format!("SELECT pgretire.{call}")).await.contains(state), "{call}");
                }
            }
        }
    }
}
