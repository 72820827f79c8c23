//! Raising the fence.

use super::Steps;
use crate::Step;
use crate::observed::{Next, Observed};
use crate::pace::Pace;
use crate::polite::{Attempt, Commit, politely};

impl Steps<'_> {
    /// Every writer that was admitted has ended before the guard is asked, and none is admitted after.
    pub async fn claim(&self, seen: &Observed, pace: &mut Pace) -> Attempt<()> {
        politely(self.session, self.terms(Step::Claim, Commit::Lazily), pace, async {
            self.session.rows(sql!("bucket_shut_out"), &[&seen.id]).await?;
            let fresh = self.confirm(seen, &Next::Claim).await?;
            if fresh.placement.has_table() {
                self.ask_guards(&fresh.bucket).await?;
            }
            let (grace, forever) = self.spec.grace_sql();
            let (schema, name) = (fresh.bucket.table.schema.as_str(), fresh.bucket.table.name.as_str());
            self.session.rows(sql!("bucket_fence"), &[&fresh.id, &fresh.now, &grace, &forever, &schema, &name]).await?;
            Ok(())
        })
        .await
    }
}
