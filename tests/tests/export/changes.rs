//! What changes a sealed bucket makes its export stale.

use pgretire::{DeclaredSweep, Engine, SweepSettings, Sweeper};
use pgretire_tests::{DEADLINE, Sql};

use crate::faulty::{Fault, Faulty};
use crate::protocol::ADD_DEFAULT;
use crate::site::*;

const USERS: &str = "
    CREATE TABLE users (id bigint PRIMARY KEY); INSERT INTO users SELECT generate_series(-50, 50);
    ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES users ON DELETE CASCADE;
    INSERT INTO t SELECT n, day(-40), 'done' FROM generate_series(10, 12) n";

async fn with_users() -> Site {
    let site = Site::new([-40]).await;
    site.run(USERS).await;
    site
}

async fn assert_exported_again(site: &Site, engine: &Engine, ids: &[i32]) {
    let report = drain(engine).await;
    assert_eq!((report.count("exported"), report.count("retired")), (1, 1), "{report:?}");
    assert_eq!(site.exported().await, ids);
    let events: Vec<String> = site.column("SELECT event FROM pgretire.history ORDER BY id").await;
    assert_eq!(events, ["exported", "export_discarded", "exported", "dropped"]);
}

#[tokio::test]
async fn a_row_that_is_deleted_after_the_export_is_in_no_file() {
    for (after, erase) in [
        ("exported", "DELETE FROM users WHERE id = 11"),
        ("detached", "DELETE FROM users WHERE id = 11"),
        ("exported", "UPDATE t SET at = day(0) WHERE id = 11"),
        ("exported", "SET session_replication_role = replica; DELETE FROM t WHERE id = 11"),
        (
            "exported",
            "ALTER TABLE t_m40 DISABLE TRIGGER USER; DELETE FROM t WHERE id = 11; ALTER TABLE t_m40 ENABLE TRIGGER USER",
        ),
    ] {
        let site = with_users().await;
        let engine = site.exporting();
        step_until(&engine, after).await;
        site.superuser().await.run(erase).await;
        assert_exported_again(&site, &engine, &[-40, 10, 12]).await;
    }
}

#[tokio::test]
async fn a_role_without_rights_on_the_registry_deletes_from_a_subpartition_of_an_exported_bucket() {
    let site = Site::new([]).await;
    site.add_hashed_day().await;
    let role = format!("{}_app", site.name());
    site.superuser()
        .await
        .run(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON t TO {role}; INSERT INTO t VALUES (11, day(-40))"))
        .await;
    let engine = site.exporting();
    step_until(&engine, "exported").await;
    site.connect_as(&role).await.run("BEGIN ISOLATION LEVEL SERIALIZABLE; DELETE FROM t WHERE id = 11; COMMIT").await;
    assert_exported_again(&site, &engine, &[-40]).await;
}

#[tokio::test]
async fn a_sweep_reaches_a_bucket_that_is_exported_and_not_yet_dropped() {
    let site = with_users().await;
    let engine = site.exporting();
    step_until(&engine, "exported").await;
    let sweep = DeclaredSweep::new("erase", "t", "id = 11", &[site.family()]).enabled(true);
    let sweeper = Sweeper::new(site.pool(), vec![std::sync::Arc::new(sweep) as _], SweepSettings::default()).unwrap();
    assert!(sweeper.run_once(DEADLINE, |_| {}).await.unwrap().succeeded());
    assert_exported_again(&site, &engine, &[-40, 10, 12]).await;
}

#[tokio::test]
async fn a_deletion_that_commits_while_the_drop_waits_for_its_lock_is_seen() {
    let site = with_users().await;
    site.run(ADD_DEFAULT).await;
    let engine = site.exporting();
    step_until(&engine, "exported").await;
    let eraser = site.begin("DELETE FROM t WHERE id = 11").await;
    tokio::join!(assert_exported_again(&site, &engine, &[-40, 10, 12]), async {
        site.wait_until_blocked_by(eraser.pid().await).await;
        eraser.run("COMMIT").await;
    });
}

#[tokio::test]
async fn a_deletion_that_rolls_back_or_matches_nothing_costs_no_second_export() {
    let site = with_users().await;
    let engine = site.exporting();
    step_until(&engine, "exported").await;
    site.run("BEGIN; DELETE FROM t; ROLLBACK; DELETE FROM users WHERE id = 30; ANALYZE t").await;
    assert_eq!(drain(&engine).await.names(), ["detached", "retired"]);
}

#[tokio::test]
async fn a_changed_column_or_a_rewritten_table_is_exported_anew() {
    for (change, check) in [
        ("ALTER TABLE t ADD note text DEFAULT 'new'", "note = 'new'"),
        ("ALTER TABLE t RENAME state TO phase", "phase = 'done'"),
        ("ALTER TABLE t DROP state", "NOT to_jsonb(back) ? 'state'"),
        ("ALTER TABLE t ALTER state TYPE text USING 'redacted'", "state = 'redacted'"),
    ] {
        let site = Site::new([-40]).await;
        let engine = site.exporting();
        step_until(&engine, "exported").await;
        site.run(change).await;
        assert_exported_again(&site, &engine, &[-40]).await;
        site.import(site.bounds(-40).await, "back").await.unwrap();
        assert!(site.value::<bool>(&format!("SELECT {check} FROM back")).await, "{change}");
    }
}

#[tokio::test]
async fn a_bucket_that_changes_during_every_export_is_put_back_with_the_reason() {
    let site = with_users().await;
    let store = Faulty::new(&site);
    let engine = site.engine(family().export(store.store()));
    for user in 10..=12 {
        step_until(&engine, "exporting").await;
        site.run(&format!("DELETE FROM users WHERE id = {user}")).await;
    }
    store.on("put", Fault::Refuse);
    drain(&engine).await.says(&["failed to export", "changed during each of three exports"]);
    site.assert_kept(-40).await;
    assert_eq!((site.exported().await, store.struck()), (vec![], 0));
}

#[tokio::test]
async fn row_security_keeps_the_bucket_rather_than_hide_rows_from_the_export() {
    let site = with_users().await;
    site.run("ALTER TABLE t_m40 ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY some_rows ON t_m40 USING (id > 0)").await;
    drain(&site.exporting()).await.says(&["failed to export", "row-level security"]);
    site.assert_kept(-40).await;
    assert_eq!(site.exported().await, [0; 0]);
}

#[tokio::test]
async fn the_export_of_a_table_that_someone_else_then_drops_is_kept() {
    let site = Site::new([-40]).await;
    let engine = site.exporting();
    step_until(&engine, "exported").await;
    site.run("DROP TABLE t_m40").await;
    assert!(drain(&engine).await.has("closed"));
    assert_eq!(site.exported().await, [-40]);
}

#[tokio::test]
async fn rows_that_an_enabled_sweep_has_yet_to_delete_get_into_no_export() {
    let site = with_users().await;
    site.run("CREATE TABLE logs (id int PRIMARY KEY)").await;
    let sweep = "[sweeps.erase]\ntable = 't'\nwhere = 't.id = 11'\nenabled = true\n";
    site.configure(site.config() + sweep + "[sweeps.other]\ntable = 'logs'\nwhere = 'id = 10'\nenabled = true\n");
    site.pgretire("run --once").await.exits(0).says(&["t_m40", "the sweep erase has rows to delete"]);
    site.pgretire("run --once").await.exits(0).says(&["t_m40", "dropped"]);
    assert_eq!(site.exported().await, [-40, 10, 12]);
}

#[tokio::test]
async fn a_stale_export_is_not_kept_when_the_family_has_given_up_exporting() {
    let site = with_users().await;
    step_until(&site.exporting(), "exported").await;
    site.run("DELETE FROM users WHERE id = 11").await;
    let engine = site.engine(family());
    engine.shorten("t", true).await.unwrap();
    assert!(drain(&engine).await.has("retired"));
    let notices = engine.status().await.unwrap().families.remove(0).notices;
    assert!(notices.iter().any(|notice| notice.found.contains(site.location())), "{notices:?}");
    drain(&site.exporting()).await;
    assert_eq!(site.exported().await, [0; 0]);
}
