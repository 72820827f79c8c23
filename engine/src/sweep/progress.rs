//! A kind's row in `pgretire.sweeps`.

use std::time::Duration;

use time::OffsetDateTime;
use tokio_postgres::Row;

use super::Cadence;
use crate::model::Moment;

const PROMPT_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Progress {
    pub(super) now: OffsetDateTime,
    pub(super) key_format: String,
    pub(super) walks: i64,
    pub(super) after: Option<String>,
    pub(super) more: bool,
    pub(super) started_at: Option<OffsetDateTime>,
    pub(super) turned_at: Option<OffsetDateTime>,
    /// The note of a hold on everything.
    pub(super) hold: Option<String>,
    pub(super) any_hold: bool,
    pub(super) next_retry: Option<(String, OffsetDateTime)>,
}

impl Progress {
    /// Times in the future come from a clock that has since been put right. They are forgotten, and
    /// with its start goes the walk, whose thresholds derive from it.
    pub(super) fn from_row(row: &Row) -> Self {
        let now = row.get("now");
        let past = |column: &str| row.get::<_, Option<OffsetDateTime>>(column).filter(|at| *at <= now);
        Self {
            now,
            key_format: row.get("key_format"),
            walks: row.get("walks"),
            after: past("started_at").and(row.get("after_key")),
            more: row.get("more"),
            started_at: past("started_at"),
            turned_at: past("turned_at"),
            hold: row.get("hold"),
            any_hold: row.get("any_hold"),
            next_retry: row.get::<_, Option<String>>("failed_key").zip(row.get("retry_at")),
        }
    }

    pub(super) fn next_walk(&self, cadence: Cadence, pause: Duration) -> Moment {
        let (Some(started_at), Some(turned_at)) = (self.started_at, self.turned_at) else { return Moment::Beginning };
        match cadence {
            Cadence::Usual => Moment::from(turned_at) + pause,
            Cadence::Prompt => Moment::from(turned_at) + pause.min(PROMPT_PAUSE),
            Cadence::Every(interval) => Moment::from(started_at) + interval,
        }
    }
}
