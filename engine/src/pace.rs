//! What earlier tries at one piece of work have taught, and what the next may cost.

use std::time::Duration;

use tokio::time::Instant;

use crate::{Moment, Step, Wait};

pub(crate) const MAX_PATIENCE: Duration = Duration::from_secs(300);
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

/// A try that had to give up.
#[derive(Clone, Debug)]
pub(crate) struct Setback {
    pub step: Step,
    pub blockers: Vec<Blocker>,
    pub since: Moment,
    /// What is in the way would stop the family's other buckets too.
    pub shared: bool,
    at: Instant,
    not_before: Instant,
}

impl Setback {
    pub fn new(step: Step, blockers: Vec<Blocker>, since: Moment, shared: bool) -> Self {
        Self { step, blockers, since, shared, at: Instant::now(), not_before: Instant::now() }
    }

    pub fn wait(&self) -> Wait {
        let mut pids: Vec<_> = self.blockers.iter().map(|blocker| blocker.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        Wait { step: self.step, pids, since: self.since }
    }

    /// The rest that the application is owed after a stall.
    pub fn rest(&self) -> Duration {
        self.not_before.saturating_duration_since(Instant::now())
    }

    /// When to look again: soon after a fresh setback, and once a second during a long one.
    pub fn pause(&self) -> Duration {
        (self.at.elapsed() / 10).clamp(SHORTEST_PAUSE, Duration::from_secs(1)).max(self.rest())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Pace {
    pub setback: Option<Setback>,
    stalls: u32,
    timeouts: u32,
}

impl Pace {
    /// How long another session may wait behind the next try.
    pub fn budget(&self, max_stall: Duration) -> Duration {
        self.uncapped_budget().min(max_stall)
    }

    fn uncapped_budget(&self) -> Duration {
        doubled(FIRST_BUDGET, self.stalls.saturating_sub(TRIES_AT_FIRST_BUDGET - 1))
    }

    /// How long the next try may wait with nobody behind it.
    pub fn patience(&self, first: Duration) -> Duration {
        doubled(first, self.timeouts).min(MAX_PATIENCE)
    }

    /// The rest grows on after the budget has stopped, so that a step which can never fit stalls
    /// the application ever more rarely.
    pub fn stepped_aside(&mut self, mut setback: Setback) {
        setback.not_before = Instant::now() + (self.uncapped_budget() * 2).min(LONGEST_PAUSE);
        self.stalls += 1;
        self.setback = Some(setback);
    }

    pub fn ran_out_of_patience(&mut self, setback: Setback) {
        self.timeouts += 1;
        self.setback = Some(setback);
    }

    /// The next step starts with a small budget again. It meets the same long readers, so the patience stays.
    pub fn step_done(&mut self) {
        self.stalls = 0;
    }
}

/// `first`, doubled `times` times, up to a length that no caller's limit reaches.
pub(crate) fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(1 << times.min(20))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setback() -> Setback {
        Setback::new(Step::Drop, Vec::new(), Moment::Beginning, false)
    }

    #[test]
    fn the_budget_doubles_after_three_tries_up_to_max_stall() {
        let mut pace = Pace::default();
        let mut budgets = Vec::new();
        for _ in 0..9 {
            budgets.push(pace.budget(Duration::from_millis(250)).as_millis());
            pace.stepped_aside(setback());
        }
        assert_eq!(budgets, [10, 10, 10, 20, 40, 80, 160, 250, 250]);
        pace.step_done();
        assert_eq!(pace.budget(Duration::MAX), FIRST_BUDGET);
    }

    #[test]
    fn patience_doubles_up_to_five_minutes() {
        let mut pace = Pace::default();
        pace.ran_out_of_patience(setback());
        assert_eq!(pace.patience(Duration::from_secs(1)), Duration::from_secs(2));
        (0..100).for_each(|_| pace.ran_out_of_patience(setback()));
        assert_eq!(pace.patience(Duration::from_secs(1)), MAX_PATIENCE);
    }
}
