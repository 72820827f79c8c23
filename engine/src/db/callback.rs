//! Running code that is not ours: guards, completion steps, exports, and reads of the user's rows.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::timeout;

use super::Session;
use crate::model::{Error, Result};

/// Each of these must run in a transaction. The outer error is the session's, and the inner one the work's.
impl Session {
    /// Runs `work` read-only, and then `inspect`, which still sees the locks that it took. The rollback
    /// undoes its settings, releases those locks, and recovers from an error.
    pub async fn read_only<T, U>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
        inspect: impl Future<Output = Result<U>>,
    ) -> Result<Result<(T, U)>> {
        let begin = format!("{}; SET LOCAL transaction_read_only = on", savepoint(limit));
        pipeline! { _begun = self.run(&begin), result = self.contain(limit, work) }
        // This fails if the work ended the transaction, and with it the step's locks.
        let (inspected, ended) = futures_util::join!(inspect, self.run("ROLLBACK TO callback; RELEASE callback"));
        ended?;
        match result {
            Ok(value) => Ok(Ok((value, inspected?))),
            Err(error) => Ok(Err(error)),
        }
    }

    /// Runs `work`, and keeps what it wrote.
    pub async fn read_write<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<Result<T>> {
        self.run(&savepoint(limit)).await?;
        let result = self.contain(limit, work).await?;
        if result.is_ok() {
            self.run("RELEASE callback").await?;
        }
        Ok(result)
    }

    /// Runs `work`, which has no time limit and may fail while the server is still sending rows.
    pub async fn streaming<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let caught = self.in_order(AssertUnwindSafe(work).catch_unwind()).await;
        let result = caught.unwrap_or_else(|_| Err(Error::Failed("it panicked".to_owned())));
        if result.is_err() {
            self.interrupt().await?;
        }
        result
    }

    /// Runs a query that returns one boolean.
    pub async fn probe(&self, limit: Duration, sql: &str) -> Result<Result<bool>> {
        let query = async { Ok(self.query_typed_one(sql, &[]).await?.try_get(0)?) };
        Ok(self.read_only(limit, query, async { Ok(()) }).await?.map(|(found, ())| found))
    }

    /// Turns a time-out and a panic into errors.
    async fn contain<T>(&self, limit: Duration, work: impl Future<Output = Result<T>>) -> Result<Result<T>> {
        let cause = match timeout(limit, self.in_order(AssertUnwindSafe(work).catch_unwind())).await {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(_)) => "it panicked".to_owned(),
            Err(_) => format!("it timed out after {limit:?} (`guard_timeout`)"),
        };
        self.interrupt().await?;
        Ok(Err(Error::Failed(cause)))
    }
}

/// The server's limits only back ours up, so they are a little longer. With another value of
/// `constraint_exclusion`, planning a query on a partition locks its parent as if that were read.
fn savepoint(limit: Duration) -> String {
    let limit = (limit + Duration::from_secs(5)).as_millis();
    format!(
        "SAVEPOINT callback; SET LOCAL plan_cache_mode TO DEFAULT; SET LOCAL constraint_exclusion = partition; \
         SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
    )
}
