//! What `plan`, `status` and `shorten` say of a family's exports.

use std::collections::HashMap;
use std::time::Duration;

use super::status::{Detail, Inspection};
use crate::db::Session;
use crate::model::{BucketState, BucketStatus, FamilySpec, FamilyStatus, Moment, Period, Problem, Result, Shortened};
use crate::registry::exports::{self, Listed};

impl Inspection<'_> {
    /// Adds them to a report that lists its buckets.
    pub async fn add_exports(&self, spec: &FamilySpec, report: &mut FamilyStatus) -> Result<()> {
        if self.status.migrated {
            let unreached = exports::unreached(self.session, spec).await?.into_iter();
            report.notices.extend(unreached.map(|location| {
                let found =
                    format!("the unfinished or outdated export {location} is not in the family's present store");
                Problem::new(found, "delete that folder, and its row in pgretire.exports")
            }));
            report.notices.extend(exports::cut_short(self.session, spec).await?.into_iter().map(|location| {
                let found = format!("the deletion of the expired export {location} has begun, so it may be incomplete");
                Problem::new(
                    found,
                    "`pgretire run` finishes that unless a hold keeps it; it is whole only if `pgretire exports` still lists it",
                )
            }));
        }
        let Some(exporter) = &spec.export else { return Ok(()) };
        let kept = spec.export_retention.map_or(Duration::MAX, Period::approximate);
        let is_past =
            |it: &&BucketStatus| it.state != BucketState::Retired && it.bounds.upper + kept <= self.status.now;
        if let past @ 1.. = report.buckets.iter().filter(is_past).count() {
            let found = format!(
                "{past} partitions are past `export_retention` already, so their exports would be deleted at once"
            );
            report.notices.push(Problem::new(found, "raise it if you want to keep them"));
        }
        // `status` has to work where the store is out of reach.
        if self.detail == Detail::Sizes {
            report.cannot_export = exporter.probe().await.err().map(|error| error.to_string());
        }
        if !self.status.migrated {
            return Ok(());
        }
        let listed = exports::list(self.session, spec).await?;
        (report.exports, report.exported_bytes) = (listed.len(), listed.iter().map(|it| it.export.bytes).sum());
        let by_bucket: HashMap<_, _> =
            listed.iter().map(|it| ((it.bucket.bounds, it.bucket.state.as_str()), it)).collect();
        for bucket in &mut report.buckets {
            bucket.export = by_bucket.get(&(bucket.bounds, bucket.state.as_str())).map(|it| it.export.clone());
        }
        let (_, expires_at) = exports::survey(self.session, &spec.name, exporter.location()).await?;
        report.export_expired_at = Some(expires_at).filter(|at| *at <= self.status.now);
        let out_of_reach: Vec<_> =
            listed.iter().filter(|it| !it.own && it.export.keep_until != Moment::Never).collect();
        report.notices.extend(out_of_reach.first().map(|Listed { export, .. }| {
            let found = format!(
                "`export_retention` does not reach {} exports, such as {}, since the store or the database's name has changed",
                out_of_reach.len(),
                export.location
            );
            Problem::new(found, "delete them by hand when they are due, or mend `store` and `database` in pgretire.exports")
        }));
        Ok(())
    }
}

/// Lists the exports that are promised for longer than `export_retention`, and with `apply` lowers their dates.
pub(super) async fn shorten(session: &Session, spec: &FamilySpec, now: Moment, apply: bool) -> Result<Vec<Shortened>> {
    let listed = exports::list(session, spec).await?;
    let dated = exports::date(session, spec, &listed).await?;
    if apply {
        exports::shorten(session, &dated).await?;
    }
    let dates: HashMap<_, _> = dated.iter().map(|it| (it.id, it.expires_at)).collect();
    let shortened = |it: Listed| {
        let (was, becomes) = (it.export.keep_until, dates[&it.bucket_id]);
        (becomes < was).then_some(Shortened { bucket: it.bucket, export: true, was, becomes, due_now: becomes <= now })
    };
    Ok(listed.into_iter().filter_map(shortened).collect())
}
