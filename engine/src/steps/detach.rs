//! Taking a fenced partition out of its parent, without the parent's exclusive lock.

use super::drop::held_by_server;
use super::{Steps, Surroundings};
use crate::observed::{Observed, Placement};
use crate::pace::Pace;
use crate::polite::{Attempt, Commit, Terms, politely};
use crate::{Step, ddl};

impl Steps<'_> {
    /// Detaches concurrently, or finishes a detach that was interrupted.
    pub async fn detach(&self, seen: &Observed, pace: &mut Pace) -> Attempt<()> {
        if seen.renamed {
            // Once detached, a table under another name would no longer count as ours.
            self.amend(seen.id, &seen.bucket.table, &seen.clause, seen.bucket.bounds, pace).await?;
        }
        let how = if seen.placement == Placement::Pending { "FINALIZE" } else { "CONCURRENTLY" };
        // A parent can have only one detach pending, so the other buckets wait for this one.
        let terms = Terms { shared: true, ..self.terms(Step::Detach, Commit::Itself) };
        politely(self.session, terms, pace, async {
            self.session.run(&ddl::detach(&seen.bucket, how)).await.map_err(held_by_server)
        })
        .await
    }

    /// A writer that never admits may have slipped in before the detach. Its rows must not stay
    /// out of sight for a whole grace. Without a grace, the drop asks at once.
    pub async fn recheck(&self, seen: &Observed, around: &Surroundings, pace: &mut Pace) -> Attempt<()> {
        politely(self.session, self.terms(Step::Recheck, Commit::Durably), pace, async {
            self.ask_everyone(&seen.bucket, around).await?;
            self.session.rows(sql!("bucket_mark_rechecked"), &[&seen.id]).await?;
            Ok(())
        })
        .await
    }
}
