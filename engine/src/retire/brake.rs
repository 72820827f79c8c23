//! The brake: a slip in a config file or a clock must not empty a table.

mod rest;

use std::collections::HashSet;

use self::rest::{Rest, has_rows};
use crate::model::{Bounds, BucketState, Moment, Result, Stake};
use crate::provision::Context;
use crate::registry::{Caution, Observed, Stage, exports};

/// So many buckets may be the first to go, whatever their share of the table.
const MOST_UNASKED: usize = 12;

pub(crate) enum Brake {
    /// Nothing is about to go.
    Idle,
    Passes,
    /// With the OIDs of the tables that it keeps.
    Stops(Box<Stake>, HashSet<u32>),
}

impl Brake {
    /// Judges what is about to go among `observed`, which is oldest first. This writes nothing.
    pub async fn judge(cx: Context<'_>, caution: Caution, observed: &[Observed]) -> Result<Self> {
        let due: Vec<_> = observed.iter().filter(|seen| is_about_to_go(seen)).collect();
        if due.is_empty() {
            return Ok(Self::Idle);
        }
        let after_gap = caution != Caution::New;
        // No check of its bounds can tell whether a number is read in the right way.
        let by_default = after_gap || !cx.table.key.kind.is_time();
        let due: Vec<_> = due.into_iter().filter(|seen| !seen.approved).collect();
        if due.is_empty() || !cx.spec.brake.unwrap_or(by_default) {
            return Ok(Self::Passes);
        }

        let (stopped, now): (HashSet<_>, _) = (due.iter().map(|seen| seen.live.oid).collect(), due[0].now);
        let partitions = cx.table.partitions(cx.session).await?;
        // After a gap, what is expired and only held has aged by the same clock.
        let aged = observed.iter().filter(|seen| after_gap && seen.live.expires_at <= now).map(|seen| seen.live.oid);
        let rest = Rest::of(&partitions, &aged.chain(stopped.iter().copied()).collect());
        let nothing_stays = !rest.has_rows(cx, now).await?;
        let expired_exports = after_gap && has_expired_exports(cx, now).await?;
        // After a gap, the rows that stay may have been written under the wrong clock.
        let are_few = !after_gap && due.len() <= MOST_UNASKED;
        let due_tables: Vec<_> = due.iter().map(|seen| &seen.bucket.table).collect();
        if !expired_exports && ((!nothing_stays && are_few) || has_rows(cx, &due_tables, "true").await? == Some(false))
        {
            return Ok(Self::Passes);
        }

        let oids = partitions.ranges.iter().map(|it| it.oid).chain(partitions.default.iter().map(|it| it.0));
        let oids = Vec::from_iter(HashSet::<_>::from_iter(oids.chain(stopped.iter().copied())));
        let sizes = cx.table.sizes(cx.session, &oids).await?;
        let bytes: i64 = stopped.iter().filter_map(|oid| sizes.get(oid)).sum();
        let is_small =
            stopped.iter().all(|oid| sizes.contains_key(oid)) && bytes <= rest.bytes(cx, &sizes, now).await?;
        if !expired_exports && !nothing_stays && is_small {
            return Ok(Self::Passes);
        }
        let all_bytes = sizes.values().sum();
        let words = "SELECT pg_size_pretty($1::bigint) || ' of ' || pg_size_pretty($2::bigint)";
        let stake = Stake {
            family: cx.spec.name.clone(),
            partitions: due.len(),
            all_partitions: oids.len(),
            bytes,
            all_bytes,
            bounds: Bounds::new(due[0].bucket.bounds.lower, due[due.len() - 1].bucket.bounds.upper),
            every_row: nothing_stays
                && has_rows(cx, &Rest::of(&partitions, &stopped).tables(), "true").await? != Some(true),
            expired_exports,
            sizes: cx.session.row(words, &[&bytes, &all_bytes]).await?.get(0),
        };
        Ok(Self::Stops(Box::new(stake), stopped))
    }
}

async fn has_expired_exports(cx: Context<'_>, now: Moment) -> Result<bool> {
    let Some(exporter) = &cx.spec.export else { return Ok(false) };
    Ok(exports::survey(cx.session, &cx.spec.name, exporter.location()).await?.1 <= now)
}

/// A bucket in the middle of its steps has passed the brake, and must not stay sealed behind it.
fn is_about_to_go(seen: &Observed) -> bool {
    let rests = seen.state == BucketState::Active || (seen.stage == Some(Stage::Grace) && seen.seal.is_none());
    rests && seen.placement.has_table() && seen.hold_or_promise().is_none() && seen.goes_at() <= seen.now
}
