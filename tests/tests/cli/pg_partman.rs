//! Taking over a table that the real pg_partman made.

use std::collections::BTreeSet;

use pgretire_tests::traffic::Load;
use pgretire_tests::{Deployment, Options, Sql, TestDb, binaries_with_extension};

use crate::init::{assert_has, init, section};
use crate::manual::page::Page;
use crate::manual::reader::Reader;

const CONFIG: &str =
    "[families.events]\ntable = 'public.events'\ninterval = 'week'\nretention = '90 days'\nretire = true\n";
const ROWS: &str = "SELECT array_agg(id ORDER BY id) FROM events";

async fn server_in(zone: &str) -> TestDb {
    TestDb::dedicated(Options::default().binaries(binaries_with_extension("pg_partman")).setting("timezone", zone))
        .await
}

/// Returns the arguments of `create_parent` for an interval, which version 4 may have a `word` for.
async fn install(site: &Deployment) -> impl Fn(&str, &str) -> String + use<> {
    let (admin, owner) = (site.superuser().await, site.name());
    admin
        .run(&format!(
            "CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
             GRANT ALL ON SCHEMA partman TO {owner}; GRANT ALL ON ALL TABLES IN SCHEMA partman TO {owner}"
        ))
        .await;
    let version_4: bool =
        site.value("SELECT extversion LIKE '4.%' FROM pg_extension WHERE extname = 'pg_partman'").await;
    move |word, interval| match version_4 {
        true => format!("p_type => 'native', p_interval => '{word}'"),
        false => format!("p_interval => '{interval}'"),
    }
}

/// A year of weekly data with a row a day, one week made ahead, a DEFAULT partition and a template table.
async fn made_by_pg_partman() -> Deployment {
    let site = Deployment::on(server_in("UTC").await).await;
    let kind = install(&site).await("weekly", "1 week");
    site.run(&format!(
        "CREATE TABLE events (id int NOT NULL, at timestamptz NOT NULL) PARTITION BY RANGE (at);
         CREATE TABLE events_template (LIKE events, PRIMARY KEY (id));
         SELECT partman.create_parent('public.events', 'at', {kind}, p_premake => 1, p_template_table => 'public.events_template',
                                      p_start_partition => date_trunc('week', day(-365))::text);
         INSERT INTO events SELECT n, day(n) FROM generate_series(-365, 0) n"
    ))
    .await;
    site.configure(CONFIG);
    site
}

#[tokio::test]
async fn a_year_of_weeks_from_pg_partman_loses_exactly_the_due_ones_and_gains_those_ahead() {
    let site = made_by_pg_partman().await;
    assert!(site.exists("events_default").await);
    let unexpired: Vec<i32> =
        site.value(&format!("{ROWS} WHERE date_trunc('week', at) + interval '97 days' > now()")).await;
    assert!((90..=98).contains(&unexpired.len()));
    let monday: i32 = site.value("SELECT 1 - extract(isodow FROM now())::int").await;
    let weeks: Vec<_> = (unexpired[0]..=monday + 28).step_by(7).map(|from| (from, from + 7)).collect();

    site.maintain().await.exits(3).says(&["created"]).says(&["brake"]).says(&["pg_partman also manages"]);
    site.run("DELETE FROM partman.part_config").await;
    site.pgretire("approve events").await.exits(0);
    let statements =
        ["INSERT INTO events VALUES (1000, now()); DELETE FROM events WHERE id = 1000", "SELECT count(*) FROM events"];
    let load = Load::of(&site, &statements.map(String::from)).await;
    site.pgretire("run --once").await.exits(0);
    load.stop().await;
    assert_eq!(site.value::<Vec<i32>>(ROWS).await, unexpired);
    assert_eq!(site.ranges("events").await, weeks);
    assert_eq!(
        site.value::<i64>("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'events\\_p%'").await,
        weeks.len() as i64
    );
    assert!(site.exists("events_default").await);
    site.assert_settled().await;

    let duplicate = format!("INSERT INTO events VALUES (1, day({monday} + 28)), (1, day({monday} + 29))");
    assert!(site.connect().await.error(&duplicate).await.contains("duplicate key"), "the template's key carries over");
}

#[tokio::test]
async fn a_plan_warns_for_as_long_as_pg_partman_manages_the_table() {
    let site = made_by_pg_partman().await;
    site.pgretire("plan").await.exits(0).says(&["warning", "pg_partman"]);
    site.run("UPDATE partman.part_config SET retention = '90 days'").await;
    site.pgretire("plan").await.exits(0).says(&["keeps the expired tables", "grace = \"forever\""]);
    site.run("UPDATE partman.part_config SET retention_keep_table = false").await;
    site.pgretire("plan").await.exits(0).says(&["warning", "pg_partman"]).omits("forever");
    site.run("DELETE FROM partman.part_config WHERE parent_table = 'public.events'").await;
    site.pgretire("plan").await.exits(0).omits("pg_partman");
}

#[tokio::test]
async fn the_commands_of_the_guide_take_a_table_over() {
    let site = Deployment::on(server_in("UTC").await).await;
    let kind = install(&site).await("daily", "1 day");
    site.run(&format!(
        "CREATE TABLE events (id int NOT NULL, at timestamptz NOT NULL) PARTITION BY RANGE (at);
         SELECT partman.create_parent('public.events', 'at', {kind}, p_start_partition => day(-90)::text);
         UPDATE partman.part_config SET retention = '30 days', retention_keep_table = false;
         INSERT INTO events SELECT n, day(n) FROM generate_series(-90, 0) n"
    ))
    .await;
    let guide = Page::read("docs/pg-partman.md");
    let drift = Reader::at(&site).await.follow(&guide).await;
    assert!(drift.is_empty(), "\n{}", drift.join("\n"));

    assert_eq!(site.value::<Vec<i32>>(ROWS).await, Vec::from_iter(-30..=0));
    let moved = "SELECT ARRAY[(SELECT count(*) FROM partman.part_config), (SELECT count(*) FROM part_config_saved)]";
    assert_eq!(site.value::<Vec<i64>>(moved).await, [0, 1]);

    site.run(&guide.block_with("INSERT INTO partman.part_config")).await;
    site.run("UPDATE partman.part_config SET premake = 8; SELECT partman.run_maintenance()").await;
    assert!(site.days("events").await.last() > Some(&6));
}

/// The column's type, pg_partman's `epoch`, and the key of the instant `at`.
const KEYS: [(&str, &str, &str); 6] = [
    ("timestamptz", "none", "at"),
    ("timestamp", "none", "at"),
    ("date", "none", "at"),
    ("int", "seconds", "extract(epoch FROM at)"),
    ("bigint", "milliseconds", "extract(epoch FROM at) * 1e3"),
    ("bigint", "nanoseconds", "extract(epoch FROM at) * 1e9"),
];
const INTERVALS: [(&str, &str); 10] = [
    ("quarter-hour", "15 minutes"),
    ("half-hour", "30 minutes"),
    ("hourly", "1 hour"),
    ("6 hours", "6 hours"),
    ("daily", "1 day"),
    ("weekly", "1 week"),
    ("10 days", "10 days"),
    ("monthly", "1 month"),
    ("quarterly", "3 months"),
    ("yearly", "1 year"),
];
const OPTIONS: [&str; 5] = [
    "retention_keep_table = false",
    "retention_keep_table = true",
    "retention_keep_table = false, retention_schema = 'archive'",
    "retention_keep_table = true, retention_keep_index = false",
    "retention_keep_table = false, constraint_cols = '{id}'",
];

/// Makes a set for each key and interval, with rows up to `now`, and returns their names.
async fn every_set_up(site: &Deployment, now: &str) -> Vec<String> {
    let (kind, mut names) = (install(site).await, Vec::new());
    site.run("CREATE SCHEMA archive").await;
    for (k, (column, epoch, key)) in KEYS.iter().enumerate() {
        for (i, (word, interval)) in INTERVALS.iter().enumerate().skip(if *column == "date" { 4 } else { 0 }) {
            let (name, kind, options) = (format!("k{k}_i{i}"), kind(word, interval), OPTIONS[(k + i) % OPTIONS.len()]);
            let retention = if (k + i) % 7 == 6 { "NULL".to_owned() } else { format!("2 * interval '{interval}'") };
            site.run(&format!(
                "CREATE TABLE {name} (id int, k {column} NOT NULL) PARTITION BY RANGE (k);
                 SELECT partman.create_parent('public.{name}', 'k', {kind}, p_premake => 1, p_epoch => '{epoch}',
                     p_start_partition => (timestamp '{now}' - 4 * interval '{interval}')::text);
                 UPDATE partman.part_config SET retention = {retention}, {options} WHERE parent_table = 'public.{name}';
                 INSERT INTO {name} SELECT n, {key} FROM generate_series(0, 12) n,
                     LATERAL (SELECT timestamptz '{now}' - n / 3.0 * interval '{interval}') s (at)"
            ))
            .await;
            names.push(name);
        }
    }
    names
}

/// For each set, the rows that its parent shows, and those in any of its tables.
async fn survivors(site: &Deployment, names: &[String]) -> Vec<[BTreeSet<i32>; 2]> {
    let mut all = Vec::new();
    for name in names {
        let tables = format!(
            "SELECT string_agg(format('SELECT id FROM %s', oid::regclass), ' UNION ') FROM pg_class WHERE relkind = 'r' AND relname ~ '^{name}_'"
        );
        let stored = site.column(&site.value::<String>(&tables).await).await;
        all.push([site.column(&format!("SELECT id FROM {name}")).await, stored].map(BTreeSet::from_iter));
    }
    all
}

#[tokio::test]
async fn after_init_the_same_rows_survive_as_under_pg_partman_or_more_for_a_named_reason() {
    let ours = Deployment::on(server_in("Europe/Berlin").await).await;
    let theirs = Deployment::on(TestDb::on(ours.server()).await).await;
    let now: String = ours.value("SELECT date_trunc('second', now())::text").await;
    let (names, _) = tokio::join!(every_set_up(&ours, &now), every_set_up(&theirs, &now));
    ours.run(
        "CREATE TABLE serial (id bigint NOT NULL) PARTITION BY RANGE (id);
         INSERT INTO partman.part_config (parent_table, control, partition_type, partition_interval)
         SELECT 'public.serial', 'id', min(partition_type), '1000' FROM partman.part_config",
    )
    .await;

    let config = init(&ours).await;
    assert_has(
        &config,
        &["Left out: public.serial: its key is a serial number", "Not carried over: retention_keep_index"],
    );
    assert_has(&config, &["Not carried over: constraint_cols"]);
    assert_eq!(
        (config.matches("Left out").count(), config.matches("time_zone = \"Europe/Berlin\"").count()),
        (1, names.len())
    );
    let whole = survivors(&ours, &names).await;
    ours.maintain().await.exits(0);
    assert_eq!(survivors(&ours, &names).await, whole);
    for statement in config.lines().filter_map(|line| line.strip_prefix("#      ")) {
        ours.run(statement).await;
    }
    assert_eq!(ours.column::<String>("SELECT parent_table FROM partman.part_config").await, ["public.serial"]);

    // Time passes, so pg_partman runs before and after.
    let partman = async || {
        let each =
            "SELECT partman.drop_partition_time(parent_table) FROM partman.part_config WHERE retention IS NOT NULL";
        theirs.run(each).await;
        survivors(&theirs, &names).await
    };
    let before = partman().await;
    ours.configure(config.replace("retire = false", "retire = true"));
    ours.pgretire("run --once").await.exits(0);
    let (left, after) = (survivors(&ours, &names).await, partman().await);
    for (index, name) in names.iter().enumerate() {
        let has_reason = section(&config, name).contains("so that no partition goes sooner");
        for place in 0..2 {
            let [most, found, least] = [&before, &left, &after].map(|sets| &sets[index][place]);
            assert!(
                found.is_superset(least) && (found.is_subset(most) || has_reason),
                "{name}: {found:?}, not {least:?}"
            );
        }
        let expires = !section(&config, name).contains("retention = \"forever\"");
        assert_eq!(left[index][0] != whole[index][0], expires, "{name}");
    }
}
