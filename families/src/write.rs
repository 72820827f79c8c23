//! The calls that change files and batches.

use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use crate::call::Parameters;
use crate::{Batch, BatchError, BatchId, Batches, File, FileId, Upload};

/// The server holds about ten times an array's size in memory while it stores the lines.
const PART_BYTES: usize = 1 << 20;

/// The three pieces of `batch.upload`. All are sent before the first has answered, so a setting carries the id.
const BEGIN_UPLOAD: &str = "SELECT set_config('pgretire.upload', batch.begin_upload($1, $2, $3, $4)::text, true)";
const UPLOAD_PART: &str = "SELECT FROM batch.append(current_setting('pgretire.upload')::bigint, $1)";
const END_UPLOAD: &str =
    "SELECT * FROM batch.end_upload(batch.append(current_setting('pgretire.upload')::bigint, $1), $2)";

impl Batches {
    /// Stores a file in the current week, which then stays at least until the file's `expires_at`.
    pub async fn upload(
        &self,
        transaction: &Transaction<'_>,
        upload: Upload<'_>,
        lines: &[impl AsRef<str> + Sync],
    ) -> Result<File, BatchError> {
        let (parts, key) = (parts(lines), (&upload.object_key as _, Type::TEXT));
        let parts: Vec<_> = parts.iter().map(|part| [(part as _, Type::TEXT_ARRAY), key.clone()]).collect();
        let begin: Parameters = &[
            (&upload.owner, Type::TEXT),
            (&upload.expiry_seconds, Type::INT8),
            (&upload.complete, Type::BOOL),
            key.clone(),
        ];
        let (last, earlier) = parts.split_last().expect("there is always a part");
        let mut statements = vec![(BEGIN_UPLOAD, begin)];
        statements.extend(earlier.iter().map(|part| (UPLOAD_PART, &part[..1])));
        statements.push((END_UPLOAD, last));
        Ok(File::from_row(&self.call_all(transaction, &statements).await?[0]))
    }

    /// Adds lines to a file, in the week in which its upload began. Existing batches do not get them.
    pub async fn append(
        &self,
        transaction: &Transaction<'_>,
        file: FileId,
        lines: &[impl AsRef<str> + Sync],
    ) -> Result<File, BatchError> {
        let parts = parts(lines);
        let parts: Vec<_> =
            parts.iter().map(|part| [(&file.0 as _, Type::INT8), (part as _, Type::TEXT_ARRAY)]).collect();
        let statements: Vec<_> = parts.iter().map(|part| ("SELECT * FROM batch.append($1, $2)", &part[..])).collect();
        Ok(File::from_row(&self.call_all(transaction, &statements).await?[0]))
    }

    /// Ends an upload [in parts](Upload::in_parts), so that batches can start on the file.
    pub async fn complete_upload(&self, transaction: &Transaction<'_>, file: FileId) -> Result<File, BatchError> {
        self.call_for_file(transaction, "batch.complete_upload($1)", &[(&file.0, Type::INT8)]).await
    }

    /// Starts a batch with a request for each line of a file. The file's week stays until it finishes.
    pub async fn create(&self, transaction: &Transaction<'_>, owner: &str, file: FileId) -> Result<Batch, BatchError> {
        let parameters: Parameters = &[(&owner, Type::TEXT), (&file.0, Type::INT8)];
        self.call_for_batch(transaction, "batch.create_batch($1, $2)", parameters).await
    }

    /// Freezes a batch's counts, after which it keeps no week. It is refused while requests are pending.
    pub async fn finish(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.call_for_batch(transaction, "batch.finish($1)", &[(&batch.0, Type::INT8)]).await
    }

    /// Finishes a batch early. Requests without an answer stay so, and their leases can no longer answer.
    pub async fn cancel(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.call_for_batch(transaction, "batch.cancel($1)", &[(&batch.0, Type::INT8)]).await
    }

    /// Moves a finished batch's requests into the week of its creation, or the next active one.
    /// A batch that was archived before goes into the same week again.
    pub async fn archive(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.call_for_batch(transaction, "batch.archive($1)", &[(&batch.0, Type::INT8)]).await
    }

    /// Makes all of a batch's requests live and unanswered, and the batch unfinished.
    pub async fn retry(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.call_for_batch(transaction, "batch.retry($1)", &[(&batch.0, Type::INT8)]).await
    }

    /// Like [`retry`](Self::retry), for some lines. The others keep their answers, where they are.
    /// A cancelled batch also resumes the requests that it had left.
    pub async fn retry_requests(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
        lines: &[i32],
    ) -> Result<Batch, BatchError> {
        let parameters: Parameters = &[(&batch.0, Type::INT8), (&lines, Type::INT4_ARRAY)];
        self.call_for_batch(transaction, "batch.retry($1, $2)", parameters).await
    }

    /// Hides a file at once, also from its batches. After `erase_after` the sweep cancels those and erases it.
    pub async fn delete_file(&self, transaction: &Transaction<'_>, file: FileId) -> Result<(), BatchError> {
        self.call(transaction, "SELECT FROM batch.delete_file($1)", &[(&file.0, Type::INT8)]).await.map(drop)
    }

    /// Hides a batch, finished or not, at once. After `erase_after` the sweep erases its requests.
    pub async fn delete_batch(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<(), BatchError> {
        self.call(transaction, "SELECT FROM batch.delete_batch($1)", &[(&batch.0, Type::INT8)]).await.map(drop)
    }

    /// Undoes a deletion within `erase_after`, unless the file has expired meanwhile.
    pub async fn undelete_file(&self, transaction: &Transaction<'_>, file: FileId) -> Result<File, BatchError> {
        self.call_for_file(transaction, "batch.undelete_file($1)", &[(&file.0, Type::INT8)]).await
    }

    /// The same for a batch. An unfinished one runs on, or is cancelled if its file is deleted or has expired.
    pub async fn undelete_batch(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.call_for_batch(transaction, "batch.undelete_batch($1)", &[(&batch.0, Type::INT8)]).await
    }
}

/// At least one, even without lines.
fn parts(lines: &[impl AsRef<str>]) -> Vec<Vec<&str>> {
    let (mut parts, mut room) = (vec![Vec::new()], PART_BYTES);
    for line in lines.iter().map(AsRef::as_ref) {
        if room == 0 {
            parts.push(Vec::new());
            room = PART_BYTES;
        }
        room = room.saturating_sub(line.len() + size_of::<i32>());
        parts.last_mut().expect("there is always a part").push(line);
    }
    parts
}
