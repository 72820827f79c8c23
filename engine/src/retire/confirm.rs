//! Asking about the sealed partition, with nothing held that the application could wait for.
//! It may take minutes, and the rows stay in sight.

use std::future::ready;

use super::candidate::look_again;
use super::pick::{ask_everyone, key_check_stalled};
use super::{Candidate, Confirmation, Next, decide};
use crate::db::{Commit, LockBudget, StepResult, with_lock_budget};
use crate::model::Step;
use crate::provision::Context;

pub(super) async fn confirm(cx: Context<'_>, group: &mut [Candidate], budget: &mut LockBudget) -> StepResult<()> {
    if !group[0].has_questions(cx) {
        group.iter_mut().for_each(|candidate| candidate.record_answer(Confirmation::Clear));
        return Ok(());
    }
    let (options, stalled) = (cx.lock_options(Step::Confirm, Commit::Rollback), key_check_stalled(budget));
    let unanswered = |fresh: &Candidate| decide(fresh, true) == Next::Confirm;
    with_lock_budget(cx.session, options, budget, async {
        // The seal that is seen before the questions is the one that the answers hold for.
        look_again(cx, group, "", ready(Ok(())), unanswered).await?;
        let mut answers = Vec::new();
        for candidate in &*group {
            let reads_parent = ask_everyone(cx, candidate, stalled).await?.reads_parent;
            answers.push(if reads_parent { Confirmation::ClearWhileAttached } else { Confirmation::Clear });
        }
        // A hold or an obstacle may have arisen meanwhile, and the rows must not go out of sight for it.
        let seals: Vec<_> = group.iter().map(|candidate| candidate.seen.seal).collect();
        look_again(cx, group, "", ready(Ok(())), |fresh| unanswered(fresh) && seals.contains(&fresh.seen.seal)).await?;
        group.iter_mut().zip(answers).for_each(|(candidate, answer)| candidate.record_answer(answer));
        Ok(())
    })
    .await
}
