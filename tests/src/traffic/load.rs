//! The application's steady inserts and reads.

use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_postgres::Client;

use crate::{Sql, TestDb, within_deadline};

pub(super) const WRITE_EVENTS: &str = "INSERT INTO events DEFAULT VALUES";
pub(super) const WRITE_FILES: &str = "INSERT INTO files DEFAULT VALUES";
pub(super) const WRITE_NOTES: &str = "INSERT INTO notes DEFAULT VALUES";
/// No partition can be pruned, so it locks the due one too.
pub(super) const READ_EVENTS: &str = "SELECT FROM events WHERE id = 0";

/// Between a session's statements. Short, so that no stall can hide in it.
const PACE: Duration = Duration::from_millis(2);

/// Sessions that each repeat one statement. A statement that fails fails the test.
pub struct Load {
    mode: watch::Sender<Mode>,
    sessions: Vec<Session>,
}

/// The longest that a statement took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Worst {
    /// Of the inserts.
    pub write: Duration,
    /// Of the reads.
    pub read: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    MayWait,
    MustNotWait,
    Stop,
}

struct Session {
    writes: bool,
    /// The mode under which the latest statement ran.
    progress: watch::Receiver<Mode>,
    task: JoinHandle<Duration>,
}

impl Load {
    /// Starts a writer on each table and a reader of `events`, and returns once all are running.
    pub async fn start(db: &TestDb) -> Self {
        Self::of(db, &[WRITE_EVENTS, WRITE_FILES, WRITE_NOTES, READ_EVENTS].map(String::from)).await
    }

    /// Starts endlessly overlapping transactions that run `statement` and last 100 ms each.
    pub async fn overlapping(db: &TestDb, statement: &str) -> Self {
        // Unequal lengths keep the sessions from falling into step and leaving a common gap.
        let lengths = [0.091, 0.097, 0.103, 0.109];
        Self::of(db, &lengths.map(|seconds| format!("{statement}; SELECT pg_sleep({seconds})"))).await
    }

    /// Starts a session for each of these statements, and returns once all are running.
    pub async fn of(db: &TestDb, statements: &[String]) -> Self {
        let mode = watch::Sender::new(Mode::MayWait);
        let mut sessions = Vec::new();
        for statement in statements {
            let (report, progress) = watch::channel(Mode::MayWait);
            let task = tokio::spawn(repeat(db.connect().await, statement.clone(), mode.subscribe(), report));
            sessions.push(Session { writes: statement.starts_with("INSERT"), progress, task });
        }
        let mut load = Self { mode, sessions };
        load.progress().await;
        load
    }

    /// Waits until every session has finished another statement.
    pub async fn progress(&mut self) {
        let mode = *self.mode.borrow();
        for Session { progress, .. } in &mut self.sessions {
            progress.mark_unchanged();
            let advanced = async {
                progress.changed().await?;
                progress.wait_for(|ran_under| *ran_under == mode).await.map(drop)
            };
            within_deadline("the application moves on", advanced).await.expect("the application's statement failed");
        }
    }

    /// Runs `work`, during which any wait for a lock fails the application's statement.
    pub async fn without_lock_waits<T>(&mut self, work: impl Future<Output = T>) -> T {
        self.mode.send_replace(Mode::MustNotWait);
        self.progress().await;
        let outcome = work.await;
        self.mode.send_replace(Mode::MayWait);
        self.progress().await;
        outcome
    }

    /// Stops the sessions.
    pub async fn stop(self) -> Worst {
        self.mode.send_replace(Mode::Stop);
        let mut worst = Worst::default();
        for Session { writes, task, .. } in self.sessions {
            let slot = if writes { &mut worst.write } else { &mut worst.read };
            *slot = task.await.expect("the application's statement failed").max(*slot);
        }
        worst
    }
}

async fn repeat(
    client: Client,
    statement: String,
    mode: watch::Receiver<Mode>,
    report: watch::Sender<Mode>,
) -> Duration {
    // The first run fills the session's caches, which is no stall.
    client.run(&statement).await;
    let (mut worst, mut current) = (Duration::ZERO, Mode::MayWait);
    loop {
        let wanted = *mode.borrow();
        match wanted {
            Mode::Stop => return worst,
            _ if wanted == current => {}
            Mode::MayWait => client.run("RESET lock_timeout").await,
            Mode::MustNotWait => client.run("SET lock_timeout = '1ms'").await,
        }
        current = wanted;
        let started = Instant::now();
        client.run(&statement).await;
        worst = worst.max(started.elapsed());
        report.send_replace(current);
        sleep(PACE).await;
    }
}
