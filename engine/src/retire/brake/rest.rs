//! What would be left of a table once its due partitions have gone.

use std::collections::{HashMap, HashSet};

use crate::catalog::{Partition, Partitions};
use crate::db::{Commit, LockBudget, Stop, ddl, with_lock_budget};
use crate::model::{Moment, Result, Step, TableName};
use crate::provision::Context;

/// How many tables one query looks into, since it locks them all.
const CHUNK: usize = 50;

pub(super) struct Rest<'a> {
    /// Newest first, where the rows are.
    bounded: Vec<&'a Partition>,
    /// The DEFAULT partition and one without an end, which take rows of any time.
    endless: Vec<(u32, &'a TableName)>,
}

impl<'a> Rest<'a> {
    pub fn of(partitions: &'a Partitions, without: &HashSet<u32>) -> Self {
        let ranges = partitions.ranges.iter().rev().filter(|it| !without.contains(&it.oid));
        let (bounded, endless): (Vec<_>, Vec<_>) = ranges.partition(|it| it.bounds.upper < Moment::Never);
        let default = partitions.default.iter().map(|(oid, name)| (*oid, name));
        Self { bounded, endless: endless.into_iter().map(|it| (it.oid, &it.name)).chain(default).collect() }
    }

    /// The bounded ones first.
    pub fn tables(&self) -> Vec<&'a TableName> {
        self.bounded.iter().map(|it| &it.name).chain(self.endless.iter().map(|it| it.1)).collect()
    }

    /// Expired rows in an endless partition do not count: they are no sign that the clock and the key are right.
    pub async fn has_rows(&self, cx: Context<'_>, now: Moment) -> Result<bool> {
        let tables = self.tables();
        let (bounded, endless) = tables.split_at(self.bounded.len());
        if has_rows(cx, bounded, "true").await? == Some(true) {
            return Ok(true);
        }
        let kept_for = time::Duration::try_from(cx.spec.kept_for()).ok().filter(|_| !endless.is_empty());
        let Some(horizon) = now.finite().and_then(|now| now.checked_sub(kept_for?)) else { return Ok(false) };
        let key = &cx.table.key;
        let unexpired = format!("{} >= {}", key.sql, key.literals(cx.session, &[horizon.into()]).await?[0]);
        Ok(has_rows(cx, endless, &unexpired).await? == Some(true))
    }

    /// Without the empty partitions ahead, so that it makes no difference whether those are created yet.
    pub async fn bytes(&self, cx: Context<'_>, sizes: &HashMap<u32, i64>, now: Moment) -> Result<i64> {
        let mut oids: Vec<_> = self.endless.iter().map(|it| it.0).collect();
        for partition in &self.bounded {
            if partition.bounds.upper <= now || has_rows(cx, &[&partition.name], "true").await? != Some(false) {
                oids.push(partition.oid);
            }
        }
        Ok(oids.iter().filter_map(|oid| sizes.get(oid)).sum())
    }
}

/// `None` if no row was found, and a table could not be read.
pub(super) async fn has_rows(cx: Context<'_>, tables: &[&TableName], condition: &str) -> Result<Option<bool>> {
    let (options, mut budget) = (cx.lock_options(Step::Claim, Commit::Rollback), LockBudget::default());
    let (mut chunks, mut found): (Vec<_>, _) = (tables.chunks(CHUNK).rev().collect(), Some(false));
    while let Some(tables) = chunks.pop() {
        let probe = async { Ok(cx.session.probe(cx.settings.guard_timeout, &ddl::has_rows(tables, condition)).await?) };
        match with_lock_budget(cx.session, options, &mut budget, probe).await {
            Ok(Ok(false)) => {}
            Ok(Ok(true)) => return Ok(Some(true)),
            // Row security may bar only some of them.
            Ok(Err(_)) if tables.len() > 1 => chunks.extend(tables.chunks(1).rev()),
            Ok(Err(_)) => found = None,
            Err(Stop::Failed(error)) => return Err(error),
            Err(_) => return Ok(None),
        }
    }
    Ok(found)
}
