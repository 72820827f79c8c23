//! What `packaging/` and `docs/deployment.md` tell an operator is true of the program.

use std::fs;
use std::process::Stdio;

use pgretire::{Engine, Schema, Settings};
use pgretire_tests::traffic::{Shape, family};
use pgretire_tests::{DEADLINE, Sql, TestDb, eventually, pgretire, pool};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const ALERTS: &str = include_str!("../../../packaging/alerts.yml");
const CONFIG: &str = include_str!("../../../packaging/pgretire.toml");
const UNIT: &str = include_str!("../../../packaging/pgretire.service");
const MANUAL: &str = include_str!("../../../docs/deployment.md");

async fn scrape(address: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).await.unwrap();
    page
}

#[tokio::test]
async fn the_units_command_on_the_example_config_serves_every_metric_that_an_alert_reads() {
    let db = TestDb::new().await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run(
        "CREATE TABLE events (at date, state text) PARTITION BY RANGE (at); CREATE TABLE users (id int PRIMARY KEY)",
    )
    .await;
    let uncommented = CONFIG.replace("\n#", "\n");
    let config = tempfile::NamedTempFile::new().unwrap();
    fs::write(&config, uncommented + "[sweeps.users]\ntable = 'users'\nwhere = 'id < 0'\nenabled = true\n").unwrap();

    let arguments = UNIT.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/pgretire ")).unwrap();
    let mut command = pgretire();
    command.args(arguments.replace("${LISTEN}", "127.0.0.1:0").split(' '));
    command.env("PGRETIRE_CONFIG", config.path()).env("DATABASE_URL", db.url()).stderr(Stdio::piped());
    let mut daemon = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(daemon.stderr.take().unwrap()).lines();
    let address = loop {
        let line = log.next_line().await.unwrap().expect("the daemon logs its address");
        if let Some((_, rest)) = line.split_once("127.0.0.1:") {
            break format!("127.0.0.1:{}", rest.chars().take_while(char::is_ascii_digit).collect::<String>());
        }
    };

    let words = ALERTS.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let metrics: Vec<_> = words.filter(|word| word.starts_with("pgretire_")).collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        let is_sample = |line: &str| line.split(['{', ' ']).next() == Some(metric);
        eventually(metric, async || scrape(&address).await.lines().any(is_sample)).await;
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

    let grants: String = MANUAL.lines().filter(|line| line.starts_with("GRANT")).collect();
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
