//! Short ways to connect and to run SQL.

use async_trait::async_trait;
use deadpool_postgres::{Manager, Pool};
use tokio_postgres::types::FromSqlOwned;
use tokio_postgres::{Client, Error, GenericClient, NoTls};

/// Opens a connection, which closes when the client is dropped.
pub async fn connect(url: &str) -> Client {
    let connected = tokio_postgres::connect(url, NoTls).await;
    let (client, connection) = or_panic(connected, url);
    tokio::spawn(connection);
    client
}

/// A pool of at most `size` connections.
pub fn pool(url: &str, size: usize) -> Pool {
    let manager = Manager::new(url.parse().unwrap(), NoTls);
    Pool::builder(manager).max_size(size).build().unwrap()
}

/// The server's message, which the error's own `Display` hides.
pub fn describe(error: &Error) -> String {
    let from_server = error.as_db_error().map(ToString::to_string);
    from_server.unwrap_or_else(|| format!("{error:?}"))
}

/// SQL without parameters, on a client or a transaction.
#[async_trait]
pub trait Sql {
    /// Runs one or more statements.
    async fn run(&self, sql: &str);

    /// Runs statements that must fail, and returns the server's message.
    async fn error(&self, sql: &str) -> String;

    /// The first column of the only row.
    async fn value<T: FromSqlOwned>(&self, sql: &str) -> T;

    /// The first column of every row.
    async fn column<T: FromSqlOwned>(&self, sql: &str) -> Vec<T>;

    /// The process id of the session.
    async fn pid(&self) -> i32 {
        self.value("SELECT pg_backend_pid()").await
    }
}

#[async_trait]
impl<C: GenericClient + Sync> Sql for C {
    async fn run(&self, sql: &str) {
        or_panic(self.batch_execute(sql).await, sql);
    }

    async fn error(&self, sql: &str) -> String {
        describe(&self.batch_execute(sql).await.expect_err(sql))
    }

    async fn value<T: FromSqlOwned>(&self, sql: &str) -> T {
        or_panic(self.query_one(sql, &[]).await.and_then(|r| r.try_get(0)), sql)
    }

    async fn column<T: FromSqlOwned>(&self, sql: &str) -> Vec<T> {
        let rows = or_panic(self.query(sql, &[]).await, sql);
        rows.iter().map(|r| or_panic(r.try_get(0), sql)).collect()
    }
}

fn or_panic<T>(result: Result<T, Error>, subject: &str) -> T {
    result.unwrap_or_else(|error| panic!("{}\nin: {subject}", describe(&error)))
}
