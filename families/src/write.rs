//! The calls that change files and batches.

use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use crate::call::Parameters;
use crate::{Answer, Batch, BatchError, BatchId, Batches, File, FileId, Upload};

impl Batches {
    /// Stores a file in the current week, which then stays at least until the file's `expires_at`.
    pub async fn upload(
        &self,
        transaction: &Transaction<'_>,
        upload: Upload<'_>,
        lines: &[impl AsRef<str> + Sync],
    ) -> Result<File, BatchError> {
        let parameters: Parameters = &[
            (&upload.owner, Type::TEXT),
            (&texts(lines), Type::TEXT_ARRAY),
            (&self.config.max_expiry_seconds, Type::INT8),
            (&upload.expiry_seconds, Type::INT8),
            (&upload.object_key, Type::TEXT),
            (&self.config.clock.now(), Type::TIMESTAMPTZ),
        ];
        self.call_for_file(transaction, "SELECT * FROM batch.upload($1, $2, $3, $4, $5, $6)", parameters).await
    }

    /// Adds lines to a file, in the week in which its upload began. Existing batches do not get them.
    pub async fn append(
        &self,
        transaction: &Transaction<'_>,
        file: FileId,
        lines: &[impl AsRef<str> + Sync],
    ) -> Result<File, BatchError> {
        let parameters: Parameters = &[(&file.0, Type::INT8), (&texts(lines), Type::TEXT_ARRAY)];
        self.call_for_file(transaction, "SELECT * FROM batch.append($1, $2)", parameters).await
    }

    /// Starts a batch with a request for each line of a file. The file's week stays until it finishes.
    pub async fn create(&self, transaction: &Transaction<'_>, owner: &str, file: FileId) -> Result<Batch, BatchError> {
        let parameters: Parameters =
            &[(&owner, Type::TEXT), (&file.0, Type::INT8), (&self.config.clock.now(), Type::TIMESTAMPTZ)];
        self.call_for_batch(transaction, "SELECT * FROM batch.create_batch($1, $2, $3)", parameters).await
    }

    /// Records the answers to some lines of an unfinished batch. Each must be waiting for one.
    ///
    /// Transactions that record on one batch take turns, so give each many answers.
    pub async fn record(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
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
        ];
        self.call_for_batch(transaction, "SELECT * FROM batch.record($1, $2, $3, $4)", parameters).await
    }

    /// Freezes a batch's counts, after which it keeps no week. Requests without an answer stay so.
    pub async fn finish(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        let parameters: Parameters = &[(&batch.0, Type::INT8), (&self.config.clock.now(), Type::TIMESTAMPTZ)];
        self.call_for_batch(transaction, "SELECT * FROM batch.finish($1, $2)", parameters).await
    }

    /// Moves a finished batch's requests into the week of its creation, or the next active one.
    /// A batch that was archived before goes into the same week again.
    pub async fn archive(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        let parameters: Parameters = &[(&batch.0, Type::INT8), (&self.config.clock.now(), Type::TIMESTAMPTZ)];
        self.call_for_batch(transaction, "SELECT * FROM batch.archive($1, NULL, $2)", parameters).await
    }

    /// Makes all of a batch's requests live and unanswered, and the batch unfinished.
    pub async fn retry(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.reset(transaction, batch, None).await
    }

    /// Like [`retry`](Self::retry), for some lines. The others keep their answers, where they are.
    pub async fn retry_requests(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
        lines: &[i32],
    ) -> Result<Batch, BatchError> {
        self.reset(transaction, batch, Some(lines)).await
    }

    /// Hides a file at once and for good. The sweep erases it when its batches have finished.
    pub async fn delete_file(&self, transaction: &Transaction<'_>, file: FileId) -> Result<(), BatchError> {
        let parameters: Parameters = &[(&file.0, Type::INT8), (&self.config.clock.now(), Type::TIMESTAMPTZ)];
        self.call(transaction, "SELECT FROM batch.delete_file($1, $2)", parameters).await.map(drop)
    }

    /// Hides a batch, finished or not, at once and for good. The sweep erases its requests.
    pub async fn delete_batch(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<(), BatchError> {
        let parameters: Parameters = &[(&batch.0, Type::INT8), (&self.config.clock.now(), Type::TIMESTAMPTZ)];
        self.call(transaction, "SELECT FROM batch.delete_batch($1, $2)", parameters).await.map(drop)
    }

    async fn reset(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
        lines: Option<&[i32]>,
    ) -> Result<Batch, BatchError> {
        let parameters: Parameters = &[
            (&batch.0, Type::INT8),
            (&lines, Type::INT4_ARRAY),
            (&self.config.max_expiry_seconds, Type::INT8),
            (&self.config.retires(), Type::BOOL),
            (&self.config.clock.now(), Type::TIMESTAMPTZ),
        ];
        self.call_for_batch(transaction, "SELECT * FROM batch.retry($1, $2, $3, $4, $5)", parameters).await
    }
}

fn texts(lines: &[impl AsRef<str>]) -> Vec<&str> {
    lines.iter().map(AsRef::as_ref).collect()
}
