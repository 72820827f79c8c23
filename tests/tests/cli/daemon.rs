//! `run`: the daemon.

use std::fs::{self, File};
use std::path::PathBuf;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pgretire_tests::{DAILY, Deployment, Options, Ran, TestDb, blocking, eventually, eventually_some, within_deadline};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::{RECENT, daily, migrated};

pub const PROMPT: &str = "\n[engine]\npoll_interval = '50 ms'\n[sweeper]\npause = '50 ms'\ncount_interval = '50 ms'\n";
pub const LISTEN: [&str; 3] = ["--json", "--listen", "127.0.0.1:0"];

pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(site: &Deployment, options: &[&str]) -> Self {
        let log = site.folder().join("log");
        let mut command = Command::from(site.command(&[&["run"], options].concat()));
        Self { child: command.stderr(File::create(&log).unwrap()).kill_on_drop(true).spawn().unwrap(), log }
    }

    pub async fn logs(&self, words: &str) -> String {
        let whole_line = |log: String| {
            log.split_inclusive('\n').find(|line| line.contains(words) && line.ends_with('\n')).map(str::to_owned)
        };
        eventually_some(words, async || whole_line(fs::read_to_string(&self.log).unwrap())).await
    }

    pub async fn get(&self, path: &str) -> String {
        let serving: Value = serde_json::from_str(&self.logs("serving").await).unwrap();
        let mut socket = TcpStream::connect(serving["address"].as_str().unwrap()).await.unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        response
    }

    pub async fn serves(&self, path: &str, words: &str) {
        eventually(words, async || self.get(path).await.contains(words)).await;
    }

    pub async fn stop(self, signal: Signal) -> Ran {
        self.signal(signal);
        self.ended().await
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().unwrap().cast_signed()), signal).unwrap();
    }

    async fn ended(mut self) -> Ran {
        let code = within_deadline("the daemon ends", self.child.wait()).await.unwrap().code();
        Ran { code, stdout: String::new(), stderr: fs::read_to_string(&self.log).unwrap() }
    }
}

pub async fn on_its_own_server() -> Deployment {
    let site = Deployment::on(TestDb::dedicated(Options::default()).await).await;
    site.daily_table("t", [-40, -1]).await;
    site.configure(format!("{DAILY}{PROMPT}"));
    site.pgretire("migrate").await.exits(0);
    site
}

pub async fn stop_server(site: &Deployment) {
    let server = site.server().clone();
    blocking(move || server.crash()).await;
}

async fn resume_server(site: &Deployment) {
    let server = site.server().clone();
    blocking(move || server.resume()).await;
}

#[tokio::test]
async fn the_daemon_retires_logs_text_and_stops_cleanly_on_either_signal() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let site = migrated(&[-40]).await;
        let daemon = Daemon::start(&site, &[]);
        daemon.logs("dropped").await;
        daemon.stop(signal).await.exits(0).says(&["INFO", "t_m40"]).says(&["stopped"]).omits("serving").omits("\u{1b}");
        assert_eq!(site.days("t").await, RECENT);
    }
}

#[tokio::test]
async fn a_daemon_stopped_while_it_waits_for_a_lock_leaves_nothing_waiting() {
    let site = migrated(&[]).await;
    site.run("DROP TABLE t_4").await;
    let _vacuum = site.begin("LOCK TABLE ONLY t IN SHARE UPDATE EXCLUSIVE MODE").await;
    let daemon = Daemon::start(&site, &[]);
    let waiter = site.wait_until_any_blocked().await;
    daemon.stop(Signal::SIGTERM).await.exits(0);
    site.wait_until(&format!("SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = {waiter})")).await;
}

#[tokio::test]
async fn the_daemon_rides_out_a_restart_and_its_health_follows() {
    let site = on_its_own_server().await;
    let daemon = Daemon::start(&site, &LISTEN);
    daemon.logs("dropped").await;
    daemon.serves("/health", "200 OK").await;

    stop_server(&site).await;
    daemon.serves("/health", "503").await;
    assert!(daemon.get("/live").await.contains("200 OK"));
    resume_server(&site).await;
    site.add_days("t", [-50]).await;
    site.wait_until("SELECT to_regclass('t_m50') IS NULL").await;
    daemon.serves("/health", "200 OK").await;

    for line in daemon.stop(Signal::SIGTERM).await.exits(0).says(&["WARN"]).stderr.lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["message"].is_string(), "{line}");
    }
}

#[tokio::test]
async fn the_daemon_starts_while_the_database_is_down() {
    let site = on_its_own_server().await;
    stop_server(&site).await;
    let impatient = Daemon::start(&site, &[]);
    impatient.logs("waiting for the database").await;
    impatient.stop(Signal::SIGTERM).await.exits(0);

    let daemon = Daemon::start(&site, &LISTEN);
    daemon.logs("waiting for the database").await;
    assert!(daemon.get("/health").await.contains("503"));
    resume_server(&site).await;
    daemon.logs("dropped").await;
}

#[tokio::test]
async fn a_mistake_that_shows_once_the_database_is_up_ends_the_daemon_before_it_touches_anything() {
    let site = on_its_own_server().await;
    site.configure(daily("absent"));
    stop_server(&site).await;
    let daemon = Daemon::start(&site, &["--json"]);
    daemon.logs("waiting for the database").await;
    resume_server(&site).await;
    daemon.ended().await.exits(2).says(&["\"level\":\"ERROR\"", "pgretire.toml:2: families.absent.table"]);
    assert_eq!(site.days("t").await, [-40, -1]);
}

#[tokio::test]
async fn the_metrics_count_the_work_and_keep_a_name_as_text() {
    let site = migrated(&[-41, -40]).await;
    site.run("CREATE VIEW report AS TABLE t_m41; CREATE TABLE users AS SELECT 1 AS id; ALTER TABLE users ADD PRIMARY KEY (id)").await;
    let family = DAILY.replace("families.t", r#"families."a\"b\nc""#);
    site.configure(format!("{family}[sweeps.users]\ntable = 'users'\nwhere = 'id > 0'\nenabled = true{PROMPT}"));
    let daemon = Daemon::start(&site, &LISTEN);
    for line in [
        r#"pgretire_buckets_retired_total{family="a\"b\\nc"} 1"#,
        "# HELP pgretire_buckets_retired_total ",
        r#"pgretire_step_seconds_bucket{step="drop",le="+Inf"} "#,
        r#"pgretire_sweep_rows_total{sweep="users"} 1"#,
        r#"pgretire_sweep_backlog{sweep="users"} 0"#,
    ] {
        daemon.serves("/metrics", line).await;
    }
    let overdue = |metrics: String| -> Option<f64> {
        metrics.lines().find(|line| line.starts_with("pgretire_overdue_seconds"))?.rsplit(' ').next()?.parse().ok()
    };
    eventually("t_m41 is ten days overdue", async || overdue(daemon.get("/metrics").await) >= Some(864_000.0)).await;
    assert!(daemon.get("/other").await.contains("404"));
}

#[tokio::test]
async fn an_address_that_is_taken_ends_the_daemon() {
    let site = migrated(&[-40]).await;
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    site.pgretire(&format!("run --listen {address}")).await.exits(1).says(&[&format!("cannot listen on {address}")]);
    assert!(site.exists("t_m40").await);
}

#[tokio::test]
async fn the_daemon_goes_on_beside_a_missing_table_and_takes_it_on_once_it_is_there() {
    let site = migrated(&[-40]).await;
    site.configure(format!("{DAILY}{}{PROMPT}", daily("late")));
    let daemon = Daemon::start(&site, &LISTEN);
    daemon.logs("t_m40 dropped").await;
    daemon.serves("/metrics", "pgretire_family_failing{family=\"late\"} 1").await;
    site.daily_table("late", [-40, 0]).await;
    daemon.logs("late_m40 dropped").await;
}

#[tokio::test]
async fn a_daemon_on_a_standby_does_not_report_that_all_is_well() {
    let site = on_its_own_server().await;
    site.pgretire("run --once").await.exits(0);
    site.pgretire("run --once").await.exits(0);
    let standby = site.standby().await;
    let daemon = Daemon::start(&site, &[&LISTEN[..], &["--database-url", &standby.url()]].concat());
    daemon.serves("/metrics", "pgretire_standby 1").await;
    let metrics = daemon.get("/metrics").await;
    for gauge in ["overdue_seconds", "family_failing", "coverage_seconds"] {
        assert!(metrics.contains(&format!("pgretire_{gauge}{{family=\"t\"}} NaN")), "{metrics}");
    }
}

#[tokio::test]
async fn the_coverage_gauge_follows_the_name_when_tables_are_swapped() {
    let site = migrated(&[]).await;
    site.configure(format!("{DAILY}{PROMPT}"));
    let daemon = Daemon::start(&site, &LISTEN);
    daemon.serves("/metrics", "pgretire_coverage_margin_seconds{family=\"t\"} 86400").await;
    site.run("ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old) PARTITION BY RANGE (at)").await;
    daemon.serves("/metrics", "pgretire_coverage_seconds{family=\"t\"} 0\n").await;
}
