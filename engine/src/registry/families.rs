//! The rows of `families`, and the lock by which one engine works on a family at a time.

use std::collections::HashMap;
use std::time::Duration;

use super::Survey;
use crate::catalog::Table;
use crate::db::Session;
use crate::model::{Clock, Error, FamilySpec, Key, KeyKind, Moment, OtherFamily, Result, Rule};

/// How stale `ticked_at` may get, so that an idle pass seldom writes.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(60);

/// Registers the family if it is new.
pub(crate) async fn register(session: &Session, spec: &FamilySpec, table: &Table, clock: &Clock) -> Result<()> {
    let zone = (table.key.kind == KeyKind::WallClock || spec.key == Some(Key::Yyyymmdd)).then_some(&spec.time_zone);
    let (schema, name) = (table.name.schema.as_str(), table.name.name.as_str());
    let companions: Vec<_> = spec.companions.iter().map(|it| [it.schema.as_str(), it.name.as_str()]).collect();
    let companions = serde_json::json!(companions).to_string();
    session
        .rows(sql!("family_register"), &[&spec.name, &table.oid, &clock.now(), &zone, &schema, &name, &companions])
        .await?;
    refuse_rivals(session, spec, table).await
}

pub(crate) async fn add_rules(session: &Session, spec: &FamilySpec) -> Result<()> {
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
    let remedy =
        "keep each family's name and table together, or change `name` or `parent_name` in pgretire.families to match";
    Err(spec.wrong("table", format!("the family {name} is registered for the table {parent}"), remedy).into())
}

pub(crate) fn how_to_unregister(family: &str) -> String {
    format!("if that one is no longer used, run `pgretire forget {family}`")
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
    session.want_backstop(None).await;
    session.run("SELECT pg_advisory_unlock_all()").await
}

/// Records a tick where the last is stale. Returns whether the clock has gone back or far ahead since.
pub(crate) async fn heartbeat(session: &Session, specs: &[&FamilySpec], survey: &Survey) -> Result<bool> {
    let (now, mut stale, mut unwatched, mut rewound) = (survey.now, Vec::new(), Vec::new(), Vec::new());
    for (spec, row) in specs.iter().filter_map(|spec| Some((spec, survey.families.get(&spec.name)?))) {
        let is_ahead = row.ticked_at.is_some_and(|at| now + HEARTBEAT < at);
        if is_ahead || row.ticked_at.is_none_or(|at| at + HEARTBEAT <= now) {
            stale.push(&spec.name);
            unwatched.extend(row.was_unwatched(spec, now).then_some(&spec.name));
            rewound.extend(is_ahead.then_some(&spec.name));
        }
    }
    if !stale.is_empty() {
        session.rows(sql!("family_heartbeat"), &[&stale, &now, &unwatched, &rewound]).await?;
    }
    Ok(!rewound.is_empty() || !unwatched.is_empty())
}

/// Records that the brake has nothing to ask about after a gap.
pub(crate) async fn release_sweeps(session: &Session, family: &str) -> Result<()> {
    session
        .rows("UPDATE pgretire.families SET brake = 'armed' WHERE name = $1 AND brake = 'jumped'", &[&family])
        .await
        .map(drop)
}

/// `ticked_at` is the last tick as it stood when the brake looked.
pub(crate) async fn release_brake(session: &Session, family: &str, ticked_at: Option<Moment>) -> Result<()> {
    session.rows(sql!("family_release_brake"), &[&family, &ticked_at]).await.map(drop)
}

/// Makes engines look again at the family, or at every family.
pub(crate) async fn revise(session: &Session, family: Option<&str>) -> Result<()> {
    session.rows(sql!("family_revise"), &[&family]).await.map(drop)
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

/// The registered families that are not among `names`.
pub(crate) async fn others(session: &Session, names: &[&str]) -> Result<Vec<OtherFamily>> {
    let rows = session.rows(sql!("family_list_others"), &[&names]).await?;
    Ok(rows.iter().map(|row| OtherFamily { name: row.get(0), ticked_at: row.get(1), has_table: row.get(2) }).collect())
}

/// Deletes a family's rows in the open transaction. Returns how many of its tables were detached for a grace.
pub(crate) async fn forget(session: &Session, family: &str) -> Result<i64> {
    session.rows("SELECT pg_advisory_xact_lock(1885827586, hashtext($1)), pgretire.pin_holds()", &[&family]).await?;
    let Some(ties) = session.rows(sql!("family_ties"), &[&family]).await?.pop() else {
        return Err(Error::refused(
            format!("the registry has no family {family:?}"),
            "the view pgretire.family_status lists them",
        ));
    };
    if let Some(hold) = ties.get::<_, Option<i64>>("hold") {
        return Err(Error::refused(
            format!("hold {hold} is on this family"),
            format!("first run `pgretire release {hold}`"),
        ));
    }
    if let Some(table) = ties.get::<_, Option<&str>>("fenced") {
        let remedy = "first let a run finish with it, or `pgretire restore` it";
        return Err(Error::refused(format!("{table} is closed to writers, and would stay so"), remedy));
    }
    session.rows("DELETE FROM pgretire.holds WHERE family = $1", &[&family]).await?;
    session.rows("DELETE FROM pgretire.families WHERE name = $1", &[&family]).await?;
    Ok(ties.get("detached"))
}

/// How many live buckets each family has.
pub(crate) async fn count_buckets(session: &Session) -> Result<HashMap<String, usize>> {
    let counts = "SELECT family, count(*) FROM pgretire.buckets WHERE state <> 'retired' GROUP BY family";
    Ok(session.rows(counts, &[]).await?.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as usize)).collect())
}
