//! `approve`: letting go what the brake stopped.

use std::time::Duration;

use tokio::time::sleep;

use crate::model::{Approval, BucketRecord, Error, Happening, Outcome, Result};
use crate::provision::Inventory;
use crate::registry::{Observed, Survey, buckets, families, history};
use crate::retire::Brake;
use crate::schedule::{Engine, Limit, Scope};

/// How often to try for a family that another engine is working on.
const TRIES: u32 = 50;

impl Engine {
    /// Lets the buckets that the brake stops now go at the next tick, and returns them. `None` if it stops none.
    ///
    /// Holds, promises and guards still count. Buckets that come due later are not approved.
    pub async fn approve(&self, family: &str) -> Result<Option<Approval>> {
        let (family, clock) = (self.family(family)?, &self.settings.clock);
        self.keep(self.migrated_session().await?);
        for _ in 0..TRIES {
            let visited = self.visit(family, Scope { limit: Limit::Adopt, deadline: None }).await?;
            match visited.events.iter().find(|event| event.outcome.needs_attention()) {
                Some(event) if event.outcome == Outcome::Elsewhere => sleep(Duration::from_millis(100)).await,
                Some(event) => return Err(Error::Failed(event.to_string())),
                None => break,
            }
        }

        let (spec, session) = (&family.spec, self.session().await?);
        family.enter_time_zone(&session).await?;
        let table = family.describe(&session).await?;
        let cx = family.context(&session, &self.settings, &table, None);
        let survey = Survey::take(&session, &[&spec.name], clock).await?;
        let Some(caution) = survey.families.get(&spec.name).and_then(|row| row.caution(spec, survey.now)) else {
            return Ok(None);
        };
        let mut due = Inventory::read(cx, true, 0).await?.live(cx).await?;
        due.retain(|bucket| bucket.expires_at <= survey.now);
        let mut observed = Observed::read(&session, &table, clock, &due).await?;
        let Brake::Stops(stake, stopped) = Brake::judge(cx, caution, &observed).await? else { return Ok(None) };
        observed.retain(|seen| stopped.contains(&seen.live.oid));
        session.run("BEGIN").await?;
        buckets::approve(&session, &observed.iter().map(|seen| seen.live.id).collect::<Vec<_>>()).await?;
        families::revise(&session, Some(&spec.name)).await?;
        history::record(&session, Some(&spec.name), Happening::Approved, Some(stake.bounds), &stake.to_string(), clock)
            .await?;
        session.run("COMMIT").await?;
        self.keep(session);

        let record = |Observed { bucket, state, .. }| BucketRecord {
            family: spec.name.clone(),
            table: bucket.table,
            bounds: bucket.bounds,
            state,
            fate: None,
        };
        Ok(Some(Approval { stake: *stake, buckets: observed.into_iter().map(record).collect() }))
    }
}
