//! Erasing the content of deleted batches and files.

use deadpool_postgres::ClientWrapper;
use pgretire::{BoxError, Counted, Sweep, SweepRules, Swept, Walk, async_trait};
use time::OffsetDateTime;

use super::{Kind, OWNERS_PER_TURN, number};

/// The statements that erase one kind of object.
pub(super) struct Statements {
    page: &'static str,
    empty: &'static str,
    finalize: &'static str,
    count: &'static str,
    updated: &'static [&'static str],
    emptied: &'static [&'static str],
}

pub(super) const BATCHES: Statements = Statements {
    page: sql!("sweep/deleted_batches_page"),
    empty: "SELECT * FROM batch.empty_batch($1, $2, $3)",
    finalize: "SELECT batch.finalize_batches($1, $2)",
    count: sql!("sweep/deleted_batches_count"),
    updated: &["batches"],
    emptied: &["requests", "batch_requests_archive"],
};

pub(super) const FILES: Statements = Statements {
    page: sql!("sweep/deleted_files_page"),
    empty: "SELECT * FROM batch.empty_file($1, $2, $3)",
    finalize: "SELECT batch.finalize_files($1, $2)",
    count: sql!("sweep/deleted_files_count"),
    updated: &["files", "batches"],
    emptied: &["request_templates"],
};

pub(super) struct Erasure {
    pub kind: Kind,
    pub of: &'static Statements,
}

#[async_trait]
impl Sweep for Erasure {
    fn name(&self) -> &str {
        &self.kind.name
    }

    fn rules(&self) -> SweepRules {
        SweepRules::default().enabled(true).page_size(OWNERS_PER_TURN).chunked(true)
    }

    fn updated_tables(&self) -> Vec<String> {
        self.kind.tables(self.of.updated)
    }

    fn emptied_tables(&self) -> Vec<String> {
        self.kind.tables(self.of.emptied)
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        self.kind.keys(db, self.of.page, &[&walk.after, &walk.limit, &walk.now]).await
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        let (swept, emptied) =
            self.kind.step_through(db, walk, keys.iter().map(String::as_str), self.of.empty, &[&walk.now]).await?;
        // Last, because it locks counts that writers need. An owner whose row is taken waits a walk.
        let done = number(&self.kind.row(db, self.of.finalize, &[&emptied, &walk.now]).await?, 0);
        let waiting = swept.waiting + swept.done - done;
        Ok(swept.done(done).waiting(waiting))
    }

    async fn backlog(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<Counted, BoxError> {
        self.kind.count(db, self.of.count, &[&now]).await
    }
}
