//! The database at one instant, as `harness.snapshot()` shows it.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::calendar::{Family, Week};

#[derive(Debug, Default, Deserialize)]
pub struct Snapshot {
    pub buckets: Vec<Bucket>,
    pub tables: Vec<Table>,
    pub moves: Vec<Move>,
    /// Their numbers, by note.
    pub holds: HashMap<String, i64>,
    /// The tables that are not partitioned.
    pub service: serde_json::Value,
}

#[derive(Debug, Deserialize)]
pub struct Bucket {
    pub week: Week,
    pub state: State,
    oid: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Active,
    Retiring,
    Retired,
}

#[derive(Debug, Deserialize)]
pub struct Table {
    family: Family,
    week: Option<i64>,
    oid: u32,
    pub placement: Placement,
    sealed: bool,
    /// `None` while it is locked.
    pub rows: Option<Vec<Row>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    Attached,
    Pending,
    Detached,
}

/// The number of an object, one of its lines, and what that holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Row(pub i64, pub i32, pub Option<String>);

/// A committed change of a bucket's state.
#[derive(Debug, Deserialize)]
pub struct Move {
    pub id: i64,
    pub week: Week,
    pub to: State,
    pub actor: String,
    /// The moves of a group share their transaction.
    pub xid: i64,
}

impl Table {
    /// `None` for a DEFAULT partition.
    pub fn week(&self) -> Option<Week> {
        self.week.map(|number| Week(self.family, number))
    }
}

impl Snapshot {
    pub fn state(&self, week: Week) -> Option<State> {
        self.buckets.iter().find(|bucket| bucket.week == week).map(|bucket| bucket.state)
    }

    pub fn is_retired(&self, week: Week) -> bool {
        self.state(week) == Some(State::Retired)
    }

    /// The weeks whose tables exist, and no longer show through the parent.
    pub fn hidden(&self) -> impl Iterator<Item = Week> {
        self.tables.iter().filter(|table| table.placement != Placement::Attached).filter_map(Table::week)
    }

    /// An object's rows in a week, or in the DEFAULT partition. `None` while that table is locked.
    pub fn rows(&self, week: Option<Week>, object: i64) -> Option<Vec<Row>> {
        let Some(table) = self.tables.iter().find(|table| table.week() == week) else { return Some(Vec::new()) };
        let mut rows: Vec<_> = table.rows.as_ref()?.iter().filter(|row| row.0 == object).cloned().collect();
        rows.sort();
        Some(rows)
    }

    /// The registry and the catalog agree, but for a partition that is made and not yet adopted.
    pub fn check_registry(&self) -> Result<()> {
        for Bucket { week, state, oid } in &self.buckets {
            let twins = self.buckets.iter().filter(|bucket| bucket.week == *week).count();
            ensure!(twins == 1, "{week:?} has {twins} buckets");
            let tables: Vec<_> = self.tables.iter().filter(|table| table.week() == Some(*week)).collect();
            let agrees = match (state, &tables[..]) {
                (State::Active, [table]) => Some(table.oid) == *oid && table.placement == Placement::Attached,
                (State::Retiring, [table]) => Some(table.oid) == *oid,
                (State::Retired, []) => true,
                _ => false,
            };
            ensure!(agrees, "{week:?} is {state:?}, and the catalog has {tables:?}");
        }
        for table in self.unregistered() {
            ensure!(table.placement == Placement::Attached, "no bucket knows of {table:?}");
        }
        Ok(())
    }

    /// A table that is open to writers has no seal.
    pub fn check_seals(&self) -> Result<()> {
        for table in self.tables.iter().filter(|table| table.sealed) {
            let state = table.week().and_then(|week| self.state(week));
            ensure!(state == Some(State::Retiring), "a seal is left on {table:?}, which is {state:?}");
        }
        Ok(())
    }

    /// The fenced weeks that a write through the parent can still reach.
    pub fn unsealed(&self) -> impl Iterator<Item = Week> {
        let open = self.tables.iter().filter(|table| !table.sealed && table.placement != Placement::Detached);
        open.filter_map(Table::week).filter(|week| self.state(*week) == Some(State::Retiring))
    }

    pub fn unregistered(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| table.week().is_some_and(|week| self.state(week).is_none()))
    }
}
