//! The start of every visit: adopt what exists, and create what is missing.

use std::collections::HashSet;
use std::time::Duration;

use super::family::Memory;
use super::log::{Retries, VisitLog};
use super::{Family, Limit};
use crate::catalog::{Partman, Table};
use crate::db::{LockBudget, StepResult, Stop};
use crate::model::{Error, Failure, Moment, Outcome, Range, Result, Step};
use crate::provision::{Calendar, Inventory, Remarks, Siblings, adopt, narrowing, widen_default};
use crate::registry::{FamilyRow, LiveBucket, Observed, Placement, Signature, Survey, families};

/// When to try again to raise a promise whose row a writer had locked.
const PROMISE_RETRY: Duration = Duration::from_secs(1);

/// When to look again at a guard that `validate` refused.
const GUARD_RETRY: Duration = Duration::from_secs(30);

/// What the last look at all of a family's partitions found.
pub(super) struct Synced {
    pub signature: Signature,
    /// The family's row as this visit's adoption left it, which is newer than the visit's survey.
    pub fresh_row: Option<FamilyRow>,
    pub table: Table,
    /// Oldest first.
    pub live: Vec<LiveBucket>,
    /// The OIDs of the partitions that had a seal.
    pub sealed: HashSet<u32>,
    /// False while a guard that `validate` refused is still wrong.
    pub may_retire: bool,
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

    /// Our own drop of an attached partition is no reason to read all the others again, unless new ones were to
    /// be made like it.
    pub fn take_off(&mut self, retired: &[Observed]) {
        let ids: HashSet<_> = retired.iter().map(|seen| seen.live.id).collect();
        self.live.retain(|bucket| !ids.contains(&bucket.id));
        for seen in retired {
            let is_model = self.siblings.model == Some(seen.live.oid);
            match seen.fingerprint.filter(|_| seen.placement == Placement::Attached && !is_model) {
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
            self.sync(memory, log, revision.is_some()).await?;
        }
        self.widen_default(memory, log).await?;
        if !matches!(log.scope.limit, Limit::Adopt | Limit::Restore(_)) && self.create_missing(memory, log).await? {
            self.sync(memory, log, revision.is_some()).await?;
        }
        if let Some(synced) = &memory.synced {
            log.wake_at(synced.until);
            synced.remarks.iter().for_each(|remark| log.repeat(None, remark.clone()));
        }
        Ok(())
    }

    async fn sync(&self, memory: &mut Memory, log: &mut VisitLog<'_>, registered: bool) -> Result<()> {
        memory.synced = None;
        if log.backs_off(&memory.adoption, None) {
            return Ok(());
        }
        match Box::pin(self.read_partitions(log, registered, &mut memory.adoption.budget)).await {
            Ok(synced) => {
                memory.adoption = Retries::default();
                memory.creations.retain(|start, _| synced.missing.iter().any(|range| range.from.at == *start));
                memory.synced = Some(synced);
                Ok(())
            }
            Err(stop) => log.stopped(&mut memory.adoption, Step::Adopt, None, stop).await.map(drop),
        }
    }

    async fn read_partitions(
        &self,
        log: &VisitLog<'_>,
        registered: bool,
        budget: &mut LockBudget,
    ) -> StepResult<Synced> {
        let (session, now, names) = (log.session, log.now, [self.spec.name()]);
        let table = self.describe(session).await?;
        let cx = self.context(session, log.settings, &table, log.scope.deadline);
        // A guard's trouble must not stop creating ahead in a family that is in use, nor become one of its rules.
        let unfit = match self.recheck_rules(session, &table).await {
            Err(error @ Error::Config(_)) if !registered => return Err(error.into()),
            checked => {
                checked.err().map(|error| Outcome::Failed(Failure { step: Step::Claim, cause: error.to_string() }))
            }
        };
        families::register(session, &self.spec, &table, &log.settings.clock).await?;
        if unfit.is_none() {
            families::add_rules(session, &self.spec).await?;
        }
        // Taken before the partitions are read, so that a change in between shows at the next visit.
        let mut survey = Survey::take(session, &names, &log.settings.clock).await?;
        let signature = survey.signature(&self.spec.name).ok_or(Stop::Changed)?;

        let inventory = Inventory::read(cx, true, 1).await?;
        let (live, promised) = adopt(cx, &inventory, now, budget).await?;
        if !inventory.moved.is_empty() {
            survey = Survey::take(session, &names, &log.settings.clock).await?;
        }
        let calendar = Calendar::read(cx, inventory.taken(now), now).await?;
        let remarks = Remarks::read(cx, &inventory, &calendar).await?;
        // What it may do is for `plan` and `status` to say, or no such family would ever be idle.
        let partman = remarks.partman.notice(&self.spec).filter(|_| remarks.partman != Partman::Unknown);
        let notices =
            inventory.disagreements.into_iter().chain(remarks.open_end).chain(remarks.expired_strays).chain(partman);
        let retry = (!promised).then_some(PROMISE_RETRY).or(unfit.as_ref().map(|_| GUARD_RETRY));
        Ok(Synced {
            signature,
            fresh_row: survey.families.remove(&self.spec.name),
            covered_until: inventory.partitions.covered_until(now),
            sealed: inventory.partitions.ranges.iter().filter(|it| it.sealed).map(|it| it.oid).collect(),
            turns_at: calendar.turns_at,
            until: calendar.turns_at.min(retry.map_or(Moment::Never, |pause| now + pause)),
            may_retire: unfit.is_none(),
            missing: calendar.missing,
            siblings: Siblings::of(&inventory.partitions),
            remarks: notices.map(Outcome::Notice).chain(unfit).collect(),
            table,
            live,
        })
    }

    /// An attach that did not commit must not leave the DEFAULT partition refusing rows.
    pub(super) async fn widen_default(&self, memory: &mut Memory, log: &mut VisitLog<'_>) -> Result<()> {
        let Some(Synced { table, siblings: Siblings { default: Some(default), .. }, .. }) = &memory.synced else {
            return Ok(());
        };
        let cx = self.context(log.session, log.settings, table, log.scope.deadline);
        match Box::pin(widen_default(cx, default, &mut memory.widening.budget)).await {
            Ok(()) => Ok(()),
            Err(stop) => {
                log.stopped(&mut memory.widening, Step::Create, None, stop).await?;
                narrowing(cx, default).await?.into_iter().for_each(|it| log.repeat(None, Outcome::Notice(it)));
                Ok(())
            }
        }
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
                        let alone = matches!(&stop, Stop::Failed(Error::Refused(_)))
                            || retries.budget.was_too_slow(Step::Create);
                        retries.comes_last = synced.siblings.default.is_some() && alone;
                        log.stopped(retries, Step::Create, None, stop).await?;
                    }
                }
            }
            // Stray rows and a slow scan for them bar only their own range. Whatever else stops one creation stops the rest.
            if !retries.comes_last {
                break;
            }
        }
        Ok(created)
    }
}
