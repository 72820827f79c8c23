//! What `packaging/` and `docs/deployment.md` tell an operator is true of the program.

mod dashboard;
mod kubernetes;
mod listener;
mod prometheus;

use std::fs;
use std::path::{Path, PathBuf};

use pgretire::{Engine, Schema, Settings};
use pgretire_tests::traffic::{Shape, family};
use pgretire_tests::{DEADLINE, Sql, TestDb, eventually, pgretire, pool};

use crate::listener::Listener;

const MANUAL: &str = "docs/deployment.md";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

#[test]
fn the_manual_lists_every_alert() {
    let (manual, rules) = (read(MANUAL), read("packaging/alerts.yml"));
    let listed: Vec<_> =
        manual.lines().filter_map(|line| line.strip_prefix("| `Pgretire")?.split('`').next()).collect();
    let defined: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: Pgretire")).collect();
    assert!(!defined.is_empty());
    assert_eq!(listed, defined);
}

#[tokio::test]
async fn the_units_command_on_the_example_config_serves_every_metric_that_an_alert_reads() {
    let db = TestDb::new().await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run(
        "CREATE TABLE events (at date, state text) PARTITION BY RANGE (at); CREATE TABLE users (id int PRIMARY KEY)",
    )
    .await;
    let uncommented = read("packaging/pgretire.toml").replace("\n#", "\n");
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, uncommented + "[sweeps.users]\ntable = 'users'\nwhere = 'id < 0'\nenabled = true\n").unwrap();

    let unit = read("packaging/pgretire.service");
    let arguments = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/pgretire ")).unwrap();
    let mut command = pgretire();
    command.args(arguments.replace("${LISTEN}", "127.0.0.1:0").split(' '));
    command.env("PGRETIRE_CONFIG", config.path()).env("DATABASE_URL", db.url());
    let daemon = Listener::start(command, "serving").await;

    let alerts = read("packaging/alerts.yml");
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let metrics: Vec<_> = words.filter(|word| word.starts_with("pgretire_")).collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        let is_sample = |line: &str| line.split(['{', ' ']).next() == Some(metric);
        eventually(metric, async || daemon.get("/metrics").await.body.lines().any(is_sample)).await;
    }
}

#[tokio::test]
async fn the_documented_grants_are_enough_for_an_application() {
    let db = TestDb::new().await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    Shape::PlainRead.create_tables(&db).await;
    Engine::new(db.pool(), vec![family()], Settings::default()).unwrap().create_ahead().await.unwrap();
    let role = format!("{}_app", db.name());
    db.superuser().await.run(&format!("CREATE ROLE {role} LOGIN")).await;
    let app = db.connect_as(&role).await;
    let work = "SELECT pgretire.admit('events', now()), pgretire.keep_until('events', now(), now()),
                       pgretire.enqueue('queue', 'key', 'item')";
    assert!(app.error(work).await.contains("permission denied"));

    let grants: String = read(MANUAL).lines().filter(|line| line.starts_with("GRANT")).collect();
    db.run(&grants.replace("TO app", &format!("TO {role}"))).await;
    app.run(work).await;
    assert!(app.error("TABLE pgretire.buckets").await.contains("permission denied"));
}

#[tokio::test]
async fn a_member_of_the_owner_retires_beside_tables_of_other_roles() {
    for (shape, grant) in [(Shape::ReferencedRead, "REFERENCES ON files"), (Shape::Referencing, "SELECT ON notes")] {
        let db = TestDb::new().await;
        shape.set_up(&db).await;
        let (owner, role) = (db.name(), format!("{}_engine", db.name()));
        let hand_over = format!(
            "CREATE ROLE {role} LOGIN IN ROLE {owner};
             ALTER TABLE files OWNER TO postgres; ALTER TABLE notes OWNER TO postgres; GRANT {grant} TO {owner}"
        );
        db.superuser().await.run(&hand_over).await;
        let pool = pool(&db.server().url(&role, owner), 4);
        Schema::engine().migrate(&pool).await.unwrap();
        let engine = Engine::new(pool, vec![family()], Settings::default()).unwrap();
        let summary = engine.run_once(DEADLINE, |_| {}).await.unwrap();
        assert!(summary.created > 0 && summary.retired > 0 && summary.remaining.is_empty(), "{shape:?}: {summary:?}");
    }
}
