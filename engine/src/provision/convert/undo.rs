//! What only the way back needs: the first partition, the rows written since, and the registry.

use tokio_postgres::error::SqlState;

use super::Converter;
use super::swap::Swap;
use crate::catalog::Partition;
use crate::db::{Commit, StepResult, Stop, convert_ddl, ddl};
use crate::model::{Error, Happening, Moment, Problem, Range, Result, TableName};
use crate::provision::Context;
use crate::registry::{buckets, families, history};

/// About what a server inserts into a table with a few indexes.
const ROWS_PER_MILLISECOND: u128 = 100;

/// The partition that was the plain table.
pub(super) struct First {
    pub oid: u32,
    pub name: TableName,
    range: Range,
}

impl First {
    pub async fn find(Context { session, table, .. }: Context<'_>) -> Result<Self> {
        match table.partitions(session).await?.ranges.into_iter().next() {
            Some(Partition { oid, name, bounds, clause, .. }) if bounds.lower == Moment::Beginning => {
                Ok(Self { oid, name, range: Range::from_clause(bounds, &clause) })
            }
            _ => Err(Error::refused(
                format!(
                    "{} has no partition from MINVALUE, so the table that was converted is gone",
                    table.name.label()
                ),
                "copy the rows into a new table instead",
            )),
        }
    }
}

impl Converter<'_> {
    /// How many rows may move under the swap's lock. None may where a subscriber would get them a second time.
    pub(super) fn most_rows(&self, swap: &Swap) -> u128 {
        match swap.facts.get::<_, Option<&str>>("blanket_publication") {
            Some(_) => 0,
            None => self.cx.settings.max_stall.as_millis() * ROWS_PER_MILLISECOND,
        }
    }

    pub(super) fn too_many_rows(&self, swap: &Swap) -> Problem {
        match swap.facts.get::<_, Option<&str>>("blanket_publication") {
            Some(publication) => Problem::new(
                format!(
                    "the publication {publication} takes in every table, and would send the rows of the later partitions again"
                ),
                "publish a list of tables instead",
            ),
            None => Problem::new(
                format!(
                    "the later partitions hold more than {} rows, too many to move within `max_stall`",
                    self.most_rows(swap)
                ),
                format!(
                    "raise `max_stall` by a second for every {} rows, at a time when the application can wait",
                    ROWS_PER_MILLISECOND * 1_000
                ),
            ),
        }
    }

    /// The rows outside the first partition, counted to just past the limit. `None` if row security hides some.
    pub(super) async fn count_later_rows(&self, swap: &Swap, first: &First) -> StepResult<Option<i64>> {
        if swap.facts.get("rows_hidden") {
            return Ok(None);
        }
        let Context { session, table, .. } = self.cx;
        let later = format!("NOT ({})", ddl::in_range(&table.key.sql, &first.range));
        let count = convert_ddl::count_rows(&table.name, &later, self.most_rows(swap) + 1);
        self.at_length(Commit::Rollback, || async { Ok(session.row(&count, &[]).await?.get(0)) }).await
    }

    /// Takes the table's family out of the registry, in the open transaction, as `forget` does.
    pub(super) async fn leave_registry(&self) -> Result<()> {
        let Context { session, table, settings, .. } = self.cx;
        let Some(family) = families::among(session, &[table.oid]).await?.remove(&table.oid) else { return Ok(()) };
        if let Some(detached) = buckets::find_detached_by_hand(session, &[table.oid]).await? {
            let found = format!("{detached} was detached by someone else, and its rows would be left behind");
            return Err(Error::refused(found, "first attach it again, or drop it"));
        }
        if families::forget(session, &family).await? > 0 {
            let found = "a partition is detached for its grace, and its rows would be left behind";
            return Err(Error::refused(found, "first `pgretire restore` it, and release that hold"));
        }
        history::record(session, Some(&family), Happening::Forgotten, None, "convert --undo", &settings.clock).await
    }

    /// Why the family cannot leave the registry, found by trying and rolling back.
    pub(super) async fn registry_refusal(&self) -> StepResult<Option<Problem>> {
        match self.at_length(Commit::Rollback, || async { Ok(self.leave_registry().await?) }).await {
            Err(Stop::Failed(Error::Refused(problem))) => Ok(Some(problem)),
            outcome => outcome.map(|()| None),
        }
    }

    pub(super) fn blame_duplicates(&self, stop: Stop) -> Stop {
        match stop {
            Stop::Failed(error) if self.first.is_some() && error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
                Error::refused(
                    format!(
                        "rows that were written since differ only in `{}`, so a key cannot do without it",
                        self.column.typed()
                    ),
                    "remove the duplicates, or add --widen-keys to leave the keys as they are",
                )
                .into()
            }
            other => other,
        }
    }
}
