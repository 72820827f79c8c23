//! One call of [`Sweep::process`] in a savepoint, and why it was rolled back.

use deadpool_postgres::ClientWrapper;
use tokio_postgres::error::SqlState;

use super::{Sweep, Swept, Walk, catch_panic};
use crate::model::{Error, Result, is_about_a_value, is_raised_by_user};
use crate::registry::HeldChanges;

/// Why the work on some keys was undone. Any one of them may be the reason.
pub(super) enum RolledBack {
    Failed(Error),
    /// It changed rows that are under a legal hold.
    Held,
    /// It met a bucket in the middle of its retirement.
    Retiring,
}

/// With this a kind has its work undone and its keys offered again, without a failure.
#[derive(Debug, thiserror::Error)]
#[error("a partition was detached during the turn")]
pub(super) struct DetachedMeanwhile;

/// The outer error fails the kind. `watch_holds` keeps the work from changing held rows.
pub(super) async fn process(
    db: &ClientWrapper,
    sweep: &dyn Sweep,
    walk: &Walk,
    keys: &[String],
    watch_holds: bool,
) -> Result<Result<Swept, RolledBack>> {
    let held_changes = if watch_holds {
        Some(HeldChanges::read(db, sweep.updated_tables(), sweep.emptied_tables()).await?)
    } else {
        None
    };
    db.batch_execute("SAVEPOINT page").await?;
    let attempt = catch_panic(async {
        let swept = match sweep.process(db, walk, keys).await {
            Err(error) if error.is::<DetachedMeanwhile>() => return Ok(Err(RolledBack::Retiring)),
            swept => swept?,
        };
        // Deferred constraints and triggers would otherwise run in the commit, with no item to blame.
        let Some(held_changes) = &held_changes else {
            db.batch_execute("SET CONSTRAINTS ALL IMMEDIATE; RELEASE page").await?;
            return Ok(Ok(swept));
        };
        if held_changes.have_grown(db, swept.rows).await? {
            return Ok(Err(RolledBack::Held));
        }
        db.batch_execute("RELEASE page").await?;
        Ok(Ok(swept))
    });
    let reason = match attempt.await {
        Ok(Ok(swept)) => return Ok(Ok(swept)),
        Ok(Err(reason)) => reason,
        Err(error) if db.is_closed() || fails_every_item(&error) => return Err(error),
        Err(error) if met_a_seal(&error) => RolledBack::Retiring,
        Err(error) => RolledBack::Failed(error),
    };
    db.batch_execute("ROLLBACK TO page; RELEASE page").await?;
    Ok(Err(reason))
}

/// `admit` refuses a fenced bucket in the same way.
fn met_a_seal(error: &Error) -> bool {
    let Error::Database(error) = error else { return false };
    error.inner().as_db_error().is_some_and(|server| {
        *server.code() == SqlState::CHECK_VIOLATION && server.constraint() == Some("pgretire_bucket_retiring")
    })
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
