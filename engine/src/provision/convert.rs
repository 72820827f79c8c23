//! Partitioning a plain table in place, and undoing that. The old table becomes the first partition of a
//! new parent that takes its name, so no row is copied.

mod bound;
mod keys;
mod patience;
mod plan;
mod swap;
mod undo;

use std::time::Duration;

use tokio::time::timeout;

pub(crate) use self::patience::{Progress, lock_family};
pub(crate) use self::plan::Plan;
use self::undo::First;
use super::Context;
use crate::db::{Commit, Guardian, Session, StepResult, convert_ddl, ddl};
use crate::model::conversion::ConvertOptions;
use crate::model::{Error, Ident, Result, TableName};

/// How long a conversion that has failed tries to clean up, before it leaves that to its guardian.
const CLEAN_UP_LIMIT: Duration = Duration::from_secs(3);

/// One conversion, in either direction. `cx.table` is the table that has the name now.
pub(crate) struct Converter<'a> {
    cx: Context<'a>,
    options: &'a ConvertOptions,
    progress: &'a Progress<'a>,
    column: &'a Ident,
    is_plain: bool,
    /// The partition that an undo returns to.
    first: Option<First>,
}

impl<'a> Converter<'a> {
    pub async fn new(
        cx: Context<'a>,
        is_plain: bool,
        options: &'a ConvertOptions,
        progress: &'a Progress<'a>,
    ) -> Result<Self> {
        let column = cx.table.key.column.as_ref().ok_or_else(|| {
            Error::refused(format!("{} is partitioned by an expression", cx.table.name.label()), "leave it as it is")
        })?;
        let first = if options.undo && !is_plain { Some(First::find(cx).await?) } else { None };
        Ok(Self { cx, options, progress, column, is_plain, first })
    }

    /// Whether the table has yet to get the form that was asked for.
    fn swaps(&self) -> bool {
        self.is_plain != self.options.undo
    }

    /// The table that holds the old rows. It has the same OID before and after.
    fn heap(&self) -> (u32, &TableName) {
        self.first.as_ref().map_or((self.cx.table.oid, &self.cx.table.name), |first| (first.oid, &first.name))
    }

    /// Shuts other conversions out, and removes what a crash of the server kept a guardian from removing.
    pub async fn take_over(&self) -> StepResult<()> {
        self.lock_table().await?;
        self.remove_leftovers((!self.swaps()).then_some(&[])).await
    }

    /// Takes the steps up to the swap. `spare` becomes the guardian.
    pub async fn carry_out(&self, plan: &mut Plan, spare: Session) -> StepResult<()> {
        if !self.swaps() {
            return Ok(());
        }
        let _guardian = Guardian::start(self.cx.session, spare, self.heap().0, self.cx.settings.max_stall).await?;
        let outcome = self.build_and_swap(plan).await;
        if outcome.is_err() {
            let _left_to_the_guardian = timeout(CLEAN_UP_LIMIT, self.remove_leftovers(None)).await;
        }
        outcome
    }

    async fn build_and_swap(&self, plan: &mut Plan) -> StepResult<()> {
        let wanted: Vec<_> = plan.builds.iter().map(|build| build.index.name.as_str()).collect();
        self.remove_leftovers(Some(&wanted)).await?;
        for build in &plan.builds {
            self.progress.next_step();
            self.build(build).await?;
        }
        let Some(planned) = &plan.bound else {
            self.progress.next_step();
            return self.swap(None).await;
        };
        let (bound, time_left) = self.bound_from_now(planned).await?;
        self.date_first_partition(&mut plan.conversion, &bound).await?;
        let under_the_check = async {
            self.progress.next_step();
            self.add_bound(&bound).await?;
            self.progress.next_step();
            self.validate_bound(&bound).await?;
            self.progress.next_step();
            self.swap(Some(&bound)).await
        };
        let too_late = || {
            Error::refused(
                format!("it was not done an hour before {}, when its check would refuse inserts", bound.at),
                "run it again",
            )
        };
        timeout(time_left, under_the_check).await.map_err(|_| too_late())?
    }

    /// The finished wide indexes stay if `keep` is `None` or names them.
    async fn remove_leftovers(&self, keep: Option<&[&str]>) -> StepResult<()> {
        let (session, (oid, table)) = (self.cx.session, self.heap());
        let list = || async move {
            let rows = session.rows(sql!("convert/leftover_list"), &[&oid, &keep]).await?;
            Result::<Vec<String>>::Ok(rows.iter().map(|row| row.get(0)).collect())
        };
        if list().await?.is_empty() {
            return Ok(());
        }
        self.briefly(|| async {
            session.run(&ddl::lock_out_ddl(None, &[table])).await?;
            Ok(session.commit(&list().await?.join("; ")).await.map(drop)?)
        })
        .await
    }

    /// Autovacuum never analyzes a parent, and without its statistics joins are planned badly.
    pub async fn analyze(&self) -> StepResult<()> {
        let analyze = convert_ddl::analyze(&self.cx.table.name);
        self.at_length(Commit::Durable, || async { Ok(self.cx.session.run(&analyze).await?) }).await
    }
}
