//! The sections that tune how the work is done.

use pgretire::{Settings, SweepSettings};

use super::section::{Result, Section};

/// `[engine]`.
pub(super) fn engine(section: &Section<'_>) -> Result<Settings> {
    section.allow(&["max_stall", "guard_timeout", "poll_interval", "max_backoff", "concurrency"])?;
    let mut settings = Settings::default();
    settings.max_stall = section.duration("max_stall")?.unwrap_or(settings.max_stall);
    settings.guard_timeout = section.duration("guard_timeout")?.unwrap_or(settings.guard_timeout);
    settings.poll_interval = section.duration("poll_interval")?.unwrap_or(settings.poll_interval);
    settings.max_backoff = section.duration("max_backoff")?.unwrap_or(settings.max_backoff);
    settings.concurrency = section.number("concurrency", "1 to 64")?.unwrap_or(settings.concurrency);
    settings.check().map_err(|error| section.place(error))?;
    Ok(settings)
}

/// `[sweeper]`.
pub(super) fn sweeper(section: &Section<'_>) -> Result<SweepSettings> {
    section.allow(&[
        "page_size",
        "budget",
        "pause",
        "statement_timeout",
        "lock_timeout",
        "max_backoff",
        "count_interval",
    ])?;
    let mut settings = SweepSettings::default();
    settings.page_size = section.number("page_size", "1 to 100,000")?.unwrap_or(settings.page_size);
    settings.budget = section.duration("budget")?.unwrap_or(settings.budget);
    settings.pause = section.duration("pause")?.unwrap_or(settings.pause);
    settings.statement_timeout = section.duration("statement_timeout")?.unwrap_or(settings.statement_timeout);
    settings.lock_timeout = section.duration("lock_timeout")?.unwrap_or(settings.lock_timeout);
    settings.max_backoff = section.duration("max_backoff")?.unwrap_or(settings.max_backoff);
    settings.count_interval = section.duration("count_interval")?.unwrap_or(settings.count_interval);
    settings.check().map_err(|error| section.place(error))?;
    Ok(settings)
}
