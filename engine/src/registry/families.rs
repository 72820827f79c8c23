//! The rows of `families`, and the lock by which one engine works on a family at a time.

use std::collections::HashMap;

use postgres_protocol::escape::escape_literal;

use crate::catalog::Table;
use crate::db::Session;
use crate::model::{Clock, Error, FamilySpec, KeyKind, Moment, Result, Rule};

/// Registers the family if it is new, and stores its rules.
pub(crate) async fn register(session: &Session, spec: &FamilySpec, table: &Table, clock: &Clock) -> Result<()> {
    let zone = (table.key == KeyKind::WallClock).then_some(&spec.time_zone);
    session.rows(sql!("family_register"), &[&spec.name, &table.oid, &clock.now(), &zone]).await?;
    refuse_rivals(session, spec, table).await?;
    session.rows(sql!("family_add_rules"), &[&spec.name, &Rule::to_json(&spec.rules())]).await.map(drop)
}

/// Under a new name, a table would shed its holds, promises and rules, so that is refused.
pub(crate) async fn refuse_rivals(session: &Session, spec: &FamilySpec, table: &Table) -> Result<()> {
    let rivals = session.rows(sql!("family_rivals"), &[&spec.name, &table.oid]).await?;
    let Some(rival) = rivals.first() else { return Ok(()) };
    let (name, parent): (&str, &str) = (rival.get("name"), rival.get("parent"));
    if rival.get("around") {
        return Err(spec.inside(name, &how_to_unregister(name)).into());
    }
    let remedy = "keep each family's name and table together, or change that row of pgretire.families to match";
    Err(spec.wrong("table", format!("the family {name} is registered for the table {parent}"), remedy).into())
}

pub(crate) fn how_to_unregister(family: &str) -> String {
    let name = escape_literal(family);
    format!(
        "if that one is no longer used, release its holds and run `DELETE FROM pgretire.families WHERE name = {name}`"
    )
}

/// The families of those of `tables` that have one.
pub(crate) async fn among(session: &Session, tables: &[u32]) -> Result<HashMap<u32, String>> {
    Ok(session.rows(sql!("family_among"), &[&tables]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
}

/// The stored rules of the family and of its standing fences.
pub(crate) async fn rules(session: &Session, family: &str) -> Result<Vec<Rule>> {
    let lists = session.rows(sql!("family_rules"), &[&family]).await?;
    Ok(lists.iter().map(|row| parse_rules(row.get(0))).collect::<Result<Vec<_>>>()?.concat())
}

pub(crate) async fn replace_rules(session: &Session, spec: &FamilySpec) -> Result<()> {
    session.rows(sql!("family_replace_rules"), &[&spec.name, &Rule::to_json(&spec.rules())]).await.map(drop)
}

pub(super) fn parse_rules(json: &str) -> Result<Vec<Rule>> {
    serde_json::from_str(json).map_err(|error| Error::Failed(format!("the stored rules cannot be read: {error}")))
}

/// Puts the session in the family's time zone, and takes the family unless another engine has it.
pub(crate) async fn try_lock(session: &Session, spec: &FamilySpec) -> Result<bool> {
    Ok(session.row(sql!("family_try_lock"), &[&spec.name, &spec.time_zone]).await?.get("locked"))
}

pub(crate) async fn unlock(session: &Session) -> Result<()> {
    session.run("SELECT pg_advisory_unlock_all()").await
}

pub(crate) async fn heartbeat(session: &Session, families: &[&String], now: Moment) -> Result<()> {
    session.rows(sql!("family_heartbeat"), &[&families, &now]).await.map(drop)
}

/// Records what a visit found: until when there is nothing to do, and how far the partitions reach.
pub(crate) async fn settle(
    session: &Session,
    family: &str,
    settled: Option<(String, Moment)>,
    covered_until: Moment,
    trouble: Option<String>,
) -> Result<()> {
    let (settled_for, until) = settled.unzip();
    session.rows(sql!("family_settle"), &[&family, &settled_for, &until, &covered_until, &trouble]).await.map(drop)
}
