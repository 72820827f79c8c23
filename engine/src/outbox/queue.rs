//! A queue as a sweep whose keys are the queue's keys.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use deadpool_postgres::ClientWrapper;
use time::OffsetDateTime;

use super::cursors::Cursors;
use super::{Handler, Item, delivery};
use crate::db::query;
use crate::model::{BoxError, ConfigError, Moment, Problem, Result, within};
use crate::sweep::{Cadence, Counted, Sweep, SweepRules, Swept, Walk, count};

const PREFIX: &str = "outbox:";

/// One queue of the outbox and its handler. Give it to a [`crate::Sweeper`].
#[derive(Clone)]
#[must_use]
pub struct Queue {
    sweep_name: String,
    pub(super) handler: Arc<dyn Handler>,
    pub(super) rules: SweepRules,
    pub(super) batch_size: u32,
    pub(super) concurrency: u32,
    pub(super) max_attempts: u32,
    pub(super) timeout: Duration,
    pub(super) cursors: Arc<Cursors>,
}

impl Queue {
    /// A queue that is only counted until it is [`enabled`](Self::enabled).
    pub fn new(name: &str, handler: impl Handler + 'static) -> Self {
        Self {
            sweep_name: format!("{PREFIX}{name}"),
            handler: Arc::new(handler),
            rules: SweepRules { cadence: Cadence::Prompt, ..SweepRules::default() },
            batch_size: 1_000,
            concurrency: 8,
            max_attempts: 20,
            timeout: Duration::from_secs(30),
            cursors: Arc::new(Cursors::new()),
        }
    }

    /// The enable flag. While it is off, items collect.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.rules.enabled = enabled;
        self
    }

    /// Whether the handler destroys data, so that legal holds bind it. Default: true.
    pub fn destroys(mut self, destroys: bool) -> Self {
        self.rules.destroys = destroys;
        self
    }

    /// The most items in one batch: 1 to 10,000. Default: 1,000.
    pub fn batch_size(self, batch_size: u32) -> Self {
        Self { batch_size, ..self }
    }

    /// How many keys are handled at once: 1 to 256. Default: 8.
    pub fn concurrency(self, concurrency: u32) -> Self {
        Self { concurrency, ..self }
    }

    /// After how many failed deliveries an item is parked: 1 to 1,000. Default: 20.
    pub fn max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// How long the handler may take over one batch: 1 ms to 1 hour. Default: 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) fn queue(&self) -> &str {
        &self.sweep_name[PREFIX.len()..]
    }
}

#[async_trait]
impl Sweep for Queue {
    fn name(&self) -> &str {
        &self.sweep_name
    }

    fn rules(&self) -> SweepRules {
        self.rules
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        db.batch_execute(sql!("outbox/plans_pin")).await?;
        let page = &query(db, sql!("outbox/keys_list"), &[&self.queue(), &walk.after, &walk.limit]).await?[0];
        let (keys, latest): (Vec<String>, _) = (page.get("keys"), Moment::from(walk.now) + walk.settings.max_backoff);
        if page.get::<_, Moment>("last_due_at") > latest {
            query(db, sql!("outbox/items_reschedule"), &[&self.queue(), &keys, &walk.now, &latest]).await?;
        }
        Ok(keys)
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        Ok(delivery::deliver(self, db, walk, keys).await?)
    }

    async fn backlog(&self, db: &ClientWrapper, _now: OffsetDateTime) -> Result<Counted, BoxError> {
        let row = &query(db, sql!("outbox/items_count"), &[&self.queue(), &self.rules.destroys]).await?[0];
        let [due, held, failing, parked] = ["due", "held", "failing", "parked"].map(|column| count(row, column));
        Ok(Counted { due, held, failing, parked, cause: row.get("cause"), due_since: None })
    }

    fn check(&self) -> Result<(), ConfigError> {
        if !(1..=200).contains(&self.queue().len()) {
            let problem = Problem::new("the queue's name is empty or too long", "give it 1 to 200 bytes of text");
            return Err(ConfigError::new(None, "name", problem));
        }
        within("batch_size", self.batch_size, 1, 10_000)?;
        within("concurrency", self.concurrency, 1, 256)?;
        within("max_attempts", self.max_attempts, 1, 1_000)?;
        within("timeout", self.timeout, Duration::from_millis(1), Duration::from_secs(3_600))
    }
}

/// Every queue that has items, switched off: good for counting only.
pub(crate) async fn stored_queues(db: &ClientWrapper) -> Result<Vec<Arc<dyn Sweep>>> {
    let rows = query(db, sql!("outbox/queues_list"), &[]).await?;
    Ok(rows.iter().map(|row| Arc::new(Queue::new(row.get(0), NoHandler)) as _).collect())
}

struct NoHandler;

#[async_trait]
impl Handler for NoHandler {
    async fn handle(&self, _key: &str, _items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        Err("this queue has no handler".into())
    }
}
