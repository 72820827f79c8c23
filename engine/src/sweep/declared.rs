//! The sweep that a config file can declare: delete the rows of one table that meet a condition.

mod backlog_guard;
mod hidden;
mod keyset;
mod table;
mod targets;

use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::ClientWrapper;
use time::OffsetDateTime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

pub use self::backlog_guard::SweepBacklog;
use self::table::{ConfiguredFamilies, Table};
use self::targets::Targets;
use super::{Cadence, Counted, Sweep, SweepRules, Swept, Walk, count};
use crate::db::query;
use crate::model::{BoxError, ConfigError, Error, FamilySpec, Problem, Result};
use crate::retire::prepare;

/// Deletes the rows that meet a condition from any table with a primary key.
///
/// ```
/// let sweep = pgretire::DeclaredSweep::new("deleted_users", "public.users", "deleted_at < now()", &[]).enabled(true);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct DeclaredSweep {
    name: String,
    table: String,
    condition: String,
    families: ConfiguredFamilies,
    rules: SweepRules,
}

impl DeclaredSweep {
    /// A sweep that only counts until it is [`enabled`](Self::enabled). `table` is spelled as in SQL.
    ///
    /// It is refused if foreign keys carry its deletions into the table of a family: one of
    /// `families`, or one that is registered in the database.
    pub fn new(
        name: impl Into<String>,
        table: impl Into<String>,
        condition: impl Into<String>,
        families: &[FamilySpec],
    ) -> Self {
        Self {
            name: name.into(),
            table: table.into(),
            condition: condition.into(),
            families: ConfiguredFamilies::new(families),
            rules: SweepRules { declared: true, ..SweepRules::default() },
        }
    }

    /// The enable flag.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.rules.enabled = enabled;
        self
    }

    /// Walks the table this often, instead of after each [`crate::SweepSettings::pause`].
    pub fn every(mut self, interval: Duration) -> Self {
        self.rules.cadence = Cadence::Every(interval);
        self
    }

    /// Examines fewer rows in one transaction than [`crate::SweepSettings::page_size`].
    pub fn page_size(mut self, page_size: u32) -> Self {
        self.rules.page_size = Some(page_size);
        self
    }

    /// The line break ends a trailing comment.
    fn condition(&self) -> String {
        format!("({}\n)", self.condition)
    }

    async fn targets(&self, db: &ClientWrapper, lock_mode: &str) -> Result<Targets> {
        Targets::lock(db, Table::find(db, &self.table).await?, &self.condition(), lock_mode).await
    }

    /// The rows among `keys` that may go.
    async fn selection(&self, db: &ClientWrapper, targets: &Targets, walk: &Walk, keys: &[String]) -> Result<String> {
        let table = &targets.table;
        let range = table.keyset.between(db, &keys[0], &keys[keys.len() - 1]).await?;
        let unheld = targets.unheld(db).await?;
        let (among, condition) = (format!("({range}) AND {unheld}"), self.condition());
        // The planner may try the condition on any row, and it may raise an error on some. CASE
        // confines it to these keys, but rules out joins, so it is kept for when something has failed.
        if walk.skipped.is_empty() && walk.limit == i64::from(self.rules.full_page(&walk.settings)) && keys.len() > 1 {
            return Ok(format!("{among} AND {condition}"));
        }
        Ok(format!("{among} AND CASE WHEN {among} AND {} THEN {condition} END", table.keyset.except(&walk.skipped)))
    }
}

#[async_trait]
impl Sweep for DeclaredSweep {
    fn name(&self) -> &str {
        &self.name
    }

    fn rules(&self) -> SweepRules {
        self.rules
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        // A lock on a table is no row's fault, so it has to be met here.
        let Targets { table, from_items, .. } = self.targets(db, "ROW EXCLUSIVE").await?;
        let keys = table.keyset.page(db, &from_items, walk.after.as_deref(), walk.limit);
        if table.ancestors.is_empty() {
            return Ok(keys.await?);
        }
        // The query's locks are given back, or they would pass for those of the condition.
        db.batch_execute("SAVEPOINT keys").await?;
        let keys = keys.await?;
        db.batch_execute("ROLLBACK TO keys; RELEASE keys").await?;
        Ok(keys)
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        let targets = self.targets(db, "ROW EXCLUSIVE").await?;
        let selection = self.selection(db, &targets, walk, keys).await?;
        let own_hidden = targets.find_own_hidden_read(db, &selection).await?;
        let problems = &targets.problems;
        let mut swept = Swept { failed: problems.len() as u64, cause: problems.first().cloned(), ..Swept::default() };

        let matches = count_matches(db, &targets.from_items, &selection).await?;
        if matches.is_empty() {
            return Ok(swept);
        }
        if let Some(hidden) = own_hidden {
            return Err(hidden.refusal().into());
        }
        targets.refuse_other_hidden_reads(db).await?;
        targets.table.refuse_if_braked(db, walk.now).await?;
        let cascades = targets.table.has_cascades(db).await?;
        for (from_item, matched) in matches {
            let deleted = if cascades {
                lock_and_delete(db, from_item, &selection).await?
            } else {
                delete(db, from_item, &selection, walk.settings.lock_timeout).await?
            };
            swept.done += deleted;
            if deleted < matched {
                swept.waiting += matched - deleted;
                swept.undeleted.extend(targets.table.keyset.among(db, from_item, &selection).await?);
            }
        }
        // Only now are all the tables that the deletion reached locked against a new key.
        targets.table.refuse_cascades(db, &self.families).await?;
        targets.refuse_other_hidden_reads(db).await?;
        Ok(Swept { rows: swept.done, ..swept })
    }

    async fn backlog(&self, db: &ClientWrapper, _now: OffsetDateTime) -> Result<Counted, BoxError> {
        let targets = self.targets(db, "ACCESS SHARE").await?;
        let (unheld, condition, problems) = (targets.unheld(db).await?, self.condition(), &targets.problems);
        let counts = format!("count(*) FILTER (WHERE {unheld}) AS due, count(*) FILTER (WHERE NOT {unheld}) AS held");
        let mut counted =
            Counted { failing: problems.len() as u64, cause: problems.first().cloned(), ..Counted::default() };
        for from_item in &targets.from_items {
            let row = db.query_typed_one(&format!("SELECT {counts} FROM {from_item} WHERE {condition}"), &[]).await?;
            counted.due += count(&row, "due");
            counted.held += count(&row, "held");
        }
        Ok(counted)
    }

    async fn validate(&self, db: &ClientWrapper) -> Result<()> {
        let table = Table::find(db, &self.table).await?;
        table.refuse_cascades(db, &self.families).await?;
        let remedy = "give pgretire's role SELECT, UPDATE and DELETE on it, and BYPASSRLS if a policy binds that role";
        let rights = "SELECT has_table_privilege($1, 'SELECT') AND has_table_privilege($1, 'DELETE') \
                      AND has_any_column_privilege($1, 'UPDATE'), row_security_active($1)";
        let rights = db.query_typed_one(rights, &[(&table.oid, Type::OID)]).await?;
        if rights.get(1) {
            return Err(wrong("table", format!("row security would hide rows of {}", table.name.label()), remedy));
        }
        if self.rules.enabled && !rights.get::<_, bool>(0) {
            return Err(wrong("table", format!("a privilege on {} is missing", table.name.label()), remedy));
        }

        let remedy = "write one condition on the table's rows, without parameters";
        // Without the parentheses too, or `a) OR (b` would pass for one condition.
        for condition in [&self.condition(), &self.condition] {
            let query = format!("SELECT 1 FROM {} WHERE {condition}", table.name);
            if !prepare(db, "where", &query, &[], remedy).await?.params().is_empty() {
                return Err(wrong("where", "it has a parameter", remedy));
            }
        }
        Ok(())
    }

    async fn key_format(&self, db: &ClientWrapper) -> Result<String> {
        let table = Table::find(db, &self.table).await?;
        let condition: String = query(db, "SELECT to_hex(hashtext($1))", &[&self.condition]).await?[0].get(0);
        Ok(format!("{} ({}) where {condition}", table.name, table.keyset.columns()))
    }

    fn check(&self) -> Result<(), ConfigError> {
        for (key, text) in [("table", &self.table), ("where", &self.condition)] {
            if text.trim().is_empty() || text.contains('\0') {
                return Err(ConfigError::new(
                    None,
                    key,
                    Problem::new("it is empty or holds a NUL", "write it as in SQL"),
                ));
            }
        }
        self.rules.check()
    }
}

/// The tables that have such rows, and how many. Read-only, so that a condition which writes fails
/// here, before a DELETE would let it.
async fn count_matches<'a>(
    db: &ClientWrapper,
    from_items: &'a [String],
    selection: &str,
) -> Result<Vec<(&'a str, u64)>> {
    db.batch_execute("SAVEPOINT probe; SET LOCAL transaction_read_only = on").await?;
    let mut matches = Vec::new();
    for from_item in from_items {
        let row = db.query_typed_one(&format!("SELECT count(*) FROM {from_item} WHERE {selection}"), &[]).await?;
        matches.push((from_item.as_str(), count(&row, "count")));
    }
    // Ends the read-only mode and keeps the locks, so that no detach completes from here on.
    db.batch_execute("RELEASE probe").await?;
    matches.retain(|&(_, matched)| matched > 0);
    Ok(matches)
}

/// Locking rows before deleting them doubles the work, so that is done only once a lock is met.
async fn delete(db: &ClientWrapper, from_item: &str, selection: &str, lock_timeout: Duration) -> Result<u64> {
    db.batch_execute("SAVEPOINT plain; SET LOCAL lock_timeout = '1ms'").await?;
    match db.execute_typed(&format!("DELETE FROM {from_item} WHERE {selection}"), &[]).await {
        Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
            db.batch_execute("ROLLBACK TO plain").await?;
            lock_and_delete(db, from_item, selection).await
        }
        deleted => {
            let deleted = deleted?;
            db.batch_execute(&format!("SET LOCAL lock_timeout = {}", lock_timeout.as_millis())).await?;
            Ok(deleted)
        }
    }
}

/// The second statement sees each referencing row that committed before its row was locked. One statement
/// would judge by the older snapshot, and a cascade would take that row.
async fn lock_and_delete(db: &ClientWrapper, from_item: &str, selection: &str) -> Result<u64> {
    let free = format!("SELECT (tableoid, ctid)::text FROM {from_item} WHERE {selection} FOR UPDATE SKIP LOCKED");
    let locked: Vec<String> = db.query_typed_one(&format!("SELECT ARRAY({free})"), &[]).await?.try_get(0)?;
    // IS TRUE makes it a hashed subplan. As a join it could be a nested loop over the page.
    let among = "((tableoid, ctid)::text IN (SELECT pg_catalog.unnest($1))) IS TRUE";
    let delete = format!("DELETE FROM {from_item} WHERE {selection} AND {among}");
    Ok(db.execute_typed(&delete, &[(&locked, Type::TEXT_ARRAY)]).await?)
}

fn wrong(key: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> Error {
    ConfigError::new(None, key, Problem::new(found, remedy)).into()
}
