//! What a committed call does to the model, and what had to be true for it to be accepted.

use anyhow::{Result, ensure};
use pgretire_families::LeaseId;

use super::{Batch, File, LINES, Service};
use crate::calendar::{Time, Week};
use crate::model::Tally;

pub enum Effect {
    Uploaded(i64, File),
    UploadCompleted(i64),
    Created(i64, Batch),
    Claimed {
        leases: Vec<(LeaseId, Vec<i32>)>,
        at: Time,
        until: Time,
    },
    Extended {
        lease: LeaseId,
        lines: Vec<i32>,
        until: Time,
    },
    Answered {
        batch: i64,
        lease: Option<i64>,
        answers: Vec<(i32, String)>,
        finished: bool,
    },
    Cancelled(i64),
    Archived {
        batch: i64,
        week: Week,
    },
    Retried {
        batch: i64,
        line: Option<i32>,
        archive: Option<Week>,
    },
    /// With the end of its window.
    FileDeleted(i64, Time),
    BatchDeleted(i64, Time),
    /// With the time of the call.
    FileUndeleted(i64, Time),
    BatchUndeleted {
        batch: i64,
        at: Time,
        finished: bool,
    },
    /// Until when a listing said that archive weeks are kept.
    Promised(Vec<(Week, Time)>),
    Enqueued(String),
    /// By how many files and batches.
    Miscounted(&'static str, [i64; 2]),
    Nothing,
}

impl Service {
    pub(super) fn apply(&mut self, effect: Effect, tally: &mut Tally) -> Result<()> {
        match effect {
            Effect::Uploaded(id, file) => drop(self.files.insert(id, file)),
            Effect::UploadCompleted(file) => self.file(file).complete = true,
            Effect::Created(id, batch) => {
                ensure!(self.file(batch.file).complete, "a batch was started on an incomplete upload");
                self.batches.insert(id, batch);
            }
            Effect::Claimed { leases, at, until } => {
                for (lease, lines) in &leases {
                    self.batch(lease.batch.0).lease(lease.number, lines, at, until, tally)?;
                }
                self.leases.extend(leases);
            }
            Effect::Extended { lease, lines, until } => {
                tally.add("a lease is extended");
                let batch = self.batch(lease.batch.0);
                for line in lines {
                    let before = batch.leases.insert(line, (lease.number, until));
                    ensure!(before.is_some_and(|it| it.0 == lease.number), "a lost lease was extended");
                }
            }
            Effect::Answered { batch, lease, answers, finished } => {
                tally.add_if(finished && lease.is_some(), "an answer finishes a batch");
                self.batch(batch).answer(lease, answers, finished)?;
            }
            Effect::Cancelled(batch) => self.batch(batch).finish(),
            Effect::Archived { batch, week } => drop(self.batch(batch).archive.get_or_insert(week)),
            Effect::Retried { batch, line, archive } => {
                tally.add_if(archive.is_some(), "an archived batch is retried");
                self.just_retried.push(batch);
                self.batch(batch).retry(line, archive, tally);
            }
            Effect::FileDeleted(file, erase_at) => {
                let file = self.file(file);
                (file.deleted, file.erase_at) = (true, erase_at);
            }
            Effect::BatchDeleted(batch, erase_at) => {
                let batch = self.batch(batch);
                (batch.deleted, batch.erase_at) = (true, erase_at);
            }
            Effect::FileUndeleted(file, at) => {
                let file = self.file(file);
                undelete(&mut file.deleted, file.erase_at, at, tally)?;
            }
            Effect::BatchUndeleted { batch, at, finished } => {
                let batch = self.batch(batch);
                undelete(&mut batch.deleted, batch.erase_at, at, tally)?;
                if finished {
                    batch.finish();
                }
            }
            Effect::Promised(dates) => {
                for (week, date) in dates {
                    let promised = self.kept_until.entry(week).or_default();
                    *promised = date.max(*promised);
                }
            }
            Effect::Enqueued(item) => drop(self.enqueued.insert(item)),
            Effect::Miscounted(owner, by) => drop(self.miscounts.insert(owner, by)),
            Effect::Nothing => {}
        }
        Ok(())
    }

    fn file(&mut self, id: i64) -> &mut File {
        self.files.get_mut(&id).unwrap()
    }

    fn batch(&mut self, id: i64) -> &mut Batch {
        self.batches.get_mut(&id).unwrap()
    }
}

impl Batch {
    fn lease(&mut self, number: i64, lines: &[i32], at: Time, until: Time, tally: &mut Tally) -> Result<()> {
        for line in lines {
            ensure!(!self.answers.contains_key(line), "an answered request was claimed");
            let before = self.leases.insert(*line, (number, until));
            ensure!(before.is_none_or(|(_, until)| until <= at), "a request was claimed from under a lease");
            tally.add_if(before.is_some(), "a request is claimed again");
        }
        Ok(())
    }

    fn answer(&mut self, lease: Option<i64>, answers: Vec<(i32, String)>, finished: bool) -> Result<()> {
        ensure!(self.is_unfinished(), "a batch that had ended was answered");
        for (line, text) in answers {
            let holder = self.leases.remove(&line).map(|(number, _)| number);
            ensure!(lease.is_none() || lease == holder, "{lease:?} answered a request of {holder:?}");
            ensure!(self.answers.insert(line, text).is_none(), "a request was answered twice");
        }
        let complete = self.answers.len() == LINES as usize;
        ensure!(finished == complete, "every request has an answer: {complete}; the batch has finished: {finished}");
        if finished {
            self.finish();
        }
        Ok(())
    }

    fn retry(&mut self, only: Option<i32>, archive: Option<Week>, tally: &mut Tally) {
        for line in 1..=LINES {
            let resumes = self.finished && !self.answers.contains_key(&line);
            tally.add_if(resumes, "a cancelled batch resumes");
            if resumes || only.is_none_or(|only| only == line) {
                self.answers.remove(&line);
                self.leases.remove(&line);
                self.retried.push(line);
            }
        }
        (self.finished, self.archive) = (false, self.archive.or(archive));
    }
}

fn undelete(deleted: &mut bool, erase_at: Time, at: Time, tally: &mut Tally) -> Result<()> {
    tally.add("a deletion is undone");
    ensure!(std::mem::take(deleted) && at < erase_at, "it was undeleted outside a window");
    Ok(())
}
