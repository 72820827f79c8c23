//! The long transaction that is in the way.

use std::process::{Command, Stdio};

use tokio::process::Child;
use tokio::task::JoinHandle;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Error};

use super::{Shape, due_partition};
use crate::{Sql, TestDb, eventually_some, without_pg_environment};

/// A session that holds its locks until [`Self::end`].
pub struct Blocker {
    pid: i32,
    work: Work,
}

enum Work {
    Transaction(Client),
    Vacuum(JoinHandle<Result<(), Error>>),
    Dump(Child),
}

impl Blocker {
    /// Starts the shape's blocker, and returns once it holds its locks.
    pub async fn start(shape: Shape, db: &TestDb) -> Self {
        match shape.statement() {
            Some(statement) => {
                let client = db.begin(statement).await;
                Self { pid: client.pid().await, work: Work::Transaction(client) }
            }
            None if shape == Shape::Vacuum => Self::vacuum(db).await,
            None => Self::dump(db).await,
        }
    }

    /// Its server process.
    pub fn pid(&self) -> i32 {
        self.pid
    }

    /// Lets it finish, and fails if anything had cut it short.
    pub async fn end(self, db: &TestDb) {
        match self.work {
            Work::Transaction(client) => client.run("COMMIT").await,
            Work::Vacuum(task) => {
                assert!(!task.is_finished(), "the vacuum ended by itself");
                db.run(&format!("SELECT pg_cancel_backend({})", self.pid)).await;
                assert_eq!(task.await.unwrap().unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
            }
            Work::Dump(child) => assert!(child.wait_with_output().await.unwrap().status.success()),
        }
    }

    async fn vacuum(db: &TestDb) -> Self {
        let client = db.connect().await;
        let pid = client.pid().await;
        client.run("SET vacuum_cost_delay = 100; SET vacuum_cost_limit = 1; SET vacuum_cost_page_hit = 4").await;
        let vacuum = format!("VACUUM (DISABLE_PAGE_SKIPPING) {}", due_partition(db).await);
        let task = tokio::spawn(async move { client.batch_execute(&vacuum).await });
        db.wait_until(&format!("SELECT EXISTS (SELECT FROM pg_stat_progress_vacuum WHERE pid = {pid})")).await;
        Self { pid, work: Work::Vacuum(task) }
    }

    async fn dump(db: &TestDb) -> Self {
        let mut pg_dump = without_pg_environment(Command::new(db.server().binaries().program("pg_dump")));
        // It stops in mid-table once the pipe is full.
        pg_dump.arg(db.url()).stdout(Stdio::piped());
        let child = tokio::process::Command::from(pg_dump).kill_on_drop(true).spawn().unwrap();
        let copying = "SELECT min(pid) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY%'";
        let pid = eventually_some("pg_dump copies rows", async || db.value(copying).await).await;
        Self { pid, work: Work::Dump(child) }
    }
}
