//! Which partitions are missing: the family's grid, less what is already there.

use crate::session::Session;
use crate::table::{KeyKind, Table};
use crate::{Bounds, FamilySpec, Interval, Key, Moment, Result};

/// The most past buckets that are filled in after a pause.
const MAX_BACKFILL: u64 = 1_000;

/// A bound, as an instant and as the key's own literal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Edge {
    pub at: Moment,
    pub literal: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Range {
    pub from: Edge,
    pub to: Edge,
}

impl Range {
    /// A new neighbour takes these literals as they are, so it fits even where an instant cannot
    /// express them, as in the tail of a UUID.
    pub fn from_clause(bounds: Bounds, clause: &str) -> Self {
        let inner = clause.trim_start_matches("FOR VALUES FROM (").trim_end_matches(')');
        let (from, to) = inner.split_once(") TO (").unwrap_or_default();
        Self {
            from: Edge { at: bounds.lower, literal: from.to_owned() },
            to: Edge { at: bounds.upper, literal: to.to_owned() },
        }
    }

    pub fn bounds(&self) -> Bounds {
        Bounds { lower: self.from.at, upper: self.to.at }
    }

    pub fn clause(&self) -> String {
        format!("FOR VALUES FROM ({}) TO ({})", self.from.literal, self.to.literal)
    }
}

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
    /// The session must be in the family's time zone.
    pub async fn read(
        session: &Session,
        spec: &FamilySpec,
        table: &Table,
        mut taken: Vec<Range>,
        now: Moment,
    ) -> Result<Self> {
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

/// An instant as SQL that can be compared with the key.
pub(crate) fn literal(key: KeyKind, at: Moment) -> String {
    let KeyKind::Encoded(key) = key else { return format!("timestamptz '{at}'") };
    let count = at.finite().map_or(0, |at| i128::from(at.unix_timestamp()) * i128::from(key.per_second()));
    match key {
        Key::Uuidv7 => format!("'{:012x}{}'", count.max(0), "0".repeat(20)),
        _ => count.to_string(),
    }
}

/// The parts of the cells between `edges` that no range of `taken` covers. Both are in order.
fn uncovered(edges: &[Edge], taken: &[Range]) -> Vec<Range> {
    let mut missing = Vec::new();
    let mut taken = taken.iter().peekable();
    let mut from = &edges[0];
    for end in &edges[1..] {
        while let Some(range) = taken.next_if(|range| range.from.at <= end.at) {
            if from.at < range.from.at {
                missing.push(Range { from: from.clone(), to: range.from.clone() });
            }
            if from.at <= range.to.at {
                from = &range.to;
            }
        }
        if from.at < end.at {
            missing.push(Range { from: from.clone(), to: end.clone() });
            from = end;
        }
    }
    missing
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edge(day: i64) -> Edge {
        Edge { at: time::OffsetDateTime::from_unix_timestamp(day * 86_400).unwrap().into(), literal: day.to_string() }
    }

    fn ranges(days: &[(i64, i64)]) -> Vec<Range> {
        days.iter().map(|&(from, to)| Range { from: edge(from), to: edge(to) }).collect()
    }

    #[test]
    fn shorter_ranges_bridge_from_existing_partitions_to_the_grid() {
        let grid = [7, 14, 21, 28, 35].map(edge);
        assert_eq!(
            uncovered(&grid, &ranges(&[(0, 3), (3, 16), (23, 25)])),
            ranges(&[(16, 21), (21, 23), (25, 28), (28, 35)])
        );
        assert_eq!(uncovered(&grid, &ranges(&[(0, 40)])), []);
        assert_eq!(uncovered(&grid, &ranges(&[(14, 28), (50, 60)])), ranges(&[(7, 14), (28, 35)]));
    }
}
