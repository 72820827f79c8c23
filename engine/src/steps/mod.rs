//! The steps of a bucket's life. Each commits alone, and checks under its own locks what it relies on.

mod adopt;
mod ask;
mod claim;
mod create;
mod detach;
mod drop;
mod pick;
mod remarks;
mod restore;
mod strays;

use std::sync::atomic::AtomicBool;

use tokio::time::Instant;

pub(crate) use self::adopt::Inventory;
pub(crate) use self::create::Siblings;
pub(crate) use self::pick::Surroundings;
use crate::observed::{Next, Observed};
use crate::polite::{Attempt, Commit, Stop, Terms};
use crate::session::Session;
use crate::table::Table;
use crate::{FamilySpec, Result, Settings, Step};

/// What every step works with. The session is in the family's time zone and, for the steps that
/// write, holds the family's lock.
#[derive(Clone, Copy)]
pub(crate) struct Steps<'a> {
    pub session: &'a Session,
    pub spec: &'a FamilySpec,
    pub settings: &'a Settings,
    pub table: &'a Table,
    /// The guards took too long, last time, to be run under the parent's lock.
    pub slow_guards: &'a AtomicBool,
    pub deadline: Option<Instant>,
}

impl Steps<'_> {
    pub fn terms(&self, step: Step, commit: Commit) -> Terms {
        let Settings { max_stall, patience, .. } = *self.settings;
        Terms { step, commit, max_stall, first_patience: patience, deadline: self.deadline, shared: false }
    }

    pub async fn observe(&self, ids: &[i32]) -> Result<Vec<Observed>> {
        let (now, retention) = (self.settings.clock.now(), self.spec.retention.sql());
        let rows = self.session.rows(sql!("bucket_observe"), &[&ids, &self.table.oid, &now, &retention]).await?;
        Ok(rows.iter().map(|row| Observed::from_row(row, &self.table.name)).collect())
    }

    /// Looks again, in a statement of its own: one that waited for a lock shows the world as it
    /// was before the wait. The same name for the same OID also proves that a table which was
    /// locked by name is the registered one.
    async fn confirm(&self, seen: &Observed, expected: &Next) -> Attempt<Observed> {
        let same = |fresh: &Observed| {
            fresh.next(true) == *expected && fresh.placement == seen.placement && fresh.bucket == seen.bucket
        };
        self.observe(&[seen.id]).await?.pop().filter(same).ok_or(Stop::Changed)
    }
}
