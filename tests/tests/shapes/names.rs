//! Names that a tool could confuse, cut short or run as SQL.

use pgretire_tests::{DAILY, Deployment};

use crate::{RECENT, and_recent, table_with};

/// A table with one due day, in the partition `old`.
async fn create(site: &Deployment, table: &str, old: &str) {
    site.daily_table(table, []).await;
    site.run(&format!(
        "CREATE TABLE {old} PARTITION OF {table} FOR VALUES FROM (day(-40)) TO (day(-39));
         CREATE TABLE \"{}\" PARTITION OF {table} FOR VALUES FROM (day(-1)) TO (day(0))",
        format!("yesterday of {old}").replace('"', "'")
    ))
    .await;
}

fn family(name: &str, table: &str) -> String {
    DAILY.replace("families.t", &format!("families.{name}")).replace("\"public.t\"", &format!("'''{table}'''"))
}

#[tokio::test]
async fn tables_whose_names_differ_only_in_case_stay_apart() {
    let site = Deployment::new().await;
    site.run("CREATE SCHEMA app; CREATE SCHEMA \"App\"").await;
    create(&site, "\"App\".\"Events\"", "\"App\".\"Old\"").await;
    create(&site, "app.events", "app.old").await;

    site.configure(family("quoted", "\"App\".\"Events\""));
    site.maintain().await.exits(0);
    assert_eq!(site.days("\"App\".\"Events\"").await, RECENT);
    assert_eq!(site.days("app.events").await, [-40, -1]);

    site.configure(family("folded", "App.Events"));
    site.maintain().await.exits(0);
    assert_eq!(site.days("app.events").await, RECENT);
}

#[tokio::test]
async fn long_multibyte_names_with_one_beginning_get_partitions_that_do_not_collide() {
    let site = Deployment::new().await;
    let tables = ["a", "b"].map(|end| format!("x{}{end}", "ü".repeat(29)));
    assert_eq!(tables[0].len(), 60);
    create(&site, &tables[0], "old_a").await;
    create(&site, &tables[1], "old_b").await;
    site.configure(family("a", &tables[0]) + &family("b", &tables[1]));
    site.maintain().await.exits(0);
    for table in &tables {
        assert_eq!(site.days(table).await, RECENT);
    }
    site.assert_settled().await;
}

#[tokio::test]
async fn plain_tables_named_like_partitions_are_neither_dropped_nor_attached() {
    let site = table_with(&[-40]).await;
    let named = |day| format!("SELECT 't_p' || to_char(day({day}) AT TIME ZONE 'UTC', 'YYYYMMDD')");
    let lookalikes = ["t_notes".to_owned(), site.value(&named(-45)).await, site.value(&named(5)).await];
    for table in &lookalikes {
        site.run(&format!("CREATE TABLE {table} (LIKE t)")).await;
    }
    site.run(&format!("CREATE TYPE {} AS ENUM ()", site.value::<String>(&named(6)).await)).await;
    site.configure(format!("{DAILY}premake = 6"));
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, [and_recent(&[]), vec![5, 6]].concat());
    for table in &lookalikes {
        assert!(!site.value::<bool>(&format!("SELECT relispartition FROM pg_class WHERE relname = '{table}'")).await);
    }
}

#[tokio::test]
async fn quotes_and_semicolons_in_names_stay_text() {
    let site = Deployment::new().await;
    let table = r#""a""; DROP TABLE x; -- %s $1 \ ' z""#;
    create(&site, table, r#""o'ld""; --""#).await;
    site.run(&format!("ALTER TABLE {table} RENAME at TO \"A t\"\"\"; CREATE TABLE rest PARTITION OF {table} DEFAULT"))
        .await;
    site.run(&format!("INSERT INTO {table} VALUES (1, day(2.5))")).await;
    site.configure(family("\"it's; \\\"odd\\\"\"", table) + "unfinished = 'false'");
    site.maintain().await.exits(0);
    assert_eq!(site.days(table).await, RECENT);
    assert_eq!(site.value::<i64>(&format!("SELECT count(*) FROM {table}")).await, 1);
    site.pgretire("status").await.exits(0).says(&["it's; \"odd\""]);
}
