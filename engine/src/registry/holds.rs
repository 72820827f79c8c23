//! The rows of `holds`.

use tokio_postgres::Row;

use super::{families, history};
use crate::db::{Session, bounds_in};
use crate::model::{Bounds, Clock, Error, Happening, Hold, Result};

fn hold(row: &Row) -> Hold {
    let (note, placed_at, placed_by) = (row.get("note"), row.get("placed_at"), row.get("placed_by"));
    Hold { id: row.get("id"), family: row.get("family"), bounds: bounds_in(row), note, placed_at, placed_by }
}

/// A hold, or the part of one that has followed a bucket through a change of its key or into another family.
#[derive(Clone, Debug)]
pub(crate) struct HoldRow {
    pub hold: Hold,
    /// The whole hold, and that bucket.
    pub part_of: Option<(i64, i32)>,
}

impl HoldRow {
    pub fn covers(&self, family: &str, bounds: Bounds) -> bool {
        self.hold.family.as_ref().is_none_or(|name| name == family) && self.hold.bounds.overlaps(bounds)
    }
}

pub(crate) async fn list(session: &Session) -> Result<Vec<HoldRow>> {
    let part_of = |row: &Row| row.get::<_, Option<i64>>("part_of").zip(row.get("bucket_id"));
    let rows = session.rows(sql!("hold_list"), &[]).await?;
    Ok(rows.iter().map(|row| HoldRow { hold: hold(row), part_of: part_of(row) }).collect())
}

/// Lists the holds, which cannot change until commit.
pub(crate) async fn pin(session: &Session) -> Result<Vec<HoldRow>> {
    pipeline! { _pinned = session.run("SELECT pgretire.pin_holds()"), holds = list(session) }
    Ok(holds)
}

/// Stores a part of a hold.
pub(crate) async fn extend(session: &Session, HoldRow { hold, part_of }: &HoldRow) -> Result<()> {
    let ((whole, bucket), Bounds { lower, upper }) = (part_of.unzip(), hold.bounds);
    session.rows(sql!("hold_extend"), &[&whole, &bucket, &hold.family, &lower, &upper]).await.map(drop)
}

pub(crate) async fn place(
    session: &Session,
    family: Option<&str>,
    bounds: Bounds,
    note: &str,
    clock: &Clock,
) -> Result<Hold> {
    let placed = change(
        session,
        session.rows(sql!("hold_place"), &[&family, &bounds.lower, &bounds.upper, &note, &clock.now()]),
        Happening::Held,
        clock,
    )
    .await?;
    placed.ok_or_else(|| Error::Failed("the hold was not stored".to_owned()))
}

pub(crate) async fn release(session: &Session, id: i64, clock: &Clock) -> Result<Option<Hold>> {
    change(session, session.rows(sql!("hold_release"), &[&id]), Happening::Released, clock).await
}

/// Runs a statement that returns the hold that it changed, while nothing is being deleted.
async fn change(
    session: &Session,
    statement: impl Future<Output = Result<Vec<Row>>>,
    event: Happening,
    clock: &Clock,
) -> Result<Option<Hold>> {
    session.run(concat!("BEGIN;\n", sql!("hold_lock"))).await?;
    let hold = statement.await?.first().map(hold);
    if let Some(hold) = &hold {
        // A hold follows a partition into another family, so its end may concern any.
        families::revise(session, hold.family.as_deref().filter(|_| matches!(event, Happening::Held))).await?;
        let detail = format!("hold {}: {}", hold.id, hold.note);
        history::record(session, hold.family.as_deref(), event, Some(hold.bounds), &detail, clock).await?;
    }
    session.run("COMMIT").await?;
    Ok(hold)
}
