//! The settings of the batch families.

use std::time::Duration;

use pgretire::{Clock, ConfigError, Period, Problem};

const DAY: i64 = 86_400;
const LONGEST: Duration = Duration::from_secs(36_525 * DAY as u64);

/// The `[batches]` section of a config file. Start from [`BatchConfig::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchConfig {
    /// The PostgreSQL schema, letter for letter. Default: `batch`.
    pub schema: String,
    /// The longest expiry that an upload may ask for: positive, and at most 100 years. Rounded up to
    /// whole days, it is the retention of both families.
    pub max_expiry_seconds: i64,
    /// Whether weeks of archived results are dropped. Default: no.
    pub retire_archive: bool,
    /// Whether weeks of request templates are dropped. Default: no.
    pub retire_templates: bool,
    /// Whether the [brake](pgretire::FamilySpec::brake) asks after a long gap in ticks. Default: yes.
    pub brake: bool,
    /// How many weeks to keep ready after the current one. Default: 4.
    pub premake: u32,
    /// The partitioned tables of a service that has its own. Default: none, so `migrate` creates them.
    pub own_tables: Option<OwnTables>,
    /// How long after it finishes the sweep archives a batch. Default: 1 hour.
    pub archive_after: Duration,
    /// How long a deleted file or batch can be undeleted before it is erased. Default: zero, so not at all.
    pub erase_after: Duration,
    /// How long an owner's recount is good for: at least 1 s. Default: 1 day.
    pub recount_every: Duration,
    /// How often to look for owners that have no row of counts: at least 1 s. Default: 7 days.
    pub find_orphans_every: Duration,
    /// Where "now" comes from; give the engine the same clock. Default: the database.
    pub clock: Clock,
}

/// The tables of a service that keeps its own, and shows `files` and `batches` as views.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OwnTables {
    /// The archived requests, as SQL would spell the name.
    pub archive: String,
    /// The request templates, as SQL would spell the name.
    pub templates: String,
    /// The templates' column that names their file, letter for letter.
    pub template_file_column: String,
}

impl OwnTables {
    /// Names the two tables. The templates' column is `file_id`.
    pub fn new(archive: impl Into<String>, templates: impl Into<String>) -> Self {
        Self { archive: archive.into(), templates: templates.into(), template_file_column: "file_id".to_owned() }
    }
}

impl BatchConfig {
    /// The defaults, around the one setting that has none.
    pub fn new(max_expiry_seconds: i64) -> Self {
        Self {
            schema: "batch".to_owned(),
            max_expiry_seconds,
            retire_archive: false,
            retire_templates: false,
            brake: true,
            premake: 4,
            own_tables: None,
            archive_after: Duration::from_secs(3_600),
            erase_after: Duration::ZERO,
            recount_every: Duration::from_secs(86_400),
            find_orphans_every: Duration::from_secs(7 * 86_400),
            clock: Clock::default(),
        }
    }

    pub(crate) fn retires(&self) -> bool {
        self.retire_archive || self.retire_templates
    }

    /// The maximum expiry, rounded up to whole days.
    pub(crate) fn retention(&self) -> Result<Period, ConfigError> {
        let seconds = self.max_expiry_seconds;
        if seconds <= 0 {
            let remedy = "give the longest expiry of an upload, such as 2592000 for 30 days";
            return Err(wrong("max_expiry_seconds", format!("{seconds} is not positive"), remedy));
        }
        let days = u32::try_from((seconds - 1) / DAY + 1).unwrap_or(u32::MAX);
        Period::days(days).map_err(|_| {
            let found = format!("{seconds} is past the limit of 100 years");
            wrong("max_expiry_seconds", found, format!("use at most {}", LONGEST.as_secs()))
        })
    }

    pub(crate) fn check_cadences(&self) -> Result<(), ConfigError> {
        for (key, value, least) in [
            ("archive_after", self.archive_after, Duration::ZERO),
            ("erase_after", self.erase_after, Duration::ZERO),
            ("recount_every", self.recount_every, Duration::from_secs(1)),
            ("find_orphans_every", self.find_orphans_every, Duration::from_secs(1)),
        ] {
            if !(least..=LONGEST).contains(&value) {
                return Err(wrong(key, format!("{value:?} is out of range"), format!("use {least:?} to 100 years")));
            }
        }
        Ok(())
    }
}

pub(crate) const SECTION: &str = "batches";

pub(crate) fn wrong(key: &'static str, found: impl Into<String>, remedy: impl Into<String>) -> ConfigError {
    ConfigError::new(Some(SECTION), key, Problem::new(found, remedy))
}
