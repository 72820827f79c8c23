//! Checking everything first, and putting the steps and their consequences into words.

use super::Converter;
use super::bound::rows_in_words;
use super::keys::Build;
use super::swap::Swap;
use super::undo::First;
use crate::db::{StepResult, convert_ddl};
use crate::model::conversion::{Conversion, ConversionStep};
use crate::model::{Edge, Problem};
use crate::provision::Context;
use crate::registry::families;

const HARMLESS: &str = "SHARE UPDATE EXCLUSIVE on the table; reads and writes go on";

/// [`Converter::carry_out`] takes the steps in the order in which `conversion` lists them.
pub(crate) struct Plan {
    pub conversion: Conversion,
    pub(super) builds: Vec<Build>,
    /// Where the first partition is to end. `None` for an undo.
    pub(super) bound: Option<Edge>,
}

fn step(action: impl Into<String>, locks: impl Into<String>, statements: Vec<String>) -> ConversionStep {
    ConversionStep { action: action.into(), locks: locks.into(), statements }
}

impl Converter<'_> {
    /// Writes nothing. `migrated` tells whether there is a registry to look at.
    pub async fn plan(&self, migrated: bool) -> StepResult<Plan> {
        let Context { session, spec, table, .. } = self.cx;
        let mut plan = Plan { conversion: Conversion::of(&table.name), builds: Vec::new(), bound: None };
        if migrated {
            families::refuse_rivals(session, spec, table).await?;
        }
        if self.swaps() {
            let swap = Swap::read(self).await?;
            plan.builds = swap.builds().cloned().collect();
            let conversion = &mut plan.conversion;
            (conversion.refusals, conversion.follows) = (self.refusals(&swap), swap.follows());
            conversion.first_bytes = swap.facts.get("bytes");
            conversion.steps.extend(swap.builds().map(|build| self.build_step(build)));
            if table.is_distributed(session).await? {
                conversion.refusals.push(Problem::new("Citus distributes the table", "undistribute it first"));
            }
            match &self.first {
                None => plan.bound = Some(self.plan_forward(&swap, conversion).await?),
                Some(first) => self.plan_undo(&swap, first, migrated, conversion).await?,
            }
        }
        if !self.options.undo {
            plan.conversion.steps.extend([
                step(
                    "Create the next partitions, as a run does",
                    "SHARE UPDATE EXCLUSIVE on the table; writes to tables that it references wait for a moment",
                    Vec::new(),
                ),
                step(
                    "Gather the planner's statistics for the new parent",
                    HARMLESS,
                    vec![convert_ddl::analyze(&table.name)],
                ),
            ]);
        }
        Ok(plan)
    }

    /// What the catalog alone shows.
    pub(super) fn refusals(&self, swap: &Swap) -> Vec<Problem> {
        let column = self.column.typed();
        let unasked = swap.builds().filter(|_| self.is_plain && !self.options.widen_keys).map(|build| {
            let (key, columns) = (build.replaces.0.typed(), &build.replaces.1);
            Problem::new(
                format!("the unique key {key} lacks `{column}`, which every unique key of a partitioned table must have"),
                format!("--widen-keys adds it: ({columns}) alone is then no longer unique, and ON CONFLICT ({columns}) must change"),
            )
        });
        swap.obstacles.iter().cloned().chain(unasked).collect()
    }

    async fn plan_forward(&self, swap: &Swap, conversion: &mut Conversion) -> StepResult<Edge> {
        let (Context { session, table, .. }, column) = (self.cx, self.column.typed());
        let rows_hidden = swap.facts.get("rows_hidden");
        let bound = self.choose_bound(rows_hidden, &mut conversion.refusals).await?;
        conversion.first_partition = Some(swap.aside.clone());
        self.date_first_partition(conversion, &bound).await?;
        let action =
            format!("Rename the table to {}, and attach it to a new parent that takes its name", swap.aside.label());
        conversion.steps.extend([
            step(
                format!("Add a check that `{column}` is before {}", bound.at),
                self.brief_lock(&[]),
                vec![self.bound_statement(&bound)],
            ),
            step("Validate the check, which reads every row", HARMLESS, vec![convert_ddl::validate_bound(&table.name)]),
            self.swap_step(action, swap, Some(&bound)).await?,
        ]);

        let said = &mut conversion.consequences;
        said.extend(swap.builds().map(|build| {
            let (key, old, new) = (build.replaces.0.typed(), &build.replaces.1, build.columns());
            format!("The key {key} becomes ({new}). ({old}) alone is no longer unique, and ON CONFLICT ({old}) must become ON CONFLICT ({new}).")
        }));
        said.extend(swap.sets_not_null().then(|| format!("The column {column} becomes NOT NULL, as part of a key.")));
        said.extend([
            format!("A row whose `{column}` is NULL, or past the partitions made ahead, is refused. So `pgretire run` must keep running."),
            format!("From the check until the next partitions exist, a row whose `{column}` is {} or later is refused.", bound.at),
            format!("A query with no condition on `{column}` looks into every partition. Errors name the partition and its index."),
            "A ctid is unique only within one partition, so DELETE ... WHERE ctid IN (...) would hit other rows too. FROM ONLY finds no row.".to_owned(),
            "If an UPDATE moves a row to another partition, a concurrent write to that row fails with 40001.".to_owned(),
            "CREATE INDEX CONCURRENTLY and COPY ... TO do not work on a parent. Index each partition, and use COPY (SELECT ...) TO.".to_owned(),
        ]);
        let particular = session.rows(sql!("convert/consequence_list"), &[&table.oid, &column.as_ref()]).await?;
        said.extend(particular.iter().map(|row| row.get(0)));
        said.extend(rows_hidden.then(|| {
            "Row security hides rows from this role, so only the validation will find a NULL or late time.".to_owned()
        }));
        Ok(bound)
    }

    async fn plan_undo(
        &self,
        swap: &Swap,
        first: &First,
        migrated: bool,
        conversion: &mut Conversion,
    ) -> StepResult<()> {
        let later = self.count_later_rows(swap, first).await?;
        if later.is_some_and(|rows| rows as u128 > self.most_rows(swap)) {
            conversion.refusals.push(self.too_many_rows(swap));
        }
        if migrated {
            conversion.refusals.extend(self.registry_refusal().await?);
        }
        conversion.first_partition = Some(first.name.clone());
        let rows = later.filter(|_| conversion.refusals.is_empty()).map_or("the rows".to_owned(), rows_in_words);
        let action = format!(
            "Move {rows} of the later partitions into {}, give it the name, and drop the parent",
            first.name.label()
        );
        conversion.steps.push(self.swap_step(action, swap, None).await?);

        conversion.consequences.extend(swap.builds().map(|build| {
            let (key, old, new) = (build.replaces.0.typed(), &build.replaces.1, build.columns());
            format!("The key {key} is ({new}) again, and ON CONFLICT ({old}) must become ON CONFLICT ({new}).")
        }));
        conversion.consequences.extend([
            "The family leaves the registry with its rules and promises, so `pgretire.admit` refuses it.",
            "A REPEATABLE READ transaction that began before the swap, and first reads the table after it, misses the moved rows.",
            "A NOT NULL or a publish_via_partition_root that the conversion set stays.",
        ].map(str::to_owned));
        Ok(())
    }

    fn build_step(&self, build: &Build) -> ConversionStep {
        let action = format!(
            "Build a unique index on ({}) concurrently, to replace {}",
            build.columns(),
            build.replaces.0.typed()
        );
        step(action, HARMLESS, vec![self.build_statement(build)])
    }

    async fn swap_step(&self, action: String, swap: &Swap, bound: Option<&Edge>) -> StepResult<ConversionStep> {
        let others = self.cx.session.rows(sql!("convert/lock_list"), &[&self.cx.table.oid]).await?;
        let others: Vec<_> = others.iter().map(|row| row.get(0)).collect();
        Ok(step(action, self.brief_lock(&others), self.swap_statements(swap, bound)))
    }

    fn brief_lock(&self, others: &[&str]) -> String {
        let others: String = others.iter().map(|name| format!(", {name}")).collect();
        let limit = self.cx.settings.max_stall.as_millis();
        format!("ACCESS EXCLUSIVE on the table{others}; the application waits for a moment, at most {limit} ms")
    }
}
