//! `shorten`: the only way to take back a promise.

use crate::{BucketRecord, Engine, Moment, Result, Shortened};

impl Engine {
    /// Lists the buckets that were promised for longer than the family's present retention and grace.
    /// With `apply`, lowers their dates to those, also where a writer promised them.
    ///
    /// An engine that still runs with the longer settings raises the dates again.
    pub async fn shorten(&self, family: &str, apply: bool) -> Result<Vec<Shortened>> {
        let family = self.family(family)?;
        let (spec, session) = (&family.spec, self.migrated_session().await?);
        family.enter_time_zone(&session).await?;
        let (retention, (grace, forever), now) = (spec.retention.sql(), spec.grace_sql(), self.settings.clock.now());

        // While this waits for a writer's row it holds others, so it soon gives up instead.
        let max_stall = self.settings.max_stall.as_millis();
        session
            .run(&format!("BEGIN; SET LOCAL lock_timeout = {max_stall}; SET LOCAL synchronous_commit TO DEFAULT"))
            .await?;
        let rows =
            session.rows(sql!("bucket_shorten"), &[&spec.name, &retention, &grace, &forever, &now, &apply]).await?;
        if apply {
            session.rows(sql!("family_revise"), &[&spec.name]).await?;
        }
        session.run("COMMIT").await?;
        self.keep(session);

        let shortened = |row| {
            let (bucket, becomes) = (BucketRecord::from_row(row), row.get("becomes"));
            Shortened { bucket, was: row.get("was"), becomes, due_now: becomes <= row.get::<_, Moment>("now") }
        };
        Ok(rows.iter().map(shortened).collect())
    }
}
