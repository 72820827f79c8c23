//! Asking whether anything needs a bucket. Each of these must run in a transaction.

use tokio::time::Instant;

use super::{Candidate, Confirmation};
use crate::catalog::{Reads, ReferencingKey};
use crate::db::{StepResult, Stop, ddl};
use crate::model::{Guard, Held, Problem, TableName, Verdict};
use crate::provision::Context;
use crate::registry::{Placement, buckets};

/// The guards whose answer the seal does not settle.
pub(super) fn on_other_tables(guard: &dyn Guard) -> bool {
    !guard.scans_bucket()
}

/// Holds the bucket unless each of the chosen guards lets it go.
pub(super) async fn ask_guards(
    cx: Context<'_>,
    candidate: &Candidate,
    chosen: impl Fn(&dyn Guard) -> bool,
) -> StepResult<Confirmation> {
    let (session, seen, limit) = (cx.session, &candidate.seen, cx.settings.guard_timeout);
    let needed = |words| Err(Stop::Held(Held::Guard(words)));
    let mut confirmation = Confirmation::Clear;
    for guard in cx.spec.guards.iter().filter(|guard| seen.placement.has_table() && chosen(guard.as_ref())) {
        if !candidate.dependents.partitioned.is_empty() {
            // The first plan on a partitioned table locks its parent, which would look like a read of that.
            let _ = session.probe(limit, &ddl::load_bounds(&candidate.dependents.partitioned)).await?;
        }
        let check = async { Ok(guard.check(session, &seen.bucket).await?) };
        let reads = match session.read_only(limit, check, Reads::so_far(session, cx.table)).await? {
            Err(error) => return needed(format!("the guard failed: {error}")),
            Ok((Verdict::Needed(words), _)) => return needed(words),
            Ok((_, reads)) => reads,
        };
        // A "clear" is worth nothing if a table that the guard read did not show all of its rows.
        if let Some(hidden) = reads.hidden {
            return needed(format!(
                "the guard reads a table that hides the rows of {hidden} while its detach is pending"
            ));
        }
        if let Some(hidden) = buckets::find_detached_by_hand(session, &reads.partitioned).await? {
            return needed(format!(
                "the guard reads a table whose partition {hidden} is detached; attach or drop that"
            ));
        }
        if reads.parent {
            if cx.spec.grace.is_some() || seen.placement != Placement::Attached {
                return needed(reads_parent(&seen.bucket.parent).to_string());
            }
            confirmation = Confirmation::ClearWhileAttached;
        }
    }
    Ok(confirmation)
}

pub(crate) fn reads_parent(parent: &TableName) -> Problem {
    Problem::new(
        format!(
            "it reads {}, which does not show the rows of a partition that is detached for a grace",
            parent.label()
        ),
        "remove `grace`, or use `unfinished` for a condition on each row of the partition",
    )
}

/// Holds the bucket if rows reference it. The server makes the same check while it blocks their
/// table's writers; if that has already `stalled` them, a slow check holds the bucket too.
pub(super) async fn ask_keys(cx: Context<'_>, candidate: &Candidate, stalled: bool) -> StepResult<()> {
    let known = &candidate.layout.referencing;
    if known.is_empty() || !candidate.seen.placement.has_table() {
        return Ok(());
    }
    for key in known {
        ask_key(cx, candidate, key, stalled).await?;
    }
    // Listed after those reads, so that rows which a detach hid from them are read too.
    for key in ReferencingKey::list(cx.session, cx.table).await?.iter().filter(|key| !known.contains(key)) {
        ask_key(cx, candidate, key, stalled).await?;
    }
    Ok(())
}

async fn ask_key(cx: Context<'_>, candidate: &Candidate, key: &ReferencingKey, stalled: bool) -> StepResult<()> {
    let (name, table, started) = (&key.name, key.table.label(), Instant::now());
    let query = ddl::has_referencing_rows(&key.table, candidate.table(), &key.joined_on);
    let problem = match cx.session.probe(cx.settings.guard_timeout, &query).await? {
        Ok(false) if stalled && started.elapsed() > cx.settings.max_stall => Problem::new(
            format!("checking the constraint {name} would stall the writers of {table} for longer than `max_stall`"),
            format!("index that key on {table}, or raise `max_stall`"),
        ),
        Ok(false) => return Ok(()),
        Ok(true) => Problem::new(
            format!("rows of {table} reference it through the constraint {name}"),
            "it goes once those rows have",
        ),
        Err(error) => Problem::new(
            format!("the constraint {name} could not be checked: {error}"),
            format!("let this role read {table}, by an index on that key"),
        ),
    };
    Err(Stop::Held(Held::Obstacle(problem)))
}
