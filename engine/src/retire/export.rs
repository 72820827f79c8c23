//! Copying a confirmed bucket to its store, with nothing held that the application could wait for.
//!
//! The seal stops inserts and updates, and a trigger notes deletions. So the drop can tell, without a scan,
//! whether the copy still has the table's rows and no others.

use std::future::ready;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::candidate::{commit, lock_out_ddl, look_again};
use super::expire::discard_needless;
use super::{Candidate, Next, decide};
use crate::db::{Commit, LockBudget, StepResult, Stop, ddl, with_lock_budget};
use crate::model::{Error, ExportRecord, ExportSource, Exporter, Moment, Result, Step};
use crate::provision::Context;
use crate::registry::{LiveBucket, Placement, exports};
use crate::telemetry;

/// How often the session is used while only the store is busy, so that the server keeps it and its lock.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// The session must have the lock on the family's exports.
pub(crate) async fn export(
    cx: Context<'_>,
    exporter: &dyn Exporter,
    candidate: &mut Candidate,
    budget: &mut LockBudget,
) -> StepResult<ExportRecord> {
    let started = Instant::now();
    // An empty folder in the store's place must not take an export, and so come to pass for the store.
    if let Some(key) = exports::find_kept(cx.session, &cx.spec.name, exporter.location()).await? {
        while_connected(cx, exporter.stamp(&key)).await?;
    }
    // So that the store never has two exports of one bucket.
    discard_needless(cx, exporter, Some(candidate.seen.live.id)).await?;
    let (id, source, keep_until) = begin(cx, exporter, candidate, budget).await?;
    let options = cx.lock_options(Step::Export, Commit::Rollback);
    let (contents, verification) = with_lock_budget(cx.session, options, budget, async {
        let contents = pin_contents(cx, candidate).await?;
        Ok((contents, cx.session.streaming(exporter.write(cx.session, &source)).await?))
    })
    .await?;
    cx.session.end_backstop().await?;
    let verified = while_connected(cx, verification).await?;
    if !exports::record(cx.session, id, &contents, &verified, &cx.settings.clock).await? {
        return Err(Stop::Changed);
    }
    telemetry::export_took(&cx.spec.name, started.elapsed());
    let location = format!("{}/{}", exporter.location(), exporter.key(&source));
    Ok(ExportRecord { location, rows: verified.rows, bytes: verified.bytes, keep_until })
}

/// Completes the seal with the trigger, and announces the files.
async fn begin(
    cx: Context<'_>,
    exporter: &dyn Exporter,
    candidate: &mut Candidate,
    budget: &mut LockBudget,
) -> StepResult<(i64, ExportSource, Moment)> {
    let Context { session, spec, .. } = cx;
    let (bucket_id, upper) = (candidate.seen.live.id, candidate.seen.bucket.bounds.upper);
    pipeline! {
        names = session.row(sql!("export/describe_source"), &[]),
        dated = LiveBucket::date(session, spec.export_retention, vec![(bucket_id, 0, upper)]),
    }
    let source = ExportSource {
        id: names.get("id"),
        database: names.get("database"),
        database_id: names.get("database_id"),
        family: spec.name.clone(),
        bucket: candidate.seen.bucket.clone(),
        column: cx.table.key.column.clone(),
        time_zone: spec.time_zone.clone(),
        now: candidate.seen.now,
    };
    let (alone, key, keep_until) = (std::slice::from_mut(candidate), exporter.key(&source), dated[0].expires_at);
    let locks = lock_out_ddl(alone, false);
    let id = with_lock_budget(session, cx.lock_options(Step::Claim, Commit::Durable), budget, async {
        look_again(cx, alone, &locks, ready(Ok(())), |fresh| decide(fresh, true) == Next::Export).await?;
        let trigger = Vec::from_iter((!alone[0].layout.distributed).then(|| ddl::note_deletions(alone[0].table())));
        pipeline! {
            id = exports::begin(session, bucket_id, exporter.location(), &key, keep_until),
            _watched = commit(cx, &alone[0].layout, &trigger),
        }
        Ok(id)
    })
    .await?;
    Ok((id, source, keep_until))
}

/// Takes the snapshot of the copy, and returns what stands for the table's contents in it.
async fn pin_contents(cx: Context<'_>, candidate: &Candidate) -> StepResult<String> {
    let oid = candidate.seen.live.oid;
    // The lock comes first, since a table that is rewritten after the snapshot looks empty.
    let (lock, identity) = (ddl::lock_for_reading(candidate.table()), [(candidate.table(), oid)]);
    let pin = format!("{}{lock}; {}", sql!("export/session_pin"), ddl::require_identity(identity.into_iter()));
    cx.session.run(&pin).await?;
    let contents = cx.session.row("SELECT pgretire.contents_of($1)", &[&oid]).await?;
    contents.get::<_, Option<String>>(0).ok_or(Stop::Changed)
}

/// Gives up `work` if the session is lost, since another engine may then take over.
pub(super) async fn while_connected<T>(cx: Context<'_>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let keep_alive = async {
        loop {
            sleep(KEEP_ALIVE).await;
            cx.session.run("SELECT").await?;
        }
    };
    tokio::select! {
        result = work => result,
        lost = keep_alive => lost,
    }
}

/// Before rows go out of sight: are the files still those that were read back?
pub(super) async fn require_files(cx: Context<'_>, candidate: &Candidate, budget: &mut LockBudget) -> StepResult<()> {
    let (Some(exporter), Some(export)) = (&cx.spec.export, &candidate.seen.export) else { return Ok(()) };
    if !matches!(candidate.seen.placement, Placement::Attached | Placement::Detached) {
        return Ok(());
    }
    let unknown = |error: Error| Stop::Failed(Error::Failed(format!("its export could not be checked: {error}")));
    let mut matches = exporter.stamp(&export.key).await.map_err(unknown)?.as_ref() == Some(&export.stamp);
    // Citus takes no trigger. A sealed table's rows can only become fewer, so their number tells as much.
    if matches && candidate.layout.distributed {
        let query = ddl::has_row_count(candidate.table(), export.rows);
        let count = async { cx.session.probe(cx.settings.guard_timeout, &query).await?.map_err(unknown) };
        matches = with_lock_budget(cx.session, cx.lock_options(Step::Export, Commit::Rollback), budget, count).await?;
    }
    if !matches {
        exports::discard(cx.session, export.id).await?;
        return Err(Stop::Changed);
    }
    Ok(())
}
