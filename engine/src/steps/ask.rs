//! Running code that is not ours: guards, completion steps, and reads of the user's rows.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Steps;
use crate::polite::{Attempt, Stop};
use crate::{Bucket, Error, Guard, Held, Result, Verdict};

/// Half of the first stall budget.
const SLOW_GUARDS: Duration = Duration::from_millis(5);

impl Steps<'_> {
    /// Holds the bucket unless every guard lets it go. Must run in a transaction.
    pub(super) async fn ask_guards(&self, bucket: &Bucket) -> Attempt<()> {
        // Set first, since a guard that is too slow is cut off before it returns.
        self.slow_guards.store(true, Relaxed);
        let started = Instant::now();
        for guard in &self.spec.guards {
            match self.read_only(self.ask(guard.as_ref(), bucket)).await? {
                Ok(Verdict::Clear) => {}
                Ok(Verdict::Needed(words)) => return Err(Stop::Held(Held::Guard(words))),
                Err(error) => return Err(Stop::Held(Held::Guard(format!("the guard failed: {error}")))),
            }
        }
        self.slow_guards.store(started.elapsed() > SLOW_GUARDS, Relaxed);
        Ok(())
    }

    /// A guard's "clear" is worth nothing if a table that it read did not show all of its rows.
    async fn ask(&self, guard: &dyn Guard, bucket: &Bucket) -> Result<Verdict> {
        let verdict = guard.check(&self.session.db, bucket).await?;
        if verdict != Verdict::Clear {
            return Ok(verdict);
        }
        let hidden = self.session.rows(sql!("partition_find_hidden"), &[&self.table.oid]).await?;
        Ok(hidden.first().map_or(verdict, |row| {
            let hidden: &str = row.get(0);
            Verdict::Needed(format!(
                "the guard reads a table that hides the rows of {hidden} while its detach is pending"
            ))
        }))
    }

    pub(super) async fn complete(&self, bucket: &Bucket) -> Result<()> {
        let Some(completion) = &self.spec.completion else { return Ok(()) };
        self.session.run(&self.savepoint()).await?;
        let completed = self.time_limited(async { Ok(completion.complete(&self.session.db, bucket).await?) }).await?;
        completed.map_err(|error| Error::Failed(format!("the completion step failed: {error}")))?;
        // This fails if the step ended the transaction, and with it the locks.
        self.session.run("RELEASE foreign_code").await
    }

    /// Runs a query that returns one boolean. The inner error is the query's own.
    pub(super) async fn probe(&self, sql: &str) -> Result<Result<bool>> {
        self.read_only(async { Ok(self.session.db.query_typed_one(sql, &[]).await?.try_get(0)?) }).await
    }

    /// The rollback undoes the settings, releases the locks, and recovers from an error.
    async fn read_only<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Result<T>> {
        self.session.run(&format!("{}; SET LOCAL transaction_read_only = on", self.savepoint())).await?;
        let result = self.time_limited(work).await?;
        self.session.run("ROLLBACK TO foreign_code; RELEASE foreign_code").await?;
        Ok(result)
    }

    /// The server's limits only back ours up, so they are a little longer.
    fn savepoint(&self) -> String {
        let limit = (self.settings.guard_timeout + Duration::from_secs(5)).as_millis();
        format!(
            "SAVEPOINT foreign_code; SET LOCAL plan_cache_mode TO DEFAULT; \
             SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
        )
    }

    async fn time_limited<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Result<T>> {
        let limit = self.settings.guard_timeout;
        if let Ok(result) = timeout(limit, work).await {
            return Ok(result);
        }
        self.session.interrupt().await?;
        Ok(Err(Error::Failed(format!("it timed out after {limit:?} (`guard_timeout`)"))))
    }
}
