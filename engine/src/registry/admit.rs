//! Typed wrappers for what a writer calls before it depends on a bucket.

use time::OffsetDateTime;
use tokio_postgres::Transaction;
use tokio_postgres::types::Type;

use crate::model::{BucketState, Error, Result, printable};

/// Why [`admit`] did not admit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdmitError {
    /// The bucket is not active. The transaction is still usable.
    #[error("the bucket of family {} around {instant} is {}", printable(.family), .state.as_str())]
    Refused {
        /// The family that was asked for.
        family: String,
        /// The instant that was asked for.
        instant: OffsetDateTime,
        /// What the bucket is instead.
        state: BucketState,
    },
    /// The question could not be answered. Above READ COMMITTED, SQLSTATE 40001 asks for a retry.
    #[error(transparent)]
    Failed(#[from] Error),
}

/// Returns the state of the bucket around `instant`. If it is active, it stays so until the
/// transaction ends or rolls back to an earlier savepoint.
pub async fn try_admit(transaction: &Transaction<'_>, family: &str, instant: OffsetDateTime) -> Result<BucketState> {
    let parameters = [(&family as _, Type::TEXT), (&instant as _, Type::TIMESTAMPTZ)];
    let row = transaction.query_typed_one("SELECT pgretire.try_admit($1, $2)", &parameters).await?;
    Ok(BucketState::from_sql(row.get(0)))
}

/// Like [`try_admit`], but anything other than an active bucket is an error.
pub async fn admit(transaction: &Transaction<'_>, family: &str, instant: OffsetDateTime) -> Result<(), AdmitError> {
    match try_admit(transaction, family, instant).await? {
        BucketState::Active => Ok(()),
        state => Err(AdmitError::Refused { family: family.to_owned(), instant, state }),
    }
}

/// Admits, and promises that the bucket around `instant` stays until `until`, whatever the
/// retention. If the bucket is not active, the server raises an error and the transaction fails.
pub async fn keep_until(
    transaction: &Transaction<'_>,
    family: &str,
    instant: OffsetDateTime,
    until: OffsetDateTime,
) -> Result<()> {
    let parameters = [(&family as _, Type::TEXT), (&instant as _, Type::TIMESTAMPTZ), (&until as _, Type::TIMESTAMPTZ)];
    transaction.query_typed("SELECT pgretire.keep_until($1, $2, $3)", &parameters).await?;
    Ok(())
}
