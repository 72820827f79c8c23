//! An import is all or nothing, touches no table that exists, and needs only the store.

use pgretire::Bounds;
use pgretire_tests::{Deployment, RECENT, Sql};

use crate::site::*;

const EVER: &str = "--from 2000-01-01Z --before 2100-01-01Z";

async fn columns(db: &Deployment, table: &str) -> Vec<String> {
    db.column(&format!(
        "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"
    ))
    .await
}

async fn tables(db: &Deployment) -> Vec<String> {
    db.column("SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1").await
}

#[tokio::test]
async fn it_spans_exports_whose_columns_changed() {
    let site = Site::new([-42]).await;
    site.run(
        "ALTER TABLE t ADD n integer DEFAULT 1, ADD amount numeric(4, 1) DEFAULT 1.5, ADD odd boolean DEFAULT true",
    )
    .await;
    drain(&site.exporting()).await;
    site.run(
        "CREATE DOMAIN required AS int NOT NULL;
         ALTER TABLE t ALTER n TYPE bigint, ALTER n SET DEFAULT 5000000000, ALTER amount TYPE numeric(6, 3), ALTER amount SET DEFAULT 2.125,
             ALTER odd DROP DEFAULT, ALTER odd TYPE date USING NULL, ALTER odd SET DEFAULT '2026-03-01', ADD later required DEFAULT 7",
    )
    .await;
    site.add_days("t", [-40]).await;
    site.run("ALTER TABLE t DROP state").await;
    drain(&site.exporting()).await;

    let imported =
        site.import(Bounds::new(site.bounds(-42).await.lower, site.bounds(-40).await.upper), "back").await.unwrap();
    let types = [
        "id bigint",
        "at timestamp with time zone",
        "n bigint",
        "amount numeric",
        "odd text",
        "later integer",
        "state text",
    ];
    assert_eq!(columns(&site, "back").await, types);
    let rows = "SELECT (id, n, amount, odd, later, state)::text FROM back ORDER BY id";
    assert_eq!(site.column::<String>(rows).await, ["(-42,1,1.5,t,,done)", "(-40,5000000000,2.125,2026-03-01,7,)"]);
    let notices = imported.notices.join("\n");
    for words in ["no export covers", "column odd has the type text", "column state is NULL"] {
        assert!(notices.contains(words), "{notices}");
    }
    assert!(!tables(&site).await.iter().any(|table| table.contains("import")));
}

#[tokio::test]
async fn with_the_config_alone_it_works_in_an_empty_database() {
    let site = Site::new([-41, -40]).await;
    site.run(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN price AS numeric(6, 2);
         ALTER TABLE t ADD m mood DEFAULT 'ok', ADD ms mood[] DEFAULT '{ok}', ADD p pair DEFAULT '(1,x)', ADD ps price[] DEFAULT '{1.5}'",
    )
    .await;
    site.pgretire("run --once").await.exits(0);
    let empty = Deployment::new().await;
    empty.configure(site.config());
    empty
        .pgretire(&format!("import t {EVER} --into back"))
        .await
        .exits(0)
        .says(&["has no type public.mood"])
        .says(&["Imported 2 rows from 2 exports"]);
    assert_eq!(columns(&empty, "back").await[3..], ["m text", "ms text[]", "p text", "ps numeric(6,2)[]"]);
    assert_eq!(
        empty.column::<String>("SELECT DISTINCT concat_ws(' ', m, ms, p, ps) FROM back").await,
        ["ok {ok} (1,x) {1.50}"]
    );
    assert!(empty.value::<bool>("SELECT to_regnamespace('pgretire') IS NULL").await);

    site.run("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'").await;
    site.pgretire(&format!("import t {EVER} --into back"))
        .await
        .exits(1)
        .says(&["nothing was imported", "--plain-types"]);
    site.pgretire(&format!("import t {EVER} --into back --plain-types")).await.exits(0);
    assert_eq!(columns(&site, "back").await, columns(&empty, "back").await);
}

#[tokio::test]
async fn a_range_that_cuts_an_export_loads_only_its_own_rows() {
    let site = Site::new([-42, -41, -40]).await;
    site.run("INSERT INTO t VALUES (1, day(-40.75)), (2, day(-40.75) - interval '1 us'), (3, day(-39.75))").await;
    drain(&site.exporting()).await;
    let [from, before]: [time::OffsetDateTime; 2] =
        [site.value("SELECT day(-40.75)").await, site.value("SELECT day(-39.75)").await];
    let imported = site.import(Bounds::new(from, before), "back").await.unwrap();
    assert_eq!((imported.rows, imported.exports.len(), imported.notices), (2, 2, vec![]));
    assert_eq!(site.column::<i64>("SELECT id FROM back ORDER BY id").await, [-41, 1]);
}

#[tokio::test]
async fn bad_input_is_refused_and_changes_nothing() {
    let site = Site::new([-40]).await;
    drain(&site.exporting()).await;
    let before = tables(&site).await;
    for (arguments, words) in [
        (format!("t {EVER} --into jobs"), "jobs exists"),
        (format!("t {EVER} --into pg_class"), "pg_class exists"),
        (format!("t {EVER} --into x;DROP"), "cannot be the name of a table"),
        (format!("t {EVER} --into a.b.c"), "no one schema"),
        (format!("t {EVER} --into nowhere.x"), "schema \"nowhere\" does not exist"),
        (format!("u {EVER} --into x"), "has no export of the family u"),
        (format!("t {EVER} --into x --source other"), "choose with --source"),
        ("t --from 2000-01-01Z --before 2001-01-01Z --into x".to_owned(), "has no export"),
        ("t --from 2100-01-01Z --before 2000-01-01Z --into x".to_owned(), "is empty"),
    ] {
        site.pgretire(&format!("import {arguments}")).await.exits(1).says(&[words]);
    }
    assert_eq!((tables(&site).await, site.value::<i64>("SELECT count(*) FROM jobs").await), (before, 0));
}

#[tokio::test]
async fn a_damaged_file_or_manifest_is_found_and_nothing_is_imported() {
    let site = Site::new([-41, -40]).await;
    drain(&site.exporting()).await;
    let (before, [manifest, data]) = (tables(&site).await, <[_; 2]>::try_from(site.files().split_off(2)).unwrap());
    let (text, content) = (std::fs::read_to_string(&manifest).unwrap(), std::fs::read(&data).unwrap());
    let digest = serde_json::from_str::<serde_json::Value>(&text).unwrap()["files"][0]["copy_digest"]
        .as_str()
        .unwrap()
        .to_owned();
    let edit = |from: &str, to: &str| std::fs::write(&manifest, text.replacen(from, to, 1)).unwrap();
    let faults: [(&dyn Fn(), &str); 7] = [
        (&|| damage(&data), "SHA-256"),
        (&|| std::fs::remove_file(&data).unwrap(), "part-00001.parquet is missing"),
        (&|| edit(&digest, "0"), "not those that the server sent"),
        (&|| edit("\"int64\"", "\"float64\""), "columns are not the manifest's"),
        (&|| edit("\"rows\": 1", "\"rows\": 2"), "do not add up"),
        (&|| edit("\"pgretire_export\": 1", "\"pgretire_export\": 2"), "upgrade pgretire"),
        (&|| edit("{", ""), "manifest.json is damaged"),
    ];
    for (strike, words) in faults {
        strike();
        site.pgretire("exports --verify").await.exits(3).says(&["fault", words]).says(&["1 export, 1 row"]);
        site.pgretire(&format!("import t {EVER} --into back")).await.exits(1).says(&[words]);
        assert_eq!(tables(&site).await, before);
        std::fs::write(&manifest, &text).unwrap();
        std::fs::write(&data, &content).unwrap();
    }
    // A manifest's text stays text.
    edit("\"type\": \"bigint\"", "\"type\": \"bigint); DROP TABLE jobs; COMMIT; --\"");
    site.pgretire(&format!("import t {EVER} --into back")).await.exits(1);
    assert_eq!(tables(&site).await, before);
}

#[tokio::test]
async fn two_databases_and_tables_of_one_name_in_two_schemas_share_a_store() {
    let (site, other, empty) = (Site::new([-40]).await, Site::new([-40]).await, Deployment::new().await);
    other.run("UPDATE t SET id = 7 WHERE id = -40").await;
    for db in [&**other, &empty] {
        db.configure(site.config());
    }
    for db in [&site, &other] {
        db.pgretire("run --once").await.exits(0);
    }
    for (db, id) in [(&site, -40), (&other, 7)] {
        db.pgretire(&format!("import t {EVER} --into back")).await.exits(0);
        assert_eq!(db.column::<i64>("SELECT id FROM back").await, [id]);
    }
    empty.pgretire(&format!("import t {EVER} --into back")).await.exits(1).says(&[
        "several databases",
        site.name(),
        other.name(),
    ]);
    empty.pgretire(&format!("import t {EVER} --into back --source {}", other.name())).await.exits(0);
    assert_eq!(empty.column::<i64>("SELECT id FROM back").await, [7]);

    // These two names would be one in a folder, but for the hash.
    for (schema, id) in [("\"a/b\"", 1), ("\"a*b\"", 2)] {
        site.run(&format!("CREATE SCHEMA {schema}")).await;
        site.daily_table(&format!("{schema}.e"), [-40].into_iter().chain(RECENT)).await;
        site.run(&format!("UPDATE {schema}.e SET id = {id}")).await;
    }
    let rule = site.config().replace("families.t", "families.all").replace("table = \"public.t\"", "tables = \"*.e\"");
    site.configure(&rule);
    site.pgretire("run --once").await.exits(0).says(&["exported 2 and dropped 2"]);
    empty.configure(&rule);
    empty.pgretire(&format!("import \"a*b\".e {EVER} --into tenant")).await.exits(0);
    assert_eq!(empty.column::<i64>("SELECT id FROM tenant").await, [2]);
}

#[tokio::test]
async fn a_range_that_was_exported_twice_counts_once_or_is_refused() {
    let site = Site::new([]).await;
    for (change, outcome) in [("SELECT", 0), ("SELECT", 0), ("UPDATE t_m40 SET id = 7", 1)] {
        site.add_days("t", [-40]).await;
        site.connect().await.run(&format!("{change}; DROP TABLE IF EXISTS back")).await;
        assert!(drain(&site.exporting()).await.has("retired"));
        let ran = site.pgretire(&format!("import t {EVER} --into back")).await;
        ran.exits(outcome).says(&[if outcome == 0 { "Imported 1 row from 1 export" } else { "--skip" }]);
    }
    let keys: Vec<String> = site.column("SELECT right(key, 12) FROM pgretire.exports ORDER BY id").await;
    site.pgretire(&format!("import t {EVER} --into back --skip {} --skip {}", keys[0], keys[1])).await.exits(0);
    assert_eq!(site.column::<i64>("SELECT id FROM back").await, [7]);
}

#[tokio::test]
async fn a_type_of_the_same_name_neither_rounds_a_value_nor_invents_one() {
    let site = Site::new([-41]).await;
    site.run("CREATE DOMAIN price AS numeric(6, 2); CREATE TYPE pair AS (a numeric(6, 2)); ALTER TABLE t ADD p price DEFAULT 1.55").await;
    drain(&site.exporting()).await;
    site.run("CREATE DOMAIN label AS inet DEFAULT '::1'; ALTER TABLE t ADD l label, ADD q pair DEFAULT '(1.55)'").await;
    site.add_days("t", [-40]).await;
    drain(&site.exporting()).await;

    let other = Deployment::new().await;
    other.configure(site.config());
    other.run("CREATE DOMAIN price AS numeric(6, 0); CREATE DOMAIN label AS inet DEFAULT '::1'; CREATE TYPE pair AS (a numeric(6, 0))").await;
    other.pgretire(&format!("import t {EVER} --into back")).await.exits(1).says(&["column q", "--plain-types"]);
    other.run("ALTER TYPE pair ALTER ATTRIBUTE a TYPE numeric(6, 2)").await;
    other
        .pgretire(&format!("import t {EVER} --into back"))
        .await
        .exits(0)
        .says(&["column p has the type numeric(6,2)"]);
    let rows = "SELECT concat_ws(' ', p, l, q) FROM back ORDER BY id";
    assert_eq!(other.column::<String>(rows).await, ["1.55", "1.55 ::1 (1.55)"]);
}
