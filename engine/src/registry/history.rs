//! The rows of `history_entries`. Each is written in the transaction of what it records.

use tokio_postgres::Row;

use crate::db::{Session, bounds_in, name_in};
use crate::model::{Bounds, Bucket, Clock, Happening, HistoryEntry, Moment, Result};

pub(crate) async fn record_bucket(
    session: &Session,
    family: &str,
    event: Happening,
    bucket: &Bucket,
    now: Moment,
) -> Result<()> {
    let (Bucket { table, bounds, .. }, event) = (bucket, event.as_str());
    let (schema, name) = (table.schema.as_str(), table.name.as_str());
    session
        .rows(
            sql!("history_record"),
            &[&now, &family, &event, &schema, &name, &bounds.lower, &bounds.upper, &None::<&str>],
        )
        .await
        .map(drop)
}

/// Records an operator's command.
pub(crate) async fn record(
    session: &Session,
    family: Option<&str>,
    event: Happening,
    bounds: Option<Bounds>,
    detail: &str,
    clock: &Clock,
) -> Result<()> {
    let ((lower, upper), none) = (bounds.map(|bounds| (bounds.lower, bounds.upper)).unzip(), None::<&str>);
    session
        .rows(sql!("history_record"), &[&clock.now(), &family, &event.as_str(), &none, &none, &lower, &upper, &detail])
        .await
        .map(drop)
}

pub(crate) async fn list(session: &Session, family: Option<&str>, limit: i64) -> Result<Vec<HistoryEntry>> {
    let entry = |row: &Row| HistoryEntry {
        at: row.get("at"),
        role: row.get("role"),
        family: row.get("family"),
        event: row.get("event"),
        table: row.get::<_, Option<&str>>("name").map(|_| name_in(row)),
        bounds: row.get::<_, Option<Moment>>("lower_bound").map(|_| bounds_in(row)),
        detail: row.get("detail"),
    };
    Ok(session.rows(sql!("history_list"), &[&family, &limit]).await?.iter().map(entry).collect())
}
