//! What an operator should know about a table as a whole.

use super::strays::expired_strays;
use super::{Calendar, Context, Inventory};
use crate::catalog::Partman;
use crate::model::{Moment, Problem, Result};

pub(crate) struct Remarks {
    /// A partition without an end, in the way of creating ahead.
    pub open_end: Option<Problem>,
    pub expired_strays: Option<Problem>,
    pub partman: Partman,
}

impl Remarks {
    pub async fn read(cx: Context<'_>, inventory: &Inventory, calendar: &Calendar) -> Result<Self> {
        let last = inventory.partitions.ranges.last();
        let open_end = last
            .filter(|last| last.bounds.upper == Moment::Never && last.bounds.lower < calendar.wanted_until)
            .map(|last| {
                Problem::new(
                    format!("{} reaches to MAXVALUE, so it never expires and stops creating ahead", last.name.label()),
                    "detach it and attach it again with an upper bound",
                )
            });
        let expired_strays = match &inventory.partitions.default {
            Some((_, default)) => expired_strays(cx, default, calendar.horizon).await?,
            None => None,
        };
        Ok(Self { open_end, expired_strays, partman: Partman::read(cx.session, cx.table).await? })
    }
}
