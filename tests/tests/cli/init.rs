//! `init` on tables that pg_partman does not manage.

use pgretire_tests::Deployment;

use crate::rules::add_tenant;

/// Runs `init`, and makes its output the config file.
pub async fn init(site: &Deployment) -> String {
    let config = site.pgretire("init").await.exits(0).stdout.clone();
    site.configure(&config);
    config
}

/// A section with the comments above it.
pub fn section<'a>(config: &'a str, name: &str) -> &'a str {
    let header = format!("[families.{name}]\n");
    config.split("\n\n").find(|section| section.contains(&header)).unwrap_or_else(|| panic!("no {name} in:\n{config}"))
}

#[track_caller]
pub fn assert_has(text: &str, lines: &[&str]) {
    assert!(lines.iter().all(|line| text.contains(line)), "not all of {lines:?} in:\n{text}");
}

/// A table whose partitions, from 4 widths ago to `ahead`, are named by `format`. `key` is over the instant `at`.
async fn table(
    site: &Deployment,
    name: &str,
    [column, key]: [&str; 2],
    [zone, unit, width]: [&str; 3],
    format: &str,
    ahead: i32,
) {
    site.run(&format!(
        "SET timezone = '{zone}'; CREATE TABLE {name} (k {column}) PARTITION BY RANGE (k);
         DO $do$ DECLARE statement text; BEGIN
             FOR statement IN
                 SELECT format('CREATE TABLE %I PARTITION OF {name} FOR VALUES FROM (%L) TO (%L)',
                               '{name}' || to_char(at, '{format}'), {key}, lead({key}) OVER (ORDER BY n))
                 FROM generate_series(-4, {ahead} + 1) n, LATERAL (SELECT date_trunc('{unit}', now()) + n * interval '{width}') s (at)
                 ORDER BY n LIMIT {ahead} + 5
             LOOP EXECUTE statement; END LOOP;
         END $do$"
    ))
    .await;
}

#[tokio::test]
async fn interval_zone_key_and_naming_are_inferred_and_the_output_runs_and_drops_nothing() {
    let site = Deployment::new().await;
    site.run(&format!("ALTER DATABASE {} SET timezone = 'America/Chicago'", site.name())).await;
    let (instant, day) = (["timestamptz", "at"], ["UTC", "day", "1 day"]);
    let millis = ["bigint", "(extract(epoch FROM at) * 1000)::bigint"];
    let uuid = ["uuid", "rpad(lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0'), 32, '0')"];
    table(&site, "daily", instant, day, "_YYYY_MM_DD", 1).await;
    table(&site, "indian", instant, ["Asia/Kathmandu", "month", "1 month"], r#""_y"YYYY"m"MM"#, 1).await;
    table(&site, "dated", ["date", "at::date"], ["UTC", "week", "1 week"], r#"_IYYY"w"IW"#, 2).await;
    table(&site, "tens", millis, ["UTC", "day", "10 days"], "_YYYYMMDD", 1).await;
    table(&site, "sixes", uuid, ["UTC", "day", "6 hours"], "_YYYYMMDD_HH24", 5).await;
    table(&site, "numbered", ["int", "to_char(at, 'YYYYMMDD')"], day, "_YYYYMMDD", 2).await;
    table(&site, "on_demand", instant, day, "_YYYYMMDD", 0).await;
    table(&site, "unnamed", instant, day, "_J", 1).await;
    table(&site, "counted", ["bigint", "1000000000 + n * 10000000"], day, "_J", 1).await;
    site.run(
        "CREATE TABLE zoned (at timestamptz) PARTITION BY RANGE (((at AT TIME ZONE 'Pacific/Honolulu')::date));
         CREATE TABLE zoned_old PARTITION OF zoned FOR VALUES FROM ('2026-01-01') TO ('2026-01-02');
         CREATE TABLE serial (id bigserial) PARTITION BY RANGE (id); CREATE TABLE plain (at date);
         CREATE TABLE \"odd\n\"\"\u{1b}'\" (at date) PARTITION BY RANGE (at); CREATE TABLE pair (a date, b date) PARTITION BY RANGE (a, b)",
    )
    .await;

    let config = init(&site).await;
    for (name, lines) in [
        (
            "daily",
            &[r#"interval = "day""#, r#""{table}_{YYYY_MM_DD}""#, r#"time_zone = "UTC""#, r#"retention = "forever""#][..],
        ),
        ("indian", &[r#"interval = "month""#, r#""{table}_y{YYYY}m{MM}""#, "Asia/Kat"]),
        ("dated", &[r#"interval = "week""#, r#""{table}_{IYYY}w{IW}""#, "America/Chicago", "has no zone"]),
        ("tens", &[r#"interval = "10 days""#, r#"key = "epoch_millis""#]),
        ("sixes", &[r#"interval = "6 hours""#, r#"key = "uuidv7""#, "{HH24}"]),
        ("numbered", &[r#"key = "yyyymmdd""#, r#"interval = "day""#]),
        ("zoned", &["Pacific/Honolulu"]),
        ("on_demand", &["\ncreate = false", "application seems to make them"]),
        ("unnamed", &["\ncreate = false", "no pattern"]),
    ] {
        assert_has(section(&config, name), lines);
    }
    assert_has(
        &config,
        &["public.counted: its key is a serial number", "public.serial: its key is a serial number", "several columns"],
    );
    assert_has(&config, &["Left out: public.plain: it is not partitioned", "pgretire convert"]);
    assert!(
        !config.contains("families.plain") && !config.contains('\u{1b}') && !config.contains("\nretire = true"),
        "{config}"
    );
    assert!(site.value::<bool>("SELECT to_regnamespace('pgretire') IS NULL").await);

    site.configure(config.replace("retire = false", "retire = true"));
    site.maintain().await.exits(0).says(&["dropped 0."]);
    site.pgretire("check").await.exits(0);
    assert!(
        site.exists(&site.value::<String>("SELECT to_char(day(4) AT TIME ZONE 'UTC', '\"daily\"_YYYY_MM_DD')").await)
            .await
    );
    assert_eq!(site.days("on_demand").await, [-4, -3, -2, -1, 0]);
    site.pgretire("init").await.exits(1).says(&["already has it, as the family daily"]);
}

#[tokio::test]
async fn tenants_become_one_rule_unless_that_would_cover_other_tables() {
    let site = Deployment::new().await;
    for schema in ["tenant_10", "tenant_11", "tenant_12"] {
        add_tenant(&site, schema).await;
    }
    site.run("CREATE SCHEMA tenant_9; CREATE TABLE tenant_9.events (at date) PARTITION BY RANGE (at)").await;
    let config = init(&site).await;
    assert_has(&config, &[r#"tables = "tenant_*.events"  # 3 tables"#, r#"table = "tenant_9.events""#]);
    site.pgretire("plan").await.exits(0).says(&["tenant_12.events_m40"]);

    site.run("CREATE SCHEMA tenant_8; CREATE TABLE tenant_8.events ()").await;
    assert_eq!(init(&site).await.matches("\ntable = ").count(), 4);
    site.maintain().await.exits(0);
}

#[tokio::test]
async fn the_columns_of_pg_partman_5_are_carried_over() {
    let site = Deployment::new().await;
    let uuid = ["uuid", "rpad(lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0'), 32, '0')"];
    table(&site, "ids", uuid, ["UTC", "day", "1 day"], "_\"p\"YYYYMMDD", 1).await;
    table(&site, "coded", ["text", "to_char(at, 'XYYYYMMDD')"], ["UTC", "day", "1 day"], "_\"p\"YYYYMMDD", 1).await;
    table(&site, "micros", ["bigint", "(extract(epoch FROM at) * 1e6)::bigint"], ["UTC", "day", "1 day"], "_J", 1)
        .await;
    site.run(
        "CREATE FUNCTION encode(timestamptz) RETURNS text RETURN to_char($1, 'XYYYYMMDD');
         CREATE FUNCTION decode(text) RETURNS timestamptz RETURN to_timestamp(substr($1, 2), 'YYYYMMDD');
         CREATE TABLE part_config (
             parent_table text, epoch text, time_encoder text, time_decoder text, retention text,
             partition_interval text DEFAULT '1 day', partition_type text DEFAULT 'range', premake int DEFAULT 2,
             datetime_string text DEFAULT 'YYYYMMDD', retention_schema text, retention_keep_table boolean DEFAULT false,
             retention_keep_publication boolean DEFAULT true, maintenance_order int, maintenance_last_run timestamptz
         );
         INSERT INTO part_config VALUES ('public.ids', 'none', 'partman.uuid7_time_encoder', 'partman.uuid7_time_decoder', 'P1M2D'),
             ('public.coded', 'none', 'public.encode', 'public.decode', '2 days'), ('public.micros', 'microseconds', NULL, NULL, NULL),
             ('public.listed', 'none', NULL, NULL, NULL)",
    )
    .await;
    let config = init(&site).await;
    assert_has(
        section(&config, "ids"),
        &["uuidv7", "premake = 2", r#""1 month 5 days 1 hour""#, "Not carried over: retention_keep_publication"],
    );
    assert_has(section(&config, "coded"), &[r#"to_time = "public.decode($1::text)""#, r#"retention = "2 days""#]);
    assert_has(section(&config, "micros"), &["epoch_micros", r#"retention = "forever""#]);
    assert_has(&config, &["Left out: public.listed"]);
    site.maintain().await.exits(0).says(&["Created 3 partitions and dropped 0"]);
}
