//! An attach scans the DEFAULT partition under an exclusive lock, unless a check proves that no row there is
//! in the new range. Such a check can be validated with nobody locked out.

use std::time::Duration;

use super::{Context, strays};
use crate::db::{Commit, LockBudget, StepResult, ddl, with_lock_budget};
use crate::model::{Moment, Problem, Range, Result, Step, TableName};

/// A long transaction can keep the check in place, and it must be gone before rows of its range arrive.
const LEAD: Duration = Duration::from_secs(86_400);

/// Prepares for an attach of `range` whose scan has been too slow for the application. Until the attach or
/// [`widen_default`], the DEFAULT partition refuses rows of that range.
pub(crate) async fn narrow_default(
    cx: Context<'_>,
    default: &(u32, TableName),
    range: &Range,
    now: Moment,
    step: Step,
    budget: &mut LockBudget,
) -> StepResult<()> {
    if !budget.was_too_slow(step) || (range.from.at < now + LEAD && now < range.to.at) {
        return Ok(());
    }
    let count = async { Ok(strays::count(cx, range, default).await?) };
    if with_lock_budget(cx.session, cx.lock_options(step, Commit::Rollback), budget, count).await? != Some(0) {
        return Ok(());
    }
    for statement in ddl::narrow_default(&default.1, &cx.table.key.sql, range) {
        alter(cx, &statement, budget).await?;
    }
    Ok(())
}

/// Removes a check that a failed or killed attach has left.
pub(crate) async fn widen_default(
    cx: Context<'_>,
    default: &(u32, TableName),
    budget: &mut LockBudget,
) -> StepResult<()> {
    if narrowing(cx, default).await?.is_some() {
        alter(cx, &ddl::drop_if_there(&default.1, "pgretire_no_strays"), budget).await?;
    }
    Ok(())
}

/// Names that check, if it is there.
pub(crate) async fn narrowing(cx: Context<'_>, (oid, default): &(u32, TableName)) -> Result<Option<Problem>> {
    let (stands, table) =
        (cx.session.row(sql!("default_is_narrowed"), &[oid]).await?.get::<_, bool>(0), default.label());
    Ok(stands.then(|| {
        Problem::new(
            format!("{table} refuses the rows of one range, for an attach that has not finished"),
            format!("the next run mends that, as does ALTER TABLE {table} DROP CONSTRAINT pgretire_no_strays"),
        )
    }))
}

async fn alter(cx: Context<'_>, statement: &str, budget: &mut LockBudget) -> StepResult<()> {
    let work = async { Ok(cx.session.commit(statement).await.map(drop)?) };
    with_lock_budget(cx.session, cx.lock_options(Step::Adopt, Commit::Durable), budget, work).await
}
