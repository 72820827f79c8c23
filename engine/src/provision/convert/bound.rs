//! Where the first partition ends, and the check that proves that no row lies beyond.

use std::time::Duration;

use time::macros::datetime;
use tokio_postgres::error::SqlState;

use super::Converter;
use crate::db::{Commit, StepResult, Stop, convert_ddl, ddl};
use crate::model::conversion::Conversion;
use crate::model::{Edge, Error, Moment, Problem, Range, Result};
use crate::provision::{Calendar, Context};
use crate::registry::LiveBucket;

/// The check refuses rows from the bound on, so that is at least this far ahead.
const LEAD: Duration = Duration::from_secs(86_400);
/// A conversion gives up this long before the bound.
const LAST_MARGIN: Duration = Duration::from_secs(3_600);
/// A key that is read in too fine a unit puts every row before this.
const LONG_AGO: Moment = Moment::At(datetime!(2001-01-01 0:00 UTC));

pub(super) fn first_range(bound: &Edge) -> Range {
    Range { from: Edge { at: Moment::Beginning, literal: "MINVALUE".to_owned() }, to: bound.clone() }
}

impl Converter<'_> {
    /// The earliest bound that is safe and has every row below it. Rows that rule out all are `refusals`.
    pub(super) async fn choose_bound(&self, rows_hidden: bool, refusals: &mut Vec<Problem>) -> StepResult<Edge> {
        let (Context { session, table, .. }, column) = (self.cx, self.column.typed());
        let (_, mut edges) = self.safe_edges().await?;
        refusals.extend(self.doubt_key(rows_hidden).await?);
        if rows_hidden {
            return Ok(edges.swap_remove(0));
        }
        let survey = convert_ddl::survey_rows(&table.name, &table.key.sql, &edges);
        let found = self.at_length(Commit::Rollback, || async { Ok(session.row(&survey, &[]).await?) }).await?;
        if let rows @ 1.. = found.get::<_, i64>(0) {
            let remedy = format!("update or delete the rows WHERE {column} IS NULL");
            refusals.push(Problem::new(
                format!("`{column}` is NULL in {}, and no partition takes that", rows_in_words(rows)),
                remedy,
            ));
        }
        if let rows @ 1.. = found.get::<_, i64>(1) {
            let Edge { at, literal } = &edges[edges.len() - 1];
            refusals.push(Problem::new(
                format!(
                    "`{column}` is {at} or later in {}, which is past the partitions made ahead",
                    rows_in_words(rows)
                ),
                format!("update or delete the rows WHERE {column} >= {literal}, or raise `premake` to reach them"),
            ));
        }
        Ok(edges.swap_remove(found.get::<_, i32>(2) as usize))
    }

    /// Read in a wrong unit, all rows to come would land in the first partition, and expire with it.
    async fn doubt_key(&self, rows_hidden: bool) -> StepResult<Option<Problem>> {
        let (Context { session, table, .. }, column) = (self.cx, self.column.typed());
        if table.key.kind.is_time() {
            return Ok(None);
        }
        if rows_hidden {
            let found = format!("row security hides rows from this role, so nothing shows that `key` fits `{column}`");
            return Ok(Some(Problem::new(found, "run as a role with BYPASSRLS")));
        }
        let literal = table.key.literals(session, &[LONG_AGO]).await?.remove(0);
        let query = convert_ddl::has_only_rows_before(&table.name, &table.key.sql, &literal);
        let found = self.at_length(Commit::Rollback, || async { Ok(session.row(&query, &[]).await?) }).await?;
        Ok(found.get::<_, bool>(0).then(|| {
            let found = format!("read by `key`, `{column}` is before 2001 in every row");
            Problem::new(found, "set `key` to the unit that the column really counts in")
        }))
    }

    /// The time, and the edges of the family's grid from [`LEAD`] ahead to the end of what it makes ahead.
    async fn safe_edges(&self) -> Result<(Moment, Vec<Edge>)> {
        let Context { session, spec, settings, .. } = self.cx;
        let interval = spec.interval.ok_or_else(|| {
            spec.wrong(
                "interval",
                "a family that creates no partitions cannot be converted",
                "set it, and remove `create = false`",
            )
        })?;
        let now: Moment = session.row("SELECT coalesce($1, now())", &[&settings.clock.now()]).await?.get(0);
        // An hour more, for a day on which the clocks change.
        let reaching = (LEAD + LAST_MARGIN).as_secs().div_ceil(interval.period().approximate().as_secs()) as u32;
        let spec = spec.clone().premake(spec.buckets_ahead().max(reaching));
        let calendar = Calendar::read(Context { spec: &spec, ..self.cx }, Vec::new(), now).await?;
        let edges: Vec<_> =
            calendar.missing.into_iter().map(|range| range.to).filter(|edge| edge.at >= now + LEAD).collect();
        if edges.is_empty() {
            return Err(Error::refused("no partition would end a day or more from now", "raise `premake`"));
        }
        Ok((now, edges))
    }

    /// The planned bound, or a later one if the indexes took that long; and the time that is left with it.
    pub(super) async fn bound_from_now(&self, planned: &Edge) -> Result<(Edge, Duration)> {
        let (now, mut edges) = self.safe_edges().await?;
        let bound = if planned.at >= now + LEAD / 2 { planned.clone() } else { edges.swap_remove(0) };
        let left = bound.at.since(now + LAST_MARGIN);
        Ok((bound, left))
    }

    pub(super) async fn date_first_partition(&self, conversion: &mut Conversion, bound: &Edge) -> Result<()> {
        let dated = LiveBucket::date(self.cx.session, self.cx.spec.retention, vec![(0, 0, bound.at)]).await?;
        (conversion.first_ends_at, conversion.first_due_at) = (Some(bound.at), Some(dated[0].expires_at));
        Ok(())
    }

    pub(super) fn bound_statement(&self, bound: &Edge) -> String {
        convert_ddl::add_bound(&self.cx.table.name, &ddl::in_range(&self.cx.table.key.sql, &first_range(bound)))
    }

    pub(super) async fn add_bound(&self, bound: &Edge) -> StepResult<()> {
        let Context { session, table, .. } = self.cx;
        // The guardian knows the table by its OID.
        let same_table = ddl::require_identity([(&table.name, table.oid)].into_iter());
        let statements = [ddl::lock_out_ddl(None, &[&table.name]), same_table, self.bound_statement(bound)].join("; ");
        self.briefly(|| async { Ok(session.commit(&statements).await.map(drop)?) }).await
    }

    pub(super) async fn validate_bound(&self, bound: &Edge) -> StepResult<()> {
        let (validate, column) = (convert_ddl::validate_bound(&self.cx.table.name), self.column.typed());
        match self.at_length(Commit::Durable, || async { Ok(self.cx.session.run(&validate).await?) }).await {
            Err(Stop::Failed(error)) if error.code() == Some(&SqlState::CHECK_VIOLATION) => Err(Error::refused(
                format!("the table has a row whose `{column}` is NULL, or {} or later", bound.at),
                format!(
                    "update or delete the rows WHERE {column} IS NULL OR {column} >= {}, and run this again",
                    bound.literal
                ),
            )
            .into()),
            outcome => outcome,
        }
    }
}

pub(super) fn rows_in_words(rows: i64) -> String {
    format!("{rows} {}", if rows == 1 { "row" } else { "rows" })
}
