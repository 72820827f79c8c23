//! Counting what waits, for `plan`, `status`, `check` and the gauges.

use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use metrics::gauge;
use serde::Serialize;
use time::OffsetDateTime;
use tokio_postgres::error::SqlState;

use super::{Cadence, Sweep, Sweeper, catch_panic, count};
use crate::db::query;
use crate::model::{Error, Finding, FindingKind, Moment, Result, Tolerance};
use crate::outbox;
use crate::registry::Schema;

/// A kind's own count of its backlog. A plain number converts into one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counted {
    /// Items that a run would work on, the failing ones among them.
    pub due: u64,
    /// Items that would be due but for a legal hold.
    pub held: u64,
    /// Items that failed and are backing off. The sweeper adds those that it keeps track of.
    pub failing: u64,
    /// Items that are no longer tried until they are requeued.
    pub parked: u64,
    /// Why one of the failing or parked items failed, or what one of the others waits for.
    pub cause: Option<String>,
    /// When the oldest of the due and held items became due, for a kind whose work has a deadline.
    pub due_since: Option<Moment>,
}

impl Counted {
    /// Sets [`due`](#structfield.due).
    #[must_use]
    pub fn due(self, due: u64) -> Self {
        Self { due, ..self }
    }

    /// Sets [`held`](#structfield.held).
    #[must_use]
    pub fn held(self, held: u64) -> Self {
        Self { held, ..self }
    }

    /// Sets [`failing`](#structfield.failing).
    #[must_use]
    pub fn failing(self, failing: u64) -> Self {
        Self { failing, ..self }
    }

    /// Sets [`parked`](#structfield.parked).
    #[must_use]
    pub fn parked(self, parked: u64) -> Self {
        Self { parked, ..self }
    }

    /// Sets [`due_since`](#structfield.due_since).
    #[must_use]
    pub fn due_since(self, due_since: Option<Moment>) -> Self {
        Self { due_since, ..self }
    }

    /// Sets [`cause`](#structfield.cause).
    #[must_use]
    pub fn cause(self, cause: impl Into<String>) -> Self {
        Self { cause: Some(cause.into()), ..self }
    }
}

impl From<i64> for Counted {
    fn from(due: i64) -> Self {
        Self { due: due.unsigned_abs(), ..Self::default() }
    }
}

/// One kind as it stands.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Its name. An outbox queue's is `outbox:` and the queue's name.
    pub name: String,
    /// Its enable flag.
    pub enabled: bool,
    /// False for a queue that has items, but no handler in this sweeper.
    pub configured: bool,
    /// `None` if the count failed, or if the kind's tables are yet to be made by `migrate`.
    pub counted: Option<Counted>,
    /// The note of a hold on everything that stops it.
    pub hold: Option<String>,
    /// Why it cannot be counted, or why it last failed as a whole.
    pub trouble: Option<String>,
    /// When a sweeper last worked on it.
    pub swept_at: Option<Moment>,
    /// How long its latest walk took, or has taken so far.
    pub walk_seconds: Option<f64>,
    /// The longest that it rests between walks.
    #[serde(skip)]
    rest: Duration,
    #[serde(skip)]
    counted_at: Moment,
}

impl Backlog {
    /// Finds whether the kind fails, has items that fail, are parked or are overdue, or has a backlog
    /// that nobody works on.
    pub fn findings(&self, tolerance: Tolerance) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut find = |kind, message| findings.push(Finding { family: self.name.clone(), kind, message });
        if let Some(trouble) = &self.trouble {
            find(FindingKind::Refused, trouble.clone());
        }
        let Counted { due, held, failing, parked, cause, due_since } = self.counted.clone().unwrap_or_default();
        let (cause, now) = (cause.unwrap_or_default(), self.counted_at);
        if parked > 0 {
            find(FindingKind::Overdue, format!("{parked} parked: {cause}; mend that, then run `pgretire requeue`"));
        }
        if failing > 0 && self.enabled {
            find(FindingKind::Overdue, format!("{failing} failing: {cause}; they are tried again by themselves"));
        }
        if let Some(since) = due_since.filter(|since| *since + tolerance.overdue < now) {
            let remedy = match held {
                0 if failing + parked == 0 && !cause.is_empty() => cause,
                0 => "look for a long transaction, or a week that stays fenced".to_owned(),
                _ => format!("{held} of them are under a legal hold"),
            };
            find(FindingKind::Overdue, format!("{} left, the oldest due since {since}; {remedy}", due + held));
        }
        // A time in the future was written under a wrong clock, and a running sweeper would have replaced it.
        let silent =
            self.swept_at.is_none_or(|at| at + self.rest + tolerance.silence < now || now + tolerance.silence < at);
        if due > 0 && silent && (self.enabled || !self.configured) {
            let remedy = if self.configured { "start `pgretire run`" } else { "start the program that handles it" };
            find(FindingKind::Silence, format!("{due} waiting, and no sweeper has worked on it lately; {remedy}"));
        }
        findings
    }
}

impl Sweeper {
    /// Counts every kind, enabled or not, then every other queue that has items, and sets the
    /// backlog gauges. It writes nothing, and works before `migrate` and on a standby.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let count = async {
            let db = self.connect().await?;
            db.unless_silent(self.silence(), self.count_all(&db)).await
        };
        let counted = count.await;
        match &counted {
            Ok(backlogs) => {
                for backlog in backlogs.iter().filter(|backlog| backlog.configured) {
                    set_gauges(&backlog.name, Some(backlog));
                }
            }
            Err(_) => self.sweeps.iter().for_each(|sweep| set_gauges(sweep.name(), None)),
        }
        counted
    }

    /// The [findings](Backlog::findings) of every backlog.
    pub async fn check(&self, tolerance: Tolerance) -> Result<Vec<Finding>> {
        Ok(self.backlogs().await?.iter().flat_map(|backlog| backlog.findings(tolerance)).collect())
    }

    async fn count_all(&self, db: &ClientWrapper) -> Result<Vec<Backlog>> {
        db.batch_execute("SET default_transaction_read_only = on").await?;
        let now = query(db, "SELECT coalesce($1, now())", &[&self.settings.clock.now()]).await?[0].get(0);
        let migrated = match Schema::engine().require(db).await {
            Err(Error::NotMigrated { .. }) => false,
            other => other.map(|()| true)?,
        };
        let mut backlogs = Vec::new();
        for sweep in &self.sweeps {
            backlogs.push(count_one(db, sweep.as_ref(), now, migrated, self.settings.pause).await?);
        }
        let queues: Vec<Arc<dyn Sweep>> = if migrated { outbox::stored_queues(db).await? } else { Vec::new() };
        for queue in queues.iter().filter(|queue| self.sweeps.iter().all(|sweep| sweep.name() != queue.name())) {
            backlogs.push(Backlog {
                configured: false,
                ..count_one(db, queue.as_ref(), now, migrated, self.settings.pause).await?
            });
        }
        Ok(backlogs)
    }
}

async fn count_one(
    db: &ClientWrapper,
    sweep: &dyn Sweep,
    now: OffsetDateTime,
    migrated: bool,
    pause: Duration,
) -> Result<Backlog> {
    let rules = sweep.rules();
    db.batch_execute("BEGIN").await?;
    let counted = async {
        sweep.validate(db).await?;
        Ok::<_, Error>(sweep.backlog(db, now).await?)
    };
    let counted = catch_panic(counted).await;
    db.batch_execute("ROLLBACK").await?;

    let missing = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME, SqlState::UNDEFINED_FUNCTION];
    let awaits_migration = |error: &Error| !migrated && error.code().is_some_and(|code| missing.contains(code));
    let mut backlog = Backlog {
        name: sweep.name().to_owned(),
        enabled: rules.enabled,
        configured: true,
        trouble: counted.as_ref().err().filter(|error| !awaits_migration(error)).map(ToString::to_string),
        counted: counted.ok(),
        hold: None,
        swept_at: None,
        walk_seconds: None,
        rest: if let Cadence::Every(interval) = rules.cadence { interval } else { pause },
        counted_at: now.into(),
    };
    if migrated {
        let row = &query(db, sql!("sweep/kind_describe"), &[&sweep.name()]).await?[0];
        backlog.swept_at = row.get("turned_at");
        backlog.walk_seconds = row.get::<_, Option<f64>>("walk_seconds").filter(|seconds| *seconds >= 0.0);
        backlog.hold = row.get::<_, Option<String>>("hold").filter(|_| rules.destroys);
        backlog.trouble = backlog.trouble.or(row.get::<_, Option<String>>("trouble").filter(|_| rules.enabled));
        if let Some(counted) = &mut backlog.counted {
            counted.failing += count(row, "failing");
            counted.cause = counted.cause.take().or(row.get("cause"));
            if let Some(since) =
                row.get::<_, Option<Moment>>("undeleted_since").filter(|_| rules.enabled && counted.due > 0)
            {
                counted.due_since.get_or_insert(since);
                counted.cause.get_or_insert_with(|| {
                    "one of them needs a retiring bucket, or is locked, or a trigger keeps it".to_owned()
                });
            }
            let held = if backlog.hold.is_some() { counted.due } else { counted.due.min(count(row, "held")) };
            (counted.due, counted.held) = (counted.due - held, counted.held + held);
        }
    }
    Ok(backlog)
}

pub(super) fn set_gauges(name: &str, backlog: Option<&Backlog>) {
    let set = |gauge: &'static str, value: Option<f64>| {
        gauge!(gauge, "sweep" => name.to_owned()).set(value.unwrap_or(f64::NAN));
    };
    let counted = backlog.and_then(|backlog| backlog.counted.as_ref());
    set("pgretire_sweep_backlog", counted.map(|counted| counted.due as f64));
    set("pgretire_sweep_failing_items", counted.map(|counted| counted.failing as f64));
    set("pgretire_sweep_parked_items", counted.map(|counted| counted.parked as f64));
    let overdue = backlog
        .zip(counted)
        .map(|(backlog, counted)| counted.due_since.map_or(0.0, |since| backlog.counted_at.since(since).as_secs_f64()));
    set("pgretire_sweep_overdue_seconds", overdue);
    set("pgretire_sweep_walk_seconds", backlog.and_then(|backlog| backlog.walk_seconds));
}
