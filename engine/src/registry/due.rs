//! The one rule for "due": a bucket's last row has been kept for the retention, and its promise has run out.

use super::Observed;
use crate::db::Session;
use crate::model::{Held, Moment, Period, Result};

/// A bucket that is not retired, and when this engine's retention lets it go.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LiveBucket {
    /// 0 for a partition that is yet to be adopted.
    pub id: i32,
    pub oid: u32,
    pub expires_at: Moment,
}

impl LiveBucket {
    /// Dates buckets given as their id, OID and upper bound, and sorts them. The session must be in
    /// the family's time zone.
    pub async fn date(
        session: &Session,
        retention: Option<Period>,
        mut buckets: Vec<(i32, u32, Moment)>,
    ) -> Result<Vec<Self>> {
        buckets.sort_by_key(|&(id, _, upper)| (upper, id));
        let uppers: Vec<_> = buckets.iter().map(|&(.., upper)| upper).collect();
        let expiries = session.rows(sql!("bucket_expiries"), &[&uppers, &retention.map(Period::sql)]).await?;
        Ok(buckets.iter().zip(expiries).map(|(&(id, oid, _), row)| Self { id, oid, expires_at: row.get(0) }).collect())
    }
}

impl Observed {
    fn due_at(&self) -> Moment {
        self.live.expires_at.max(self.keep_until)
    }

    /// When its next step is due: during a grace, that is its end.
    pub fn goes_at(&self) -> Moment {
        let grace = self.grace_until.filter(|_| self.stage == Some(super::Stage::Grace));
        grace.map_or(self.due_at(), |until| until.max(self.due_at()))
    }

    /// A hold or a date that forbids the drop.
    pub fn hold_or_promise(&self) -> Option<Held> {
        let promise = (self.now < self.due_at()).then(|| Held::KeepUntil(self.due_at()));
        self.hold.clone().map(Held::Hold).or(promise)
    }

    /// The end of a grace that is still to come. One that has not begun will end later than this.
    pub fn grace_ahead(&self) -> Option<Moment> {
        self.grace_until.filter(|until| !self.grace_began || self.now < *until)
    }
}
