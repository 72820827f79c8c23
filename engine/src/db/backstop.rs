//! The server's own watch, for when the engine's cannot act: its process is frozen, its link is dead, or
//! `pg_locks` takes long to read.

use std::time::Duration;

use deadpool_postgres::Pool;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Connection;

/// What the application may wait for a bucket that is about to be needed, since its inserts would otherwise fail.
pub(super) const URGENT_STALL: Duration = Duration::from_secs(10);
/// Tells the backstop that the transaction creates such a bucket.
pub(super) const MARK_URGENT: &str = "SELECT pg_advisory_xact_lock(1885827590, pg_backend_pid())";
/// A busy host is often this late, and that is no reason to end its session.
const LEAST_STALL: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A third connection, opened when a session first changes something.
pub(super) struct Backstop {
    pool: Pool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The `max_stall` of a visit for which it has not been started.
    wanted: Option<Duration>,
    connection: Option<Connection>,
    unavailable: bool,
}

impl Backstop {
    pub fn new(pool: &Pool) -> Self {
        Self { pool: pool.clone(), state: Mutex::default() }
    }

    pub async fn want(&self, max_stall: Option<Duration>) {
        self.state.lock().await.wanted = max_stall;
    }

    /// Starts it once for each visit. It ends by itself with the worker's advisory locks.
    pub async fn start(&self, worker: i32) {
        let mut state = self.state.lock().await;
        let Some(max_stall) = state.wanted.take().filter(|_| !state.unavailable) else { return };
        if state.connection.as_ref().is_none_or(|connection| connection.is_closed()) {
            let opened = timeout(CONNECT_TIMEOUT, Connection::open_beside(&self.pool)).await;
            state.connection = opened.ok().and_then(Result::ok);
        }
        // Partitions must still be created on a server that has no connection to spare.
        let Some(connection) = &state.connection else {
            tracing::warn!("no third connection; if this process freezes, the application may wait for seconds");
            state.unavailable = true;
            return;
        };
        let (stall, urgent) = (max_stall.max(LEAST_STALL).as_millis(), max_stall.max(URGENT_STALL).as_millis());
        // Only the role that logged in may cancel the worker.
        let settings = format!(
            "SET ROLE NONE; SET pgretire.worker = {worker}; \
             SET pgretire.max_stall = '{stall} ms'; SET pgretire.urgent_stall = '{urgent} ms'"
        );
        connection.send(&settings).await;
        connection.send(sql!("session_backstop")).await;
    }
}
