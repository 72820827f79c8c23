//! Before the fence: would the rest of a retirement follow?

use super::Steps;
use super::adopt::unregister;
use crate::observed::{Observed, Placement};
use crate::pace::Pace;
use crate::polite::{Attempt, Commit, Stop, heed_setback, politely, wait_out};
use crate::table::name_in;
use crate::{Bucket, Held, Problem, Result, Step, TableName, ddl};

/// What stands around a partition.
#[derive(Debug, Default)]
pub(crate) struct Surroundings {
    /// What would stop the drop, as far as the catalog shows.
    obstacle: Option<Problem>,
    /// Why the server cannot detach this partition concurrently, and what would let it.
    pub no_concurrent_detach: Option<Problem>,
    pub default: Option<(u32, TableName)>,
    /// The tables that the partition references.
    pub referenced: Vec<u32>,
    pub referencing: Vec<ReferencingKey>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct ReferencingKey {
    name: String,
    oid: u32,
    table: TableName,
    joined_on: String,
}

impl Surroundings {
    /// Whether a retirement locks tables that the family's other buckets need too.
    pub fn has_keys(&self) -> bool {
        !self.referenced.is_empty() || !self.referencing.is_empty()
    }

    /// A plain detach would let a DEFAULT partition catch rows that bar the way back.
    pub fn refuse_grace(&self) -> Attempt<()> {
        self.no_concurrent_detach.as_ref().map_or(Ok(()), |cause| Err(Stop::Held(Held::Obstacle(no_grace(cause)))))
    }
}

pub(super) fn no_grace(Problem { found, remedy }: &Problem) -> Problem {
    Problem::new(format!("`grace` needs a concurrent detach, and {found}"), format!("remove `grace`, or {remedy}"))
}

pub(super) fn default_in_the_way(default: &TableName) -> Problem {
    Problem::new(format!("the DEFAULT partition {} rules that out", default.label()), "detach that partition")
}

pub(super) fn obstacle(found: impl Into<String>, remedy: impl Into<String>) -> Stop {
    Stop::Held(Held::Obstacle(Problem::new(found, remedy)))
}

impl Steps<'_> {
    /// Checks without a fence all that a drop needs, then lets the tables' present users finish.
    pub async fn pick(&self, seen: &Observed, around: &Surroundings, pace: &mut Pace) -> Attempt<()> {
        if !seen.placement.has_table() {
            return Ok(());
        }
        heed_setback(self.session, pace).await?;
        self.assess(seen, around, pace).await?;

        let mut others = vec![self.table.oid];
        others.extend(around.default.iter().map(|(oid, _)| oid));
        others.extend(around.referencing.iter().map(|key| key.oid));
        // Dropping a partition that is still attached leaves the tables that it references alone.
        if around.no_concurrent_detach.is_none() || !around.referencing.is_empty() {
            others.extend(&around.referenced);
        }
        wait_out(self.session, self.terms(Step::Claim, Commit::Lazily), pace, seen.oid, &others).await
    }

    /// Whether anything holds a due bucket. This writes nothing.
    pub async fn assess(&self, seen: &Observed, around: &Surroundings, pace: &mut Pace) -> Attempt<()> {
        if let Some(problem) = &around.obstacle {
            return Err(Stop::Held(Held::Obstacle(problem.clone())));
        }
        if self.spec.grace.is_some() && seen.placement == Placement::Attached {
            around.refuse_grace()?;
        }
        if self.spec.guards.is_empty() && around.referencing.is_empty() {
            return Ok(());
        }
        politely(self.session, self.terms(Step::Claim, Commit::Lazily), pace, self.ask_everyone(&seen.bucket, around))
            .await
    }

    /// The guards, and the rows that reference the bucket. Must run in a transaction.
    pub(super) async fn ask_everyone(&self, bucket: &Bucket, around: &Surroundings) -> Attempt<()> {
        if !around.referencing.is_empty() {
            for key in &around.referencing {
                self.ask_key(bucket, key).await?;
            }
            // Listed after those reads, so that rows which a detach hid from them are read too.
            for key in self.referencing_keys().await?.iter().filter(|key| !around.referencing.contains(key)) {
                self.ask_key(bucket, key).await?;
            }
        }
        self.ask_guards(bucket).await
    }

    async fn ask_key(&self, bucket: &Bucket, key: &ReferencingKey) -> Attempt<()> {
        let (name, table) = (&key.name, key.table.label());
        match self.probe(&ddl::has_referencing_rows(&key.table, &bucket.table, &key.joined_on)).await? {
            Ok(false) => Ok(()),
            Ok(true) => Err(obstacle(
                format!("rows of {table} reference it through the constraint {name}"),
                "it goes once those rows have",
            )),
            Err(error) => Err(obstacle(
                format!("the constraint {name} could not be checked: {error}"),
                format!("let this role read {table}, by an index on that key"),
            )),
        }
    }

    async fn referencing_keys(&self) -> Result<Vec<ReferencingKey>> {
        let rows = self.session.rows(sql!("table_referencing_keys"), &[&self.table.oid]).await?;
        let key = |row| {
            let table = name_in(row);
            ReferencingKey { name: row.get("key"), oid: row.get("oid"), table, joined_on: row.get("joined_on") }
        };
        Ok(rows.iter().map(key).collect())
    }

    /// That family's dates and holds would not be asked.
    async fn family_among(&self, tables: Vec<u32>) -> Result<Option<String>> {
        if tables.is_empty() {
            return Ok(None);
        }
        let sql = "SELECT min(name) FROM pgretire.families WHERE parent::oid = ANY ($1)";
        Ok(self.session.row(sql, &[&tables]).await?.get(0))
    }

    pub async fn surroundings(&self, seen: &Observed) -> Result<Surroundings> {
        if !seen.placement.has_table() {
            return Ok(Surroundings::default());
        }
        let parent = self.table.oid;
        let row = self.session.row(sql!("partition_surroundings"), &[&parent, &seen.oid]).await?;
        let text = |column| row.get::<_, Option<&str>>(column);

        let obstacle = if let Some(table) = text("unowned") {
            Some(Problem::new(
                format!("this role does not own {table}"),
                "run as its owner, or as a member of that role",
            ))
        } else if let Some(dependent) = text("dependent") {
            let dependent = dependent.trim_start_matches("rule _RETURN on ");
            Some(Problem::new(format!("{dependent} depends on it"), "drop that, or point it at the parent"))
        } else if let Some(family) = self.family_among(row.get("partitioned")).await? {
            Some(Problem::new(format!("it contains the table of the family {family}"), unregister(&family)))
        } else if row.get("foreign") {
            Some(Problem::new("it is or has a foreign table, whose data a drop would not delete", "remove it by hand"))
        } else {
            None
        };

        let default = row.get::<_, Option<u32>>("default_partition").map(|oid| (oid, name_in(&row)));
        let no_concurrent_detach = if let Some((_, name)) = &default {
            Some(default_in_the_way(name))
        } else if row.get("citus") && self.table.is_distributed(self.session).await? {
            Some(Problem::new("Citus has none", "keep the data longer with `retention`"))
        } else {
            text("other_pending")
                .map(|other| Problem::new(format!("that of {other} is pending"), "finish it with FINALIZE"))
        };

        let referencing = if row.get("is_referenced") { self.referencing_keys().await? } else { Vec::new() };
        Ok(Surroundings { obstacle, no_concurrent_detach, default, referenced: row.get("referenced"), referencing })
    }
}
