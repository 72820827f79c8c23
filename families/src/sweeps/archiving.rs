//! Moving the requests of finished batches into the archive.

use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use pgretire::{BoxError, Counted, DeclaredSweep, Error, Sweep, SweepRules, Swept, Walk, async_trait};
use time::OffsetDateTime;

use super::{Kind, cursor, tails};

pub(super) struct Archiving {
    pub kind: Kind,
    pub after: Duration,
}

#[async_trait]
impl Sweep for Archiving {
    fn name(&self) -> &str {
        &self.kind.name
    }

    fn rules(&self) -> SweepRules {
        // A retry waits for a turn that has its batch, so pages are short.
        SweepRules::default().enabled(true).page_size(20).chunked(true).destroys(false).moves_rows(true)
    }

    /// It deletes from `requests` as a sweep of that table would.
    async fn validate(&self, db: &ClientWrapper) -> Result<(), Error> {
        let requests = self.kind.names.place("batch.requests");
        let exists = self.kind.row(db, "SELECT to_regclass($1) IS NOT NULL", &[&requests]).await?.get(0);
        if exists { DeclaredSweep::new(self.name(), requests, "true", &[]).validate(db).await } else { Ok(()) }
    }

    fn updated_tables(&self) -> Vec<String> {
        self.kind.tables(&["batches"])
    }

    fn emptied_tables(&self) -> Vec<String> {
        self.kind.tables(&["requests", "batch_requests_archive"])
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        let ((instant, id), finished_by) = (cursor(walk, "0"), walk.started_at - self.after);
        self.kind.keys(db, sql!("sweep/finished_batches_page"), &[&instant, &id, &walk.limit, &finished_by]).await
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        let step = "SELECT * FROM batch.archive_step($1, $2, $3, $4)";
        Ok(self.kind.step_through(db, walk, tails(keys), step, &[&(walk.now - self.after), &walk.now]).await?.0)
    }

    async fn backlog(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<Counted, BoxError> {
        self.kind.count(db, sql!("sweep/finished_batches_count"), &[&(now - self.after)]).await
    }
}
