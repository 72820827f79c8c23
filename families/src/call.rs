//! Running one of the schema's functions in the caller's transaction.

use std::future::poll_fn;
use std::task::Poll;

use pgretire::{Error, Problem};
use time::format_description::well_known::Rfc3339;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Transaction};

use crate::{Batch, BatchError, Batches, File};

pub(crate) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

impl Batches {
    pub(crate) async fn call(
        &self,
        transaction: &Transaction<'_>,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, BatchError> {
        self.call_all(transaction, &[(sql, parameters)]).await
    }

    /// Runs statements under one savepoint, and returns the rows of the last. A refusal would otherwise fail
    /// the whole transaction, and the driver reports the commit of a failed transaction as a success.
    pub(crate) async fn call_all(
        &self,
        transaction: &Transaction<'_>,
        statements: &[(&str, Parameters<'_>)],
    ) -> Result<Vec<Row>, BatchError> {
        if self.config.own_tables.is_some() {
            let found = "the service has its own tables, which this call does not know";
            return Err(Error::Refused(Problem::new(found, "call the SQL checks from the service's own code")).into());
        }
        let begin = self.savepoint();
        let queries = statements
            .iter()
            .map(|&(sql, parameters)| async move { transaction.query_typed(&self.names.place(sql), parameters).await });
        // One round trip. After an error, the server refuses the release.
        let (saved, rows, released) = tokio::join!(
            biased;
            transaction.batch_execute(&begin),
            pipelined(queries),
            transaction.batch_execute("RELEASE pgretire"),
        );
        saved?;
        let rows = rows.map_err(BatchError::from);
        match rows {
            Ok(_) => released?,
            Err(BatchError::Refused(_)) => transaction.batch_execute("ROLLBACK TO pgretire; RELEASE pgretire").await?,
            Err(BatchError::Failed(_)) => {}
        }
        rows
    }

    fn savepoint(&self) -> String {
        let now = self.config.clock.now().and_then(|now| now.format(&Rfc3339).ok());
        let set_clock = now.map(|now| format!("; SET LOCAL pgretire.now = '{now}'"));
        format!("SAVEPOINT pgretire{}", set_clock.unwrap_or_default())
    }

    pub(crate) async fn call_for_files(
        &self,
        transaction: &Transaction<'_>,
        function: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<File>, BatchError> {
        let sql = format!("SELECT * FROM {function}");
        Ok(self.call(transaction, &sql, parameters).await?.iter().map(File::from_row).collect())
    }

    pub(crate) async fn call_for_batches(
        &self,
        transaction: &Transaction<'_>,
        function: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Batch>, BatchError> {
        let sql = format!("SELECT batch.kept_until(b.*), b.* FROM {function} b");
        Ok(self.call(transaction, &sql, parameters).await?.iter().map(Batch::from_row).collect())
    }

    pub(crate) async fn call_for_file(
        &self,
        transaction: &Transaction<'_>,
        function: &str,
        parameters: Parameters<'_>,
    ) -> Result<File, BatchError> {
        Ok(self.call_for_files(transaction, function, parameters).await?.swap_remove(0))
    }

    pub(crate) async fn call_for_batch(
        &self,
        transaction: &Transaction<'_>,
        function: &str,
        parameters: Parameters<'_>,
    ) -> Result<Batch, BatchError> {
        Ok(self.call_for_batches(transaction, function, parameters).await?.swap_remove(0))
    }
}

/// Sends every query at its first poll, in order, so that a call whose future is dropped is never half done.
/// Returns the first error, or the last rows.
async fn pipelined<E>(queries: impl Iterator<Item = impl Future<Output = Result<Vec<Row>, E>>>) -> Result<Vec<Row>, E> {
    let mut sent = Vec::new();
    for query in queries {
        let mut query = Box::pin(query);
        sent.push((poll_fn(|context| Poll::Ready(query.as_mut().poll(context))).await, query));
    }
    let mut rows = Vec::new();
    for (first, query) in sent {
        rows = if let Poll::Ready(result) = first { result? } else { query.await? };
    }
    Ok(rows)
}
