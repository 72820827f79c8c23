//! A worker connection and the connection that watches it.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool_postgres::Pool;
use futures_util::future::BoxFuture;
use tokio_postgres::SimpleQueryMessage;

use super::backstop::Backstop;
use super::connection::answered;
use super::{Connection, SILENCE};
use crate::model::Result;

/// Dropping a session closes its connections, which ends its locks and its statement.
pub(crate) struct Session {
    pub worker: Connection,
    pub(super) watcher: Connection,
    pub(super) backstop: Backstop,
    pub(super) pid: i32,
    /// Autovacuum gives way to whoever has waited this long.
    pub(super) deadlock_timeout: Duration,
    /// The step's last message is on its way, so only its reply tells whether the step committed.
    pub(super) committing: AtomicBool,
    /// The worker could not be interrupted, and may be in the middle of a transaction.
    runaway: AtomicBool,
}

impl Session {
    /// A session for the engine's steps.
    pub fn open(pool: &Pool) -> BoxFuture<'_, Result<Self>> {
        Box::pin(Self::open_with(pool, sql!("session_start")))
    }

    pub async fn open_with(pool: &Pool, settings: &str) -> Result<Self> {
        let (worker, watcher) = Connection::open_pair(pool).await?;
        let server = answered(SILENCE, async {
            pipeline! {
                _set = worker.run(settings),
                server = async { worker.query_typed_one(sql!("session_describe"), &[]).await },
                // Only the role that logged in may cancel the worker.
                _role = watcher.run("SET ROLE NONE"),
                _prepared = watcher.prepare_all(&[sql!("session_watch")]),
            }
            Ok(server)
        })
        .await?;
        let (pid, deadlock_timeout) = (server.get(0), Duration::from_secs_f64(server.get(1)));
        let backstop = Backstop::new(pool);
        Ok(Self { worker, watcher, backstop, pid, deadlock_timeout, committing: false.into(), runaway: false.into() })
    }

    pub fn is_closed(&self) -> bool {
        self.runaway.load(Relaxed) || self.worker.is_closed() || self.watcher.is_closed()
    }

    /// Runs `work`, unless the server falls silent for `limit`. After that error the session must be closed.
    pub async fn unless_silent<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.watcher.unless_silent(limit, work).await
    }

    /// Has the server hold the steps of a visit to `max_stall` by itself. `None` ends the visit.
    pub async fn want_backstop(&self, max_stall: Option<Duration>) {
        self.backstop.want(max_stall).await;
    }

    /// Ends the backstop before the session's other locks.
    pub async fn end_backstop(&self) -> Result<()> {
        self.worker.run("SELECT pg_advisory_unlock(1885827591, pg_backend_pid())").await
    }

    /// How far the worker is with the index that it builds, in the server's words.
    pub async fn index_progress(&self) -> Option<String> {
        Some(self.watcher.row(sql!("convert/index_progress"), &[&self.pid]).await.ok()?.get(0))
    }

    /// Tells a failed statement from a session that has to be closed.
    pub async fn is_alive(&self) -> bool {
        !self.runaway.load(Relaxed) && tokio::try_join!(self.worker.run(""), self.watcher.run("")).is_ok()
    }

    /// Runs `statements` and commits, in one message, so that no round trip happens under the locks
    /// that they take. Returns how long the server spent on them. Nothing may follow it in a step.
    pub async fn commit(&self, statements: &str) -> Result<Duration> {
        let elapsed = "SELECT extract(epoch FROM clock_timestamp() - statement_timestamp())";
        let reply = self.last_message(&format!("{statements};\n{elapsed}; COMMIT")).await?;
        let seconds = reply.iter().rev().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
            _ => None,
        });
        Ok(Duration::try_from_secs_f64(seconds.unwrap_or_default()).unwrap_or_default())
    }

    /// Sends the message with which a step commits.
    pub async fn last_message(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        let message = async {
            self.committing.store(true, Relaxed);
            self.worker.simple_query(sql).await
        };
        Ok(self.worker.in_order(message).await?)
    }

    /// Stops whatever is running on the worker.
    ///
    /// A cancel that lands between two statements does nothing, so it is repeated until the worker
    /// answers. The signal is sent before the watcher replies, so none can hit a later statement.
    pub(super) async fn interrupt(&self) -> Result<()> {
        let cancel = format!("SELECT pg_cancel_backend({})", self.pid);
        let mut idle = std::pin::pin!(self.worker.batch_execute(""));
        let mut answered = futures_util::poll!(&mut idle).is_ready();
        while !answered {
            self.watcher.run(&cancel).await.inspect_err(|_| self.runaway.store(true, Relaxed))?;
            answered = tokio::time::timeout(Duration::from_millis(2), &mut idle).await.is_ok();
        }
        Ok(())
    }
}

impl Deref for Session {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.worker
    }
}
