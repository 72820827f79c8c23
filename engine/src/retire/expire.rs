//! Deleting the exports that are past `export_retention`.

use super::export::while_connected;
use crate::model::{Bucket, Exporter, Result};
use crate::provision::Context;
use crate::registry::exports;

/// So many at a time, since the family's next export waits meanwhile.
const MOST: usize = 100;

/// Adds each bucket whose export has gone to `deleted`. The session must have the lock on the family's exports.
pub(crate) async fn delete_expired(cx: Context<'_>, exporter: &dyn Exporter, deleted: &mut Vec<Bucket>) -> Result<()> {
    let (session, clock) = (cx.session, &cx.settings.clock);
    // Another engine may have promised less for an export than this one would.
    exports::promise(session, cx.spec).await?;
    while deleted.len() < MOST {
        // The files go inside the transaction, so that a hold is either seen or placed after they have gone.
        session.run("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'").await?;
        let expired = exports::lock_expired(session, &cx.spec.name, exporter.location(), &cx.table.name, clock).await?;
        let Some((id, key, bucket)) = expired else { return session.run("COMMIT").await };
        while_connected(cx, exporter.delete(&key)).await?;
        exports::forget(session, id, clock).await?;
        session.run("COMMIT").await?;
        deleted.push(bucket);
    }
    Ok(())
}
