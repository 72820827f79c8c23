//! Killed at any point, the table works as before and a second run finishes.

use std::process::Stdio;

use pgretire_tests::{Deployment, Options, Sql, TestDb, blocking};
use tokio::process::{Child, Command};
use tokio_postgres::Client;

use crate::{
    CONVERT, HAS_CHECK, HAS_INVALID_INDEX, TABLE, UNDO, assert_same_schema, is_partitioned, rows, schema, site_on,
    site_with,
};

/// Stops the command at the end of each statement whose message has `text`, until the returned session ends.
async fn gate(site: &Deployment, text: &str) -> Client {
    let keeper = site.superuser().await;
    keeper
        .run(&format!(
            "CREATE FUNCTION pgretire.gate() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
                 WHILE strpos(current_query(), '{text}') > 0 AND NOT pg_try_advisory_xact_lock_shared(1) LOOP
                     PERFORM pg_advisory_xact_lock_shared(2), pg_sleep(0.005);
                 END LOOP;
             END $$;
             CREATE EVENT TRIGGER gate ON ddl_command_end EXECUTE FUNCTION pgretire.gate(); SELECT pg_advisory_lock(1)"
        ))
        .await;
    keeper
}

async fn wait_at_gate(site: &Deployment) {
    let here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    site.wait_until(&format!(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = (0, 2) AND {here})"
    ))
    .await;
}

fn start(site: &Deployment, arguments: &str) -> Child {
    let mut command = Command::from(site.command(&arguments.split(' ').collect::<Vec<_>>()));
    command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap()
}

/// Until no session of a conversion is left, the guardian's included.
async fn wait_for_the_end(site: &Deployment) {
    site.wait_until(
        "SELECT NOT EXISTS (SELECT FROM pg_locks JOIN pg_database d ON d.oid = database
                            WHERE datname = current_database() AND locktype = 'advisory' AND classid >= 1885827598)",
    )
    .await;
}

async fn assert_works_as_before(site: &Deployment) {
    assert!(!is_partitioned(site).await);
    assert!(!site.value::<bool>(&format!("SELECT {HAS_CHECK} OR {HAS_INVALID_INDEX}")).await);
    site.run("BEGIN; INSERT INTO t VALUES (0, day(400)) ON CONFLICT (id) DO NOTHING; ROLLBACK").await;
}

async fn assert_a_second_run_finishes(site: &Deployment) {
    site.pgretire(CONVERT).await.exits(0);
    assert_eq!((site.days("t").await, rows(site).await.len()), (vec![2, 3, 4], 100));
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pg_index WHERE indrelid = 't_initial'::regclass").await, 1);
}

#[tokio::test]
async fn killed_in_any_step_it_leaves_a_working_table_and_a_second_run_finishes() {
    for (statement, swapped) in [
        ("CREATE UNIQUE INDEX CONCURRENTLY", false),
        ("NOT VALID", false),
        ("VALIDATE CONSTRAINT", false),
        ("PARTITION BY RANGE", false),
        ("EXCLUDING IDENTITY", true),
    ] {
        let site = site_with("").await;
        let keeper = gate(&site, statement).await;
        let mut command = start(&site, CONVERT);
        wait_at_gate(&site).await;
        command.kill().await.unwrap();
        wait_for_the_end(&site).await;
        drop(keeper);
        match swapped {
            false => assert_works_as_before(&site).await,
            true => site.run("BEGIN; INSERT INTO t DEFAULT VALUES; ROLLBACK").await,
        }
        assert_a_second_run_finishes(&site).await;
    }
}

#[tokio::test]
async fn killed_with_an_unfinished_index_it_has_the_server_drop_that_without_holding_up_the_application() {
    let site = site_with("").await;
    let writer = site.begin("UPDATE t SET state = 'busy' WHERE id = 1").await;
    let mut command = start(&site, CONVERT);
    site.wait_until(&format!("SELECT {HAS_INVALID_INDEX}")).await;
    command.kill().await.unwrap();
    // Were the guardian to stay in the queue behind the writer, this would never end.
    site.run("SELECT pg_sleep(0.1); UPDATE t SET state = 'done' WHERE id = 2").await;
    assert!(site.value::<bool>(&format!("SELECT {HAS_INVALID_INDEX}")).await);
    writer.run("COMMIT").await;
    wait_for_the_end(&site).await;
    assert_works_as_before(&site).await;
    assert_a_second_run_finishes(&site).await;
}

#[tokio::test]
async fn the_check_that_a_crash_of_the_server_leaves_is_named_and_removed() {
    let site = site_on(TestDb::dedicated(Options::default()).await, TABLE).await;
    let before = schema(&site, &[]).await;
    let _keeper = gate(&site, "VALIDATE CONSTRAINT").await;
    let mut command = start(&site, CONVERT);
    wait_at_gate(&site).await;
    let server = site.server().clone();
    blocking(move || server.crash().and_then(|()| server.resume())).await;
    assert!(!command.wait().await.unwrap().success());
    site.superuser().await.run("DROP EVENT TRIGGER gate").await;

    site.pgretire("check").await.says(&["pgretire_convert_bound will refuse inserts", "pgretire convert t"]);
    site.pgretire(UNDO).await.exits(0).says(&["a plain table already"]);
    assert_same_schema(&schema(&site, &[]).await, &before, "");
    assert_a_second_run_finishes(&site).await;
}

#[tokio::test]
async fn a_second_run_keeps_a_finished_index_and_two_never_run_at_once() {
    let site = site_with("").await;
    let keeper = gate(&site, "VALIDATE CONSTRAINT").await;
    let mut command = start(&site, CONVERT);
    wait_at_gate(&site).await;
    site.pgretire("convert t --widen-keys --timeout 1s").await.exits(1).says(&["another pgretire"]);
    let built: u32 = site.value("SELECT oid FROM pg_class WHERE relname LIKE 'pgretire_wide%'").await;
    command.kill().await.unwrap();
    drop(keeper);
    assert_a_second_run_finishes(&site).await;
    assert_eq!(site.value::<u32>("SELECT 't_pkey_widened'::regclass::oid").await, built);
}

#[tokio::test]
async fn a_killed_undo_leaves_the_table_partitioned_and_a_second_finishes() {
    let site = site_with("").await;
    site.pgretire(CONVERT).await.exits(0);
    site.run("INSERT INTO t (at) VALUES (day(3))").await;
    let keeper = gate(&site, "DETACH PARTITION").await;
    let before = schema(&site, &[]).await;
    let mut command = start(&site, UNDO);
    wait_at_gate(&site).await;
    command.kill().await.unwrap();
    wait_for_the_end(&site).await;
    drop(keeper);
    assert_same_schema(&schema(&site, &[]).await, &before, "");
    site.assert_settled().await;
    site.pgretire(UNDO).await.exits(0);
    assert_works_as_before(&site).await;
    assert_eq!(rows(&site).await.len(), 101);
}

#[tokio::test]
async fn what_is_made_while_the_swap_waits_for_its_lock_follows_or_is_refused() {
    for (kind, code) in [("VIEW", 0), ("MATERIALIZED VIEW", 1)] {
        let site = site_with("").await;
        site.configure(format!("[engine]\nmax_stall = '1 minute'\n{}column = 'at'", pgretire_tests::DAILY));
        let keeper = gate(&site, "VALIDATE CONSTRAINT").await;
        let mut command = start(&site, CONVERT);
        wait_at_gate(&site).await;
        let migration = site.begin(&format!("CREATE {kind} late AS SELECT id FROM t")).await;
        drop(keeper);
        site.wait_until_blocked_by(migration.pid().await).await;
        migration.run("COMMIT").await;
        assert_eq!(command.wait().await.unwrap().code(), Some(code));
        if code == 0 {
            site.run("INSERT INTO t (at) VALUES (day(4))").await;
            assert_eq!(site.value::<i64>("SELECT count(*) FROM late").await, 101);
        } else {
            wait_for_the_end(&site).await;
            assert_works_as_before(&site).await;
        }
    }
}
