//! `shorten`: the only way to take back a promise or a rule.

use super::exports;
use crate::model::{Bounds, BucketState, Happening, Moment, Result, Rule, Shortened};
use crate::registry::{LiveBucket, buckets, families, history};
use crate::schedule::Engine;

impl Engine {
    /// Lists the buckets and exports that were promised for longer than the family's present settings say.
    /// With `apply`, lowers their dates to those, also where a writer promised them, and gives up the
    /// family's [`missing_rules`](Self::missing_rules).
    ///
    /// An engine that still runs with the stronger settings stores them again.
    pub async fn shorten(&self, family: &str, apply: bool) -> Result<Vec<Shortened>> {
        let family = self.family(family)?;
        let (spec, session) = (&family.spec, self.migrated_session().await?);
        family.enter_time_zone(&session).await?;
        let records = buckets::list(&session, &spec.name, 0).await?;
        let live = records.iter().filter(|it| it.entry.state != BucketState::Retired);
        let live = live.map(|it| (it.id, it.oid.unwrap_or_default(), it.entry.bounds.upper));
        let live = LiveBucket::date(&session, spec.retention, live.collect()).await?;

        // While this waits for a writer's row it holds others, so it soon gives up instead.
        let max_stall = self.settings.max_stall.as_millis();
        session
            .run(&format!("BEGIN; SET LOCAL lock_timeout = {max_stall}; SET LOCAL synchronous_commit TO DEFAULT"))
            .await?;
        let now: Moment = session.row("SELECT coalesce($1, now())", &[&self.settings.clock.now()]).await?.get(0);
        let mut shortened = exports::shorten(&session, spec, now, apply).await?;
        let exports = shortened.len();
        shortened.extend(buckets::shorten(&session, spec, &live, &self.settings.clock, apply).await?);
        if apply {
            let given_up = Rule::missing(&spec.rules(), &families::rules(&session, &spec.name).await?);
            families::replace_rules(&session, spec).await?;
            let ends = shortened.first().zip(shortened.last());
            let bounds = ends.map(|(first, last)| Bounds::new(first.bucket.bounds.lower, last.bucket.bounds.upper));
            let retention = spec.retention.map_or("forever".to_owned(), |period| period.to_string());
            let mut detail = format!("{} buckets to {retention}", shortened.len() - exports);
            if let Some(period) = spec.export_retention.filter(|_| exports > 0) {
                detail += &format!("; {exports} exports to {period}");
            }
            detail.extend(given_up.iter().map(|rule| format!("; gave up {rule}")));
            if bounds.is_some() || !given_up.is_empty() {
                history::record(
                    &session,
                    Some(&spec.name),
                    Happening::Shortened,
                    bounds,
                    &detail,
                    &self.settings.clock,
                )
                .await?;
            }
        }
        session.run("COMMIT").await?;
        self.keep(session);
        Ok(shortened)
    }

    /// The rules that the registry holds for the family and this engine lacks. While there are any,
    /// this engine drops nothing there.
    pub async fn missing_rules(&self, family: &str) -> Result<Vec<Rule>> {
        let (spec, session) = (&self.family(family)?.spec, self.migrated_session().await?);
        let stored = families::rules(&session, &spec.name).await?;
        self.keep(session);
        Ok(Rule::missing(&spec.rules(), &stored))
    }
}
