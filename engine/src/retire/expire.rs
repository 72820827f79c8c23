//! Deleting exports: those that nobody needs, and those that are past `export_retention`. The session must have
//! the lock on the family's exports. One that cannot be deleted is reported last, and holds up no other.
//!
//! Asking for an export's stamp first keeps an empty folder in the store's place from passing for a deletion.

use super::export::while_connected;
use crate::model::{Bucket, Error, Exporter, Result};
use crate::provision::Context;
use crate::registry::exports::{self, Expired};

/// So many at a time, since the family's next export waits meanwhile.
const MOST: usize = 100;

/// Deletes the files of exports that were never finished or no longer match: of one bucket, or of all.
pub(crate) async fn discard_needless(cx: Context<'_>, exporter: &dyn Exporter, bucket: Option<i32>) -> Result<()> {
    let mut failure = None;
    let needless = exports::discard_needless(cx.session, &cx.spec.name, exporter.location(), bucket).await?;
    for (id, key, store_was_used) in needless {
        if !store_was_used || attempt(cx, exporter, exporter.stamp(&key), &mut failure).await?.is_some() {
            delete(cx, exporter, id, &key, &mut failure).await?;
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Adds each bucket whose export has gone to `deleted`.
pub(crate) async fn delete_expired(cx: Context<'_>, exporter: &dyn Exporter, deleted: &mut Vec<Bucket>) -> Result<()> {
    let (session, mut failed, mut failure) = (cx.session, Vec::new(), None);
    // Another engine may have promised less for an export than this one would.
    exports::promise(session, cx.spec).await?;
    while deleted.len() < MOST {
        // The files go inside the transaction, so that a hold is either seen or placed after they have gone.
        session
            .run(
                "BEGIN; SET LOCAL synchronous_commit TO DEFAULT; SET LOCAL idle_in_transaction_session_timeout = '30s'",
            )
            .await?;
        let expired = exports::lock_expired(session, cx.spec, &cx.table.name, &failed, &cx.settings.clock).await?;
        let Some(Expired { id, key, bucket, deletion_began }) = expired else {
            session.run("COMMIT").await?;
            break;
        };
        match attempt(cx, exporter, exporter.stamp(&key), &mut failure).await? {
            // Someone else has moved or deleted it.
            Some(None) if !deletion_began => exports::forget(session, id, &cx.settings.clock).await?,
            // Committed first, or a crash and then a hold would leave missing files on record as kept.
            Some(_) if !deletion_began => exports::begin_deletion(session, id).await?,
            Some(_) if delete(cx, exporter, id, &key, &mut failure).await? => deleted.push(bucket),
            _ => failed.push(id),
        }
        session.run("COMMIT").await?;
    }
    failure.map_or(Ok(()), Err)
}

/// Returns whether it has gone.
async fn delete(
    cx: Context<'_>,
    exporter: &dyn Exporter,
    id: i64,
    key: &str,
    failure: &mut Option<Error>,
) -> Result<bool> {
    let is_gone = attempt(cx, exporter, exporter.delete(key), failure).await?.is_some();
    if is_gone {
        exports::forget(cx.session, id, &cx.settings.clock).await?;
    }
    Ok(is_gone)
}

/// `None` if the request failed. An error means that the store is down, and nothing else is worth trying.
async fn attempt<T>(
    cx: Context<'_>,
    exporter: &dyn Exporter,
    request: impl Future<Output = Result<T>>,
    failure: &mut Option<Error>,
) -> Result<Option<T>> {
    let error = match while_connected(cx, request).await {
        Ok(answer) => return Ok(Some(answer)),
        Err(error) => error,
    };
    while_connected(cx, exporter.probe()).await?;
    failure.get_or_insert(error);
    Ok(None)
}
