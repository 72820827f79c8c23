//! Which tables a legal hold covers, and whether a transaction has changed one.
//!
//! Triggers and rules can do anything, so their effects are observed and not predicted.

use std::collections::HashMap;

use deadpool_postgres::ClientWrapper;

use crate::db::query;
use crate::model::{Error, Result};

/// A condition for the rows of `tables` that no legal hold may cover. The caller has locked them, so
/// that none is attached to a held family meanwhile.
pub(crate) async fn unheld_rows(db: &ClientWrapper, tables: &[u32]) -> Result<String> {
    let free: Option<Vec<u32>> =
        query(db, sql!("sweep/held_list"), &[&tables, &Vec::<String>::new(), &Vec::<String>::new()]).await?[0]
            .get("free");
    Ok(free.map_or("true".to_owned(), |free| {
        format!("tableoid = ANY ('{{{}}}')", free.iter().map(u32::to_string).collect::<Vec<_>>().join(","))
    }))
}

/// How much the session has changed each held table. Only the difference of two readings in one
/// transaction means anything: the server's counters carry on until it has reported them.
pub(crate) struct HeldChanges {
    /// The tables in which the work minds holds by itself: those that it updates, and those that it deletes from.
    own: [Vec<String>; 2],
    counts: HashMap<u32, i64>,
    deleted_from_updated: i64,
    changed_in_emptied: i64,
}

impl HeldChanges {
    pub(crate) async fn read(db: &ClientWrapper, updated: Vec<String>, emptied: Vec<String>) -> Result<Self> {
        Self::read_with(db, [updated, emptied], Vec::new()).await
    }

    /// `deleted` is how many rows the work says it has deleted. Any further change is a trigger's.
    pub(crate) async fn have_grown(&self, db: &ClientWrapper, deleted: u64) -> Result<bool> {
        // Deferred triggers would otherwise run in the commit, unwatched.
        db.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
        // A table that was dropped since is in the earlier list only.
        let now = Self::read_with(db, self.own.clone(), self.counts.keys().copied().collect()).await?;
        Ok(now.deleted_from_updated > self.deleted_from_updated
            || now.changed_in_emptied > self.changed_in_emptied + deleted as i64
            || now.counts.iter().any(|(table, changes)| changes != self.counts.get(table).unwrap_or(&0)))
    }

    async fn read_with(db: &ClientWrapper, own: [Vec<String>; 2], mut tables: Vec<u32>) -> Result<Self> {
        let listed = &query(db, sql!("sweep/held_list"), &[&Vec::<u32>::new(), &own[0], &own[1]]).await?[0];
        tables.extend(listed.get::<_, Vec<u32>>("held"));
        let rows = query(db, sql!("sweep/changes_count"), &[&tables]).await?;
        if rows.iter().any(|row| !row.get::<_, bool>("counted")) {
            let found = "track_counts is off, so a change to rows under a legal hold would go unseen";
            return Err(Error::refused(found, "switch it on, as autovacuum needs it too"));
        }
        Ok(Self {
            own,
            counts: rows.iter().map(|row| (row.get("relation"), row.get("changes"))).collect(),
            deleted_from_updated: listed.get("deleted_from_updated"),
            changed_in_emptied: listed.get("changed_in_emptied"),
        })
    }
}
