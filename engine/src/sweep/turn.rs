//! One turn of one kind: a transaction that works on a page, or on an item that failed before.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use deadpool_postgres::ClientWrapper;
use time::OffsetDateTime;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::stride::Stride;
use super::{Cadence, Sweep, SweepRules, SweepSettings, Swept, Walk};
use crate::error::{is_about_a_value, is_raised_by_user};
use crate::{Error, Moment, Result};

const PROMPT_PAUSE: Duration = Duration::from_secs(1);

/// How a turn ended.
pub(super) enum Turned {
    /// It moved the kind on.
    Worked(Swept),
    /// Nothing is due for this long.
    Resting(Duration),
    /// A hold on everything stands, with this note.
    Held(String),
    /// Another replica is having its turn.
    Elsewhere,
}

/// What one pass remembers of a kind.
#[derive(Default)]
pub(super) struct Visit {
    /// The number of walks and the time at the first turn. A pass starts one more walk, and retries
    /// what was due then, so it comes to an end.
    first: Option<(i64, OffsetDateTime)>,
    validated: bool,
    retried_last: bool,
}

/// A kind's row in `pgretire.sweeps`.
struct Standing {
    now: OffsetDateTime,
    key_format: String,
    walks: i64,
    after: Option<String>,
    more: bool,
    started_at: Option<OffsetDateTime>,
    turned_at: Option<OffsetDateTime>,
    hold: Option<String>,
    next_retry: Option<(String, OffsetDateTime)>,
}

impl Standing {
    fn from_row(row: &Row) -> Self {
        Self {
            now: row.get("now"),
            key_format: row.get("key_format"),
            walks: row.get("walks"),
            after: row.get("after_key"),
            more: row.get("more"),
            started_at: row.get("started_at"),
            turned_at: row.get("turned_at"),
            hold: row.get("hold"),
            next_retry: row.get::<_, Option<String>>("failed_key").zip(row.get("retry_at")),
        }
    }

    fn next_walk(&self, cadence: Cadence, pause: Duration) -> Moment {
        let (Some(started_at), Some(turned_at)) = (self.started_at, self.turned_at) else { return Moment::Beginning };
        match cadence {
            Cadence::Usual => Moment::from(turned_at) + pause,
            Cadence::Prompt => Moment::from(turned_at) + pause.min(PROMPT_PAUSE),
            Cadence::Every(interval) => Moment::from(started_at) + interval,
        }
    }
}

pub(super) struct Turn<'a> {
    pub(super) db: &'a ClientWrapper,
    pub(super) settings: &'a SweepSettings,
    pub(super) sweep: &'a dyn Sweep,
    pub(super) rules: SweepRules,
    pub(super) stride: &'a mut Stride,
    pub(super) visit: &'a mut Visit,
    /// Starts a walk without waiting out the pause.
    pub(super) eager: bool,
}

impl Turn<'_> {
    /// On an error the caller rolls back.
    pub(super) async fn take(mut self) -> Result<Turned> {
        let turned = match self.begin().await? {
            Some(standing) => self.choose(standing).await?,
            None => Turned::Elsewhere,
        };
        self.db.batch_execute("COMMIT").await?;
        Ok(turned)
    }

    async fn begin(&self) -> Result<Option<Standing>> {
        let name = self.sweep.name();
        if self.visit.first.is_none() {
            self.query(sql!("sweep/kind_register"), &[&name]).await?;
        }
        self.db.batch_execute("BEGIN").await?;
        let locked = self.query(sql!("sweep/kind_try_lock"), &[&name, &self.rules.destroys]).await?;
        if !locked.first().is_some_and(|row| row.get(0)) {
            return Ok(None);
        }
        // A new statement, so it sees the last replica's cursor and any hold that came during the wait.
        let rows = self.query(sql!("sweep/kind_read"), &[&name, &self.settings.clock.now()]).await?;
        Ok(rows.first().map(Standing::from_row))
    }

    async fn choose(&mut self, standing: Standing) -> Result<Turned> {
        if let Some(note) = standing.hold.as_ref().filter(|_| self.rules.destroys) {
            return Ok(Turned::Held(note.clone()));
        }
        let (first_walks, first_now) = *self.visit.first.get_or_insert((standing.walks, standing.now));
        let next_walk = standing.next_walk(self.rules.cadence, self.settings.pause);
        let eager = self.eager && !matches!(self.rules.cadence, Cadence::Every(_));
        let starts = standing.walks == first_walks && (eager || next_walk <= standing.now.into());
        let walks = standing.after.is_some() || standing.more || starts;
        let retry = standing.next_retry.clone().filter(|(_, at)| *at <= first_now);

        if !walks && retry.is_none() {
            let next_retry = standing.next_retry.map_or(Moment::Never, |(_, at)| at.into());
            return Ok(Turned::Resting(next_walk.min(next_retry).since(standing.now.into())));
        }
        if !self.visit.validated && !self.validate(&standing).await? {
            return self.advance(Standing { after: None, next_retry: None, ..standing }).await;
        }
        // Retries and pages alternate, so that neither starves the other.
        self.visit.retried_last = retry.is_some() && !(walks && self.visit.retried_last);
        match retry.filter(|_| self.visit.retried_last) {
            Some((key, _)) => self.retry(standing, key).await,
            None => self.advance(standing).await,
        }
    }

    /// Returns whether the stored keys still mean what they did.
    async fn validate(&mut self, standing: &Standing) -> Result<bool> {
        self.db.batch_execute("SAVEPOINT validation; SET LOCAL transaction_read_only = on").await?;
        self.sweep.validate(self.db).await?;
        let key_format = self.sweep.key_format(self.db).await?;
        self.db.batch_execute("ROLLBACK TO validation; RELEASE validation").await?;
        self.visit.validated = true;
        if key_format != standing.key_format {
            self.query(sql!("sweep/kind_reset"), &[&self.sweep.name(), &key_format]).await?;
        }
        Ok(key_format == standing.key_format)
    }

    async fn retry(&mut self, mut standing: Standing, key: String) -> Result<Turned> {
        let keys = [key];
        match self.process(&self.walk(&standing), &keys).await? {
            Ok(swept) => {
                self.query(sql!("sweep/failure_clear"), &[&self.sweep.name(), &keys[0]]).await?;
                if swept.more {
                    standing.more = true;
                    self.save(&standing).await?;
                }
                Ok(Turned::Worked(swept))
            }
            Err(cause) => self.back_off(&keys[0], &cause).await,
        }
    }

    async fn advance(&mut self, mut standing: Standing) -> Result<Turned> {
        if standing.after.is_none() {
            (standing.walks, standing.started_at, standing.more) = (standing.walks + 1, Some(standing.now), false);
        }
        let (began, limit) = (Instant::now(), self.stride.limit());
        let mut walk = self.walk(&standing);
        let mut keys = self.sweep.page(self.db, &walk).await?;
        let examined = keys.len();
        standing.after = keys.last().filter(|_| examined >= limit).cloned();
        if standing.next_retry.is_some() {
            let rows = self.query(sql!("sweep/failures_find"), &[&self.sweep.name(), &keys]).await?;
            let failed: HashSet<&str> = rows.iter().map(|row| row.get(0)).collect();
            (walk.skipped, keys) = keys.into_iter().partition(|key| failed.contains(key.as_str()));
        }

        let outcome = if keys.is_empty() { Ok(Swept::default()) } else { self.process(&walk, &keys).await? };
        let turned = match outcome {
            Ok(swept) => {
                standing.more |= swept.more;
                match swept.reached.filter(|reached| (1..keys.len()).contains(reached)) {
                    Some(reached) => {
                        standing.after = Some(keys.swap_remove(reached - 1));
                        self.stride.cut_short(reached);
                    }
                    None => self.stride.passed(limit, began.elapsed() < self.settings.statement_timeout / 8),
                }
                Turned::Worked(swept)
            }
            Err(cause) if keys.len() == 1 => {
                self.stride.cornered();
                self.back_off(&keys[0], &cause).await?
            }
            Err(_) => {
                self.stride.narrow(examined.min(limit));
                // Also at the start of a walk, the next turn must carry on.
                (standing.after, standing.more) = (walk.after.clone(), standing.more || walk.after.is_none());
                Turned::Worked(Swept::default())
            }
        };
        self.save(&standing).await?;
        Ok(turned)
    }

    /// The inner error is one that an item may have caused, and its work is rolled back.
    async fn process(&self, walk: &Walk, keys: &[String]) -> Result<Result<Swept>> {
        self.db.batch_execute("SAVEPOINT page").await?;
        let attempt = async {
            let swept = self.sweep.process(self.db, walk, keys).await?;
            // A deferred constraint would otherwise fail the commit, where no item can be blamed.
            self.db.batch_execute("SET CONSTRAINTS ALL IMMEDIATE; RELEASE page").await?;
            Ok(swept)
        };
        match attempt.await {
            Err(error) if self.db.is_closed() || fails_every_item(&error) => Err(error),
            Err(error) => {
                self.db.batch_execute("ROLLBACK TO page; RELEASE page").await?;
                Ok(Err(error))
            }
            done => Ok(done),
        }
    }

    async fn back_off(&self, key: &str, cause: &Error) -> Result<Turned> {
        let (cause, most) = (cause.to_string(), self.settings.max_backoff.as_secs_f64());
        let now = self.settings.clock.now();
        self.query(sql!("sweep/failure_record"), &[&self.sweep.name(), &key, &cause, &most, &now]).await?;
        Ok(Turned::Worked(Swept { failed: 1, cause: Some(cause), ..Swept::default() }))
    }

    async fn save(&self, standing: &Standing) -> Result<()> {
        let Standing { walks, after, more, started_at, .. } = standing;
        let now = self.settings.clock.now();
        self.query(sql!("sweep/kind_save"), &[&self.sweep.name(), walks, after, more, started_at, &now]).await?;
        Ok(())
    }

    fn walk(&self, standing: &Standing) -> Walk {
        Walk {
            after: standing.after.clone(),
            limit: self.stride.limit() as i64,
            chunk: self.settings.page_size.into(),
            started_at: standing.started_at.unwrap_or(standing.now),
            now: standing.now,
            skipped: Vec::new(),
            settings: self.settings.clone(),
        }
    }

    async fn query(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        super::query(self.db, sql, parameters).await
    }
}

fn fails_every_item(error: &Error) -> bool {
    // The connection, an unsupported feature, a read-only server, a missing object or privilege,
    // a full disk, a shutdown.
    const CLASSES: [&str; 7] = ["08", "0A", "25", "3F", "42", "53", "57P"];
    match error {
        Error::Database(error) => error.inner().as_db_error().is_some_and(|server| {
            CLASSES.iter().any(|class| server.code().code().starts_with(class))
                && !is_raised_by_user(server)
                && !is_about_a_value(server)
        }),
        Error::Failed(_) => false,
        _ => true,
    }
}
