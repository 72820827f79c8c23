//! Rows that landed in the DEFAULT partition.

use tokio_postgres::Row;

use super::Context;
use crate::db::{Commit, LockBudget, Stop, ddl, with_lock_budget};
use crate::model::{Error, Moment, Problem, Range, Result, Step, TableName};

/// The most rows that are moved while the whole table is locked.
const MAX_STRAYS: i64 = 10_000;

/// The statement `attach`, with those that move the DEFAULT partition's rows of `range` into `table`.
pub(crate) async fn attach_beside_default(
    cx: Context<'_>,
    attach: String,
    table: &TableName,
    range: &Range,
    default @ (oid, name): &(u32, TableName),
    imminent: bool,
) -> Result<String> {
    let (session, parent, key) = (cx.session, &cx.table.name, &cx.table.key.sql);
    session.run(&ddl::lock_out_ddl(Some(parent), &[name])).await?;
    if session.row(sql!("default_is_narrowed"), &[oid]).await?.get(0) {
        return Ok([attach, ddl::drop_if_there(name, "pgretire_no_strays")].join("; "));
    }
    let strays = count(cx, range, default).await?;
    if strays == Some(0) && !imminent {
        return Ok(attach);
    }

    // Without this lock, a statement already routed to the DEFAULT partition would miss its rows or fail.
    let lock = ddl::lock_parent(parent, "");
    let Some(facts) = movable(cx, range, default, strays).await? else { return Ok([lock, attach].join("; ")) };
    let (columns, aside) = (facts.get("columns"), TableName::new("pgretire", format!("strays_{}", cx.table.oid)));
    let take = ddl::set_strays_aside(name, key, range, columns, &aside, MAX_STRAYS);
    let insert = ddl::insert_strays(table, columns, &aside);
    // Before the attach no trigger sees the rows again, but only after it does a subscriber.
    let moves = if facts.get("published") { [take, attach, insert] } else { [take, insert, attach] };
    let mut forced = Vec::from_iter(strays.is_none().then_some(name));
    forced.extend(hides_rows(cx, table).await?.then_some(table));
    Ok([lock, ddl::without_forced_row_security(&forced, &moves.join("; "))].join("; "))
}

/// The DEFAULT partition's rows in `range`, up to one more than can be moved. `None` if a policy hides rows.
pub(super) async fn count(cx: Context<'_>, range: &Range, (_, default): &(u32, TableName)) -> Result<Option<i64>> {
    if hides_rows(cx, default).await? {
        return Ok(None);
    }
    let query = ddl::count_strays(default, &cx.table.key.sql, range, MAX_STRAYS + 1);
    Ok(cx.session.query_typed_one(&query, &[]).await?.get(0))
}

async fn hides_rows(cx: Context<'_>, table: &TableName) -> Result<bool> {
    Ok(cx.session.row("SELECT row_security_active($1::text)", &[&table.to_string()]).await?.get(0))
}

/// What a move needs to know, or `None` if it cannot be made. That is a refusal if there are rows to move.
pub(super) async fn movable(
    cx: Context<'_>,
    range: &Range,
    (oid, default): &(u32, TableName),
    strays: Option<i64>,
) -> Result<Option<Row>> {
    let (facts, strays) = (cx.session.row(sql!("default_describe"), &[&cx.table.oid, oid]).await?, strays.unwrap_or(0));
    match why_immovable(&facts, strays) {
        None => Ok(Some(facts)),
        Some(_) if strays == 0 => Ok(None),
        Some(reason) => Err(Error::refused(
            format!("{} holds rows for {}, which cannot be moved: {reason}", default.label(), range.bounds()),
            "move them into a partition of that range yourself, and pgretire adopts it",
        )),
    }
}

/// No drop reaches expired rows in the DEFAULT partition, so they are reported.
pub(super) async fn expired_strays(cx: Context<'_>, default: &TableName, horizon: Moment) -> Result<Option<Problem>> {
    if horizon == Moment::Beginning {
        return Ok(None);
    }
    let key = &cx.table.key;
    let query = ddl::has_rows(&[default], &format!("{} < {}", key.sql, key.literals(cx.session, &[horizon]).await?[0]));
    let probe = async { Ok(cx.session.probe(cx.settings.guard_timeout, &query).await?) };
    let options = cx.lock_options(Step::Adopt, Commit::Rollback);
    let found = match with_lock_budget(cx.session, options, &mut LockBudget::default(), probe).await {
        Ok(Ok(true)) => format!("the DEFAULT partition {} holds expired rows", default.label()),
        Ok(Err(error)) => {
            format!("the DEFAULT partition {} could not be searched for expired rows: {error}", default.label())
        }
        Err(Stop::Failed(error)) => return Err(error),
        Ok(Ok(false)) | Err(_) => return Ok(None),
    };
    Ok(Some(Problem::new(found, "no drop reaches those; delete them by hand or with a sweep")))
}

/// A move is a delete and an insert, and must not look like either to anyone.
fn why_immovable(facts: &Row, strays: i64) -> Option<String> {
    let named = |column| facts.get::<_, Option<&str>>(column);
    if strays > MAX_STRAYS {
        Some("there are more than 10,000".to_owned())
    } else if let Some(key) = named("referencing_key") {
        Some(format!("the foreign key {key} references the table"))
    } else if let Some(trigger) = named("delete_trigger") {
        Some(format!("the DELETE trigger {trigger} would fire"))
    } else if let Some(publication) = named("blind_publication") {
        Some(format!("the publication {publication} does not send both inserts and deletes via the partition root"))
    } else if facts.get("lacks_identity") {
        Some("it is published and has no replica identity".to_owned())
    } else {
        named("insert_trigger")
            .filter(|_| facts.get("published"))
            .map(|trigger| format!("the INSERT trigger {trigger} would fire again"))
    }
}
