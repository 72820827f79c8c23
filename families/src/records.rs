//! What the writer side takes and returns.

use pgretire::Moment;
use time::OffsetDateTime;
use tokio_postgres::Row;

/// A file's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub i64);

/// A batch's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BatchId(pub i64);

/// A file to store. Start from [`Upload::by`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Upload<'a> {
    /// Whose count it raises: 1 to 1,024 bytes.
    pub owner: &'a str,
    /// For how long its content is promised. Default: `max_expiry_seconds`, the most that is allowed.
    pub expiry_seconds: Option<i64>,
    /// The key of an object stored elsewhere, which goes when the file does. Each key is accepted once.
    pub object_key: Option<&'a str>,
    /// Whether batches can start on it at once. Default: yes.
    pub complete: bool,
}

impl<'a> Upload<'a> {
    /// An upload with the longest expiry and no stored object.
    pub fn by(owner: &'a str) -> Self {
        Self { owner, expiry_seconds: None, object_key: None, complete: true }
    }

    /// Sets [`expiry_seconds`](#structfield.expiry_seconds).
    #[must_use]
    pub fn expiry_seconds(self, expiry_seconds: i64) -> Self {
        Self { expiry_seconds: Some(expiry_seconds), ..self }
    }

    /// No batch can start on the file before [`complete_upload`](crate::Batches::complete_upload).
    #[must_use]
    pub fn in_parts(self) -> Self {
        Self { complete: false, ..self }
    }

    /// Sets [`object_key`](#structfield.object_key).
    #[must_use]
    pub fn object_key(self, object_key: &'a str) -> Self {
        Self { object_key: Some(object_key), ..self }
    }
}

/// An upload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// Its number.
    pub id: FileId,
    /// Who uploaded it.
    pub owner: String,
    /// When the upload began, which decides its week.
    pub created_at: OffsetDateTime,
    /// Its content stays at least until then, unless it is deleted.
    pub expires_at: OffsetDateTime,
    /// How many lines it has. They are numbered from 1.
    pub lines: i32,
    /// The key of its stored object, until that is handed to the outbox.
    pub object_key: Option<String>,
    /// False while an upload in parts is under way.
    pub complete: bool,
}

impl File {
    pub(crate) fn from_row(row: &Row) -> Self {
        Self {
            id: FileId(row.get("id")),
            owner: row.get("owner"),
            created_at: row.get("created_at"),
            expires_at: row.get("expires_at"),
            lines: row.get("lines"),
            object_key: row.get("object_key"),
            complete: row.get("upload_complete"),
        }
    }
}

/// A run over one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// Its number.
    pub id: BatchId,
    /// Who created it.
    pub owner: String,
    /// Its input.
    pub file: FileId,
    /// When it was created.
    pub created_at: OffsetDateTime,
    /// How many requests it has: one for each line that the file had then.
    pub lines: i32,
    /// How many of them are not archived. Between none and all, the batch is split.
    pub live_lines: i32,
    /// How many have succeeded.
    pub succeeded: i32,
    /// How many have failed.
    pub failed: i32,
    /// When it finished, unless it is unfinished.
    pub finished_at: Option<OffsetDateTime>,
    /// The start of its archive week, once it has one. It never changes.
    pub archive_bucket: Option<OffsetDateTime>,
    /// Its results stay at least until then, unless it is deleted. `None` if no engine has created its week.
    pub kept_until: Option<Moment>,
}

impl Batch {
    /// How many requests have no answer.
    pub fn unanswered(&self) -> i32 {
        self.lines - self.succeeded - self.failed
    }

    /// Whether it finished before every request had an answer.
    pub fn is_cancelled(&self) -> bool {
        self.finished_at.is_some() && self.unanswered() > 0
    }

    pub(crate) fn from_row(row: &Row) -> Self {
        Self {
            id: BatchId(row.get("id")),
            owner: row.get("owner"),
            file: FileId(row.get("file_id")),
            created_at: row.get("created_at"),
            lines: row.get("lines"),
            live_lines: row.get("live_lines"),
            succeeded: row.get("succeeded"),
            failed: row.get("failed"),
            finished_at: row.get("counts_frozen_at"),
            archive_bucket: row.get("archive_bucket"),
            kept_until: row.get("kept_until"),
        }
    }
}

/// One line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Its number, from 1.
    pub line: i32,
    /// Its text.
    pub body: String,
}

/// What a request came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// It succeeded, with this result.
    Succeeded(String),
    /// It failed, with this error.
    Failed(String),
}

/// One request of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The line of the file that it runs.
    pub line: i32,
    /// Its answer, unless it has none yet or the batch was cancelled.
    pub answer: Option<Answer>,
}

/// Which lines to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// The last line of the page before, or 0.
    pub after: i32,
    /// The most lines to return: 1 to 100,000.
    pub size: i32,
}

impl Page {
    /// The first `size` lines.
    pub const fn first(size: i32) -> Self {
        Self { after: 0, size }
    }

    /// As many lines, but those after `line`.
    #[must_use]
    pub const fn after(self, line: i32) -> Self {
        Self { after: line, ..self }
    }
}

/// How much an owner has stored: everything that is not yet erased.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Files.
    pub files: i64,
    /// Batches.
    pub batches: i64,
}
