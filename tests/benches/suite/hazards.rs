//! The worst write where the engine's own watch is slow, blind or cut off.

use std::sync::Arc;
use std::time::Duration;

use pgretire_tests::link::Link;
use pgretire_tests::traffic::Load;
use pgretire_tests::{DAILY, Deployment, Options, RECENT, Ran, Server, Sql, TestDb, eventually};
use tokio::time::sleep;

use crate::measure::{heading, ms, row, settle, timed};

const WRITE: &str = "INSERT INTO t VALUES (0, day(0))";
const ADD_DEFAULT: &str = "CREATE TABLE rest PARTITION OF t DEFAULT";
const BLOCKED_FOR: Duration = Duration::from_secs(3);

pub async fn run(server: &Arc<Server>) {
    heading("Worst write where the watcher cannot help", &["hazard", "worst write", "the run ends after"]);
    row("the link dies while the drop waits for a reader", dead_link(server).await.map(ms));
    row("600,000 locks in pg_locks, and a reader", many_locks().await.map(ms));
    row("remote_apply, and a reader on the standby", remote_apply().await.map(ms));
    row("creating beside a DEFAULT partition of 10,000,000 rows", large_default(server).await.map(ms));
}

/// One day is due beside a DEFAULT partition, so its drop takes the parent's lock.
async fn site(db: TestDb) -> Deployment {
    let site = Deployment::on(db).await;
    site.daily_table("t", [-40].into_iter().chain(RECENT)).await;
    site.run(ADD_DEFAULT).await;
    site.configure(DAILY.replace("retire = true", ""));
    site.maintain().await.exits(0);
    site.configure(DAILY);
    site
}

/// Runs `command` under steady `writes`, beside `meanwhile`.
async fn measure(
    site: &Deployment,
    writes: &str,
    command: impl Future<Output = ()>,
    meanwhile: impl Future<Output = ()>,
) -> [Duration; 2] {
    let load = Load::of(site, &[writes.to_owned()]).await;
    let ((took, ()), ()) = tokio::join!(timed(command), meanwhile);
    [load.stop().await.write, took]
}

/// Keeps the drop waiting for the holds until a reader has the parent, since no fence is raised behind one.
async fn reader_before_the_drop(
    site: &Deployment,
    holds: tokio_postgres::Client,
    at_the_drop: impl Future<Output = ()>,
) {
    // Not from `pg_locks`: a large one takes so long to read that the drop's one wait can be missed.
    let behind = "SELECT count(*) > 0 FROM pg_stat_activity WHERE pg_blocking_pids(pid) @>";
    let behind = format!("{behind} ARRAY[{}]", holds.pid().await);
    eventually("the drop waits", async || site.value(&behind).await).await;
    let reader = site.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
    tokio::join!(biased; at_the_drop, holds.run("COMMIT"));
    sleep(BLOCKED_FOR).await;
    reader.run("COMMIT").await;
}

async fn lock_holds(site: &Deployment) -> tokio_postgres::Client {
    site.begin("SELECT pg_advisory_xact_lock(1885827587, 0)").await
}

async fn completes(site: &Deployment) {
    site.pgretire("run --once").await.exits(0);
    assert_eq!(site.days("t").await, RECENT);
}

async fn dead_link(server: &Arc<Server>) -> [Duration; 2] {
    let site = site(TestDb::on(server).await).await;
    let (link, holds) = (Link::start(&site, Duration::ZERO).await, lock_holds(&site).await);
    let mut command = site.command(&["run", "--once", "--timeout", "5s"]);
    command.env("DATABASE_URL", link.url());
    let fails = async { _ = Ran::of(command).await.exits(1) };
    measure(&site, WRITE, fails, reader_before_the_drop(&site, holds, link.die_after("ACCESS EXCLUSIVE"))).await
}

async fn many_locks() -> [Duration; 2] {
    let site = site(TestDb::dedicated(Options::default().setting("max_locks_per_transaction", "8000")).await).await;
    let _hoarder = site.begin("SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 600000) n").await;
    let holds = lock_holds(&site).await;
    measure(&site, WRITE, completes(&site), reader_before_the_drop(&site, holds, async {})).await
}

async fn remote_apply() -> [Duration; 2] {
    let site = site(TestDb::dedicated(Options::default()).await).await;
    let (standby, admin) = (site.standby().await, site.superuser().await);
    let engine = format!("{}_engine", site.name());
    admin
        .run(&format!(
            "CREATE ROLE {engine} LOGIN IN ROLE {}; ALTER ROLE {engine} SET synchronous_commit = remote_apply",
            site.name()
        ))
        .await;
    for statement in ["ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"] {
        admin.run(statement).await;
    }
    let synchronous = "SELECT count(*) > 0 FROM pg_stat_replication WHERE sync_state = 'sync'";
    eventually("the standby is synchronous", async || admin.value(synchronous).await).await;
    let reader = standby.begin("LOCK ONLY t IN ACCESS SHARE MODE").await;
    let mut command = site.command(&["run", "--once"]);
    command.env("DATABASE_URL", site.server().url(&engine, site.name()));
    let read_on = async {
        sleep(BLOCKED_FOR).await;
        reader.run("COMMIT").await;
    };
    measure(&site, WRITE, async { _ = Ran::of(command).await.exits(0).says(&["dropped 1"]) }, read_on).await
}

async fn large_default(server: &Arc<Server>) -> [Duration; 2] {
    let site = site(TestDb::on(server).await).await;
    site.run("DROP TABLE t_m40, t_4; INSERT INTO rest SELECT n, day(1000) FROM generate_series(1, 10000000) n").await;
    site.run("VACUUM rest").await;
    settle(&site).await;
    measure(&site, "INSERT INTO t VALUES (0, day(1000))", completes(&site), async {}).await
}
