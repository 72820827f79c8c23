//! The engine that a fault strikes: in this process, or in a child that can be killed.

use std::env;
use std::process::Stdio;

use deadpool_postgres::Pool;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pgretire_tests::{Sql, TestDb, eventually, pool};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines, duplex};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::site::{self, Setup};

const URL_VARIABLE: &str = "PGRETIRE_VICTIM_URL";
const SETUP_VARIABLE: &str = "PGRETIRE_VICTIM_SETUP";

/// The victim's sessions, for a `FROM` clause.
pub const SESSIONS: &str = "pg_stat_activity WHERE datname = current_database() AND application_name = 'victim'";

/// Takes a line, `step` or `tick`, makes that call, and answers with a line.
pub struct Victim {
    orders: Box<dyn AsyncWrite + Unpin>,
    answers: Lines<BufReader<Box<dyn AsyncRead + Unpin>>>,
    body: Body,
}

enum Body {
    Task(JoinHandle<()>),
    Process(Child),
}

impl Victim {
    pub fn in_task(pool: Pool, setup: Setup) -> Self {
        let ((orders, their_orders), (answers, their_answers)) = (duplex(4096), duplex(4096));
        let task = tokio::spawn(obey(pool, setup, their_orders, their_answers));
        Self::new(orders, answers, Body::Task(task))
    }

    /// Runs `test` in a child; it must begin with [`serve_if_child`].
    pub fn in_process(db: &TestDb, setup: Setup, test: &str) -> Self {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["--exact", test, "--nocapture"])
            .envs([(URL_VARIABLE, url(db)), (SETUP_VARIABLE, serde_json::to_string(&setup).unwrap())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self::new(child.stdin.take().unwrap(), child.stderr.take().unwrap(), Body::Process(child))
    }

    fn new(orders: impl AsyncWrite + Unpin + 'static, answers: impl AsyncRead + Unpin + 'static, body: Body) -> Self {
        let answers: Box<dyn AsyncRead + Unpin> = Box::new(answers);
        Self { orders: Box::new(orders), answers: BufReader::new(answers).lines(), body }
    }

    pub async fn order(&mut self, call: &str) {
        self.orders.write_all(format!("{call}\n").as_bytes()).await.unwrap();
    }

    /// The outcomes of the call, or its error, in `Debug` form.
    pub async fn answer(&mut self) -> String {
        self.answers.next_line().await.unwrap().expect("the victim is alive")
    }

    pub fn signal(&self, signal: Signal) {
        let Body::Process(child) = &self.body else { panic!("only a process takes signals") };
        kill(Pid::from_raw(child.id().unwrap().cast_signed()), signal).unwrap();
    }

    /// Drops the task's future, or sends the process SIGKILL.
    pub async fn kill(&mut self) {
        match &mut self.body {
            Body::Task(task) => {
                task.abort();
                assert!(task.await.unwrap_err().is_cancelled());
            }
            Body::Process(child) => child.kill().await.unwrap(),
        }
    }
}

/// In a child of [`Victim::in_process`], obeys the parent and never returns.
pub async fn serve_if_child() {
    let Ok(url) = env::var(URL_VARIABLE) else { return };
    let setup = serde_json::from_str(&env::var(SETUP_VARIABLE).unwrap()).unwrap();
    obey(pool(&url, 4), setup, tokio::io::stdin(), tokio::io::stderr()).await;
    std::process::exit(0);
}

async fn obey(pool: Pool, setup: Setup, orders: impl AsyncRead + Unpin, mut answers: impl AsyncWrite + Unpin) {
    let engine = site::engine(pool, setup.family());
    let mut orders = BufReader::new(orders).lines();
    while let Some(order) = orders.next_line().await.unwrap() {
        let tick = if order == "step" { engine.step().await } else { engine.tick().await };
        let answer = format!("{:?}\n", tick.map(|tick| site::outcomes(&tick)));
        answers.write_all(answer.as_bytes()).await.unwrap();
        answers.flush().await.unwrap();
    }
}

fn url(db: &TestDb) -> String {
    format!("{}?application_name=victim", db.url())
}

/// A pool whose sessions are among [`SESSIONS`].
pub fn victim_pool(db: &TestDb) -> Pool {
    pool(&url(db), 4)
}

/// The victim holds no lock and runs no statement, and what it gave back to its pool is as it was.
pub async fn assert_nothing_left(db: &TestDb, pool: &Pool) {
    let busy = format!("SELECT count(*) FROM {SESSIONS} AND (state <> 'idle' OR pid IN (SELECT pid FROM pg_locks))");
    eventually("the victim's sessions are idle or gone", async || db.value::<i64>(&busy).await == 0).await;
    let mut returned = Vec::new();
    for _ in 0..pool.status().size {
        returned.push(pool.get().await.unwrap());
    }
    for client in &returned {
        let client: &tokio_postgres::Client = client;
        if client.batch_execute("").await.is_ok() {
            assert_eq!(client.column::<String>("SELECT name FROM pg_settings WHERE source = 'session'").await, [""; 0]);
        }
    }
}
