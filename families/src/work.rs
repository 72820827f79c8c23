//! The calls of workers: leasing requests, and answering them.

use std::time::Duration;

use time::OffsetDateTime;
use tokio_postgres::types::Type;
use tokio_postgres::{Row, Transaction};

use crate::call::Parameters;
use crate::{Answer, Batch, BatchError, BatchId, Batches};

/// Names a lease on some requests of one batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId {
    /// The batch.
    pub batch: BatchId,
    /// The number of the claim that gave it.
    pub number: i64,
}

/// Requests of one batch that no other worker gets before `expires_at`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// What an answer has to show.
    pub id: LeaseId,
    /// From then on, its requests can be claimed again.
    pub expires_at: OffsetDateTime,
    /// The requests, in the order of their lines.
    pub requests: Vec<Leased>,
}

/// A request to execute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leased {
    /// The line of the file.
    pub line: i32,
    /// Its text.
    pub body: String,
    /// 1 for its first lease since it was created or retried.
    pub attempt: i32,
}

impl Batches {
    /// Leases up to `most` pending requests, for at most 7 days. It returns a lease for each batch that
    /// they belong to, or none if there is no work. Owners take turns.
    ///
    /// Commit before you execute the requests or make any other call.
    pub async fn claim(
        &self,
        transaction: &Transaction<'_>,
        most: i32,
        lasts: Duration,
    ) -> Result<Vec<Lease>, BatchError> {
        let parameters: Parameters = &[(&most, Type::INT4), (&lasts.as_secs_f64(), Type::FLOAT8)];
        let sql = "SELECT batch_id, lease, expires_at, line, body, attempt FROM batch.claim($1, $2)";
        let rows = self.call(transaction, sql, parameters).await?;
        let lease = |rows: &[Row]| {
            let leased = |row: &Row| Leased { line: row.get(3), body: row.get(4), attempt: row.get(5) };
            let mut requests: Vec<_> = rows.iter().map(leased).collect();
            requests.sort_by_key(|request| request.line);
            Lease { id: lease_id(&rows[0]), expires_at: rows[0].get(2), requests }
        };
        let mut leases: Vec<_> = rows.chunk_by(|one, next| lease_id(one) == lease_id(next)).map(lease).collect();
        // Transactions that answer several leases then lock their batches in one order.
        leases.sort_by_key(|lease| lease.id);
        Ok(leases)
    }

    /// Lets a lease on these lines last so long from now, and returns those that it still holds.
    /// A duration of zero gives them back.
    pub async fn extend(
        &self,
        transaction: &Transaction<'_>,
        lease: LeaseId,
        lines: &[i32],
        lasts: Duration,
    ) -> Result<Vec<i32>, BatchError> {
        let parameters: Parameters = &[
            (&lease.batch.0, Type::INT8),
            (&lease.number, Type::INT8),
            (&lines, Type::INT4_ARRAY),
            (&lasts.as_secs_f64(), Type::FLOAT8),
        ];
        Ok(self.call(transaction, "SELECT batch.extend($1, $2, $3, $4)", parameters).await?[0].get(0))
    }

    /// Records the answers to some or all lines of a lease. The last answer finishes the batch: exactly
    /// one call returns it with `finished_at` set.
    ///
    /// It is refused as a whole if one of the lines was retried, or claimed by another worker.
    pub async fn answer(
        &self,
        transaction: &Transaction<'_>,
        lease: LeaseId,
        answers: &[(i32, Answer)],
    ) -> Result<Batch, BatchError> {
        self.store(transaction, "batch.answer($1, $5, $2, $3, $4)", lease.batch, Some(lease.number), answers).await
    }

    /// Records answers without a lease, for a batch that has one worker. Each line must be pending.
    /// Call [`finish`](Self::finish) after the last.
    pub async fn record(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
        answers: &[(i32, Answer)],
    ) -> Result<Batch, BatchError> {
        self.store(transaction, "batch.record($1, $2, $3, $4)", batch, None, answers).await
    }

    async fn store(
        &self,
        transaction: &Transaction<'_>,
        function: &str,
        batch: BatchId,
        lease: Option<i64>,
        answers: &[(i32, Answer)],
    ) -> Result<Batch, BatchError> {
        let (lines, (successes, results)): (Vec<i32>, (Vec<bool>, Vec<&str>)) = answers
            .iter()
            .map(|(line, answer)| match answer {
                Answer::Succeeded(result) => (*line, (true, result.as_str())),
                Answer::Failed(error) => (*line, (false, error.as_str())),
            })
            .unzip();
        let parameters: Parameters = &[
            (&batch.0, Type::INT8),
            (&lines, Type::INT4_ARRAY),
            (&successes, Type::BOOL_ARRAY),
            (&results, Type::TEXT_ARRAY),
            (&lease, Type::INT8),
        ];
        self.call_for_batch(transaction, function, parameters).await
    }
}

fn lease_id(row: &Row) -> LeaseId {
    LeaseId { batch: BatchId(row.get(0)), number: row.get(1) }
}
