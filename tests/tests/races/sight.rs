//! Rows go out of sight only once they are certain to go.
//!
//! A week is out of sight from the start of its detach. It may come back only for a reason that the
//! engine could not have known by then: a hold, a later date, or work in another table.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::calendar::Week;
use crate::model::Tally;
use crate::snapshot::{Move, Snapshot, State};

/// A statement through the parent did not find a row that was committed before its snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Miss {
    pub week: Week,
    /// The number of the operation that began the statement.
    pub op: usize,
    pub statement: &'static str,
}

/// The numbers in it are those of operations.
#[derive(Default)]
pub struct Sight {
    /// Since the last look.
    pub misses: Vec<Miss>,
    hidden_since: BTreeMap<Week, usize>,
    last_hidden: BTreeMap<Week, usize>,
    last_put_back: BTreeMap<Week, usize>,
    last_reprieved: BTreeMap<Week, usize>,
    /// The first miss in each week that is still hidden.
    missed: BTreeMap<Week, Miss>,
}

impl Sight {
    /// At operation `op` there is a reason to put these weeks back.
    pub fn reprieve(&mut self, weeks: impl IntoIterator<Item = Week>, op: usize) {
        self.last_reprieved.extend(weeks.into_iter().map(|week| (week, op)));
    }

    /// Returns the weeks that went out of sight during operation `op`, and are not dropped yet.
    pub fn check(&mut self, op: usize, moves: &[&Move], after: &Snapshot, tally: &mut Tally) -> Result<Vec<Week>> {
        for Move { week, actor, .. } in moves.iter().filter(|change| change.to == State::Active) {
            self.last_put_back.insert(*week, op);
            let missed = self.missed.remove(week);
            let Some(since) = self.hidden_since.remove(week) else { continue };
            tally.add("a week comes back into sight");
            let harm = missed.map_or("its rows were out of sight".to_owned(), |miss| miss.describe());
            ensure!(self.is_reprieved(*week, since), "{actor} keeps {week:?} for no new reason, and {harm}");
        }

        let hidden: BTreeSet<_> = after.hidden().collect();
        let newly_hidden: Vec<_> = hidden.iter().copied().filter(|it| !self.hidden_since.contains_key(it)).collect();
        self.hidden_since.extend(newly_hidden.iter().map(|week| (*week, op)));
        self.last_hidden.extend(hidden.iter().map(|week| (*week, op)));

        for miss in std::mem::take(&mut self.misses) {
            if hidden.contains(&miss.week) {
                tally.add("a statement misses a week that is going");
                self.missed.entry(miss.week).or_insert(miss);
            } else {
                ensure!(after.is_retired(miss.week) || self.was_excused(miss), "{}, which is kept", miss.describe());
            }
        }
        Ok(newly_hidden)
    }

    fn is_reprieved(&self, week: Week, since: usize) -> bool {
        self.last_reprieved.get(&week).is_some_and(|op| *op >= since)
    }

    /// The week came back while the statement ran. It may also have left between two looks.
    fn was_excused(&self, Miss { week, op, .. }: Miss) -> bool {
        let seen_hidden = self.last_hidden.get(&week).is_some_and(|last| last + 1 >= op);
        let put_back = self.last_put_back.get(&week).is_some_and(|last| *last >= op);
        put_back && (seen_hidden || self.is_reprieved(week, op))
    }
}

impl Miss {
    fn describe(self) -> String {
        format!("the {} of operation {} silently missed a row of {:?}", self.statement, self.op, self.week)
    }
}
