//! The one transaction that deletes.

use std::sync::atomic::Ordering::Relaxed;

use tokio_postgres::error::SqlState;

use super::pick::obstacle;
use super::{Steps, Surroundings};
use crate::observed::{Next, Observed, Placement};
use crate::pace::Pace;
use crate::polite::{Attempt, Commit, Stop, Terms, politely};
use crate::{Error, Step, ddl};

impl Steps<'_> {
    /// Drops a detached table; or an attached one, where the server cannot detach concurrently; or
    /// only closes the bucket, if someone else has removed its table.
    pub async fn drop(&self, seen: &Observed, around: &Surroundings, pace: &mut Pace) -> Attempt<()> {
        let attached = seen.placement == Placement::Attached;
        if attached && seen.grace_until.is_some() {
            around.refuse_grace()?;
        }
        let terms = Terms { shared: attached || around.has_keys(), ..self.terms(Step::Drop, Commit::Durably) };
        politely(self.session, terms, pace, async {
            self.session.rows(sql!("bucket_lock"), &[&seen.id]).await?;
            if seen.placement.has_table() {
                self.session.run(&self.locks(seen, around)).await?;
            }
            let fresh = self.confirm(seen, if attached { &Next::Detach } else { &Next::Drop }).await?;
            if fresh.placement.has_table() {
                self.ask_everyone(&fresh.bucket, around).await?;
            }
            self.complete(&fresh.bucket).await?;
            self.session.rows(sql!("bucket_retire"), &[&fresh.id, &fresh.now]).await?;
            if attached && !around.referencing.is_empty() {
                self.session.run(&ddl::detach(&fresh.bucket, "")).await.map_err(held_by_server)?;
            }
            if fresh.placement.has_table() {
                self.session.run(&ddl::drop(&fresh.bucket.table)).await.map_err(held_by_server)?;
            }
            Ok(())
        })
        .await
    }

    /// No row of the table can change from here to the drop.
    fn locks(&self, seen: &Observed, around: &Surroundings) -> String {
        let (parent, table) = (&seen.bucket.parent, &seen.bucket.table);
        let mut locks = Vec::new();
        if seen.placement == Placement::Attached {
            let partitions: Vec<_> = around.default.iter().map(|(_, name)| name).chain([table]).collect();
            locks.push(ddl::lock_out_vacuum(parent, &partitions));
            // The application locks the parent first, so the same order avoids deadlocks. But a slow
            // guard would then stall everyone, so in that case the drop itself locks the parent.
            if !self.slow_guards.load(Relaxed) {
                locks.push(ddl::lock_parent(parent));
            }
        }
        locks.push(ddl::lock_out_writers(table));
        locks.join("; ")
    }
}

/// Something that came to need the partition after it was picked holds it, and is no failure.
pub(super) fn held_by_server(error: Error) -> Stop {
    match error.code() {
        Some(&SqlState::FOREIGN_KEY_VIOLATION | &SqlState::DEPENDENT_OBJECTS_STILL_EXIST) => {
            obstacle(error.to_string(), "it goes once nothing depends on it")
        }
        _ => Stop::Failed(error),
    }
}
