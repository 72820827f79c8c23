//! The start of every visit: adopt what exists, and create what is missing.

use std::collections::HashSet;
use std::time::Duration;

use super::log::{Retries, VisitLog};
use super::visit::Memory;
use super::{Family, Limit};
use crate::catalog::Table;
use crate::db::{LockBudget, StepResult, Stop};
use crate::model::{Error, Moment, Outcome, Range, Result, Step};
use crate::provision::{Calendar, Inventory, Remarks, Siblings, adopt};
use crate::registry::{LiveBucket, Observed, Placement, Signature, Survey, families};

/// When to try again to raise a promise whose row a writer had locked.
const PROMISE_RETRY: Duration = Duration::from_secs(1);

/// What the last look at all of a family's partitions found.
pub(super) struct Synced {
    pub signature: Signature,
    pub table: Table,
    /// Oldest first.
    pub live: Vec<LiveBucket>,
    pub covered_until: Moment,
    /// When the calendar asks for another partition.
    pub turns_at: Moment,
    until: Moment,
    missing: Vec<Range>,
    siblings: Siblings,
    remarks: Vec<Outcome>,
}

impl Synced {
    pub fn is_current(&self, survey: &Survey, family: &str) -> bool {
        survey.now < self.until && survey.signature(family) == Some(self.signature)
    }

    /// Our own drop of an attached partition is no reason to read all the others again.
    pub fn take_off(&mut self, retired: &[Observed]) {
        let ids: HashSet<_> = retired.iter().map(|seen| seen.live.id).collect();
        self.live.retain(|bucket| !ids.contains(&bucket.id));
        for seen in retired {
            match seen.fingerprint.filter(|_| seen.placement == Placement::Attached) {
                Some(share) => self.signature.fingerprint -= i64::from(share),
                None => self.until = Moment::Beginning,
            }
        }
    }

    pub fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }
}

impl Family {
    /// Leaves `memory.synced` empty if the family cannot be worked on.
    pub(super) async fn keep_up(&self, memory: &mut Memory, log: &mut VisitLog<'_>, survey: &Survey) -> Result<()> {
        let revision = survey.signature(&self.spec.name).map(|signature| signature.revision);
        if memory.synced.as_ref().is_some_and(|synced| Some(synced.signature.revision) != revision) {
            memory.end_backoffs();
        }
        if !memory.synced.as_ref().is_some_and(|synced| synced.is_current(survey, &self.spec.name)) {
            self.sync(memory, log).await?;
        }
        if !matches!(log.scope.limit, Limit::Adopt | Limit::Restore(_)) && self.create_missing(memory, log).await? {
            self.sync(memory, log).await?;
        }
        if let Some(synced) = &memory.synced {
            log.wake_at(synced.until);
            synced.remarks.iter().for_each(|remark| log.repeat(None, remark.clone()));
        }
        Ok(())
    }

    async fn sync(&self, memory: &mut Memory, log: &mut VisitLog<'_>) -> Result<()> {
        memory.synced = None;
        if log.backs_off(&memory.adoption, None) {
            return Ok(());
        }
        match Box::pin(self.read_partitions(log, &mut memory.adoption.budget)).await {
            Ok(synced) => {
                memory.adoption = Retries::default();
                memory.creations.retain(|start, _| synced.missing.iter().any(|range| range.from.at == *start));
                memory.synced = Some(synced);
                Ok(())
            }
            Err(stop) => log.stopped(&mut memory.adoption, Step::Adopt, None, stop).await.map(drop),
        }
    }

    async fn read_partitions(&self, log: &VisitLog<'_>, budget: &mut LockBudget) -> StepResult<Synced> {
        let (session, now) = (log.session, log.now);
        let table = Table::describe(session, &self.spec).await?;
        let cx = self.context(session, log.settings, &table, log.scope.deadline);
        families::register(session, &self.spec, &table, &log.settings.clock).await?;
        // Taken before the partitions are read, so that a change in between shows at the next visit.
        let survey = Survey::take(session, &[&self.spec.name], &log.settings.clock).await?;
        let signature = survey.signature(&self.spec.name).ok_or(Stop::Changed)?;

        let inventory = Inventory::read(cx, true, 1).await?;
        let (live, promised) = adopt(cx, &inventory, now, budget).await?;
        let calendar = Calendar::read(cx, inventory.taken(now), now).await?;
        let remarks = Remarks::read(cx, &inventory, &calendar).await?;
        let notices = inventory.disagreements.into_iter().chain(remarks.open_end).chain(remarks.expired_strays);
        Ok(Synced {
            signature,
            covered_until: inventory.partitions.covered_until(now),
            turns_at: calendar.turns_at,
            until: if promised { calendar.turns_at } else { now + PROMISE_RETRY },
            missing: calendar.missing,
            siblings: Siblings::of(&inventory.partitions),
            remarks: notices.map(Outcome::Notice).collect(),
            table,
            live,
        })
    }

    /// Returns whether anything was created.
    async fn create_missing(&self, memory: &mut Memory, log: &mut VisitLog<'_>) -> Result<bool> {
        let Some(synced) = &memory.synced else { return Ok(false) };
        let cx = self.context(log.session, log.settings, &synced.table, log.scope.deadline);
        let mut created = false;
        for range in &synced.missing {
            let retries = memory.creations.entry(range.from.at).or_default();
            if !log.backs_off(retries, None) {
                match Box::pin(cx.create(range, &synced.siblings, log.now, &mut retries.budget)).await {
                    Ok(bucket) => {
                        log.record(Some(&bucket), Outcome::Created);
                        created = true;
                        continue;
                    }
                    Err(stop) => {
                        retries.comes_last =
                            synced.siblings.has_default() && matches!(stop, Stop::Failed(Error::Refused(_)));
                        log.stopped(retries, Step::Create, None, stop).await?;
                    }
                }
            }
            // Stray rows bar only their own range. Whatever else stops one creation stops the rest.
            if !retries.comes_last {
                break;
            }
        }
        Ok(created)
    }
}
