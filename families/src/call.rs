//! Running one of the schema's functions in the caller's transaction.

use pgretire::{Error, Problem};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Row, Transaction};

use crate::{Batch, BatchError, Batches, File};

pub(crate) type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

impl Batches {
    /// Runs under a savepoint. A refusal would otherwise fail the whole transaction, and the driver
    /// reports the commit of a failed transaction as a success.
    pub(crate) async fn call(
        &self,
        transaction: &Transaction<'_>,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, BatchError> {
        if self.config.own_tables.is_some() {
            let found = "the service has its own tables, which this call does not know";
            return Err(Error::Refused(Problem::new(found, "call the SQL checks from the service's own code")).into());
        }
        let sql = self.names.place(sql);
        let (saved, rows) = tokio::join!(
            biased;
            transaction.batch_execute("SAVEPOINT pgretire"),
            transaction.query_typed(&sql, parameters),
        );
        saved?;
        let rows = rows.map_err(BatchError::from);
        match rows {
            Ok(_) => transaction.batch_execute("RELEASE pgretire").await?,
            Err(BatchError::Refused(_)) => transaction.batch_execute("ROLLBACK TO pgretire; RELEASE pgretire").await?,
            Err(BatchError::Failed(_)) => {}
        }
        rows
    }

    pub(crate) async fn call_for_file(
        &self,
        transaction: &Transaction<'_>,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<File, BatchError> {
        Ok(File::from_row(&self.call(transaction, sql, parameters).await?[0]))
    }

    pub(crate) async fn call_for_batch(
        &self,
        transaction: &Transaction<'_>,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Batch, BatchError> {
        Ok(Batch::from_row(&self.call(transaction, sql, parameters).await?[0]))
    }
}
