//! Creating a partition like its siblings, without the parent's exclusive lock.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::{Context, attach_beside_default};
use crate::catalog::Partitions;
use crate::db::{Commit, LockBudget, StepResult, Stop, ddl, with_lock_budget};
use crate::model::{Bucket, Error, Interval, MAX_IDENTIFIER_BYTES, Moment, Range, Result, Step, TableName};

/// A bucket that starts within this is about to be needed.
const IMMINENT: Duration = Duration::from_secs(300);
/// What the application may wait for such a bucket, since its inserts would otherwise fail.
const URGENT_STALL: Duration = Duration::from_secs(10);

/// More than the families that one engine can work on at once.
const MAX_LOST_NAMES: u32 = 64;

fn is_name_clash(error: &Error) -> bool {
    let Error::Database(error) = error else { return false };
    error.inner().as_db_error().is_some_and(|server| match *server.code() {
        SqlState::UNIQUE_VIOLATION => server.schema() == Some("pg_catalog"),
        ref code => *code == SqlState::DUPLICATE_TABLE,
    })
}

/// The partitions that a new one is made after and beside.
#[derive(Clone, Debug, Default)]
pub(crate) struct Siblings {
    model: Option<u32>,
    default: Option<(u32, TableName)>,
}

impl Siblings {
    pub fn has_default(&self) -> bool {
        self.default.is_some()
    }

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
        let (mut lost, mut may_recount) = (0, siblings.has_default());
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

    async fn try_create(
        &self,
        range: &Range,
        siblings: &Siblings,
        now: Moment,
        budget: &mut LockBudget,
    ) -> StepResult<Bucket> {
        let imminent = range.from.at <= now + IMMINENT && now < range.to.at;
        let mut options = self.lock_options(Step::Create, Commit::Durable);
        if imminent && siblings.default.is_none() {
            options.max_stall = options.max_stall.max(URGENT_STALL);
        }
        with_lock_budget(self.session, options, budget, async {
            let format = if self.spec.interval == Interval::Hour { "YYYYMMDD_HH24" } else { "YYYYMMDD" };
            let start = self.session.row("SELECT to_char($1::timestamptz, $2)", &[&range.from.at, &format]).await?;
            let suffix = format!("_p{}", start.get::<_, &str>(0));
            let (table, _) = self.build(siblings.model.unwrap_or(self.table.oid), &self.table.name, &suffix).await?;
            let attach = ddl::attach(&self.table.name, &table, &range.clause());
            let statements = match &siblings.default {
                Some(default) => attach_beside_default(*self, attach, &table, range, default, imminent).await?,
                None => attach,
            };
            self.session.commit(&statements).await?;
            Ok(Bucket { bounds: range.bounds(), table, parent: self.table.name.clone() })
        })
        .await
    }

    /// Makes a table like `model`, with its sub-partitions, to be attached to `above`.
    /// Returns its name and the model's bound clause.
    async fn build(&self, model: u32, above: &TableName, suffix: &str) -> Result<(TableName, Option<String>)> {
        let (session, parent) = (self.session, self.table.oid);
        let layout = session.row(sql!("partition_model"), &[&parent, &model]).await?;
        let partition_by: Option<&str> = layout.get("partition_by");
        // Ranges inside a range are almost always times themselves, which a copy would not cover.
        if partition_by.is_some_and(|key| key.starts_with("RANGE")) || layout.get("foreign") {
            return Err(Error::refused(
                "the newest partition is sub-partitioned by range, or is a foreign table, which cannot be copied",
                "create new partitions yourself: pgretire adopts and retires them",
            ));
        }
        let table = self.free_name(layout.get("schema"), above.name.as_str(), suffix).await?;
        session.run(&ddl::create_like(&table, &self.table.name, partition_by, layout.get("storage"))).await?;
        for (number, child) in layout.get::<_, Vec<u32>>("children").into_iter().enumerate() {
            let (child, clause) = Box::pin(self.build(child, &table, &format!("_{number}"))).await?;
            session.run(&ddl::attach(&table, &child, &clause.unwrap_or_default())).await?;
        }
        for statements in [sql!("partition_outfit"), sql!("partition_replica_identity")] {
            for statement in session.rows(statements, &[&parent, &model, &table.to_string()]).await? {
                session.run(statement.get(0)).await?;
            }
        }
        Ok((table, layout.get("clause")))
    }

    /// Shortens the stem and never the suffix, where the server would cut off the date.
    async fn free_name(&self, schema: &str, stem: &str, suffix: &str) -> Result<TableName> {
        let mut tried = 1;
        loop {
            let suffix = if tried == 1 { suffix.to_owned() } else { format!("{suffix}_{tried}") };
            let name = format!("{}{suffix}", &stem[..stem.floor_char_boundary(MAX_IDENTIFIER_BYTES - suffix.len())]);
            if !self.session.row(sql!("name_is_taken"), &[&schema, &name]).await?.get::<_, bool>(0) {
                return Ok(TableName::new(schema, name));
            }
            tried += 1;
        }
    }
}
