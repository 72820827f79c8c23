//! What earlier tries at one piece of work have taught, and what the next may cost.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Connection;
use crate::model::{MAX_PATIENCE, Moment, Step, Wait};

const FIRST_BUDGET: Duration = Duration::from_millis(10);
/// One long transaction or a slow moment is not yet a busy table.
const TRIES_AT_FIRST_BUDGET: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A transaction that is in the way.
#[derive(Clone, Debug)]
pub(crate) struct Blocker {
    pub pid: i32,
    pub transaction: String,
}

/// The transactions for which a try had to give up. There are none if the work itself was too slow.
#[derive(Clone, Debug)]
pub(crate) struct Blockers {
    pub step: Step,
    pub transactions: Vec<Blocker>,
    pub since: Moment,
    /// They would stop the family's other buckets too.
    pub shared: bool,
    /// The try had all the time or all the budget that it can have for now.
    exhausted: bool,
    at: Instant,
    not_before: Instant,
}

impl Blockers {
    pub fn new(step: Step, transactions: Vec<Blocker>, since: Moment, shared: bool) -> Self {
        Self { step, transactions, since, shared, exhausted: false, at: Instant::now(), not_before: Instant::now() }
    }

    /// Names them for an operator. If the session is lost, its next statement shows that.
    pub async fn describe(&self, db: &Connection) -> Wait {
        let mut pids: Vec<_> = self.transactions.iter().map(|blocker| blocker.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        let mut prepared = Vec::new();
        if pids.contains(&0) {
            let transactions: Vec<_> = self.transactions.iter().map(|blocker| &blocker.transaction).collect();
            let named = db.rows(sql!("transaction_gids"), &[&transactions]).await;
            prepared.extend(named.iter().flatten().map(|row| row.get::<_, String>(0)));
        }
        Wait { step: self.step, pids, prepared, since: self.since }
    }

    /// Whether the wait is more than a busy table's passing one.
    pub fn outlast(&self, patience: Duration) -> bool {
        self.exhausted || self.at.elapsed() >= patience
    }

    /// The rest that the application is owed after a stall.
    pub fn rest(&self) -> Duration {
        self.not_before.saturating_duration_since(Instant::now())
    }

    /// When to look again: soon at first, and once a second during a long wait.
    pub fn pause(&self) -> Duration {
        (self.at.elapsed() / 10).clamp(SHORTEST_PAUSE, Duration::from_secs(1)).max(self.rest())
    }
}

#[derive(Debug, Default)]
pub(crate) struct LockBudget {
    pub(super) blockers: Option<Blockers>,
    /// How often each step has stalled the application since it last succeeded.
    stalls: HashMap<Step, u32>,
    /// The step that last stalled it with nobody in its way.
    too_slow: Option<Step>,
    /// Not kept by step, since all steps meet the same long readers.
    timeouts: u32,
}

impl LockBudget {
    /// How long another session may wait behind the next try.
    pub(super) fn stall(&self, step: Step, max_stall: Duration) -> Duration {
        let stalls = self.stalls.get(&step).copied().unwrap_or_default();
        doubled(FIRST_BUDGET, stalls.saturating_sub(TRIES_AT_FIRST_BUDGET - 1)).min(max_stall)
    }

    /// How long the next try may wait with nobody behind it.
    pub(super) fn patience(&self, first: Duration) -> Duration {
        doubled(first, self.timeouts).min(MAX_PATIENCE)
    }

    /// Whether the step had to step aside because its own work took too long.
    pub fn was_too_slow(&self, step: Step) -> bool {
        self.too_slow == Some(step)
    }

    /// The rest grows on after the budget has stopped, so that a step which can never fit stalls
    /// the application ever more rarely.
    pub(super) fn stepped_aside(&mut self, mut blockers: Blockers, max_stall: Duration) -> Blockers {
        let uncapped = self.stall(blockers.step, Duration::MAX);
        blockers.not_before = Instant::now() + (uncapped * 2).min(LONGEST_PAUSE);
        let stalls = self.stalls.entry(blockers.step).or_default();
        *stalls += 1;
        blockers.exhausted = uncapped >= max_stall && *stalls >= TRIES_AT_FIRST_BUDGET;
        if blockers.transactions.is_empty() {
            self.too_slow = Some(blockers.step);
        }
        self.blockers.insert(blockers).clone()
    }

    pub(super) fn ran_out_of_patience(&mut self, blockers: Blockers) -> Blockers {
        self.timeouts += 1;
        self.blockers.insert(Blockers { exhausted: true, ..blockers }).clone()
    }

    pub(super) fn committed(&mut self, step: Step) {
        self.stalls.remove(&step);
    }
}

/// `first`, doubled `times` times, up to a length that no caller's limit reaches.
pub(crate) fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(1 << times.min(20))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAX_STALL: Duration = Duration::from_millis(250);

    fn blockers() -> Blockers {
        Blockers::new(Step::Drop, Vec::new(), Moment::Beginning, false)
    }

    #[test]
    fn the_budget_of_one_step_doubles_after_three_tries_up_to_max_stall() {
        let mut budget = LockBudget::default();
        let (mut stalls, mut exhausted) = (Vec::new(), 0);
        for _ in 0..9 {
            stalls.push(budget.stall(Step::Drop, MAX_STALL).as_millis());
            exhausted += u32::from(budget.stepped_aside(blockers(), MAX_STALL).outlast(Duration::MAX));
            budget.committed(Step::Claim);
        }
        assert_eq!((stalls, exhausted), (vec![10, 10, 10, 20, 40, 80, 160, 250, 250], 2));
        assert_eq!(budget.stall(Step::Claim, MAX_STALL), FIRST_BUDGET);
        budget.committed(Step::Drop);
        assert_eq!(budget.stall(Step::Drop, MAX_STALL), FIRST_BUDGET);
    }

    #[test]
    fn patience_doubles_up_to_five_minutes() {
        let mut budget = LockBudget::default();
        budget.ran_out_of_patience(blockers());
        assert_eq!(budget.patience(Duration::from_secs(1)), Duration::from_secs(2));
        (0..100).for_each(|_| drop(budget.ran_out_of_patience(blockers())));
        assert_eq!(budget.patience(Duration::from_secs(1)), MAX_PATIENCE);
    }
}
