//! What an operator should know about a table as a whole.

use super::{Inventory, Steps};
use crate::calendar::Calendar;
use crate::{Moment, Problem, Result};

pub(crate) struct Remarks {
    /// Why no bucket can be retired with these settings.
    pub refusal: Option<Problem>,
    /// A partition without an end, in the way of creating ahead.
    pub open_end: Option<Problem>,
    pub expired_strays: Option<Problem>,
}

impl Steps<'_> {
    pub async fn remarks(&self, inventory: &Inventory, calendar: &Calendar) -> Result<Remarks> {
        let last = inventory.partitions.ranges.last();
        let open_end = last
            .filter(|last| last.bounds.upper == Moment::Never && last.bounds.lower < calendar.wanted_until)
            .map(|last| {
                Problem::new(
                    format!("{} reaches to MAXVALUE, so it never expires and stops creating ahead", last.name.label()),
                    "detach it and attach it again with an upper bound",
                )
            });
        let Some((_, default)) = &inventory.partitions.default else {
            return Ok(Remarks { refusal: None, open_end, expired_strays: None });
        };
        let refusal = self.spec.grace.map(|_| super::pick::no_grace(&super::pick::default_in_the_way(default)));
        Ok(Remarks { refusal, open_end, expired_strays: self.expired_strays(default, calendar.horizon).await? })
    }
}
