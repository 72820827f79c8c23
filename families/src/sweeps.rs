//! The families' row work, and what its kinds share.

mod archiving;
mod erasure;
mod objects;
mod reconciliation;

use std::sync::Arc;

use deadpool_postgres::ClientWrapper;
use pgretire::{BoxError, Counted, Sweep, Swept, Walk};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::Batches;
use crate::names::Names;
use archiving::Archiving;
use erasure::Erasure;
use objects::ExpiredObjects;
use reconciliation::{MissingCounts, StaleCounts};

impl Batches {
    /// The kinds to give a [`pgretire::Sweeper`]: erasing batches and files, archiving, enqueuing the
    /// objects of retired weeks, and the two walks that keep the counts true.
    ///
    /// A service with its own tables gets none, since they write columns that its views do not show.
    pub fn sweeps(&self) -> Vec<Arc<dyn Sweep>> {
        if self.config.own_tables.is_some() {
            return Vec::new();
        }
        let kind = |job| Kind { name: format!("{}_{job}", self.config.schema), names: self.names.clone() };
        vec![
            Arc::new(Erasure { kind: kind("erase_batches"), of: &erasure::BATCHES }),
            Arc::new(Erasure { kind: kind("erase_files"), of: &erasure::FILES }),
            Arc::new(Archiving { kind: kind("archiving"), after: self.config.archive_after }),
            Arc::new(ExpiredObjects(kind("expired_objects"))),
            Arc::new(StaleCounts { kind: kind("recount"), every: self.config.recount_every }),
            Arc::new(MissingCounts { kind: kind("orphans"), every: self.config.find_orphans_every }),
        ]
    }
}

/// The page size of the kinds that lock counts. Each owner takes a subtransaction, and past 64 of them
/// every other session's snapshots slow down.
const OWNERS_PER_TURN: u32 = 50;

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A kind's name, and the schema in which it works.
struct Kind {
    name: String,
    names: Names,
}

impl Kind {
    fn tables(&self, names: &[&str]) -> Vec<String> {
        names.iter().map(|name| self.names.table(name).to_string()).collect()
    }

    async fn rows(&self, db: &ClientWrapper, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, BoxError> {
        Ok(db.query(&db.prepare_cached(&self.names.place(sql)).await?, parameters).await?)
    }

    async fn row(&self, db: &ClientWrapper, sql: &str, parameters: Parameters<'_>) -> Result<Row, BoxError> {
        Ok(self.rows(db, sql, parameters).await?.pop().ok_or("the statement returned no row")?)
    }

    async fn keys(&self, db: &ClientWrapper, sql: &str, parameters: Parameters<'_>) -> Result<Vec<String>, BoxError> {
        Ok(self.rows(db, sql, parameters).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Reads the number of items and, from further columns, how many are held, when the first was due,
    /// and a detached table that they wait for.
    async fn count(&self, db: &ClientWrapper, sql: &str, parameters: Parameters<'_>) -> Result<Counted, BoxError> {
        let row = self.row(db, sql, parameters).await?;
        let held = if row.len() > 1 { number(&row, 1) } else { 0 };
        let (due_since, detached) =
            if row.len() > 2 { (row.get(2), row.get::<_, Option<&str>>(3)) } else { (None, None) };
        let mut counted = Counted::default().due(number(&row, 0) - held).held(held).due_since(due_since);
        counted.cause =
            detached.map(|table| format!("{table} is detached; erasure goes on once it is attached or dropped"));
        Ok(counted)
    }

    /// Runs a step, which takes an id, a number of lines and `more`, on one object after another
    /// until the turn's chunk is used up. Also returns the objects that are done.
    async fn step_through(
        &self,
        db: &ClientWrapper,
        walk: &Walk,
        ids: impl Iterator<Item = &str> + Send,
        step: &str,
        more: Parameters<'_>,
    ) -> Result<(Swept, Vec<i64>), BoxError> {
        let (mut swept, mut done) = (Swept::default(), Vec::new());
        for (position, id) in ids.enumerate() {
            let (id, most): (i64, i32) = (id.parse()?, i32::try_from(walk.chunk - swept.rows as i64)?);
            let row = self.row(db, step, &[&[&id as _, &most as _], more].concat()).await?;
            swept.rows += number(&row, 1);
            match row.get(0) {
                Some("done") => done.push(id),
                Some("partly") => swept.more = true,
                Some(_) => swept.waiting += 1,
                None => {}
            }
            if swept.more || swept.rows as i64 >= walk.chunk {
                swept.reached = Some(position + 1);
                break;
            }
        }
        swept.done = done.len() as u64;
        Ok((swept, done))
    }
}

fn number(row: &Row, column: usize) -> u64 {
    row.get::<_, i64>(column).unsigned_abs()
}

/// The two parts of the cursor of a walk in the order of an instant and something that breaks ties.
fn cursor<'a>(walk: &'a Walk, lowest: &'a str) -> (&'a str, &'a str) {
    walk.after.as_deref().and_then(|key| key.split_once('|')).unwrap_or(("-infinity", lowest))
}

/// What follows the instant in each of such keys.
fn tails(keys: &[String]) -> impl Iterator<Item = &str> + Send {
    keys.iter().map(|key| key.split_once('|').map_or(key.as_str(), |(_, tail)| tail))
}
