//! The engine's settings.

use std::fmt;
use std::time::Duration;

use super::{Clock, ConfigError, Problem};

pub(crate) const MAX_PATIENCE: Duration = Duration::from_secs(300);

/// What all families of an engine share. The defaults suit production.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Where "now" comes from. Default: the database.
    pub clock: Clock,
    /// The longest that the application may wait behind the engine: 10 ms to 1 minute. Default: 250 ms.
    pub max_stall: Duration,
    /// How long a step waits for a lock, with nobody behind it, before the tick returns: 1 ms to
    /// 5 minutes. It doubles while new transactions keep getting in the way. Default: 1 s.
    pub patience: Duration,
    /// How long a guard or a completion step may run: 1 ms to 1 hour. Default: 30 s.
    pub guard_timeout: Duration,
    /// How often an idle engine looks for changes that others made: 10 ms to 1 minute. Default: 10 s.
    pub poll_interval: Duration,
    /// The longest pause, on `clock`, before a held or failed bucket is tried again; pauses start at
    /// one second and double. Zero tries at every tick; at most 1 day. Default: 5 minutes.
    pub max_backoff: Duration,
    /// How many families are worked on at once, with three connections each: 1 to 64. Default: 4.
    pub concurrency: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            max_stall: Duration::from_millis(250),
            patience: Duration::from_secs(1),
            guard_timeout: Duration::from_secs(30),
            poll_interval: Duration::from_secs(10),
            max_backoff: Duration::from_secs(300),
            concurrency: 4,
        }
    }
}

impl Settings {
    /// Checks each setting against its limits. [`crate::Engine::new`] calls it.
    pub fn check(&self) -> Result<(), ConfigError> {
        let (ms, s) = (Duration::from_millis, Duration::from_secs);
        within("max_stall", self.max_stall, ms(10), s(60))?;
        within("patience", self.patience, ms(1), MAX_PATIENCE)?;
        within("guard_timeout", self.guard_timeout, ms(1), s(3_600))?;
        within("poll_interval", self.poll_interval, ms(10), s(60))?;
        within("max_backoff", self.max_backoff, s(0), s(86_400))?;
        within("concurrency", self.concurrency, 1, 64)
    }
}

/// Refuses a general setting that is outside its limits.
pub(crate) fn within<T: PartialOrd + fmt::Debug>(
    key: &'static str,
    value: T,
    least: T,
    most: T,
) -> Result<(), ConfigError> {
    if least <= value && value <= most {
        return Ok(());
    }
    let problem = Problem::new(format!("{value:?} is out of range"), format!("use {least:?} to {most:?}"));
    Err(ConfigError::new(None, key, problem))
}
