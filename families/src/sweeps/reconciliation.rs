//! The two walks that keep the owners' counts true.

use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use pgretire::{BoxError, Cadence, Counted, Moment, Sweep, SweepRules, Swept, Walk, async_trait};
use time::OffsetDateTime;

use super::{Kind, OWNERS_PER_TURN, cursor, number, tails};

/// An owner goes stale between walks, and so is recounted at most this fraction of an interval late.
const WALKS_PER_INTERVAL: u32 = 24;

fn rules(every: Duration) -> SweepRules {
    SweepRules::default().enabled(true).cadence(Cadence::Every(every)).page_size(OWNERS_PER_TURN).destroys(false)
}

impl Kind {
    async fn recount(
        &self,
        db: &ClientWrapper,
        owners: &[&str],
        stale: Moment,
        walk: &Walk,
    ) -> Result<Swept, BoxError> {
        let row = self.row(db, "SELECT * FROM batch.recount($1, $2, $3)", &[&owners, &stale, &walk.now]).await?;
        Ok(Swept::default().done(number(&row, 0)).rows(number(&row, 1)).waiting(number(&row, 2)))
    }

    async fn orphans_among(&self, db: &ClientWrapper, owners: &[String]) -> Result<Vec<String>, BoxError> {
        Ok(self.row(db, sql!("sweep/orphan_owners_find"), &[&owners]).await?.get(0))
    }
}

/// Recounts the owners that were not checked within the interval, never-checked ones first.
pub(super) struct StaleCounts {
    pub kind: Kind,
    pub every: Duration,
}

#[async_trait]
impl Sweep for StaleCounts {
    fn name(&self) -> &str {
        &self.kind.name
    }

    fn rules(&self) -> SweepRules {
        rules(self.every / WALKS_PER_INTERVAL)
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        let ((instant, owner), stale) = (cursor(walk, ""), walk.started_at - self.every);
        self.kind.keys(db, sql!("sweep/stale_owners_page"), &[&instant, &owner, &walk.limit, &stale, &walk.now]).await
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        // The page has chosen them, some for a time in the future.
        self.kind.recount(db, &tails(keys).collect::<Vec<_>>(), Moment::Never, walk).await
    }

    async fn backlog(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<Counted, BoxError> {
        self.kind.count(db, sql!("sweep/stale_owners_count"), &[&(now - self.every), &now]).await
    }
}

/// Counts the owners that the other walk cannot see, because they have no row of counts.
pub(super) struct MissingCounts {
    pub kind: Kind,
    pub every: Duration,
}

#[async_trait]
impl Sweep for MissingCounts {
    fn name(&self) -> &str {
        &self.kind.name
    }

    fn rules(&self) -> SweepRules {
        rules(self.every)
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        self.kind.keys(db, sql!("sweep/storing_owners_page"), &[&walk.after, &walk.limit]).await
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        let orphans = self.kind.orphans_among(db, keys).await?;
        self.kind
            .recount(db, &orphans.iter().map(String::as_str).collect::<Vec<_>>(), walk.started_at.into(), walk)
            .await
    }

    async fn backlog(&self, db: &ClientWrapper, _now: OffsetDateTime) -> Result<Counted, BoxError> {
        const OWNERS_PER_STATEMENT: i64 = 5_000;
        let (mut after, mut due) = (None, 0);
        loop {
            let mut owners =
                self.kind.keys(db, sql!("sweep/storing_owners_page"), &[&after, &OWNERS_PER_STATEMENT]).await?;
            due += self.kind.orphans_among(db, &owners).await?.len() as u64;
            after = owners.pop();
            if after.is_none() {
                return Ok(Counted::default().due(due));
            }
        }
    }
}
