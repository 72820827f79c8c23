//! The throwaway server keeps to itself and leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use pgretire_tests::{Options, Server, Sql, TestDb, eventually};

fn is_running(pid: &str) -> bool {
    let ps = Command::new("ps").args(["-o", "stat=", "-p", pid]).output();
    let state = String::from_utf8(ps.unwrap().stdout).unwrap();
    !state.trim().is_empty() && !state.trim().starts_with('Z')
}

fn postmaster(dir: &Path) -> String {
    let file = fs::read_to_string(dir.join("data/postmaster.pid")).unwrap();
    file.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn a_test_database_belongs_to_a_plain_role_on_a_private_socket() {
    let db = TestDb::new().await;
    assert_eq!(db.value::<String>("SHOW is_superuser").await, "off");
    assert_eq!(db.value::<String>("SHOW listen_addresses").await, "");
    let mode = db.server().dir().metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
    assert!(pgretire_tests::binary().is_file());
}

#[tokio::test]
async fn a_lock_wait_is_seen_from_both_ends() {
    let db = TestDb::new().await;
    db.run("CREATE TABLE t ()").await;
    let (holder, waiter) = (db.begin("LOCK t").await, db.connect().await);
    let (holder_pid, waiter_pid) = (holder.pid().await, waiter.pid().await);
    tokio::join!(waiter.run("TABLE t"), async {
        db.wait_until_blocked(waiter_pid).await;
        assert_eq!(db.wait_until_blocked_by(holder_pid).await, waiter_pid);
        holder.run("COMMIT").await;
    });
}

#[tokio::test]
async fn a_crashed_server_recovers_and_a_standby_takes_over() {
    let db = TestDb::dedicated(Options::default()).await;
    db.run("CREATE TABLE t AS SELECT 7 AS n").await;
    db.server().crash().unwrap();
    db.server().resume().unwrap();
    assert!(db.server().log().contains("automatic recovery in progress"));
    let standby = db.standby().await;
    assert!(standby.value::<bool>("SELECT pg_is_in_recovery()").await);
    standby.server().promote().unwrap();
    assert_eq!(standby.value::<i32>("DELETE FROM t RETURNING n").await, 7);
}

#[test]
fn a_server_that_cannot_start_shows_its_log() {
    let error = Options::default().setting("no_such", "1").start();
    assert!(format!("{:#}", error.unwrap_err()).contains("no_such"));
}

#[tokio::test]
async fn a_dropped_server_leaves_nothing() {
    let server = Server::start().unwrap();
    let (dir, pid) = (server.dir().to_owned(), postmaster(server.dir()));
    assert!(is_running(&pid));
    drop(server);
    assert!(!dir.exists());
    eventually("the server ends", async || !is_running(&pid)).await;
}

#[tokio::test]
async fn a_killed_owner_leaves_nothing_whatever_its_pg_variables() {
    const NAME: &str = "a_killed_owner_leaves_nothing_whatever_its_pg_variables";
    if env::var_os("BE_THE_OWNER").is_some() {
        let server = Server::start().unwrap();
        eprintln!("{}", server.dir().display());
        loop {
            thread::park();
        }
    }
    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["--exact", NAME, "--nocapture"])
        .envs([("BE_THE_OWNER", "1"), ("PGDATESTYLE", "nonsense")])
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stderr.take().unwrap()).lines();
    let dir = PathBuf::from(lines.next().unwrap().unwrap());
    let pid = postmaster(&dir);
    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually("all is gone", async || !dir.exists() && !is_running(&pid)).await;
}
