//! A worker connection and the connection that watches it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Pool};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::{Result, connection};

/// The parameters of a statement.
pub(crate) type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Dropping a session closes both connections, which ends its locks and its statement.
pub(crate) struct Session {
    pub db: ClientWrapper,
    pub watcher: ClientWrapper,
    pub pid: i32,
    /// The worker could not be interrupted, and may be in the middle of a transaction.
    runaway: AtomicBool,
}

impl Session {
    pub async fn open(pool: &Pool) -> Result<Self> {
        let (db, watcher) = connection::open_pair(pool).await?;
        let (_, pid, _) = tokio::try_join!(
            db.batch_execute(sql!("session_start")),
            db.query_typed_one("SELECT pg_backend_pid()", &[]),
            // Only the role that logged in may cancel the worker.
            watcher.batch_execute("SET ROLE NONE"),
        )?;
        Ok(Self { db, watcher, pid: pid.get(0), runaway: AtomicBool::new(false) })
    }

    pub fn is_closed(&self) -> bool {
        self.db.is_closed() || self.watcher.is_closed()
    }

    /// Tells a failed statement from a session that has to be closed.
    pub async fn is_alive(&self) -> bool {
        !self.runaway.load(Relaxed)
            && tokio::try_join!(self.db.batch_execute(""), self.watcher.batch_execute("")).is_ok()
    }

    /// Runs a static statement, prepared once for each connection.
    pub async fn rows(&self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        Ok(self.db.query(&self.db.prepare_cached(sql).await?, params).await?)
    }

    pub async fn row(&self, sql: &'static str, params: Params<'_>) -> Result<Row> {
        Ok(self.db.query_one(&self.db.prepare_cached(sql).await?, params).await?)
    }

    /// Runs statements that were put together for the occasion.
    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.db.batch_execute(sql).await?)
    }

    /// Stops whatever a dropped future left running on the worker.
    ///
    /// A cancel that lands between two statements does nothing, so it is repeated until the worker
    /// answers. The signal is sent before the watcher replies, so none can hit a later statement.
    pub async fn interrupt(&self) -> Result<()> {
        let cancel = format!("SELECT pg_cancel_backend({})", self.pid);
        let mut idle = std::pin::pin!(self.db.batch_execute(""));
        loop {
            self.watcher.batch_execute(&cancel).await.inspect_err(|_| self.runaway.store(true, Relaxed))?;
            if tokio::time::timeout(Duration::from_millis(2), &mut idle).await.is_ok() {
                return Ok(());
            }
        }
    }
}
