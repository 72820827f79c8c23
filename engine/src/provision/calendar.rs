//! Which partitions are missing: the family's grid, less what is already there.

use tokio_postgres::Row;

use super::Context;
use crate::model::{Edge, Interval, Key, KeyKind, Moment, Period, Range, Result, uncovered};

/// The most past buckets that are filled in after a pause.
const MAX_BACKFILL: u64 = 1_000;
/// In seconds.
const LONGEST_CLOCK_CHANGE: u64 = 2 * 3_600;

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
        // A family that creates nothing is still looked at once a day.
        let (interval, ahead) = (spec.interval.unwrap_or(Interval::Day), spec.buckets_ahead());
        let width = interval.period().approximate().as_secs();
        let gap = resume_at.map(|edge| now.since(edge.at).min(spec.kept_for())).unwrap_or_default();
        // Clock changes and short months can put edges on the other side of now, hence the spare ones.
        let spare = (2 + LONGEST_CLOCK_CHANGE / width) as i32;
        let (first, last) = (-((gap.as_secs() / width).min(MAX_BACKFILL) as i32) - spare, ahead as i32 + 1 + spare);
        let on_wall_clock = table.key.kind == KeyKind::WallClock;
        let elapsed = 3_600 % width == 0 && !on_wall_clock;
        let newest = taken.iter().map(|range| range.to.at).filter(|at| at.finite().is_some()).max();
        let (width, retention, unit) =
            (interval.period().sql(), spec.retention.map(Period::sql), interval.continues_in());
        let rows = session
            .rows(sql!("calendar_list"), &[&now, &width, &first, &last, &elapsed, &retention, &unit, &newest])
            .await?;

        let mut edges = edges_in_order(&rows);
        // A time that the wall clock shows twice is read as the later instant, but rows bear it from the first.
        let shown = edges.iter().filter(|row| on_wall_clock && row.get("shown")).map(at).fold(now, Moment::max);
        let current = edges.partition_point(|row| at(row) <= shown) - 1;
        edges.truncate(current + ahead as usize + 2);
        let (next, horizon) = (edges[current + 1], rows[0].get("horizon"));
        let turns_at = next.get::<_, Option<Moment>>("first_shown_at").filter(|_| on_wall_clock).unwrap_or(at(&next));
        if spec.interval.is_none() {
            return Ok(Self { missing: Vec::new(), turns_at, wanted_until: Moment::Beginning, horizon });
        }

        let edges = spell(cx, &edges, &taken).await?;
        let start = resume_at.unwrap_or(&edges[current]).at;
        let mut missing = uncovered(&edges, &taken);
        missing.retain(|range| range.from.at >= start && range.to.at > horizon);
        missing.sort_by_key(|range| range.to.at <= now);
        Ok(Self { missing, turns_at, wanted_until: edges[edges.len() - 1].at, horizon })
    }
}

fn at(row: &&Row) -> Moment {
    row.get("at")
}

/// A time that the wall clock skips is read as a later one, and so has no length or is out of order.
fn edges_in_order(rows: &[Row]) -> Vec<&Row> {
    let mut edges = Vec::new();
    for row in rows {
        edges.truncate(edges.partition_point(|edge| at(edge) <= at(&row)));
        if edges.last().is_none_or(|edge| at(edge) < at(&row)) {
            edges.push(row);
        }
    }
    edges
}

/// The edges as the key spells them.
async fn spell(
    Context { session, spec, table, .. }: Context<'_>,
    edges: &[&Row],
    taken: &[Range],
) -> Result<Vec<Edge>> {
    let instants: Vec<_> = edges.iter().map(at).collect();
    table.key.check_edges(session, &instants).await?;
    let mut literals = match table.key.kind {
        KeyKind::WallClock => edges.iter().map(|row| format!("'{}'", row.get::<_, &str>("wall"))).collect(),
        _ => table.key.literals(session, &instants).await?,
    };
    // Most collations tell the cases apart, so new bounds follow the table's.
    if spec.key == Some(Key::Ulid) && taken.iter().any(|range| range.to.literal.contains(char::is_lowercase)) {
        literals.iter_mut().for_each(|literal| literal.make_ascii_lowercase());
    }
    Ok(instants.into_iter().zip(literals).map(|(at, literal)| Edge { at, literal }).collect())
}
