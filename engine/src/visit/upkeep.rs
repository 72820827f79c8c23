//! The start of every visit: adopt what exists, and create what is missing.

use std::time::Duration;

use super::journal::{Journal, Trial};
use super::{Family, Memory, Reach};
use crate::calendar::Range;
use crate::observed::{Observed, Placement};
use crate::pace::Pace;
use crate::polite::{Attempt, Stop};
use crate::steps::Siblings;
use crate::survey::{Signature, Survey};
use crate::table::Table;
use crate::{Error, Failure, Moment, Outcome, Result, Step};

/// When to try again to raise a promise whose row a writer had locked.
const PROMISE_RETRY: Duration = Duration::from_secs(1);

/// What the last look at all of a family's partitions found.
pub(super) struct Synced {
    pub signature: Signature,
    pub table: Table,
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
    pub fn take_off(&mut self, retired: &Observed) {
        match retired.fingerprint.filter(|_| retired.placement == Placement::Attached) {
            Some(share) => self.signature.fingerprint -= i64::from(share),
            None => self.until = Moment::Beginning,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.missing.is_empty()
    }
}

impl Family {
    /// Leaves `memory.synced` empty if the family cannot be worked on.
    pub(super) async fn keep_up(&self, memory: &mut Memory, journal: &mut Journal<'_>, survey: &Survey) -> Result<()> {
        let revision = survey.signature(&self.spec.name).map(|signature| signature.revision);
        if memory.synced.as_ref().is_some_and(|synced| Some(synced.signature.revision) != revision) {
            memory.end_backoffs();
        }
        if !memory.synced.as_ref().is_some_and(|synced| synced.is_current(survey, &self.spec.name)) {
            self.sync(memory, journal).await?;
        }
        if !matches!(journal.errand.reach, Reach::Adopt | Reach::Restore(_))
            && self.create_missing(memory, journal).await?
        {
            self.sync(memory, journal).await?;
        }
        if let Some(synced) = &memory.synced {
            journal.wake_at(synced.until);
            synced.remarks.iter().for_each(|remark| journal.repeat(None, remark.clone()));
        }
        Ok(())
    }

    async fn sync(&self, memory: &mut Memory, journal: &mut Journal<'_>) -> Result<()> {
        memory.synced = None;
        if journal.backs_off(&memory.adoption, None) {
            return Ok(());
        }
        match Box::pin(self.look_over(journal, &mut memory.adoption.pace)).await {
            Ok(synced) => {
                memory.adoption = Trial::default();
                memory.creations.retain(|start, _| synced.missing.iter().any(|range| range.from.at == *start));
                memory.synced = Some(synced);
                Ok(())
            }
            Err(stop) => journal.stopped(&mut memory.adoption, Step::Adopt, None, stop).await,
        }
    }

    async fn look_over(&self, journal: &Journal<'_>, pace: &mut Pace) -> Attempt<Synced> {
        let (session, now) = (journal.session, journal.now);
        let table = Table::describe(session, &self.spec).await?;
        let steps = self.steps(session, journal.settings, &table, journal.errand.deadline);
        steps.register().await?;
        // Taken before the partitions are read, so that a change in between shows at the next visit.
        let survey = Survey::take(session, &[&self.spec.name], &journal.settings.clock).await?;
        let signature = survey.signature(&self.spec.name).ok_or(Stop::Changed)?;

        let inventory = steps.inventory(true, 1).await?;
        let promised = steps.adopt(&inventory, now, pace).await?;
        let calendar = steps.calendar(&inventory, now).await?;
        let remarks = steps.remarks(&inventory, &calendar).await?;
        let refusal =
            remarks.refusal.map(|problem| Outcome::Failed(Failure { step: Step::Adopt, cause: problem.to_string() }));
        let notices = inventory.disagreements.into_iter().chain(remarks.open_end).chain(remarks.expired_strays);
        Ok(Synced {
            signature,
            covered_until: inventory.partitions.covered_until(now),
            turns_at: calendar.turns_at,
            until: if promised { calendar.turns_at } else { now + PROMISE_RETRY },
            missing: calendar.missing,
            siblings: Siblings::of(&inventory.partitions),
            remarks: refusal.into_iter().chain(notices.map(Outcome::Notice)).collect(),
            table,
        })
    }

    /// Returns whether anything was created.
    async fn create_missing(&self, memory: &mut Memory, journal: &mut Journal<'_>) -> Result<bool> {
        let Some(synced) = &memory.synced else { return Ok(false) };
        let steps = self.steps(journal.session, journal.settings, &synced.table, journal.errand.deadline);
        let mut created = false;
        for range in &synced.missing {
            let trial = memory.creations.entry(range.from.at).or_default();
            if !journal.backs_off(trial, None) {
                match Box::pin(steps.create(range, &synced.siblings, journal.now, &mut trial.pace)).await {
                    Ok(bucket) => {
                        journal.record(Some(&bucket), Outcome::Created);
                        created = true;
                        continue;
                    }
                    Err(stop) => {
                        trial.turned_back =
                            synced.siblings.has_default() && matches!(stop, Stop::Failed(Error::Refused(_)));
                        journal.stopped(trial, Step::Create, None, stop).await?;
                    }
                }
            }
            // Stray rows bar only their own range. Whatever else stops one creation stops the rest.
            if !trial.turned_back {
                break;
            }
        }
        Ok(created)
    }
}
