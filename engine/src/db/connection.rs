//! Connections that leave the host's pool for good.
//!
//! Dropping a future does not stop its query, and a pool hands a returned connection out as it is.
//! A connection that never goes back cannot carry a lock or a setting to the host: it just closes.

use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use deadpool_postgres::{ClientWrapper, Object, Pool};
use futures_util::future::try_join_all;
use futures_util::{FutureExt, poll};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use crate::model::{Bounds, Error, Result, TableName};

/// How long a server with nothing else to do may take to answer.
pub(crate) const SILENCE: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(1);

/// The parameters of a statement.
type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A connection that has a server process to itself, with pinned settings.
///
/// Statements reach the server in the order in which their futures were first polled, so several
/// can share a round trip.
#[derive(Debug)]
pub(crate) struct Connection {
    client: ClientWrapper,
    /// Held until a statement is sent, or one that needs preparing would be overtaken.
    send_order: Mutex<()>,
}

impl Connection {
    pub async fn open(pool: &Pool) -> Result<Self> {
        Ok(Self::open_pair(pool).await?.0)
    }

    /// It takes two connections to tell a transaction pooler from a server.
    pub async fn open_pair(pool: &Pool) -> Result<(Self, Self)> {
        let (first, second) = tokio::try_join!(Self::take(pool), Self::take(pool))?;
        // Before any SET, which would stay on a pooler's shared connection.
        answered(SILENCE, refuse_transaction_pooler(&first, &second)).await?;
        tokio::try_join!(pin_settings(&first), pin_settings(&second))?;
        Ok((first, second))
    }

    /// One more from a pool that has given a pair.
    pub async fn open_beside(pool: &Pool) -> Result<Self> {
        let connection = Self::take(pool).await?;
        pin_settings(&connection).await?;
        Ok(connection)
    }

    async fn take(pool: &Pool) -> Result<Self> {
        Ok(Self { client: Object::take(pool.get().await?), send_order: Mutex::new(()) })
    }

    /// Runs `work`, unless this connection leaves a ping unanswered for `limit`. A dead link closes nothing.
    pub async fn unless_silent<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let listen = async {
            loop {
                sleep(PING_INTERVAL).await;
                // Only silence counts: the work meets any other failure itself.
                let _any_reply = answered(limit, self.client.batch_execute("").map(Ok)).await?;
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            silent = listen => silent,
        }
    }

    /// Like [`query`], in order.
    pub async fn rows(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        query_in_turn(self.send_order.lock().await, &self.client, sql, params).await
    }

    pub async fn row(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.rows(sql, params).await?.pop().ok_or_else(|| Error::Failed("a statement returned no row".to_owned()))
    }

    /// Runs statements that were put together for the occasion.
    pub async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.in_order(self.client.batch_execute(sql)).await?)
    }

    /// Starts `work`, which uses the client directly, once the statements before it have been sent.
    pub async fn in_order<T>(&self, work: impl Future<Output = T>) -> T {
        send(self.send_order.lock().await, work).await
    }

    /// Sends statements and does not wait for their result. What is sent later still runs after them.
    pub async fn send(&self, sql: &str) {
        let _turn = self.send_order.lock().await;
        let _ = poll!(pin!(self.client.batch_execute(sql)));
    }

    /// Prepares statements in one round trip, where their first uses would take one each.
    pub async fn prepare_all(&self, statements: &[&str]) -> Result<()> {
        try_join_all(statements.iter().map(|sql| self.client.prepare_cached(sql))).await?;
        Ok(())
    }
}

/// Runs a statement, which is prepared once for each connection.
pub(crate) async fn query(db: &ClientWrapper, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    query_in_turn((), db, sql, params).await
}

async fn query_in_turn(turn: impl Sized, db: &ClientWrapper, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
    let statement = db.prepare_cached(sql).await?;
    Ok(send(turn, db.query(&statement, params)).await?)
}

/// Ends `turn` once the request is sent. The driver queues it when its future is first polled.
async fn send<T>(turn: impl Sized, request: impl Future<Output = T>) -> T {
    let mut request = pin!(request);
    let first = poll!(&mut request);
    drop(turn);
    if let Poll::Ready(result) = first { result } else { request.await }
}

impl Deref for Connection {
    type Target = ClientWrapper;

    fn deref(&self) -> &ClientWrapper {
        &self.client
    }
}

impl DerefMut for Connection {
    fn deref_mut(&mut self) -> &mut ClientWrapper {
        &mut self.client
    }
}

/// Reads the columns `schema` and `name`.
pub(crate) fn name_in(row: &Row) -> TableName {
    TableName::new(row.get::<_, &str>("schema"), row.get::<_, &str>("name"))
}

pub(crate) fn bounds_in(row: &Row) -> Bounds {
    Bounds { lower: row.get("lower_bound"), upper: row.get("upper_bound") }
}

pub(super) async fn answered<T>(limit: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::Failed(format!("the server has not answered for {} s; check the network", limit.as_secs()));
    timeout(limit, request).await.map_err(silent)?
}

async fn pin_settings(db: &Client) -> Result<()> {
    // Makes the server notice a dead client during a lock wait. Some platforms refuse it, and there
    // `lock_timeout` is the backstop.
    let check = db.batch_execute("SET client_connection_check_interval = '20ms'");
    answered(SILENCE, async { Ok(tokio::join!(db.batch_execute(sql!("session_pin")), check).0?) }).await
}

/// A pooler lends an idle server process to whoever asks next. So one client sees its process
/// change, or two clients see the same one.
async fn refuse_transaction_pooler(first: &Client, second: &Client) -> Result<()> {
    let own = backend_pid(first, "").await?;
    for _ in 0..3 {
        let borrowed = backend_pid(second, "BEGIN;").await? == own;
        let moved = !borrowed && backend_pid(first, "").await? != own;
        second.batch_execute("ROLLBACK").await?;
        if borrowed || moved {
            return Err(Error::TransactionPooler);
        }
    }
    Ok(())
}

async fn backend_pid(db: &Client, first: &str) -> Result<Option<String>> {
    let messages = db.simple_query(&format!("{first}SELECT pg_catalog.pg_backend_pid()")).await?;
    Ok(messages.iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    }))
}
