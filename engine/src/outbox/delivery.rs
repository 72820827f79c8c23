//! One turn of a queue: read items, hand them over key by key, and record what became of them.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use deadpool_postgres::ClientWrapper;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use super::{Item, Queue};
use crate::db::query;
use crate::model::{BoxError, Error, Result};
use crate::sweep::{IDLE_MARGIN, Swept, Walk};

/// After this long a turn starts no more batches, since other kinds and new holds wait for it.
const START_BATCHES_FOR: Duration = Duration::from_secs(1);
const CONNECTION_CHECK: Duration = Duration::from_millis(20);
const MAX_CAUSE_CHARS: usize = 1_000;

/// A row's `ctid`, by which it is deleted without another descent of the index.
#[derive(Clone, Copy, Debug)]
struct Ctid([u8; 6]);

impl FromSql<'_> for Ctid {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(raw.try_into()?))
    }

    accepts!(TID);
}

impl ToSql for Ctid {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    accepts!(TID);
    to_sql_checked!();
}

/// The items of one key in this turn.
struct KeyGroup {
    /// The key's place in the page, from 1.
    position: usize,
    ctids: Vec<Ctid>,
    items: Vec<Item>,
    /// How many of the items the handler has seen.
    handled: usize,
    causes: HashMap<i64, String>,
}

impl KeyGroup {
    fn from_row(row: &Row) -> Self {
        let (ids, attempts, payloads): (Vec<i64>, Vec<i32>, Vec<String>) = (row.get(2), row.get(3), row.get(4));
        let items = ids.into_iter().zip(attempts).zip(payloads);
        Self {
            position: row.get::<_, i64>(0) as usize,
            ctids: row.get(1),
            items: items.map(|((id, attempts), payload)| Item { id, attempts, payload }).collect(),
            handled: 0,
            causes: HashMap::new(),
        }
    }

    /// One batch after another, so that a key never has two in flight.
    async fn handle(&mut self, queue: &Queue, key: &str, began: Instant, first: bool) {
        while self.handled < self.items.len() && (began.elapsed() < START_BATCHES_FOR || first && self.handled == 0) {
            let batch = next_batch(queue, &self.items[self.handled..]);
            let call = AssertUnwindSafe(async { queue.handler.handle(key, batch).await }).catch_unwind();
            let failed = match timeout(queue.timeout, call).await {
                Ok(Ok(Ok(failed))) => Ok(failed),
                Ok(Ok(Err(error))) => Err(cause(error)),
                Ok(Err(_)) => Err("the handler panicked".to_owned()),
                Err(_) => Err(format!("the handler took longer than {:?}", queue.timeout)),
            };
            match failed {
                Ok(failed) => self.causes.extend(failed.into_iter().map(|(id, error)| (id, cause(error)))),
                Err(cause) => self.causes.extend(batch.iter().map(|item| (item.id, cause.clone()))),
            }
            self.handled += batch.len();
        }
    }
}

pub(super) async fn deliver(queue: &Queue, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept> {
    let batch_size = i64::from(queue.batch_size);
    let in_all = walk.chunk.max(batch_size * i64::from(queue.concurrency));
    let each = batch_size * (in_all / batch_size / keys.len() as i64).max(1);
    let idle = (START_BATCHES_FOR + queue.timeout + IDLE_MARGIN).as_millis();
    db.batch_execute(&format!("{} SET LOCAL idle_in_transaction_session_timeout = {idle}", sql!("outbox/plans_pin")))
        .await?;
    let cursors = queue.cursors.find(keys);
    let read: [&(dyn ToSql + Sync); 7] =
        [&queue.queue(), &keys, &walk.now, &each, &in_all, &queue.rules.destroys, &cursors];
    let mut groups: Vec<_> =
        query(db, sql!("outbox/items_read"), &read).await?.iter().map(KeyGroup::from_row).collect();

    let began = Instant::now();
    let calls: Vec<_> = (groups.iter_mut().enumerate())
        .map(|(index, group)| group.handle(queue, &keys[group.position - 1], began, index == 0))
        .collect();
    tokio::select! {
        _ = stream::iter(calls).buffer_unordered(queue.concurrency as usize).count() => {}
        // The lock went with the connection, so another replica may be starting on these keys.
        () = closed(db) => return Err(Error::Failed("the connection was lost during a delivery".to_owned())),
    }

    let full = groups.iter().map(|group| group.items.len() as i64).sum::<i64>() == in_all;
    let cut_short = full || groups.iter().any(|group| group.handled == 0);
    let started = groups.iter().filter(|group| group.handled > 0);
    let reached = started.clone().map(|group| group.position).max().filter(|_| cut_short);
    let unfinished: Vec<_> = started
        .filter(|group| {
            full && reached == Some(group.position) || group.handled < group.items.len() || group.handled as i64 == each
        })
        .map(|group| (keys[group.position - 1].clone(), group.items[group.handled - 1].id))
        .collect();
    let more = !unfinished.is_empty() || cursors.iter().any(|&id| id > 0);
    queue.cursors.replace(&keys[..reached.unwrap_or(keys.len())], unfinished);
    Ok(Swept { more, reached, ..record(queue, db, walk, &groups).await? })
}

async fn record(queue: &Queue, db: &ClientWrapper, walk: &Walk, groups: &[KeyGroup]) -> Result<Swept> {
    let (mut ctids, mut highest_id) = (Vec::new(), 0);
    let (mut failed_ctids, mut failed_ids, mut causes) = (Vec::new(), Vec::new(), Vec::new());
    for group in groups {
        for (item, ctid) in group.items[..group.handled].iter().zip(&group.ctids) {
            if let Some(cause) = group.causes.get(&item.id) {
                failed_ctids.push(ctid);
                failed_ids.push(item.id);
                causes.push(cause);
            } else {
                ctids.push(ctid);
                highest_id = item.id.max(highest_id);
            }
        }
    }
    if !ctids.is_empty() {
        query(db, sql!("outbox/items_delete"), &[&ctids, &queue.queue(), &highest_id]).await?;
    }
    if !failed_ids.is_empty() {
        let (attempts, most) = (queue.max_attempts as i32, walk.settings.max_backoff.as_secs_f64());
        let now = walk.settings.clock.now();
        query(db, sql!("outbox/items_fail"), &[&failed_ctids, &failed_ids, &causes, &attempts, &most, &now]).await?;
    }
    let (done, failed) = (ctids.len() as u64, failed_ids.len() as u64);
    Ok(Swept { done, rows: done, failed, cause: causes.pop().cloned(), ..Swept::default() })
}

/// Batches shrink with each failure, and a last attempt is made alone, so that an item which fails
/// whole batches takes no other with it to be parked.
fn next_batch<'a>(queue: &Queue, items: &'a [Item]) -> &'a [Item] {
    let room = |item: &Item| match item.attempts.unsigned_abs() {
        attempts if attempts + 1 >= queue.max_attempts => 1,
        attempts => queue.batch_size.checked_shr(2 * attempts).unwrap_or(0).max(1) as usize,
    };
    let (mut length, mut most) = (0, usize::MAX);
    for item in items {
        most = most.min(room(item));
        if length >= most {
            break;
        }
        length += 1;
    }
    &items[..length]
}

async fn closed(db: &ClientWrapper) {
    while !db.is_closed() {
        sleep(CONNECTION_CHECK).await;
    }
}

fn cause(error: BoxError) -> String {
    Error::from(error).to_string().chars().take(MAX_CAUSE_CHARS).collect()
}
