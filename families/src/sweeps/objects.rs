//! Enqueuing the stored objects of files whose week has gone.
//!
//! The drop does nothing for this: the registry's record of the retired week is the whole signal.

use deadpool_postgres::ClientWrapper;
use pgretire::{BoxError, Counted, Sweep, SweepRules, Swept, Walk, async_trait};
use time::OffsetDateTime;

use super::{Kind, cursor, number, tails};

pub(super) struct ExpiredObjects(pub Kind);

#[async_trait]
impl Sweep for ExpiredObjects {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn rules(&self) -> SweepRules {
        SweepRules::default().enabled(true).page_size(1_000)
    }

    fn updated_tables(&self) -> Vec<String> {
        self.0.tables(&["files"])
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        let (instant, id) = cursor(walk, "0");
        self.0.keys(db, sql!("sweep/expired_objects_page"), &[&instant, &id, &walk.limit]).await
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        let ids: Vec<_> = tails(keys).collect();
        let done = number(&self.0.row(db, sql!("sweep/expired_objects_release"), &[&ids, &walk.now]).await?, 0);
        Ok(Swept::default().done(done).rows(done).waiting(keys.len() as u64 - done))
    }

    async fn backlog(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<Counted, BoxError> {
        self.0.count(db, sql!("sweep/expired_objects_count"), &[&now]).await
    }
}
