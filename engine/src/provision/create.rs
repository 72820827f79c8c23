//! Creating a partition like its siblings, without the parent's exclusive lock.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::{Context, attach_beside_default, narrow_default, strays};
use crate::catalog::Partitions;
use crate::db::{Commit, LockBudget, LockOptions, StepResult, Stop, ddl, with_lock_budget};
use crate::model::{
    Bounds, Bucket, Error, Happening, Interval, MAX_IDENTIFIER_BYTES, Moment, PartitionName, Problem, Range, Result,
    Step, TableName,
};
use crate::registry::history;

/// A bucket that starts within this is about to be needed.
const IMMINENT: Duration = Duration::from_secs(300);

/// More than the families that one engine can work on at once.
const MAX_LOST_NAMES: u32 = 64;

fn is_name_clash(error: &Error) -> bool {
    let Error::Database(error) = error else { return false };
    error.inner().as_db_error().is_some_and(|server| match *server.code() {
        SqlState::UNIQUE_VIOLATION => server.schema() == Some("pg_catalog"),
        ref code => *code == SqlState::DUPLICATE_TABLE,
    })
}

/// A name that is too long loses the end of its stem, where the server would cut off the date.
struct NewName<'a> {
    before: String,
    stem: &'a str,
    after: String,
}

/// The partitions that a new one is made after and beside.
#[derive(Clone, Debug, Default)]
pub(crate) struct Siblings {
    pub model: Option<u32>,
    pub default: Option<(u32, TableName)>,
}

impl Siblings {
    pub fn of(partitions: &Partitions) -> Self {
        let newest = partitions.ranges.iter().rfind(|range| !range.pending).map(|range| range.oid);
        Self { model: newest.or(partitions.default.as_ref().map(|(oid, _)| *oid)), default: partitions.default.clone() }
    }
}

impl Context<'_> {
    pub async fn create(
        &self,
        range: &Range,
        siblings: &Siblings,
        now: Moment,
        budget: &mut LockBudget,
    ) -> StepResult<Bucket> {
        if let Some(problem) = self.why_none_can_be_created(siblings).await? {
            return Err(Error::Refused(problem).into());
        }
        let (mut lost, mut may_recount) = (0, siblings.default.is_some());
        loop {
            match self.try_create(range, siblings, now, budget).await {
                // Two long names can shorten to the same one, and the other was not yet committed.
                Err(Stop::Failed(error)) if lost < MAX_LOST_NAMES && is_name_clash(&error) => lost += 1,
                // A stray row committed after they were counted. The next try sees it, and locks writers out.
                Err(Stop::Failed(error)) if may_recount && error.code() == Some(&SqlState::CHECK_VIOLATION) => {
                    may_recount = false;
                }
                created => return created,
            }
        }
    }

    /// The ranges that [`create`](Self::create) would make, and why it would refuse the others. This writes nothing.
    pub async fn foresee(&self, missing: &[Range], siblings: &Siblings) -> Result<(Vec<Bounds>, Vec<Problem>)> {
        if !missing.is_empty()
            && let Some(problem) = self.why_none_can_be_created(siblings).await?
        {
            return Ok((Vec::new(), vec![problem]));
        }
        let (mut creatable, mut refusals, mut budget) = (Vec::new(), Vec::new(), LockBudget::default());
        for range in missing {
            if let Some(default) = &siblings.default {
                let look = async {
                    Ok(strays::movable(*self, range, default, strays::count(*self, range, default).await?).await?)
                };
                let options = self.lock_options(Step::Create, Commit::Rollback);
                if let Err(Stop::Failed(Error::Refused(problem))) =
                    with_lock_budget(self.session, options, &mut budget, look).await
                {
                    refusals.push(problem);
                    continue;
                }
            }
            creatable.push(range.bounds());
        }
        Ok((creatable, refusals))
    }

    async fn why_none_can_be_created(&self, siblings: &Siblings) -> Result<Option<Problem>> {
        let model = siblings.model.unwrap_or(self.table.oid);
        let found = self.session.row(sql!("partition_obstacle"), &[&self.table.oid, &model]).await?;
        let schema: &str = found.get("schema");
        Ok(if found.get("uncopyable") {
            Some(Problem::new(
                "the newest partition is sub-partitioned by range, or is a foreign table, which cannot be copied",
                "create new partitions yourself: pgretire adopts and retires them",
            ))
        } else if found.get("unowned") {
            let found = format!("this role does not own {}", self.table.name.label());
            Some(Problem::new(found, "run as its owner, or as a member of that role"))
        } else {
            found.get::<_, Option<&str>>("lacks_create").map(|role| {
                let found = format!("the role {role} may not create tables in the schema {schema}");
                Problem::new(found, format!("GRANT CREATE ON SCHEMA {schema} TO {role}"))
            })
        })
    }

    async fn try_create(
        &self,
        range: &Range,
        siblings: &Siblings,
        now: Moment,
        budget: &mut LockBudget,
    ) -> StepResult<Bucket> {
        let imminent = range.from.at <= now + IMMINENT && now < range.to.at;
        if let Some(default) = &siblings.default {
            narrow_default(*self, default, range, now, Step::Create, budget).await?;
        }
        let urgent = imminent && siblings.default.is_none();
        let options = LockOptions { urgent, ..self.lock_options(Step::Create, Commit::Durable) };
        with_lock_budget(self.session, options, budget, async {
            let (model, mut last) = (siblings.model.unwrap_or(self.table.oid), Vec::new());
            let (table, _) = self.build(model, &self.name_at(range.from.at).await?, &mut last).await?;
            let attach = ddl::with_row_security(&ddl::attach(&self.table.name, &table, &range.clause()));
            let attach = match &siblings.default {
                Some(default) => attach_beside_default(*self, attach, &table, range, default, imminent).await?,
                None => attach,
            };
            let statements = [attach, ddl::with_row_security(&last.join("; "))].join("; ");
            let bucket = Bucket { bounds: range.bounds(), table, parent: self.table.name.clone() };
            pipeline! {
                _recorded = history::record_bucket(self.session, &self.spec.name, Happening::Created, &bucket, now),
                _committed = self.session.commit(&statements),
            }
            Ok(bucket)
        })
        .await
    }

    async fn name_at(&self, start: Moment) -> Result<NewName<'_>> {
        let usual = || PartitionName::usual(self.spec.interval.unwrap_or(Interval::Day));
        let fields =
            self.session.row("SELECT to_char($1::timestamptz, $2)", &[&start, &PartitionName::FIELDS_FORMAT]).await?;
        let (before, after) = self.spec.partition_name.clone().unwrap_or_else(usual).render(fields.get(0));
        let stem = if after.is_some() { self.table.name.name.as_str() } else { "" };
        Ok(NewName { before, stem, after: after.unwrap_or_default() })
    }

    /// Makes a table like `model`, with its sub-partitions. The statements that must
    /// follow the attach go to `last`. Returns the table's name and the model's bound clause.
    async fn build(
        &self,
        model: u32,
        name: &NewName<'_>,
        last: &mut Vec<String>,
    ) -> Result<(TableName, Option<String>)> {
        let (session, parent) = (self.session, self.table.oid);
        let layout = session.row(sql!("partition_model"), &[&parent, &model]).await?;
        let table = self.free_name(layout.get("schema"), name).await?;
        session.run(&ddl::create_like(&table, &self.table.name, layout.get("unlogged"), layout.get("storage"))).await?;
        for (number, child) in layout.get::<_, Vec<u32>>("children").into_iter().enumerate() {
            let name = NewName { before: String::new(), stem: table.name.as_str(), after: format!("_{number}") };
            let (child, clause) = Box::pin(self.build(child, &name, last)).await?;
            session.run(&ddl::attach(&table, &child, &clause.unwrap_or_default())).await?;
        }
        for statements in [sql!("partition_outfit"), sql!("partition_indexes")] {
            for statement in session.rows(statements, &[&parent, &model, &table.to_string()]).await? {
                match statement.get("last") {
                    true => last.push(statement.get("statement")),
                    false => session.run(statement.get("statement")).await?,
                }
            }
        }
        Ok((table, layout.get("clause")))
    }

    async fn free_name(&self, schema: &str, NewName { before, stem, after }: &NewName<'_>) -> Result<TableName> {
        let mut tried = 1;
        loop {
            let after = if tried == 1 { after.clone() } else { format!("{after}_{tried}") };
            let stem =
                &stem[..stem.floor_char_boundary(MAX_IDENTIFIER_BYTES.saturating_sub(before.len() + after.len()))];
            let name = format!("{before}{stem}{after}");
            if !self.session.row("SELECT pgretire.name_is_taken($1, $2)", &[&schema, &name]).await?.get::<_, bool>(0) {
                return Ok(TableName::new(schema, name));
            }
            tried += 1;
        }
    }
}
