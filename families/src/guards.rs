//! What the engine asks the two families around a drop.

use pgretire::{BoxError, Bucket, Clock, Completion, Error, Guard, Ident, TableName, Verdict, async_trait};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::config::wrong;
use crate::names::Names;
use crate::weeks::{Weeks, widen_export};

pub(crate) struct ArchiveGuard {
    pub names: Names,
    pub erases: bool,
    pub weeks: Weeks,
}

#[async_trait]
impl Guard for ArchiveGuard {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        let whole = match self.weeks.widen(db, &self.names.archive_family, bucket).await? {
            Ok(whole) => whole,
            Err(needed) => return Ok(needed),
        };
        let held = by_index(db, &self.names.place(sql!("held_guard")), &bounds(bucket)).await?;
        if let Some(id) = held.as_ref().map(|row| row.get::<_, &str>(0)) {
            return Ok(Verdict::Needed(format!("batch {id} was created in a week that is under a legal hold")));
        }
        match find_unfinished(db, &self.names.place(sql!("archive_guard")), &whole).await? {
            Verdict::Clear if self.erases => {
                find_unexportable(db, &self.names, &self.names.archive_family, bucket).await
            }
            verdict => Ok(verdict),
        }
    }
}

pub(crate) struct TemplatesGuard {
    pub names: Names,
    pub erases: bool,
    pub weeks: Weeks,
    pub file_column: Ident,
}

#[async_trait]
impl Guard for TemplatesGuard {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        let whole = match self.weeks.widen(db, &self.names.templates_family, bucket).await? {
            Ok(whole) => whole,
            Err(needed) => return Ok(needed),
        };
        // Nothing says who uses such a template, so nothing can say that it is done with.
        let fileless = format!("SELECT 1 FROM {} WHERE {} IS NULL LIMIT 1", bucket.table, self.file_column);
        if by_index(db, &fileless, &[]).await?.is_some() {
            return Ok(Verdict::Needed("it holds a template with no file; delete that, or give it a file".to_owned()));
        }
        match find_unfinished(db, &self.names.place(sql!("templates_guard")), &whole).await? {
            Verdict::Clear if self.erases => {
                find_unexportable(db, &self.names, &self.names.templates_family, bucket).await
            }
            verdict => Ok(verdict),
        }
    }

    async fn validate(&self, db: &Client, parent: &TableName) -> Result<(), Error> {
        let parameters = [(&parent.to_string() as _, Type::TEXT)];
        let columns = db.query_typed(sql!("columns_trace"), &parameters).await?;
        if columns.iter().any(|column| column.get::<_, &str>("name") == self.file_column.as_str()) {
            return Ok(());
        }
        let found = format!("{} has no column {}", parent.label(), self.file_column);
        Err(wrong("template_file_column", found, "name the column that refers to a template's file").into())
    }
}

pub(crate) struct ArchiveCompletion {
    pub names: Names,
    pub clock: Clock,
}

#[async_trait]
impl Completion for ArchiveCompletion {
    fn updated_tables(&self) -> Vec<String> {
        vec![self.names.table("batches").to_string()]
    }

    async fn complete(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError> {
        let [lower, upper] = bounds(bucket);
        let stamp = self.names.place(sql!("archive_complete"));
        by_index(db, &stamp, &[lower, upper, (&self.clock.now(), Type::TIMESTAMPTZ)]).await?;
        widen_export(db, &self.names.archive_family, bucket).await
    }
}

pub(crate) struct TemplatesCompletion {
    pub names: Names,
}

#[async_trait]
impl Completion for TemplatesCompletion {
    async fn complete(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError> {
        widen_export(db, &self.names.templates_family, bucket).await
    }
}

fn bounds(bucket: &Bucket) -> [(&(dyn ToSql + Sync), Type); 2] {
    [(&bucket.bounds.lower, Type::TIMESTAMPTZ), (&bucket.bounds.upper, Type::TIMESTAMPTZ)]
}

async fn find_unfinished(db: &Client, query: &str, bucket: &Bucket) -> Result<Verdict, BoxError> {
    let Some(oldest) = by_index(db, query, &bounds(bucket)).await? else { return Ok(Verdict::Clear) };
    let (id, count, tie): (&str, i64, &str) = (oldest.try_get(0)?, oldest.try_get(1)?, oldest.try_get(2)?);
    let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
    Ok(Verdict::Needed(format!("unfinished batch {id} {tie}{others}")))
}

/// An export would keep what was deleted, and miss what is yet to be archived into the week.
async fn find_unexportable(db: &Client, names: &Names, family: &str, bucket: &Bucket) -> Result<Verdict, BoxError> {
    let [lower, upper] = bounds(bucket);
    let found = by_index(db, &names.place(sql!("export_guard")), &[lower, upper, (&family, Type::TEXT)]).await?;
    let needed = |row: Row| format!("{} before this week is exported", row.get::<_, &str>(0));
    Ok(found.map(needed).map_or(Verdict::Clear, Verdict::Needed))
}

/// Runs a statement on plain index scans. Stale statistics would have it read all of history, and a
/// bitmap scan would meet every batch that finished since the last vacuum again and again.
async fn by_index(
    db: &Client,
    sql: &str,
    parameters: &[(&(dyn ToSql + Sync), Type)],
) -> Result<Option<Row>, tokio_postgres::Error> {
    let ((), row, ()) = tokio::try_join!(
        biased;
        db.batch_execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off"),
        db.query_typed_opt(sql, parameters),
        db.batch_execute("SET LOCAL enable_seqscan TO DEFAULT; SET LOCAL enable_bitmapscan TO DEFAULT"),
    )?;
    Ok(row)
}
