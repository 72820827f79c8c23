//! The rows of `buckets` and `bucket_notes`.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::{LiveBucket, Stage, Trouble};
use crate::catalog::Partition;
use crate::db::{Session, bounds_in, name_in};
use crate::model::{
    Bounds, BucketRecord, BucketState, Clock, FamilySpec, Fate, Moment, Result, Rule, Shortened, TableName,
};

/// How many retired buckets a report lists. The registry has them all.
pub(crate) const RETIRED_LISTED: i64 = 100;

/// A row of `buckets`.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub id: i32,
    pub entry: BucketRecord,
    pub retired_at: Option<Moment>,
    pub keep_until: Moment,
    pub oid: Option<u32>,
    pub clause: String,
    /// Its table has the recorded name, and is no partition.
    pub stands: bool,
}

impl Record {
    pub fn is_live(&self) -> bool {
        self.entry.state != BucketState::Retired
    }

    /// It was closed without a drop, so its rows may be in another partition.
    pub fn may_live_on(&self) -> bool {
        self.entry.fate.is_some_and(|fate| fate != Fate::Dropped)
    }
}

/// A bucket whose fence stands.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fenced {
    /// The end of the grace that it rests in, if it does.
    pub rests_until: Moment,
    pub pending: bool,
}

pub(super) fn entry(row: &Row) -> BucketRecord {
    BucketRecord {
        family: row.get("family"),
        table: TableName::new(row.get::<_, &str>("table_schema"), row.get::<_, &str>("table_name")),
        bounds: bounds_in(row),
        state: BucketState::from_sql(row.get("state")),
        fate: row.get::<_, Option<&str>>("fate").and_then(Fate::from_sql),
    }
}

fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

/// The family's buckets that pgretire has not dropped, and the `retired` newest that it has.
pub(crate) async fn list(session: &Session, family: &str, retired: i64) -> Result<Vec<Record>> {
    let rows = session.rows(sql!("bucket_list"), &[&family, &retired]).await?;
    Ok(column(&rows, |row| Record {
        id: row.get("id"),
        entry: entry(row),
        retired_at: row.get("retired_at"),
        keep_until: row.get("keep_until"),
        oid: row.get("oid"),
        clause: row.get("bound_clause"),
        stands: row.get("stands"),
    }))
}

pub(crate) async fn fenced(session: &Session, family: &str, clock: &Clock) -> Result<HashMap<i32, Fenced>> {
    let rows = session.rows(sql!("bucket_list_fenced"), &[&family, &clock.now()]).await?;
    let fenced = |row: &Row| Fenced { rests_until: row.get("rests_until"), pending: row.get("pending") };
    Ok(rows.iter().map(|row| (row.get("id"), fenced(row))).collect())
}

/// The live buckets in the range with the newest that have gone, and how many have gone in all.
pub(crate) async fn overlapping(
    session: &Session,
    family: Option<&str>,
    bounds: Bounds,
) -> Result<(Vec<BucketRecord>, usize)> {
    let rows =
        session.rows(sql!("bucket_overlapping"), &[&family, &bounds.lower, &bounds.upper, &RETIRED_LISTED]).await?;
    Ok((column(&rows, entry), rows.first().map_or(0, |row| row.get::<_, i64>("gone") as usize)))
}

/// Registers partitions by their names, each with its promise. Returns their ids by OID.
pub(crate) async fn adopt(session: &Session, family: &str, new: &[(&Partition, Moment)]) -> Result<HashMap<u32, i32>> {
    let (promises, clauses) = (column(new, |it| it.1), column(new, |it| &it.0.clause));
    let (schemas, names) = (column(new, |it| it.0.name.schema.as_str()), column(new, |it| it.0.name.name.as_str()));
    let (lowers, uppers) = (column(new, |it| it.0.bounds.lower), column(new, |it| it.0.bounds.upper));
    let rows =
        session.rows(sql!("bucket_adopt"), &[&family, &promises, &schemas, &names, &clauses, &lowers, &uppers]).await?;
    Ok(rows.iter().map(|row| (row.get("oid"), row.get("id"))).collect())
}

/// The promise and the note of the hold that follow each of these partitions from another family, by OID.
pub(crate) async fn carried_over(
    session: &Session,
    family: &str,
    new: &[Partition],
) -> Result<HashMap<u32, (Option<Moment>, Option<String>)>> {
    let (lowers, uppers) = (column(new, |it| it.bounds.lower), column(new, |it| it.bounds.upper));
    let rows =
        session.rows(sql!("partition_carried_over"), &[&family, &column(new, |it| it.oid), &lowers, &uppers]).await?;
    Ok(rows.iter().map(|row| (row.get("oid"), (row.get("keep_until"), row.get("hold")))).collect())
}

/// Records the partition's present name. Returns whether it still has that.
pub(crate) async fn rename(
    session: &Session,
    id: i32,
    Partition { oid, name, clause, .. }: &Partition,
) -> Result<bool> {
    let (schema, name) = (name.schema.as_str(), name.name.as_str());
    Ok(session.row(sql!("bucket_rename"), &[&id, &schema, &name, &clause]).await?.get::<_, Option<u32>>(0)
        == Some(*oid))
}

/// Records the times that the buckets' clauses now mean.
pub(crate) async fn move_in_time(session: &Session, moved: &[(i32, Bounds)], arm_brake: bool) -> Result<()> {
    let (ids, lowers, uppers) =
        (column(moved, |it| it.0), column(moved, |it| it.1.lower), column(moved, |it| it.1.upper));
    session.rows(sql!("bucket_move"), &[&ids, &lowers, &uppers, &arm_brake]).await.map(drop)
}

pub(crate) async fn approve(session: &Session, ids: &[i32]) -> Result<()> {
    session.rows(sql!("bucket_approve"), &[&ids]).await.map(drop)
}

/// Raises the promises to these expiries and to the family's grace. Returns whether all could be raised.
pub(crate) async fn promise(session: &Session, spec: &FamilySpec, live: &[LiveBucket]) -> Result<bool> {
    let (ids, expiries, (grace, forever)) =
        (column(live, |it| it.id), column(live, |it| it.expires_at), spec.grace_sql());
    Ok(session.row(sql!("bucket_promise"), &[&ids, &expiries, &grace, &forever]).await?.get(0))
}

/// Lists the promises that go beyond these expiries and the family's grace, and with `apply` lowers them.
pub(crate) async fn shorten(
    session: &Session,
    spec: &FamilySpec,
    live: &[LiveBucket],
    clock: &Clock,
    apply: bool,
) -> Result<Vec<Shortened>> {
    let (ids, expiries, (grace, forever)) =
        (column(live, |it| it.id), column(live, |it| it.expires_at), spec.grace_sql());
    let rows = session
        .rows(sql!("bucket_shorten"), &[&ids, &expiries, &grace, &forever, &clock.now(), &apply, &spec.name])
        .await?;
    Ok(column(&rows, |row| {
        let becomes = row.get("becomes");
        let due_now = becomes <= row.get::<_, Moment>("now");
        Shortened { bucket: entry(row), export: false, was: row.get("was"), becomes, due_now }
    }))
}

/// Waits for the admitted writers, and keeps new ones out until commit.
pub(crate) async fn shut_out_writers(session: &Session, ids: &[i32]) -> Result<()> {
    session.rows(sql!("bucket_shut_out"), &[&ids]).await.map(drop)
}

/// Keeps the buckets' rows and the holds from changing until commit.
pub(crate) async fn lock(session: &Session, ids: &[i32]) -> Result<()> {
    session.rows(sql!("bucket_lock"), &[&ids]).await.map(drop)
}

/// Returns the end of their grace.
pub(crate) async fn fence(session: &Session, spec: &FamilySpec, ids: &[i32], now: Moment) -> Result<Option<Moment>> {
    let ((grace, forever), rules) = (spec.grace_sql(), Rule::to_json(&spec.rules()));
    Ok(session.row(sql!("bucket_fence"), &[&ids, &now, &grace, &forever, &rules]).await?.get(0))
}

/// Returns its end.
pub(crate) async fn begin_grace(session: &Session, spec: &FamilySpec, id: i32, now: Moment) -> Result<Moment> {
    Ok(session.row(sql!("bucket_begin_grace"), &[&id, &now, &spec.grace_sql().0]).await?.get(0))
}

pub(crate) async fn unfence(session: &Session, id: i32) -> Result<()> {
    session.rows(sql!("bucket_unfence"), &[&id]).await.map(drop)
}

pub(crate) async fn set_stage(session: &Session, id: i32, stage: Option<Stage>) -> Result<()> {
    session.rows(sql!("bucket_set_stage"), &[&id, &stage.map(Stage::as_str)]).await.map(drop)
}

/// Fails the transaction unless the bucket is still as a detach needs it.
pub(crate) async fn require_detachable(session: &Session, id: i32, table: &TableName, clock: &Clock) -> Result<()> {
    session.rows(sql!("bucket_require_detachable"), &[&id, &table.to_string(), &clock.now()]).await.map(drop)
}

/// Nobody waits for the reply: if this is lost, the check that the detach left on the table tells the same.
pub(crate) async fn note_detached(session: &Session, id: i32) {
    session.send(&format!("UPDATE pgretire.bucket_notes SET stage = 'detached' WHERE bucket_id = {id}")).await;
}

pub(crate) async fn abandon_detach(session: &Session, id: i32, begun: bool) -> Result<()> {
    session.rows(sql!("bucket_abandon_detach"), &[&id, &begun]).await.map(drop)
}

pub(crate) async fn retire(session: &Session, buckets: &[(i32, &TableName)], fate: Fate, now: Moment) -> Result<()> {
    let (schemas, names) = (column(buckets, |it| it.1.schema.as_str()), column(buckets, |it| it.1.name.as_str()));
    session
        .rows(sql!("bucket_retire"), &[&column(buckets, |it| it.0), &now, &schemas, &names, &fate.as_str()])
        .await
        .map(drop)
}

pub(crate) async fn note_trouble(session: &Session, id: i32, trouble: Option<&Trouble>) -> Result<()> {
    let (cause, kind) = trouble.map(|trouble| (&trouble.cause, trouble.kind.as_str())).unzip();
    let since = trouble.and_then(|trouble| trouble.since);
    session.rows(sql!("bucket_note_trouble"), &[&id, &cause, &kind, &since]).await.map(drop)
}

/// A partition of one of these tables that someone has detached. Works before `migrate` too.
pub(crate) async fn find_detached_by_hand(session: &Session, parents: &[u32]) -> Result<Option<String>> {
    if parents.is_empty() || session.row("SELECT to_regclass('pgretire.buckets') IS NULL", &[]).await?.get(0) {
        return Ok(None);
    }
    let hidden = session.rows(sql!("partition_list_hidden"), &[&parents]).await?;
    Ok(hidden.iter().find(|row| !row.get::<_, bool>("retiring")).map(|row| name_in(row).label()))
}
