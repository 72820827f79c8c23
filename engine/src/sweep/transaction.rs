//! One turn of one kind: a transaction that works on a page, or on an item that failed before.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use deadpool_postgres::ClientWrapper;
use time::OffsetDateTime;
use tokio_postgres::error::SqlState;

use super::page_limit::{ChunkLimit, PageLimit};
use super::progress::Progress;
use super::savepoint::{self, RolledBack};
use super::{Cadence, Sweep, SweepRules, SweepSettings, Swept, Walk};
use crate::db::query;
use crate::model::{Error, Held, Moment, Result};

/// How a turn ended.
pub(super) enum Outcome {
    /// It moved the kind on.
    Worked(Swept),
    /// Nothing is due for this long.
    Idle(Duration),
    /// A hold on everything stands, with this note.
    Held(String),
    /// Another replica holds the kind's advisory lock.
    Locked,
}

/// What one pass remembers of a kind.
#[derive(Default)]
pub(super) struct PassState {
    /// The number of walks and the time at the first turn. A pass starts one more walk, and retries
    /// what was due then, so it comes to an end.
    first: Option<(i64, OffsetDateTime)>,
    /// The format of its keys, once the kind is validated.
    key_format: Option<String>,
    retried_last: bool,
}

pub(super) struct PageTransaction<'a> {
    pub(super) db: &'a ClientWrapper,
    pub(super) settings: &'a SweepSettings,
    pub(super) sweep: &'a dyn Sweep,
    pub(super) rules: SweepRules,
    pub(super) page_limit: &'a mut PageLimit,
    pub(super) chunk_limit: &'a mut ChunkLimit,
    pub(super) pass_state: &'a mut PassState,
    /// Starts a walk without waiting out the pause.
    pub(super) skip_pause: bool,
}

impl PageTransaction<'_> {
    /// On an error the caller rolls back.
    pub(super) async fn run(mut self) -> Result<Outcome> {
        let outcome = match self.begin().await? {
            Some(progress) => self.retry_or_next_page(progress).await?,
            None => Outcome::Locked,
        };
        self.db.batch_execute("COMMIT").await?;
        Ok(outcome)
    }

    async fn begin(&self) -> Result<Option<Progress>> {
        let name = self.sweep.name();
        if self.pass_state.first.is_none() {
            query(self.db, sql!("sweep/kind_register"), &[&name]).await?;
        }
        self.db.batch_execute("BEGIN").await?;
        let locked = query(self.db, sql!("sweep/kind_try_lock"), &[&name, &self.rules.minds_holds()]).await?;
        if !locked.first().is_some_and(|row| row.get(0)) {
            return Ok(None);
        }
        // A new statement, so it sees the last replica's cursor and any hold that came during the wait.
        let progress = self.read_progress().await?;
        match &progress {
            Some(Progress { now, next_retry: Some(_), .. }) if self.pass_state.first.is_none() => {
                let most = self.settings.max_backoff.as_secs_f64();
                query(self.db, sql!("sweep/failures_reschedule"), &[&name, now, &most]).await?;
                self.read_progress().await
            }
            _ => Ok(progress),
        }
    }

    async fn read_progress(&self) -> Result<Option<Progress>> {
        let rows = query(self.db, sql!("sweep/kind_read"), &[&self.sweep.name(), &self.settings.clock.now()]).await?;
        Ok(rows.first().map(Progress::from_row))
    }

    async fn retry_or_next_page(&mut self, progress: Progress) -> Result<Outcome> {
        if let Some(note) = progress.hold.as_ref().filter(|_| self.rules.destroys) {
            return Ok(Outcome::Held(note.clone()));
        }
        let (first_walks, first_now) = *self.pass_state.first.get_or_insert((progress.walks, progress.now));
        let next_walk = progress.next_walk(self.rules.cadence, self.settings.pause);
        let skip_pause = self.skip_pause && !matches!(self.rules.cadence, Cadence::Every(_));
        let starts = progress.walks == first_walks && (skip_pause || next_walk <= progress.now.into());
        let walks = progress.after.is_some() || progress.more || starts;
        let retry = progress.next_retry.clone().filter(|(_, at)| *at <= first_now);

        if self.pass_state.key_format.as_ref().is_some_and(|own| *own != progress.key_format) {
            return Err(Error::refused(
                format!("another sweep has its name, on {}", progress.key_format),
                "rename one of them",
            ));
        }
        // The schedule that is stored may be that of another table or condition.
        if !walks && retry.is_none() && self.shares_keys(&self.sweep.key_format(self.db).await?, &progress) {
            let next_retry = progress.next_retry.map_or(Moment::Never, |(_, at)| at.into());
            return Ok(Outcome::Idle(next_walk.min(next_retry).since(progress.now.into())));
        }
        if let Some(hours) = self.settings.clock.skew(progress.now.into()).filter(|_| self.rules.destroys) {
            return Err(Error::Failed(Held::Clock(hours).to_string()));
        }
        if self.pass_state.key_format.is_none() && !self.validate(&progress).await? {
            return self.next_page(Progress { after: None, next_retry: None, ..progress }).await;
        }
        // Retries and pages alternate, so that neither starves the other.
        self.pass_state.retried_last = retry.is_some() && !(walks && self.pass_state.retried_last);
        match retry.filter(|_| self.pass_state.retried_last) {
            Some((key, _)) => self.retry(progress, key).await,
            None => self.next_page(progress).await,
        }
    }

    /// Returns whether the stored keys still mean what they did.
    async fn validate(&mut self, progress: &Progress) -> Result<bool> {
        self.db.batch_execute("SAVEPOINT validation; SET LOCAL transaction_read_only = on").await?;
        self.sweep.validate(self.db).await?;
        let key_format = self.sweep.key_format(self.db).await?;
        self.db.batch_execute("ROLLBACK TO validation; RELEASE validation").await?;
        let is_same = self.shares_keys(&key_format, progress);
        if key_format != progress.key_format {
            query(self.db, sql!("sweep/kind_reset"), &[&self.sweep.name(), &key_format, &is_same]).await?;
        }
        self.pass_state.key_format = Some(key_format);
        Ok(is_same)
    }

    /// A declared sweep's cursor that was stored without its condition counts as its own.
    fn shares_keys(&self, key_format: &str, stored: &Progress) -> bool {
        let keys = key_format.rsplit_once(" where ").filter(|_| self.rules.declared).map(|(keys, _)| keys);
        key_format == stored.key_format || keys == Some(&stored.key_format)
    }

    async fn retry(&mut self, mut progress: Progress, key: String) -> Result<Outcome> {
        let keys = [key];
        let swept = match self.process(&progress, &self.walk(&progress), &keys).await? {
            Ok(swept) => swept,
            Err(RolledBack::Retiring) => Swept::default().waiting(1),
            Err(reason) if self.shrinks_chunk(&reason) => return Ok(Outcome::Worked(Swept::default())),
            Err(reason) => return self.put_off(&keys[0], reason).await,
        };
        query(self.db, sql!("sweep/failure_clear"), &[&self.sweep.name(), &keys[0]]).await?;
        if swept.more {
            progress.more = true;
            self.save(&progress).await?;
        }
        Ok(Outcome::Worked(swept))
    }

    async fn next_page(&mut self, mut progress: Progress) -> Result<Outcome> {
        if progress.after.is_none() {
            (progress.walks, progress.started_at, progress.more) = (progress.walks + 1, Some(progress.now), false);
        }
        let (began, limit) = (Instant::now(), self.page_limit.get());
        let mut walk = self.walk(&progress);
        let mut keys = self.sweep.page(self.db, &walk).await?;
        let examined = keys.len();
        progress.after = keys.last().filter(|_| examined >= limit).cloned();
        if progress.next_retry.is_some() {
            let rows = query(self.db, sql!("sweep/failures_find"), &[&self.sweep.name(), &keys]).await?;
            let failed: HashSet<&str> = rows.iter().map(|row| row.get(0)).collect();
            (walk.skipped, keys) = keys.into_iter().partition(|key| failed.contains(key.as_str()));
        }

        let processed =
            if keys.is_empty() { Ok(Swept::default()) } else { self.process(&progress, &walk, &keys).await? };
        let smaller_chunk = processed.as_ref().is_err_and(|reason| self.shrinks_chunk(reason));
        let outcome = match processed {
            Ok(swept) => {
                let quick = began.elapsed() < self.settings.statement_timeout / 8;
                if quick {
                    self.chunk_limit.quickly_changed(swept.rows);
                }
                progress.more |= swept.more;
                match swept.reached.filter(|reached| (1..keys.len()).contains(reached)) {
                    Some(reached) => {
                        progress.after = Some(keys.swap_remove(reached - 1));
                        self.page_limit.shrink_to(reached);
                    }
                    None => self.page_limit.advanced(limit, quick),
                }
                Outcome::Worked(swept)
            }
            Err(reason) if keys.len() == 1 && !smaller_chunk => {
                self.page_limit.isolated();
                self.put_off(&keys[0], reason).await?
            }
            Err(_) => {
                if !smaller_chunk {
                    self.page_limit.halve(examined.min(limit));
                }
                // Also at the start of a walk, the next turn must carry on. It counts that walk again.
                progress.walks -= i64::from(walk.after.is_none());
                (progress.after, progress.more) = (walk.after.clone(), progress.more || walk.after.is_none());
                Outcome::Worked(Swept::default())
            }
        };
        if let Outcome::Worked(Swept { undeleted, .. }) = &outcome
            && !undeleted.is_empty()
        {
            query(self.db, sql!("sweep/undeleted_save"), &[&self.sweep.name(), &progress.walks, undeleted, &walk.now])
                .await?;
        }
        self.save(&progress).await?;
        Ok(outcome)
    }

    async fn process(&self, progress: &Progress, walk: &Walk, keys: &[String]) -> Result<Result<Swept, RolledBack>> {
        savepoint::process(self.db, self.sweep, walk, keys, self.rules.minds_holds() && progress.any_hold).await
    }

    fn shrinks_chunk(&mut self, reason: &RolledBack) -> bool {
        let timed_out = matches!(reason, RolledBack::Failed(error) if error.code() == Some(&SqlState::QUERY_CANCELED));
        self.rules.chunked && timed_out && self.chunk_limit.shrink()
    }

    /// A retirement is usually soon over, so the next walk meets that key. Walks skip the others until their retry.
    async fn put_off(&self, key: &str, reason: RolledBack) -> Result<Outcome> {
        let waiting = Swept::default().waiting(1);
        let (held, cause, swept) = match reason {
            RolledBack::Retiring => return Ok(Outcome::Worked(Swept { undeleted: vec![key.to_owned()], ..waiting })),
            RolledBack::Held => (true, "its work would change rows under a legal hold".to_owned(), waiting),
            RolledBack::Failed(error) => {
                (false, error.to_string(), Swept::default().failed(1).cause(error.to_string()))
            }
        };
        let (most, now) = (self.settings.max_backoff.as_secs_f64(), self.settings.clock.now());
        query(self.db, sql!("sweep/failure_record"), &[&self.sweep.name(), &key, &cause, &most, &now, &held]).await?;
        Ok(Outcome::Worked(swept))
    }

    async fn save(&self, progress: &Progress) -> Result<()> {
        let Progress { walks, after, more, started_at, .. } = progress;
        let now = self.settings.clock.now();
        query(self.db, sql!("sweep/kind_save"), &[&self.sweep.name(), walks, after, more, started_at, &now]).await?;
        Ok(())
    }

    fn walk(&self, progress: &Progress) -> Walk {
        Walk {
            after: progress.after.clone(),
            limit: self.page_limit.get() as i64,
            chunk: self.chunk_limit.get().into(),
            started_at: progress.started_at.unwrap_or(progress.now),
            now: progress.now,
            skipped: Vec::new(),
            settings: self.settings.clone(),
        }
    }
}
