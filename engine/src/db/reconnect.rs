//! Riding out a database that is away.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use crate::model::{Error, Result};

const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();

/// Repeats `work` until it succeeds, or fails for a reason that waiting cannot mend.
///
/// It waits while the server is away, and while the schema is a later release's, as in a rolling
/// upgrade. It logs each new cause once. The `run` loops use it, and so can a host that may start
/// before its database does.
pub async fn wait_for_database<T, F: Future<Output = Result<T>>>(work: impl FnMut() -> F) -> Result<T> {
    let mut last_cause = None;
    let result = work
        .retry(PAUSES)
        .when(|error| matches!(error, Error::Database(_) | Error::Failed(_) | Error::SchemaTooNew { .. }))
        .notify(|error, _| {
            if last_cause.replace(error.to_string()) != last_cause {
                tracing::warn!("waiting for the database: {error}");
            }
        })
        .await;
    if result.is_ok() && last_cause.is_some() {
        tracing::info!("the database answers again");
    }
    result
}
