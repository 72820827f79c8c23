//! The tables that a declared sweep deletes from: its own, and that table's buckets in their grace.
//!
//! A restore attaches those again, so a row that stayed in one would come back.

use deadpool_postgres::ClientWrapper;

use super::hidden::Hidden;
use super::table::Table;
use crate::model::{BoxError, Error, Result};
use crate::registry::unheld_rows;
use crate::sweep::savepoint::DetachedMeanwhile;

pub(super) struct Targets {
    pub(super) table: Table,
    /// Each as a FROM item. A bucket goes by the table's name, which the condition may use.
    pub(super) from_items: Vec<String>,
    /// Why each of the buckets that are left out cannot be swept.
    pub(super) problems: Vec<String>,
    oids: Vec<u32>,
    /// What is hidden anywhere in the table's own hierarchy.
    own_hidden: Vec<Hidden>,
}

impl Targets {
    /// Finds them, and locks them in `mode`.
    pub(super) async fn lock(db: &ClientWrapper, table: Table, condition: &str, mode: &str) -> Result<Self> {
        db.batch_execute(&format!("LOCK TABLE ONLY {} IN {mode} MODE", table.name)).await?;
        let mut targets = Self {
            from_items: vec![table.name.to_string()],
            problems: Vec::new(),
            oids: vec![table.oid],
            own_hidden: Vec::new(),
            table,
        };
        if targets.table.migrated {
            targets.own_hidden = Hidden::below(db, &targets.table.ancestors).await?;
        }
        if !targets.own_hidden.is_empty() {
            targets.add_buckets(db, condition, mode).await?;
        }
        Ok(targets)
    }

    /// Lists again until all are locked: a bucket may be dropped meanwhile, or hold a family of its own.
    async fn add_buckets(&mut self, db: &ClientWrapper, condition: &str, mode: &str) -> Result<()> {
        let (mut roots, mut tried) = (self.oids.clone(), Vec::<(Hidden, Result<String, String>)>::new());
        loop {
            let mut buckets = Hidden::below(db, &roots).await?;
            buckets.retain(|hidden| hidden.retiring);
            tried.retain(|(bucket, _)| buckets.contains(bucket));
            buckets.retain(|bucket| tried.iter().all(|(other, _)| other != bucket));
            if buckets.is_empty() {
                break;
            }
            for bucket in buckets {
                roots.push(bucket.oid);
                let from_item = self.try_bucket(db, &bucket, condition, mode).await?;
                tried.push((bucket, from_item));
            }
        }
        for (bucket, from_item) in tried {
            match from_item {
                Ok(from_item) => self.from_items.push(from_item),
                Err(problem) => self.problems.push(problem),
            }
            self.oids.push(bucket.oid);
            self.own_hidden.push(bucket);
        }
        Ok(())
    }

    /// A bucket does not follow the parent's new columns or grants, and that must not stop the rest.
    async fn try_bucket(
        &self,
        db: &ClientWrapper,
        bucket: &Hidden,
        condition: &str,
        mode: &str,
    ) -> Result<Result<String, String>> {
        let (name, key) = (&bucket.name, self.table.keyset.columns());
        let from_item = format!("{name} AS {}", self.table.name.name);
        let trial = format!(
            "SAVEPOINT bucket; LOCK TABLE ONLY {name} IN {mode} MODE;
             SAVEPOINT trial; SELECT {key} FROM {from_item} WHERE {condition} LIMIT 0; ROLLBACK TO trial; RELEASE bucket"
        );
        match db.batch_execute(&trial).await {
            Ok(()) => Ok(Ok(from_item)),
            Err(error) if error.code().is_some_and(|code| code.code().starts_with("42")) => {
                db.batch_execute("ROLLBACK TO bucket; RELEASE bucket").await?;
                let remedy =
                    "give it the parent's columns and grants, and name the table in `where` without its schema";
                Ok(Err(format!("the detached bucket {} is not swept: {}; {remedy}", name.label(), Error::from(error))))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A condition for the rows that no legal hold may cover.
    pub(super) async fn unheld(&self, db: &ClientWrapper) -> Result<String> {
        if self.table.migrated { unheld_rows(db, &self.oids).await } else { Ok("true".to_owned()) }
    }

    /// A hidden partition of the table's own hierarchy that `selection` would have read.
    ///
    /// Any plain query of the table takes the same lock as a subquery on it, so none may have run in this
    /// transaction. One that locks rows takes another.
    pub(super) async fn find_own_hidden_read(&self, db: &ClientWrapper, selection: &str) -> Result<Option<Hidden>> {
        if self.own_hidden.is_empty() {
            return Ok(None);
        }
        let mut found = None;
        // The server also locks a parent when it first loads a partition's bounds, so a find must repeat.
        for _ in 0..2 {
            db.batch_execute("SAVEPOINT trial").await?;
            for from_item in &self.from_items {
                let rows = format!("SELECT FROM {from_item} WHERE {selection} FOR KEY SHARE SKIP LOCKED");
                db.execute_typed(&format!("SELECT count(*) FROM ({rows}) rows"), &[]).await?;
            }
            found = Hidden::missed(db).await?.0.into_iter().find(|hidden| hidden.is_among(&self.own_hidden));
            db.batch_execute("ROLLBACK TO trial; RELEASE trial").await?;
            if found.is_none() {
                break;
            }
        }
        Ok(found)
    }

    /// Fails if the transaction has missed rows of another table, or if its own has lost a partition.
    pub(super) async fn refuse_other_hidden_reads(&self, db: &ClientWrapper) -> Result<(), BoxError> {
        let (mut queried, checked) = Hidden::missed(db).await?;
        queried.retain(|hidden| !hidden.is_among(&self.own_hidden));
        if Hidden::below(db, &self.table.ancestors).await?.iter().any(|hidden| !hidden.is_among(&self.own_hidden)) {
            return Err(DetachedMeanwhile.into());
        }
        queried.first().or(checked.first()).map_or(Ok(()), |hidden| Err(hidden.refusal().into()))
    }
}
