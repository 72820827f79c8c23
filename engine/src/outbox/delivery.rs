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
use crate::sweep::{IDLE_MARGIN, query};
use crate::{BoxError, Error, Result, Swept, Walk};

/// After this long a turn starts no more batches, since other kinds and new holds wait for it.
const TURN_LENGTH: Duration = Duration::from_secs(1);
const CONNECTION_CHECK: Duration = Duration::from_millis(20);
const MAX_CAUSE_CHARS: usize = 1_000;

/// A row's `ctid`, by which it is deleted without another descent of the index.
#[derive(Clone, Copy, Debug)]
struct Address([u8; 6]);

impl FromSql<'_> for Address {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(raw.try_into()?))
    }

    accepts!(TID);
}

impl ToSql for Address {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    accepts!(TID);
    to_sql_checked!();
}

/// The items of one key in this turn.
struct Share {
    /// The key's place in the page, from 1.
    position: usize,
    addresses: Vec<Address>,
    items: Vec<Item>,
    /// How many of the items the handler has seen.
    offered: usize,
    causes: HashMap<i64, String>,
}

impl Share {
    fn from_row(row: &Row) -> Self {
        let (ids, attempts, payloads): (Vec<i64>, Vec<i32>, Vec<String>) = (row.get(2), row.get(3), row.get(4));
        let items = ids.into_iter().zip(attempts).zip(payloads);
        Self {
            position: row.get::<_, i64>(0) as usize,
            addresses: row.get(1),
            items: items.map(|((id, attempts), payload)| Item { id, attempts, payload }).collect(),
            offered: 0,
            causes: HashMap::new(),
        }
    }

    /// One batch after another, so that a key never has two in flight.
    async fn offer(&mut self, queue: &Queue, key: &str, began: Instant, first: bool) {
        while self.offered < self.items.len() && (began.elapsed() < TURN_LENGTH || first && self.offered == 0) {
            let batch = next_batch(queue, &self.items[self.offered..]);
            let handled = AssertUnwindSafe(queue.handler.handle(key, batch)).catch_unwind();
            let failed = match timeout(queue.timeout, handled).await {
                Ok(Ok(Ok(failed))) => Ok(failed),
                Ok(Ok(Err(error))) => Err(cause(error)),
                Ok(Err(_)) => Err("the handler panicked".to_owned()),
                Err(_) => Err(format!("the handler took longer than {:?}", queue.timeout)),
            };
            match failed {
                Ok(failed) => self.causes.extend(failed.into_iter().map(|(id, error)| (id, cause(error)))),
                Err(cause) => self.causes.extend(batch.iter().map(|item| (item.id, cause.clone()))),
            }
            self.offered += batch.len();
        }
    }
}

pub(super) async fn deliver(queue: &Queue, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept> {
    let batch_size = i64::from(queue.batch_size);
    let in_all = walk.chunk.max(batch_size * i64::from(queue.concurrency));
    let each = batch_size * (in_all / batch_size / keys.len() as i64).max(1);
    let idle = (TURN_LENGTH + queue.timeout + IDLE_MARGIN).as_millis();
    db.batch_execute(&format!("{} SET LOCAL idle_in_transaction_session_timeout = {idle}", sql!("outbox/plans_pin")))
        .await?;
    let bookmarks = queue.bookmarks.find(keys);
    let read: [&(dyn ToSql + Sync); 7] =
        [&queue.queue(), &keys, &walk.now, &each, &in_all, &queue.rules.destroys, &bookmarks];
    let mut shares: Vec<_> = query(db, sql!("outbox/items_read"), &read).await?.iter().map(Share::from_row).collect();

    let began = Instant::now();
    let offers: Vec<_> = (shares.iter_mut().enumerate())
        .map(|(index, share)| share.offer(queue, &keys[share.position - 1], began, index == 0))
        .collect();
    tokio::select! {
        _ = stream::iter(offers).buffer_unordered(queue.concurrency as usize).count() => {}
        // The lock went with the connection, so another replica may be starting on these keys.
        () = closed(db) => return Err(Error::Failed("the connection was lost during a delivery".to_owned())),
    }

    let full = shares.iter().map(|share| share.items.len() as i64).sum::<i64>() == in_all;
    let cut_short = full || shares.iter().any(|share| share.offered == 0);
    let started = shares.iter().filter(|share| share.offered > 0);
    let reached = started.clone().map(|share| share.position).max().filter(|_| cut_short);
    let unfinished: Vec<_> = started
        .filter(|share| {
            full && reached == Some(share.position) || share.offered < share.items.len() || share.offered as i64 == each
        })
        .map(|share| (keys[share.position - 1].clone(), share.items[share.offered - 1].id))
        .collect();
    let more = !unfinished.is_empty() || bookmarks.iter().any(|&id| id > 0);
    queue.bookmarks.replace(&keys[..reached.unwrap_or(keys.len())], unfinished);
    Ok(Swept { more, reached, ..record(queue, db, walk, &shares).await? })
}

async fn record(queue: &Queue, db: &ClientWrapper, walk: &Walk, shares: &[Share]) -> Result<Swept> {
    let (mut addresses, mut highest_id) = (Vec::new(), 0);
    let (mut failed_addresses, mut failed_ids, mut causes) = (Vec::new(), Vec::new(), Vec::new());
    for share in shares {
        for (item, address) in share.items[..share.offered].iter().zip(&share.addresses) {
            if let Some(cause) = share.causes.get(&item.id) {
                failed_addresses.push(address);
                failed_ids.push(item.id);
                causes.push(cause);
            } else {
                addresses.push(address);
                highest_id = item.id.max(highest_id);
            }
        }
    }
    if !addresses.is_empty() {
        query(db, sql!("outbox/items_delete"), &[&addresses, &queue.queue(), &highest_id]).await?;
    }
    if !failed_ids.is_empty() {
        let (attempts, most) = (queue.max_attempts as i32, walk.settings.max_backoff.as_secs_f64());
        let now = walk.settings.clock.now();
        query(db, sql!("outbox/items_fail"), &[&failed_addresses, &failed_ids, &causes, &attempts, &most, &now])
            .await?;
    }
    let (done, failed) = (addresses.len() as u64, failed_ids.len() as u64);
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
