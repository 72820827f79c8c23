//! The sections that tune how the work is done.

use pgretire::{Settings, SweepSettings};

use super::section::{Result, Section};

/// `[engine]`.
pub(super) fn engine(section: &Section<'_>) -> Result<Settings> {
    section.allow(&["max_stall", "guard_timeout", "poll_interval", "max_backoff", "concurrency"])?;
    let default = Settings::default();
    let settings = Settings {
        max_stall: section.duration("max_stall")?.unwrap_or(default.max_stall),
        guard_timeout: section.duration("guard_timeout")?.unwrap_or(default.guard_timeout),
        poll_interval: section.duration("poll_interval")?.unwrap_or(default.poll_interval),
        max_backoff: section.duration("max_backoff")?.unwrap_or(default.max_backoff),
        concurrency: section.number("concurrency", "1 to 64")?.unwrap_or(default.concurrency),
        ..default
    };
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
    let default = SweepSettings::default();
    let settings = SweepSettings {
        page_size: section.number("page_size", "1 to 100,000")?.unwrap_or(default.page_size),
        budget: section.duration("budget")?.unwrap_or(default.budget),
        pause: section.duration("pause")?.unwrap_or(default.pause),
        statement_timeout: section.duration("statement_timeout")?.unwrap_or(default.statement_timeout),
        lock_timeout: section.duration("lock_timeout")?.unwrap_or(default.lock_timeout),
        max_backoff: section.duration("max_backoff")?.unwrap_or(default.max_backoff),
        count_interval: section.duration("count_interval")?.unwrap_or(default.count_interval),
        ..default
    };
    settings.check().map_err(|error| section.place(error))?;
    Ok(settings)
}
