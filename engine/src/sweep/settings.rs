//! What all kinds of sweep share.

use std::time::Duration;

use crate::model::{Clock, ConfigError, within};

pub(super) const MAX_PAGE_SIZE: u32 = 100_000;

/// What all kinds of a [`crate::Sweeper`] share. The defaults suit production.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepSettings {
    /// Where "now" comes from, for pauses and back-off too. Default: the database.
    pub clock: Clock,
    /// The most keys that one transaction examines: 1 to 100,000. Default: 5,000.
    pub page_size: u32,
    /// How long a pass goes on starting turns; it always takes one. At most 1 hour. Default: 10 s.
    pub budget: Duration,
    /// The rest between the end of a walk and the start of the next: at most 30 days. Default: 1 minute.
    pub pause: Duration,
    /// How long a statement may run: 1 ms to 1 hour. Default: 15 s.
    pub statement_timeout: Duration,
    /// How long a statement may wait for a lock: 1 ms to 1 hour. Default: 2 s.
    pub lock_timeout: Duration,
    /// The longest pause before a failed item is tried again; pauses start at one second and
    /// double. 1 s to 1 day. Default: 1 hour.
    pub max_backoff: Duration,
    /// How often [`crate::Sweeper::run`] counts the backlogs: 10 ms to 1 day. Default: 5 minutes.
    pub count_interval: Duration,
}

impl Default for SweepSettings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            page_size: 5_000,
            budget: Duration::from_secs(10),
            pause: Duration::from_secs(60),
            statement_timeout: Duration::from_secs(15),
            lock_timeout: Duration::from_secs(2),
            max_backoff: Duration::from_secs(3_600),
            count_interval: Duration::from_secs(300),
        }
    }
}

impl SweepSettings {
    /// Checks each setting against its limits. [`crate::Sweeper::new`] calls it.
    pub fn check(&self) -> Result<(), ConfigError> {
        let (ms, s) = (Duration::from_millis, Duration::from_secs);
        within("page_size", self.page_size, 1, MAX_PAGE_SIZE)?;
        within("budget", self.budget, s(0), s(3_600))?;
        within("pause", self.pause, s(0), s(30 * 86_400))?;
        within("statement_timeout", self.statement_timeout, ms(1), s(3_600))?;
        within("lock_timeout", self.lock_timeout, ms(1), s(3_600))?;
        within("max_backoff", self.max_backoff, s(1), s(86_400))?;
        within("count_interval", self.count_interval, ms(10), s(86_400))
    }
}
