//! A partition's bounds as the key spells them, and the ranges that a grid still lacks.

use super::{Bounds, Key, Moment};

/// How the partition key holds time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    Timestamptz,
    /// `date` or `timestamp`, on the wall clock of the family's time zone.
    WallClock,
    /// A count of some unit since 1970.
    Encoded(Key),
    /// Read by SQL expressions.
    Computed,
}

impl KeyKind {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Timestamptz | Self::WallClock)
    }
}

/// A bound, as an instant and as the key's own literal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Edge {
    pub at: Moment,
    pub literal: String,
}

impl Edge {
    /// The literal without its quotes. `None` for an open end.
    pub fn value(&self) -> Option<String> {
        let unquoted = self.literal.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        let is_open = matches!(self.literal.as_str(), "MINVALUE" | "MAXVALUE");
        (!is_open).then(|| unquoted.map_or(self.literal.clone(), |text| text.replace("''", "'")))
    }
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
pub(crate) fn uncovered(edges: &[Edge], taken: &[Range]) -> Vec<Range> {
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
