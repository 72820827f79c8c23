//! The rows of `holds`.

use tokio_postgres::Row;

use crate::db::{Session, bounds_in};
use crate::model::{Bounds, Clock, Error, Hold, Result};

fn hold(row: &Row) -> Hold {
    let (note, placed_at, placed_by) = (row.get("note"), row.get("placed_at"), row.get("placed_by"));
    Hold { id: row.get("id"), family: row.get("family"), bounds: bounds_in(row), note, placed_at, placed_by }
}

pub(crate) async fn list(session: &Session) -> Result<Vec<Hold>> {
    Ok(session.rows(sql!("hold_list"), &[]).await?.iter().map(hold).collect())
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
    )
    .await?;
    placed.ok_or_else(|| Error::Failed("the hold was not stored".to_owned()))
}

pub(crate) async fn release(session: &Session, id: i64) -> Result<Option<Hold>> {
    change(session, session.rows(sql!("hold_release"), &[&id])).await
}

/// Runs a statement that returns the hold that it changed, while nothing is being deleted.
async fn change(session: &Session, statement: impl Future<Output = Result<Vec<Row>>>) -> Result<Option<Hold>> {
    session.run(concat!("BEGIN;\n", sql!("hold_lock"))).await?;
    let hold = statement.await?.first().map(hold);
    if let Some(hold) = &hold {
        session.rows(sql!("family_revise"), &[&hold.family]).await?;
    }
    session.run("COMMIT").await?;
    Ok(hold)
}
