//! The example programs run, and so does the code on the two pages that describe them.

#[expect(dead_code, reason = "its `main` reads the environment")]
#[path = "../../../families/examples/batch_service.rs"]
pub mod batch_service;
#[expect(dead_code, reason = "its `main` reads the environment")]
#[path = "../../../families/examples/own_family_test.rs"]
mod own_family_test;
#[expect(dead_code, reason = "its `main` reads the environment")]
#[path = "../../../families/examples/sqlx_host.rs"]
mod sqlx_host;

use pgretire::{Clock, Engine, Schema, Settings};
use pgretire_families::{Batches, OwnTables, Refusal, Upload};
use pgretire_tests::{PgBouncer, Sql, TestDb, changed, connect, eventually, within_deadline};

use self::own_family_test::own_family;
use crate::service::*;

const BATCHES: &str = include_str!("../../../docs/batches.md");
const EMBEDDING: &str = include_str!("../../../docs/embedding.md");

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn sql<const N: usize>(page: &str) -> [&str; N] {
    blocks(page, "sql").try_into().expect("every block of SQL on the page is run")
}

/// Sets the families up on the database's own clock, as the pages' SQL expects.
async fn install(db: &TestDb, own_tables: Option<OwnTables>) {
    let batches = Batches::new(changed(config(), |it| {
        it.own_tables = own_tables;
        it.erase_after = std::time::Duration::from_secs(60);
        it.clock = Clock::default();
    }))
    .unwrap();
    Schema::engine().migrate(&db.pool()).await.unwrap();
    batches.migrate(&db.pool()).await.unwrap();
    Engine::new(db.pool(), batches.specs(), Settings::default()).unwrap().create_ahead().await.unwrap();
}

/// Creates a role that has the documented grants and no others.
async fn application_role(db: &TestDb) -> String {
    let role = format!("{}_app", db.name());
    db.superuser().await.run(&format!("CREATE ROLE {role} LOGIN")).await;
    let ([_, on_engine], [_, on_families, _, _]) = (sql(EMBEDDING), sql(BATCHES));
    // The families promise dates without that right.
    let on_engine = on_engine.replace(", pgretire.keep_until(text, timestamptz, timestamptz)", "");
    db.run(&[&on_engine, on_families].concat().replace("TO app", &format!("TO {role}"))).await;
    role
}

#[test]
fn the_rust_on_the_pages_is_that_of_the_examples() {
    let words = |text: &str| text.replace("pub(crate) ", "").split_whitespace().collect::<Vec<_>>().join(" ");
    let examples = words(concat!(
        include_str!("../../../families/examples/batch_service.rs"),
        include_str!("../../../families/examples/own_family.rs"),
        include_str!("../../../families/examples/own_family_test.rs"),
        include_str!("../../../families/examples/sqlx_host.rs"),
    ));
    let shown = [blocks(BATCHES, "rust"), blocks(EMBEDDING, "rust")].concat();
    assert_eq!(shown.len(), 6);
    for block in shown {
        assert!(examples.contains(&words(block)), "{block}");
    }
}

#[tokio::test]
async fn the_batch_service_works_beside_its_engine_and_shuts_down_cleanly() {
    let db = TestDb::new().await;
    let shutdown = async {
        db.wait_until("SELECT count(*) = 6 FROM pgretire.sweeps").await;
        db.wait_until("SELECT count(*) >= 2 FROM example_batch.batches WHERE succeeded = 36 AND failed = 4").await;
    };
    within_deadline("the service", batch_service::serve(db.pool(), shutdown)).await.unwrap();
    let locks = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                 WHERE datname = current_database() AND locktype = 'advisory'";
    eventually("no lock is left", async || db.value::<i64>(locks).await == 0).await;
}

#[tokio::test]
async fn a_host_can_test_its_own_family() {
    let db = TestDb::new().await;
    own_family_test::test(db.pool()).await.unwrap();
    assert!(db.value::<bool>("SELECT to_regclass('example.january') IS NULL").await);
}

#[tokio::test]
async fn a_host_on_sqlx_runs_a_batch() {
    let db = TestDb::dedicated(pgretire_tests::Options::default().tcp()).await;
    let host = sqlx::PgPool::connect(&db.url()).await.unwrap();
    assert_eq!(sqlx_host::run(&db.url(), host).await.unwrap(), ["FIRST LINE", "SECOND LINE"]);
}

#[tokio::test]
async fn the_invoices_of_a_disputed_month_stay_until_it_is_settled() {
    let db = TestDb::new().await;
    own_family::run_once(db.pool()).await.unwrap();
    db.run(
        "CREATE TABLE example.old PARTITION OF example.invoices FOR VALUES FROM ('2001-01-01') TO ('2001-02-01');
         INSERT INTO example.invoices VALUES (7, '2001-01-15')",
    )
    .await;
    let adopting =
        pgretire::FamilySpec::new("invoices", "example.invoices", pgretire::Interval::Month, "7y".parse().unwrap());
    Engine::new(db.pool(), vec![adopting], Settings::default()).unwrap().create_ahead().await.unwrap();
    let [dispute, _] = sql(EMBEDDING);
    db.run(dispute).await;

    let held = own_family::run_once(db.pool()).await.unwrap();
    assert_eq!(held.remaining[0].to_string(), "invoices: example.old kept: open disputes: 1");
    db.run("UPDATE example.disputes SET settled = true").await;
    assert_eq!(own_family::run_once(db.pool()).await.unwrap().retired, 1);
    assert_eq!(db.column::<String>("SELECT month::date::text FROM example.dropped_months").await, ["2001-01-01"]);
}

#[tokio::test]
async fn a_role_with_the_documented_grants_can_make_every_call_in_sql() {
    let db = TestDb::new().await;
    install(&db, None).await;
    let app = db.connect_as(&application_role(&db).await).await;
    let [calls, ..] = sql::<4>(BATCHES);
    app.run(calls).await;
    let results = "SELECT result FROM batch.read_results(1, 0, 10)";
    assert_eq!(app.column::<Option<String>>(results).await, [Some("an answer".to_owned()), None]);
    for call in [
        "record(1, '{2}', '{t}', '{a}')",
        "finish(1)",
        "archive(1)",
        "retry(1)",
        "extend(1, lease, ARRAY[line], 9) FROM batch.claim(1, 9)",
        "cancel(1)",
        "read_lines(1, 0, 1)",
        "kept_until(b) FROM batch.list_batches('ada', NULL, 1) b, batch.list_files('ada', NULL, 1)",
        "complete_upload(id) FROM batch.upload('ada', '{a}', complete => false, object_key => 'a')",
        "delete_batch(1)",
        "delete_file(1)",
        "undelete_file(1)",
        "undelete_batch(1)",
    ] {
        app.run(&format!("SELECT batch.{call}")).await;
    }
}

#[tokio::test]
async fn the_documented_views_and_check_work() {
    let db = TestDb::new().await;
    let [_, _, tables, upload] = sql(BATCHES);
    db.run(tables).await;
    install(&db, Some(OwnTables::new("shelved", "prompts"))).await;
    db.run(upload).await;
    assert_eq!(db.column::<String>("SELECT body FROM prompts").await, ["a line"]);
}

#[tokio::test]
async fn the_writer_side_works_through_pgbouncer_in_transaction_mode() {
    let service = Service::new().await;
    let pooler = PgBouncer::start(&service.db, "transaction").await;
    let mut clients = [connect(pooler.url()).await, connect(pooler.url()).await];
    for turn in [0, 1, 0, 1] {
        let (batches, tx) = (&service.batches, clients[turn].transaction().await.unwrap());
        let file = batches.upload(&tx, Upload::by("ada"), &LINES).await.unwrap();
        let batch = batches.create(&tx, "ada", file.id).await.unwrap().id;
        assert_eq!(batches.archive(&tx, batch).await.unwrap_err().refusal(), Some(Refusal::BatchUnfinished));
        assert_eq!(Ok(batches.results(&tx, batch, ALL).await.unwrap()), results_without(&[1, 2, 3]));
        tx.commit().await.unwrap();
    }
    assert_eq!(service.counts("ada").await, (4, 4));
}
