//! One bucket as the registry and the catalog show it, and the step that follows from that.

use tokio_postgres::Row;

use crate::table::Partition;
use crate::{Bounds, Bucket, BucketState, Held, Moment, Problem, TableName};

/// Where a bucket's table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Attached,
    /// A concurrent detach was begun and not finished.
    Pending,
    /// On its own, under the name that the registry has for it.
    Detached,
    /// Attached with other bounds than the registry's. The next adoption mends that.
    Rebound,
    /// Out of the family under another name or parent. It is someone else's now; after a dump and
    /// restore its OID may even be another table's.
    TakenAway,
    Dropped,
}

impl Placement {
    /// Whether there is a table that pgretire may read and drop.
    pub fn has_table(self) -> bool {
        matches!(self, Self::Attached | Self::Pending | Self::Detached)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub id: i32,
    pub oid: u32,
    pub bucket: Bucket,
    pub clause: String,
    /// The table was renamed since the registry last recorded its name.
    pub renamed: bool,
    pub state: BucketState,
    pub placement: Placement,
    pub now: Moment,
    /// The upper bound plus the retention.
    pub expires_at: Moment,
    pub keep_until: Moment,
    pub grace_until: Option<Moment>,
    pub rechecked: bool,
    pub hold: Option<String>,
    pub trouble: Option<(String, Moment)>,
    /// This partition's share of the family's fingerprint.
    pub fingerprint: Option<i32>,
}

/// What to do with a bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Nothing,
    Keep(Held),
    Claim,
    /// Concurrently where the server can, or else as part of the drop.
    Detach,
    Finalize,
    Recheck,
    Drop,
    Restore,
}

impl Observed {
    pub fn from_row(row: &Row, parent: &TableName) -> Self {
        let recorded = TableName::new(row.get::<_, &str>("table_schema"), row.get::<_, &str>("table_name"));
        let actual = row.get::<_, Option<&str>>("name").map(|_| crate::table::name_in(row));
        let placement = match (&actual, row.get("pending")) {
            (None, _) => Placement::Dropped,
            (Some(_), Some(_)) if !row.get::<_, bool>("same_bounds") => Placement::Rebound,
            (Some(_), Some(true)) => Placement::Pending,
            (Some(_), Some(false)) => Placement::Attached,
            (Some(actual), None) if *actual == recorded && !row.get::<_, bool>("is_partition") => Placement::Detached,
            (Some(_), None) => Placement::TakenAway,
        };
        let table = actual.filter(|_| placement.has_table()).unwrap_or_else(|| recorded.clone());
        Self {
            id: row.get("id"),
            oid: row.get::<_, Option<u32>>("oid").unwrap_or_default(),
            renamed: table != recorded,
            bucket: Bucket { bounds: Bounds::from_row(row), table, parent: parent.clone() },
            clause: row.get("bound_clause"),
            state: BucketState::from_sql(row.get("state")),
            placement,
            now: row.get("now"),
            expires_at: row.get("expires_at"),
            keep_until: row.get("keep_until"),
            grace_until: row.get("grace_until"),
            rechecked: row.get("rechecked"),
            hold: row.get("hold"),
            trouble: row.get::<_, Option<String>>("trouble").zip(row.get("trouble_since")),
            fingerprint: row.get("fingerprint"),
        }
    }

    /// A partition as it will be observed once it is adopted.
    pub fn unadopted(
        partition: &Partition,
        parent: &TableName,
        now: Moment,
        expires_at: Moment,
        hold: Option<String>,
    ) -> Self {
        Self {
            id: 0,
            oid: partition.oid,
            bucket: Bucket { bounds: partition.bounds, table: partition.name.clone(), parent: parent.clone() },
            clause: partition.clause.clone(),
            renamed: false,
            state: BucketState::Active,
            placement: if partition.pending { Placement::Pending } else { Placement::Attached },
            now,
            expires_at,
            keep_until: expires_at,
            grace_until: None,
            rechecked: false,
            hold,
            trouble: None,
            fingerprint: None,
        }
    }

    fn due_at(&self) -> Moment {
        self.expires_at.max(self.keep_until)
    }

    /// When its next step is due: after the detach, that is the end of the grace.
    pub fn goes_at(&self) -> Moment {
        self.grace_until.filter(|_| self.rechecked).map_or(self.due_at(), |until| until.max(self.due_at()))
    }

    /// Recovery needs no path of its own: whatever a crash left behind is one of these cases.
    pub fn next(&self, enabled: bool) -> Next {
        match (self.state, self.placement) {
            (BucketState::Retired | BucketState::Missing, _) | (_, Placement::Rebound) => Next::Nothing,
            (BucketState::Active, _) if self.now < self.expires_at => Next::Nothing,
            (BucketState::Active, placement) => match self.claim_on_it() {
                Some(held) => Next::Keep(held),
                None if !enabled => Next::Keep(Held::Flag),
                None if placement == Placement::Detached => {
                    Next::Keep(Held::Obstacle(detached_by_hand(&self.bucket.table)))
                }
                None => Next::Claim,
            },
            (BucketState::Retiring, _) => match self.after_fence() {
                keep @ Next::Keep(_) => keep,
                _ if !enabled => Next::Keep(Held::StandingFence),
                next => next,
            },
        }
    }

    fn after_fence(&self) -> Next {
        let grace = self.grace_until.filter(|until| self.now < *until);
        match (self.placement, grace) {
            // There is no way back from a pending detach but through its end.
            (Placement::Pending, _) => Next::Finalize,
            (Placement::Dropped | Placement::TakenAway, _) => Next::Drop,
            _ if self.claim_on_it().is_some() => Next::Restore,
            (Placement::Attached, _) => Next::Detach,
            (_, Some(until)) if self.rechecked => Next::Keep(Held::Grace(until)),
            (_, Some(_)) => Next::Recheck,
            (_, None) => Next::Drop,
        }
    }

    /// A hold or a date that forbids the drop.
    pub fn claim_on_it(&self) -> Option<Held> {
        let promise = (self.now < self.due_at()).then(|| Held::KeepUntil(self.due_at()));
        self.hold.clone().map(Held::Hold).or(promise)
    }
}

pub(crate) fn detached_by_hand(table: &TableName) -> Problem {
    Problem::new(
        format!("{} was detached by someone else", table.label()),
        "attach it again for pgretire to retire it, or rename or drop it to take it out of pgretire's hands",
    )
}
