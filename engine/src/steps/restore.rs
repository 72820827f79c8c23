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
            if !self.observe(&[seen.id]).await?.iter().any(|fresh| fresh.placement == Placement::Attached) {
                return Err(Stop::Changed);
            }
            self.session.rows(sql!("bucket_unfence"), &[&seen.id]).await?;
            Ok(())
        })
        .await
    }
}
