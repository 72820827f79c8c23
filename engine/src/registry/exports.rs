//! The rows of `exports`, and the lock by which one engine writes or deletes a family's at a time.

use tokio_postgres::{Client, Row};

use super::LiveBucket;
use super::buckets::entry;
use crate::db::{Session, bounds_in, name_in};
use crate::model::{Bucket, BucketRecord, Clock, ExportRecord, FamilySpec, Moment, Result, TableName, Verified};

/// An export that still matches its sealed table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Current {
    pub id: i64,
    pub key: String,
    pub stamp: String,
    pub rows: i64,
}

pub(crate) struct Listed {
    pub bucket_id: i32,
    pub bucket: BucketRecord,
    pub export: ExportRecord,
    /// It is in the family's present store, and this database wrote it under its present name.
    pub own: bool,
    /// The end of the time that its rows belong to.
    rows_before: Moment,
}

/// An export that is past `export_retention`.
pub(crate) struct Expired {
    pub id: i64,
    pub key: String,
    pub bucket: Bucket,
    pub deletion_began: bool,
}

/// Eight hexadecimal digits that tell a database's exports from those of others with the same name. They
/// survive a dump and restore. `None` if pgretire's schema is not installed, or the role may not read it.
pub async fn database_id(db: &Client) -> Result<Option<String>> {
    if !db.query_typed_one(sql!("export/installation_is_readable"), &[]).await?.get::<_, bool>(0) {
        return Ok(None);
    }
    Ok(db.query_typed_opt("SELECT id FROM pgretire.installation LIMIT 1", &[]).await?.map(|row| row.get(0)))
}

pub(crate) async fn try_lock(session: &Session, family: &str) -> Result<bool> {
    Ok(session.row(sql!("export/try_lock"), &[&family]).await?.get("locked"))
}

pub(crate) async fn is_locked(session: &Session, family: &str) -> Result<bool> {
    let locked = "SELECT NOT pg_try_advisory_xact_lock_shared(1885827592, hashtext($1))";
    Ok(session.row(locked, &[&family]).await?.get(0))
}

/// Returns the new export's id.
pub(crate) async fn begin(session: &Session, bucket: i32, store: &str, key: &str, keep_until: Moment) -> Result<i64> {
    Ok(session.row(sql!("export/begin"), &[&bucket, &store, &key, &keep_until]).await?.get(0))
}

/// Returns false if the export has been discarded meanwhile.
pub(crate) async fn record(session: &Session, id: i64, contents: &str, it: &Verified, clock: &Clock) -> Result<bool> {
    let rows =
        session.rows(sql!("export/record"), &[&id, &contents, &it.stamp, &it.rows, &it.bytes, &clock.now()]).await?;
    Ok(!rows.is_empty())
}

pub(crate) async fn discard(session: &Session, id: i64) -> Result<()> {
    let discard = "UPDATE pgretire.exports SET state = 'discarded' WHERE id = $1 AND state = 'verified'";
    session.rows(discard, &[&id]).await.map(drop)
}

/// The ids and keys of the exports whose files have to go, and whether the store has surely taken files of the
/// family. The session must have the lock.
pub(crate) async fn discard_needless(
    session: &Session,
    family: &str,
    store: &str,
    bucket: Option<i32>,
) -> Result<Vec<(i64, String, bool)>> {
    let rows = session.rows(sql!("export/discard_needless"), &[&family, &store, &bucket]).await?;
    Ok(rows.iter().map(|row| (row.get("id"), row.get("key"), row.get("store_was_used"))).collect())
}

/// Whether there are exports to discard, and when the next one expires that no hold keeps.
pub(crate) async fn survey(session: &Session, family: &str, store: &str) -> Result<(bool, Moment)> {
    let row = session.row(sql!("export/survey"), &[&family, &store]).await?;
    Ok((row.get("needless"), row.get("expires_at")))
}

/// The key of one export that the store has to have.
pub(crate) async fn find_kept(session: &Session, family: &str, store: &str) -> Result<Option<String>> {
    Ok(session.rows(sql!("export/kept_find"), &[&family, &store]).await?.pop().map(|row| row.get(0)))
}

/// An export that may go. No hold or promise can come to keep it until commit.
pub(crate) async fn lock_expired(
    session: &Session,
    spec: &FamilySpec,
    parent: &TableName,
    except: &[i64],
    clock: &Clock,
) -> Result<Option<Expired>> {
    // Not `pin_holds`: a hold would wait for the store, and every drop and retry behind that hold.
    session.run("SELECT pg_advisory_xact_lock_shared(1885827587, 1)").await?;
    let expired =
        session.rows(sql!("export/lock_expired"), &[&spec.name, &store_of(spec), &clock.now(), &except]).await?.pop();
    Ok(expired.map(|row| Expired {
        id: row.get("id"),
        key: row.get("key"),
        bucket: Bucket::new(parent.clone(), name_in(&row), bounds_in(&row)),
        deletion_began: row.get("deletion_began"),
    }))
}

pub(crate) async fn begin_deletion(session: &Session, id: i64) -> Result<()> {
    session.rows("UPDATE pgretire.exports SET deletion_began = true WHERE id = $1", &[&id]).await.map(drop)
}

/// Where there are exports whose deletion began and has not ended.
pub(crate) async fn cut_short(session: &Session, spec: &FamilySpec) -> Result<Vec<String>> {
    Ok(session.rows(sql!("export/cut_short_list"), &[&spec.name]).await?.iter().map(|row| row.get(0)).collect())
}

pub(crate) async fn forget(session: &Session, id: i64, clock: &Clock) -> Result<()> {
    session.rows(sql!("export/forget"), &[&id, &clock.now()]).await.map(drop)
}

fn store_of(spec: &FamilySpec) -> &str {
    spec.export.as_ref().map_or("", |exporter| exporter.location())
}

/// Where there are files to discard that the family's present store does not have.
pub(crate) async fn unreached(session: &Session, spec: &FamilySpec) -> Result<Vec<String>> {
    let rows = session.rows(sql!("export/unreached_list"), &[&spec.name, &store_of(spec)]).await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

pub(crate) async fn list(session: &Session, spec: &FamilySpec) -> Result<Vec<Listed>> {
    let listed = |row: &Row| {
        let (location, rows, bytes) = (row.get("location"), row.get("rows"), row.get("bytes"));
        let export = ExportRecord { location, rows, bytes, keep_until: row.get("keep_until") };
        Listed {
            bucket_id: row.get("bucket_id"),
            bucket: entry(row),
            export,
            own: row.get("own"),
            rows_before: row.get("rows_before"),
        }
    };
    Ok(session.rows(sql!("export/list"), &[&spec.name, &store_of(spec)]).await?.iter().map(listed).collect())
}

/// When the family's `export_retention` lets the exports of these buckets go. The session must be in its time zone.
pub(crate) async fn date(session: &Session, spec: &FamilySpec, exports: &[Listed]) -> Result<Vec<LiveBucket>> {
    let uppers = exports.iter().map(|it| (it.bucket_id, 0, it.rows_before));
    LiveBucket::date(session, spec.export_retention, uppers.collect()).await
}

/// Raises the promises for the family's exports to its `export_retention`.
pub(crate) async fn promise(session: &Session, spec: &FamilySpec) -> Result<()> {
    move_promises(session, &date(session, spec, &list(session, spec).await?).await?, false).await
}

pub(crate) async fn shorten(session: &Session, dated: &[LiveBucket]) -> Result<()> {
    move_promises(session, dated, true).await
}

async fn move_promises(session: &Session, dated: &[LiveBucket], lower: bool) -> Result<()> {
    let (ids, dates): (Vec<_>, Vec<_>) = dated.iter().map(|it| (it.id, it.expires_at)).unzip();
    session.rows(sql!("export/promise"), &[&ids, &dates, &lower]).await.map(drop)
}
