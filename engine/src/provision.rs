//! Adopting the partitions that exist, creating those that are missing, and partitioning a plain table.

mod adopt;
mod calendar;
pub(crate) mod convert;
mod create;
mod disagreements;
mod inventory;
mod narrow;
mod remarks;
mod strays;

use tokio::time::Instant;

pub(crate) use self::adopt::adopt;
pub(crate) use self::calendar::Calendar;
pub(crate) use self::create::Siblings;
pub(crate) use self::disagreements::detached_by_hand;
pub(crate) use self::inventory::Inventory;
pub(crate) use self::narrow::{narrow_default, narrowing, widen_default};
pub(crate) use self::remarks::Remarks;
pub(crate) use self::strays::attach_beside_default;
use crate::catalog::Table;
use crate::db::{Commit, LockOptions, Session};
use crate::model::{FamilySpec, Settings, Step};

/// What every step on a family works with. The session is in the family's time zone and, for the
/// steps that write, holds the family's lock.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub session: &'a Session,
    pub spec: &'a FamilySpec,
    pub settings: &'a Settings,
    pub table: &'a Table,
    /// When the caller stops waiting.
    pub deadline: Option<Instant>,
}

impl Context<'_> {
    pub fn lock_options(&self, step: Step, commit: Commit) -> LockOptions {
        let Settings { max_stall, patience, .. } = *self.settings;
        LockOptions {
            step,
            commit,
            max_stall,
            urgent: false,
            first_patience: patience,
            deadline: self.deadline,
            shared: false,
        }
    }
}
