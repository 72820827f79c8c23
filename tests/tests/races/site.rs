//! A test's database, and the connections that outlast its histories.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use deadpool_postgres::Pool;
use pgretire::{Clock, Engine, Schema, Settings};
use pgretire_tests::{Options, Server, Sql, TestDb, blocking, connect, eventually, pool};
use tokio::sync::Mutex;
use tokio_postgres::{Client, Statement};

use crate::calendar::{START, Time, instant, time_of};
use crate::history::{Deployment, WRITERS};
use crate::model::Model;
use crate::snapshot::Snapshot;

pub const OPERATOR: &str = "operator";
/// The session that pauses the others.
pub const CONTROL: &str = "control";

/// What an engine repeats while it lets a table's users finish.
const POLL: &str = include_str!("../../../sql/engine/transaction_alive.sql");
const SESSIONS: &str = "
    SELECT application_name, CASE WHEN query = $1 THEN query_start END,
           ARRAY(SELECT ahead.application_name FROM pg_stat_get_activity(NULL) ahead
                 WHERE own.wait_event_type = 'Lock' AND ahead.pid = ANY (pg_blocking_pids(own.pid)))
    FROM pg_stat_activity own WHERE datname = current_database()";

/// Autovacuum would get in the way at random. The default isolation level is the one that hides most.
static SERVER: LazyLock<Arc<Server>> = LazyLock::new(|| {
    let settings = [
        ("autovacuum", "off"),
        ("default_transaction_isolation", "repeatable read"),
        ("deadlock_timeout", "200ms"),
        ("full_page_writes", "off"),
        ("jit", "off"),
        ("max_connections", "200"),
    ];
    let options = settings.iter().fold(Options::default(), |options, (name, value)| options.setting(name, value));
    Arc::new(options.start().expect("the server starts"))
});

pub async fn install(model: &impl Model) -> TestDb {
    let db = TestDb::on(&blocking(|| Ok(SERVER.clone())).await).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    db.run(include_str!("harness.sql")).await;
    model.install(&db).await;
    db
}

/// A server process of an actor.
#[derive(Debug)]
pub struct Session {
    pub actor: String,
    /// When it began its latest statement, if that was a poll for other transactions.
    pub polled_at: Option<SystemTime>,
    /// The actors for whose locks it waits.
    pub behind: Vec<String>,
}

pub struct Site {
    url: String,
    pub clock: Clock,
    pub operator: Arc<Engine>,
    pub writers: Vec<(String, Arc<Mutex<Client>>)>,
    control: Client,
    sessions: Statement,
}

impl Site {
    /// Also ends the sessions that a failed history left in the test's database.
    pub async fn open(db: &TestDb, model: &impl Model) -> Self {
        let url = db.url();
        let control = connect(&as_actor(&url, CONTROL)).await;
        let others = "FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()";
        control.run(&format!("SELECT pg_terminate_backend(pid) {others}")).await;
        eventually("old sessions end", async || control.value::<i64>(&format!("SELECT count(*) {others}")).await == 0)
            .await;

        let mut writers = Vec::new();
        for name in (0..WRITERS).map(|number| format!("writer{number}")) {
            let client = connect(&as_actor(&url, &name)).await;
            writers.push((name, Arc::new(Mutex::new(client))));
        }
        let clock = Clock::manual(instant(START));
        let specs = model.specs(Deployment::first(0), &clock);
        let operator = Engine::new(pool(&as_actor(&url, OPERATOR), 2), specs, settings(&clock, false)).unwrap();
        let sessions = control.prepare(SESSIONS).await.unwrap();
        Self { url, clock, operator: Arc::new(operator), writers, control, sessions }
    }

    /// Leaves two empty weeks in each family, and the clock at the start.
    pub async fn reset(&self) {
        self.control.run("CALL harness.reset()").await;
        self.advance(START - self.now());
        Box::pin(self.operator.create_ahead()).await.unwrap();
    }

    pub async fn vacuum(&self) {
        self.control.run("SET client_min_messages = error").await;
        self.control.run("VACUUM").await;
    }

    pub fn now(&self) -> Time {
        time_of(self.clock.now().unwrap())
    }

    pub fn advance(&self, by: Time) {
        self.clock.advance(time::Duration::seconds(by));
    }

    pub fn pool(&self, actor: &str) -> Pool {
        pool(&as_actor(&self.url, actor), 2)
    }

    /// Makes an actor wait in `harness.pause()`, or lets it go on.
    pub async fn pause_before_commit(&self, actor: &str, paused: bool) {
        let function = if paused { "pg_advisory_lock" } else { "pg_advisory_unlock" };
        self.control.run(&format!("SELECT {function}(hashtext('{actor}'))")).await;
    }

    pub async fn sessions(&self) -> Vec<Session> {
        let rows = self.control.query(&self.sessions, &[&POLL]).await.unwrap();
        rows.iter().map(|row| Session { actor: row.get(0), polled_at: row.get(1), behind: row.get(2) }).collect()
    }

    pub async fn snapshot(&self) -> Snapshot {
        serde_json::from_str(&self.control.value::<String>("SELECT harness.snapshot()").await).unwrap()
    }
}

pub fn settings(clock: &Clock, patient: bool) -> Settings {
    let mut settings = Settings::default();
    settings.clock = clock.clone();
    settings.patience = if patient { Duration::from_secs(300) } else { Duration::from_millis(1) };
    settings.guard_timeout = Duration::from_secs(3_600);
    settings.max_stall = Duration::from_millis(10);
    settings.max_backoff = Duration::ZERO;
    // An actor pauses or waits in one place. Several engines make up for it.
    settings.concurrency = 1;
    settings
}

fn as_actor(url: &str, actor: &str) -> String {
    format!("{url}?application_name={actor}")
}
