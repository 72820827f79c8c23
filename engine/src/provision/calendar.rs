//! Which partitions are missing: the family's grid, less what is already there.

use super::Context;
use crate::model::{Edge, Interval, KeyKind, Moment, Range, Result, literal, uncovered};

/// The most past buckets that are filled in after a pause.
const MAX_BACKFILL: u64 = 1_000;

pub(crate) struct Calendar {
    /// In the order of creation: the current bucket, those ahead, then unexpired ones behind.
    pub missing: Vec<Range>,
    /// When the current bucket ends, and one more is wanted.
    pub turns_at: Moment,
    /// The end of the last bucket ahead.
    pub wanted_until: Moment,
    /// Whatever ends before this is past the retention.
    pub horizon: Moment,
}

impl Calendar {
    /// `taken` are the ranges that must not be created, whether or not they still have a table.
    pub async fn read(cx: Context<'_>, mut taken: Vec<Range>, now: Moment) -> Result<Self> {
        let Context { session, spec, table, .. } = cx;
        taken.sort_by_key(Range::bounds);
        // Holes before the newest past range are someone's choice, or were retired.
        let resume_at = taken.iter().map(|range| &range.to).filter(|edge| edge.at <= now).max_by_key(|edge| edge.at);
        let width = spec.interval.period();
        let gap = resume_at.map(|edge| now.since(edge.at).min(spec.retention.approximate())).unwrap_or_default();
        // Clock changes and short months can put an edge on the other side of now, hence the spare ones.
        let first = -((gap.as_secs() / width.approximate().as_secs()).min(MAX_BACKFILL) as i32) - 2;
        let last = spec.premake as i32 + 3;
        let elapsed_hours = spec.interval == Interval::Hour && table.key != KeyKind::WallClock;
        let (unit, width, retention) = (spec.interval.as_str(), width.sql(), spec.retention.sql());
        let rows = session
            .rows(sql!("calendar_list"), &[&now, &unit, &width, &first, &last, &elapsed_hours, &retention])
            .await?;

        let edge = |row: &tokio_postgres::Row| match table.key {
            KeyKind::WallClock => Edge { at: row.get("at"), literal: format!("'{}'", row.get::<_, &str>("wall")) },
            key => Edge { at: row.get("at"), literal: literal(key, row.get("at")) },
        };
        let mut edges: Vec<_> = rows.iter().map(edge).collect();
        // An hour that the clock skips has no length.
        edges.dedup_by_key(|edge| edge.at);
        // A time that the wall clock shows twice is read as the later instant, but rows bear it from the first.
        let shown = rows
            .iter()
            .filter(|row| table.key == KeyKind::WallClock && row.get("shown"))
            .map(|row| row.get("at"))
            .fold(now, Moment::max);
        let current = edges.partition_point(|edge| edge.at <= shown) - 1;
        edges.truncate(current + spec.premake as usize + 2);

        let horizon = rows[0].get("horizon");
        let start = resume_at.unwrap_or(&edges[current]).at;
        let mut missing = uncovered(&edges, &taken);
        missing.retain(|range| range.from.at >= start && range.to.at > horizon);
        missing.sort_by_key(|range| range.to.at <= now);
        Ok(Self { missing, turns_at: edges[current + 1].at, wanted_until: edges[edges.len() - 1].at, horizon })
    }
}
