//! The calls that read files and batches. What has been deleted, or has gone, is refused.

use tokio_postgres::types::Type;
use tokio_postgres::{Row, Transaction};

use crate::call::Parameters;
use crate::{Answer, Batch, BatchError, BatchId, Batches, Counts, File, FileId, Line, Page, Request};

impl Batches {
    /// A file's record, which outlives its content.
    pub async fn file(&self, transaction: &Transaction<'_>, file: FileId) -> Result<File, BatchError> {
        self.call_for_file(transaction, "batch.read_file($1)", &[(&file.0, Type::INT8)]).await
    }

    /// A batch's record, which outlives its results.
    pub async fn batch(&self, transaction: &Transaction<'_>, batch: BatchId) -> Result<Batch, BatchError> {
        self.call_for_batch(transaction, "batch.read_batch($1)", &[(&batch.0, Type::INT8)]).await
    }

    /// An owner's files, newest first: 1 to 100,000 of those before the last one of the page before.
    pub async fn list_files(
        &self,
        transaction: &Transaction<'_>,
        owner: &str,
        before: Option<FileId>,
        size: i32,
    ) -> Result<Vec<File>, BatchError> {
        let parameters: Parameters =
            &[(&owner, Type::TEXT), (&before.map(|file| file.0), Type::INT8), (&size, Type::INT4)];
        self.call_for_files(transaction, "batch.list_files($1, $2, $3)", parameters).await
    }

    /// An owner's batches, as [`list_files`](Self::list_files) pages their files.
    pub async fn list_batches(
        &self,
        transaction: &Transaction<'_>,
        owner: &str,
        before: Option<BatchId>,
        size: i32,
    ) -> Result<Vec<Batch>, BatchError> {
        let parameters: Parameters =
            &[(&owner, Type::TEXT), (&before.map(|batch| batch.0), Type::INT8), (&size, Type::INT4)];
        self.call_for_batches(transaction, "batch.list_batches($1, $2, $3)", parameters).await
    }

    /// A page of a file's lines. It is empty only past the last line.
    pub async fn lines(
        &self,
        transaction: &Transaction<'_>,
        file: FileId,
        page: Page,
    ) -> Result<Vec<Line>, BatchError> {
        self.page(transaction, "SELECT * FROM batch.read_lines($1, $2, $3)", file.0, page, line).await
    }

    /// A page of the lines that an unfinished batch has yet to answer. It leases none: several
    /// workers use [`claim`](Self::claim).
    pub async fn pending(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
        page: Page,
    ) -> Result<Vec<Line>, BatchError> {
        self.page(transaction, "SELECT * FROM batch.read_pending($1, $2, $3)", batch.0, page, line).await
    }

    /// A page of a batch's requests, live or archived. It is empty only past the last line: once the
    /// archive week is fenced or gone, the whole batch is refused as expired.
    pub async fn results(
        &self,
        transaction: &Transaction<'_>,
        batch: BatchId,
        page: Page,
    ) -> Result<Vec<Request>, BatchError> {
        self.page(transaction, "SELECT * FROM batch.read_results($1, $2, $3)", batch.0, page, request).await
    }

    /// An owner's stored counts.
    pub async fn counts(&self, transaction: &Transaction<'_>, owner: &str) -> Result<Counts, BatchError> {
        let sql = "SELECT greatest(files, 0), greatest(batches, 0) FROM batch.owner_counts WHERE owner = $1";
        let rows = self.call(transaction, sql, &[(&owner, Type::TEXT)]).await?;
        Ok(rows.first().map(|row| Counts { files: row.get(0), batches: row.get(1) }).unwrap_or_default())
    }

    async fn page<T>(
        &self,
        transaction: &Transaction<'_>,
        sql: &str,
        id: i64,
        page: Page,
        from_row: fn(&Row) -> T,
    ) -> Result<Vec<T>, BatchError> {
        let rows = self
            .call(transaction, sql, &[(&id, Type::INT8), (&page.after, Type::INT4), (&page.size, Type::INT4)])
            .await?;
        Ok(rows.iter().map(from_row).collect())
    }
}

fn line(row: &Row) -> Line {
    Line { line: row.get("line"), body: row.get("body") }
}

fn request(row: &Row) -> Request {
    let answer = row.get::<_, Option<bool>>("succeeded").zip(row.get("result"));
    let answer = answer.map(|(succeeded, text)| if succeeded { Answer::Succeeded(text) } else { Answer::Failed(text) });
    Request { line: row.get("line"), answer }
}
