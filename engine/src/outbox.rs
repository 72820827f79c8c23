//! Work outside the database that a transaction asks for, delivered at least once after it commits.

mod cursors;
mod delivery;
#[cfg(feature = "object-store")]
mod objects;
mod queue;

use async_trait::async_trait;
use deadpool_postgres::Pool;
use time::OffsetDateTime;
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

#[cfg(feature = "object-store")]
pub use objects::DeleteObjects;
pub use queue::Queue;
pub(crate) use queue::stored_queues;

use crate::db::Connection;
use crate::model::{BoxError, Result};
use crate::registry::Schema;

/// One item of a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// The same on every delivery, so it can serve as an idempotency key.
    pub id: i64,
    /// How many deliveries are known to have failed.
    pub attempts: i32,
    /// The text that was enqueued.
    pub payload: String,
}

/// Does what the items of a [`Queue`] ask for. An item may arrive again, so it must be idempotent.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Handles a batch of one key, and returns the id and the cause of each item that failed.
    ///
    /// An error, a panic or a time-out fails the whole batch, whose items then come back in smaller
    /// ones. The future is dropped at the time-out, at shutdown and when the connection is lost.
    /// Causes are shown to operators, so keep the items' content out of them.
    async fn handle(&self, key: &str, items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError>;
}

/// Adds an item to a queue, if the transaction commits.
///
/// `belongs_to` names the family and the instant of the data that the item would destroy. A legal
/// hold on those then keeps it from being delivered.
pub async fn enqueue(
    transaction: &Transaction<'_>,
    queue: &str,
    key: &str,
    item: &str,
    belongs_to: Option<(&str, OffsetDateTime)>,
) -> Result<()> {
    let (family, instant) = belongs_to.unzip();
    let parameters = [
        (&queue as _, Type::TEXT),
        (&key as _, Type::TEXT),
        (&item as _, Type::TEXT),
        (&family as _, Type::TEXT),
        (&instant as _, Type::TIMESTAMPTZ),
    ];
    transaction.query_typed("SELECT pgretire.enqueue($1, $2, $3, $4, $5)", &parameters).await?;
    Ok(())
}

/// Gives the parked items of a queue, or of one of its keys, a fresh start. Returns their number.
pub async fn requeue(pool: &Pool, queue: &str, key: Option<&str>) -> Result<u64> {
    let db = Connection::open(pool).await?;
    Schema::engine().require(&db).await?;
    Ok(db.execute(sql!("outbox/parked_requeue"), &[&queue, &key]).await?)
}
