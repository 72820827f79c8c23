//! The rules for fencing and dropping a week that hold in every family.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};

use crate::calendar::{Family, Time, Week};
use crate::history::Rule;
use crate::model::{Model, Tally};
use crate::sight::Sight;
use crate::site::OPERATOR;
use crate::snapshot::{Move, Snapshot, State};

/// The latest step, tick or run of an engine.
pub struct Attempt {
    pub retention: Time,
    pub enabled: Vec<Family>,
    pub lacks: Option<Rule>,
    /// The number of the operation that began it.
    pub op: usize,
    pub at: Time,
    /// The weeks that it owes a promise. One whose row a writer may have locked is put off.
    pub owes: Vec<Week>,
}

/// A hold whose call has returned, and whose release has not begun.
pub struct Hold {
    pub id: i64,
    pub weeks: Vec<Week>,
    /// The weeks for which it owned up to being too late.
    pub gone: Vec<Week>,
    /// The number of the operation during which it returned.
    pub op: usize,
}

#[derive(Default)]
pub struct Ledger {
    /// The number of the operation under way.
    pub op: usize,
    pub attempts: HashMap<String, Attempt>,
    pub holds: Vec<Hold>,
    /// The weeks to which a call was admitted since the last look.
    pub admissions: Vec<Week>,
    /// The weeks that a refusal has called closed since then.
    pub refusals: Vec<Week>,
    pub sight: Sight,
    /// The weeks of the hold that the operator is placing or releasing.
    pub in_doubt: Vec<Week>,
    /// The engines that have been at work during the operation.
    pub at_work: Vec<String>,
    longest_retention: Time,
    /// For each week that the guards have to keep, the operation since which they have had to.
    needed_since: BTreeMap<Week, usize>,
    /// The dates that engines have promised.
    promised: BTreeMap<Week, Time>,
    /// The latest time at which each week's last fence may have been raised.
    fenced: BTreeMap<Week, Time>,
    /// The operation during which that fence was committed.
    fenced_op: BTreeMap<Week, usize>,
    /// The earliest time at which each week may have gone out of sight behind that fence.
    hidden: BTreeMap<Week, Time>,
    moves_seen: HashSet<i64>,
}

impl Ledger {
    pub fn begin(&mut self, engine: &str, attempt: Attempt) {
        self.longest_retention = self.longest_retention.max(attempt.retention);
        self.at_work.push(engine.to_owned());
        self.attempts.insert(engine.to_owned(), attempt);
    }

    fn under_way(&self) -> impl Iterator<Item = &Attempt> {
        self.at_work.iter().map(|engine| &self.attempts[engine])
    }

    pub fn note_needs<M: Model>(&mut self, model: &M) {
        let needs = model.needs();
        if M::GUARDS_OTHER_TABLES {
            self.sight.reprieve(self.needed_since.keys().chain(&needs).copied(), self.op);
        }
        self.needed_since.retain(|week, _| needs.contains(week));
        for week in needs {
            self.needed_since.entry(week).or_insert(self.op);
        }
    }

    /// An engine that has been through its families undisturbed has promised its retention.
    pub fn note_promises(&mut self, engine: &str) {
        let attempt = &self.attempts[engine];
        for week in &attempt.owes {
            let promised = self.promised.entry(*week).or_default();
            *promised = (week.end() + attempt.retention).max(*promised);
        }
    }

    /// The weeks of the holds that stood before operation `op` began.
    pub fn held_before(&self, op: usize) -> BTreeSet<Week> {
        self.holds.iter().filter(|hold| hold.op < op).flat_map(|hold| hold.weeks.clone()).collect()
    }

    /// Checks all that happened between two looks.
    pub fn check(
        &mut self,
        (before, after): (&Snapshot, &Snapshot),
        model: &impl Model,
        now: Time,
        tally: &mut Tally,
    ) -> Result<()> {
        let moves: Vec<_> = after.moves.iter().filter(|it| self.moves_seen.insert(it.id)).collect();
        for change in &moves {
            tally.add(match change.to {
                State::Active if change.actor == OPERATOR => "an operator lifts a fence",
                State::Active => "an engine lifts a fence",
                State::Retiring => "a week is fenced",
                State::Retired => "a week is dropped",
            });
            if moves.iter().any(|other| other.xid == change.xid && other.week != change.week) {
                tally.add_if(change.to == State::Retiring, "a group is fenced");
                let needed = change.to == State::Retiring && model.needs().contains(&change.week);
                tally.add_if(needed, "unfinished work is fenced with a group");
                tally.add_if(change.to == State::Retired, "a group is dropped");
            }
            if change.to != State::Active {
                let blame = || format!("{} made {:?} {:?}", change.actor, change.week, change.to);
                self.check_move(change, model, now).with_context(blame)?;
            }
        }
        for week in after.unsealed().filter(|week| before.unsealed().all(|it| it != *week)) {
            // An engine that may not go on lets writers in, and leaves the fence to one that may.
            let may_not = |attempt: &Attempt| attempt.lacks.is_some() || !attempt.enabled.contains(&week.0);
            ensure!(self.under_way().any(may_not), "{week:?} is fenced and attached, and has no seal");
            tally.add("a seal is lifted under a fence");
        }
        self.note_reprieves(after, model, now);
        for week in self.sight.check(self.op, &moves, after, tally)? {
            self.check_hiding(week).with_context(|| format!("{week:?} went out of sight"))?;
            self.hidden.extend(self.under_way().map(|attempt| attempt.at).min().map(|at| (week, at)));
        }
        for week in self.admissions.drain(..) {
            let reopened = moves.iter().any(|change| change.week == week && change.to == State::Active);
            let state = before.state(week).unwrap_or(State::Active);
            ensure!(state == State::Active || reopened, "a call was accepted on {week:?}, which was {state:?}");
        }
        for week in self.refusals.drain(..) {
            ensure!(self.fenced.contains_key(&week), "a call was refused for {week:?}, which was never fenced");
        }
        for (hold, week) in self.holds.iter().flat_map(|hold| hold.weeks.iter().map(move |week| (hold, *week))) {
            let (gone, said) = (after.is_retired(week), hold.gone.contains(&week));
            ensure!(gone == said, "{week:?} is on hold; has it gone: {gone}; the hold said: {said}");
        }
        Ok(())
    }

    fn note_reprieves(&mut self, snapshot: &Snapshot, model: &impl Model, now: Time) {
        self.note_needs(model);
        let postponed =
            snapshot.buckets.iter().map(|bucket| bucket.week).filter(|it| now < self.latest_due(*it, model));
        let held = self.held_before(usize::MAX).into_iter().chain(self.in_doubt.clone());
        self.sight.reprieve(postponed.chain(held).collect::<Vec<_>>(), self.op);
    }

    /// The latest date that anybody may have promised.
    fn latest_due(&self, week: Week, model: &impl Model) -> Time {
        model.promised(week).max(week.end() + self.longest_retention)
    }

    /// What the engine had to find before it detached is no reason that came later.
    fn check_hiding(&self, week: Week) -> Result<()> {
        let fenced = self.fenced_op.get(&week).context("it was never fenced")?;
        let needed = self.needed_since.get(&week).is_some_and(|since| since < fenced);
        ensure!(!needed, "unfinished work has needed it since before the fence");
        let oldest_step = self.under_way().map(|attempt| attempt.op).min().context("no engine was at work")?;
        ensure!(!self.held_before(oldest_step).contains(&week), "it has been on hold since before the step");
        Ok(())
    }

    fn check_move(&mut self, Move { week, to, actor, .. }: &Move, model: &impl Model, now: Time) -> Result<()> {
        let attempt = self.attempts.get(actor).context("it is no engine")?;
        ensure!(attempt.enabled.contains(&week.0), "its flag is off");
        ensure!(attempt.lacks.is_none(), "it lacks a stored rule: {:?}", attempt.lacks);
        for (date, what) in [
            (week.end() + attempt.retention, "the week is due"),
            (self.promised.get(week).copied().unwrap_or_default(), "the date that an engine promised"),
            (model.promised(*week), "an `expires_at` that was given out"),
        ] {
            ensure!(now >= date, "it is {} s before {what}", date - now);
        }
        self.check_unneeded(actor, *week)?;
        ensure!(!self.held_before(attempt.op).contains(week), "it has been on hold since before the step");
        if *to == State::Retiring {
            self.fenced.insert(*week, now);
            self.hidden.remove(week);
            self.fenced_op.insert(*week, self.op);
        } else {
            ensure!(self.fenced.contains_key(week), "it was never fenced");
            let hidden_for = self.hidden.get(week).map_or(0, |since| now - since);
            ensure!(hidden_for >= model.grace(), "its grace has not ended");
        }
        Ok(())
    }

    /// Work that came during an engine's step is for the model to judge: it depends on whether it was admitted.
    pub fn check_unneeded(&self, engine: &str, week: Week) -> Result<()> {
        let needed = self.needed_since.get(&week).is_some_and(|since| *since < self.attempts[engine].op);
        ensure!(!needed, "unfinished work has needed it since before the step");
        Ok(())
    }

    /// With an idle engine and no writer: what was due at `due_by` has gone unless something keeps
    /// it, and no fence stands but for a grace.
    pub fn check_drained(&self, snapshot: &Snapshot, model: &impl Model, due_by: Time, now: Time) -> Result<()> {
        ensure!(snapshot.unregistered().next().is_none(), "a partition was never adopted");
        let kept = &model.needs() | &model.under_hold(self.held_before(usize::MAX));
        for bucket in snapshot.buckets.iter().filter(|bucket| bucket.state != State::Retired) {
            let week = bucket.week;
            let due_at = self.latest_due(week, model);
            ensure!(kept.contains(&week) || due_by < due_at, "{week:?} is due, nothing keeps it, and it stays");
            if bucket.state == State::Retiring {
                let in_grace = now < self.fenced[&week] + model.grace();
                ensure!(in_grace && !kept.contains(&week), "the fence of {week:?} is left standing");
            }
        }
        Ok(())
    }
}
