//! Partitions that do not end on a Monday at 00:00 UTC, as a service may bring along.

use pgretire::{BoxError, Bucket, Clock, Verdict};
use time::{Duration, OffsetDateTime, Time, UtcOffset};
use tokio_postgres::Client;
use tokio_postgres::types::Type;

#[derive(Clone)]
pub(crate) struct Weeks {
    pub clock: Clock,
    pub max_expiry_seconds: f64,
}

impl Weeks {
    /// The bucket as if it ended with its last week, or why the rest of that week still needs it.
    pub async fn widen(&self, db: &Client, family: &str, bucket: &Bucket) -> Result<Result<Bucket, Verdict>, BoxError> {
        let mut whole = bucket.clone();
        let Some((upper, end)) = overhang(bucket) else { return Ok(Ok(whole)) };
        whole.bounds.upper = end.into();
        let parameters = [
            (&family as _, Type::TEXT),
            (&upper as _, Type::TIMESTAMPTZ),
            (&end as _, Type::TIMESTAMPTZ),
            (&self.clock.now() as _, Type::TIMESTAMPTZ),
            (&self.max_expiry_seconds as _, Type::FLOAT8),
        ];
        let Some(row) = db.query_typed_opt(sql!("overhang_guard"), &parameters).await? else { return Ok(Ok(whole)) };
        let (end, why) = (whole.bounds.upper, row.get::<_, &str>(0));
        Ok(Err(Verdict::Needed(format!("it may have rows of the whole week before {end}, and {why}"))))
    }
}

/// Keeps the bucket's export, if it has one, for as long as that of its whole last week would stay.
pub(crate) async fn widen_export(db: &Client, family: &str, bucket: &Bucket) -> Result<(), BoxError> {
    let Some((upper, end)) = overhang(bucket) else { return Ok(()) };
    let parameters = [(&family as _, Type::TEXT), (&upper as _, Type::TIMESTAMPTZ), (&end as _, Type::TIMESTAMPTZ)];
    db.query_typed(sql!("overhang_complete"), &parameters).await?;
    Ok(())
}

/// The bucket's end and that of its last week, if they differ.
fn overhang(bucket: &Bucket) -> Option<(OffsetDateTime, OffsetDateTime)> {
    let upper = bucket.bounds.upper.finite()?.to_offset(UtcOffset::UTC);
    let monday = upper.replace_time(Time::MIDNIGHT) - Duration::days(upper.weekday().number_days_from_monday().into());
    (monday != upper).then(|| (upper, monday + Duration::WEEK))
}
