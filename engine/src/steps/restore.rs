//! The way back from a fence.

use super::Steps;
use crate::observed::{Observed, Placement};
use crate::pace::Pace;
use crate::polite::{Attempt, Commit, Stop, politely};
use crate::{Step, ddl};

impl Steps<'_> {
    /// Attaches the table again if it is detached, and lifts the fence in the same transaction.
    ///
    /// The check constraint that a concurrent detach leaves behind spares the attach a scan.
    pub async fn restore(&self, seen: &Observed, pace: &mut Pace) -> Attempt<()> {
        politely(self.session, self.terms(Step::Restore, Commit::Durably), pace, async {
            if seen.placement == Placement::Detached {
                self.session.run(&ddl::attach(&seen.bucket.parent, &seen.bucket.table, &seen.clause)).await?;
            }
            // The same bounds print differently if the family's time zone has changed since the fence.
            let is_back = |fresh: &Observed| matches!(fresh.placement, Placement::Attached | Placement::Rebound);
            if !self.observe(&[seen.id]).await?.iter().any(is_back) {
                return Err(Stop::Changed);
            }
            self.session.rows(sql!("bucket_unfence"), &[&seen.id]).await?;
            Ok(())
        })
        .await
    }
}
