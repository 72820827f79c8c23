//! Connections that leave the host's pool for good.
//!
//! Dropping a future does not stop its query, and a pool hands a returned connection out as it is.
//! A connection that never goes back cannot carry a lock or a setting to the host: it just closes.

use deadpool_postgres::{ClientWrapper, Object, Pool};
use tokio_postgres::{Client, SimpleQueryMessage};

use crate::{Error, Result};

/// Takes one connection that has a server process to itself, with pinned settings.
pub(crate) async fn open(pool: &Pool) -> Result<ClientWrapper> {
    Ok(open_pair(pool).await?.0)
}

/// Takes two such connections. It takes two to tell a transaction pooler from a server.
pub(crate) async fn open_pair(pool: &Pool) -> Result<(ClientWrapper, ClientWrapper)> {
    let take = async || pool.get().await.map(Object::take);
    let (first, second) = tokio::try_join!(take(), take())?;
    // Before any SET, which would stay on a pooler's shared connection.
    refuse_transaction_pooler(&first, &second).await?;
    tokio::try_join!(pin_settings(&first), pin_settings(&second))?;
    Ok((first, second))
}

async fn pin_settings(db: &Client) -> Result<(), tokio_postgres::Error> {
    // Makes the server notice a dead client during a lock wait. Some platforms refuse it, and there
    // `lock_timeout` is the backstop.
    let check = db.batch_execute("SET client_connection_check_interval = '20ms'");
    tokio::join!(db.batch_execute(sql!("session_pin")), check).0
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
