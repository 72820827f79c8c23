//! Locks that the engine's own watch cannot free. Each test waits only for as long as `lock_timeout` lets it.

use std::time::Duration;

use pgretire_tests::link::Link;
use pgretire_tests::{DAILY, Deployment, Options, Ran, Sql, TestDb};

use crate::{old_rows, register, table_on};

/// Well past `max_stall`, and short of any time-out that the engine sets on its own session.
const IMPATIENT: &str = "SET lock_timeout = '2s';";

async fn run_through(site: &Deployment, link: &Link) -> Ran {
    let mut command = site.command(&["run", "--once", "--timeout", "1s"]);
    command.env("DATABASE_URL", link.url());
    Ran::of(command).await
}

async fn far_site() -> (Deployment, Link) {
    let site =
        table_on(TestDb::dedicated(Options::default().tcp().setting("deadlock_timeout", "10s")).await, [-40]).await;
    register(&site, DAILY).await;
    let link = Link::start(&site, Duration::ZERO).await;
    (site, link)
}

#[tokio::test]
async fn the_server_frees_writers_from_a_claim_whose_link_has_died_and_the_command_ends() {
    let (site, link) = far_site().await;
    let application = async {
        link.die_after("SHARE UPDATE EXCLUSIVE").await;
        site.wait_until("SELECT count(*) > 0 FROM pg_locks WHERE relation = 't_m40'::regclass").await;
        site.run(&format!("{IMPATIENT} SELECT pgretire.admit('t', day(-40)); ANALYZE t_m40")).await;
    };
    let (ran, ()) = tokio::join!(run_through(&site, &link), application);
    ran.exits(1).says(&["has not answered"]);
    site.pgretire("run --once").await.exits(0);
    assert_eq!(old_rows(&site).await, [0; 0]);
}

#[tokio::test]
async fn the_server_frees_writers_from_a_waiting_drop_whose_link_has_died() {
    let (site, link) = far_site().await;
    // The drop then takes the parent's lock. It first waits for the holds, which lets a reader in.
    site.run("CREATE TABLE rest PARTITION OF t DEFAULT").await;
    let holds = site.begin("SELECT pg_advisory_xact_lock(1885827587, 0)").await;
    let application = async {
        site.wait_until_blocked_by(holds.pid().await).await;
        let reader = site.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
        tokio::join!(biased; link.die_after("ACCESS EXCLUSIVE"), holds.run("COMMIT"));
        site.wait_until_blocked_by(reader.pid().await).await;
        site.run(&format!("{IMPATIENT} INSERT INTO t VALUES (1, day(0))")).await;
    };
    let (ran, ()) = tokio::join!(run_through(&site, &link), application);
    ran.exits(1);
}

#[tokio::test]
async fn a_commit_that_waits_for_a_standbys_reader_does_not_hold_up_writers() {
    let options = Options::default().setting("max_standby_streaming_delay", "-1");
    let site = table_on(TestDb::dedicated(options).await, [-40]).await;
    site.run("CREATE TABLE rest PARTITION OF t DEFAULT").await;
    register(&site, DAILY).await;
    let (standby, admin) = (site.standby().await, site.superuser().await);
    admin.run(&format!("ALTER DATABASE {} SET synchronous_commit = remote_apply", site.name())).await;
    for statement in ["ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"] {
        admin.run(statement).await;
    }
    for statement in ["ALTER SYSTEM SET max_standby_streaming_delay = -1", "SELECT pg_reload_conf()"] {
        standby.superuser().await.run(statement).await;
    }
    pgretire_tests::eventually("the standby is synchronous", async || {
        admin.value("SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'").await
    })
    .await;

    let reader = standby.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
    let application = async {
        site.wait_until("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query ~ 'DROP TABLE|^COMMIT$'
                         AND pid IN (SELECT pid FROM pg_locks WHERE relation = 't'::regclass AND mode = 'AccessExclusiveLock')").await;
        site.run(&format!("{IMPATIENT} SET synchronous_commit = local; INSERT INTO t VALUES (1, day(0))")).await;
        reader.run("COMMIT").await;
    };
    let (ran, ()) = tokio::join!(site.pgretire("run --once"), application);
    ran.exits(0);
    assert_eq!(old_rows(&site).await, [0; 0]);
}
