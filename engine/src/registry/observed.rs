//! One bucket as the registry and the catalog show it, in one snapshot.

use tokio_postgres::Row;

use super::LiveBucket;
use super::exports::Current;
use super::families::parse_rules;
use super::schema::expect_registry;
use crate::catalog::{Partition, Table};
use crate::db::{Session, bounds_in, name_in};
use crate::model::{Bucket, BucketState, Clock, Fate, Ident, Moment, Result, Rule, TableName};

/// Where a bucket's table is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Attached,
    /// A concurrent detach was begun and not finished.
    Pending,
    /// pgretire detached it, and it has the name that the registry has for it.
    Detached,
    /// Someone else detached it.
    DetachedByHand,
    /// Attached with other bounds than the registry's. The next adoption mends that.
    Rebound,
    /// Out of the family, under this name or another parent. It is someone else's now.
    TakenAway(TableName),
    Dropped,
}

impl Placement {
    pub fn of(partition: &Partition) -> Self {
        if partition.pending { Self::Pending } else { Self::Attached }
    }

    /// Whether there is a table that pgretire may read and drop.
    pub fn has_table(&self) -> bool {
        matches!(self, Self::Attached | Self::Pending | Self::Detached)
    }

    /// What its bucket is closed as, if someone else has removed the table.
    pub fn fate(&self) -> Option<Fate> {
        match self {
            Self::Dropped => Some(Fate::Missing),
            Self::TakenAway(_) => Some(Fate::TakenAway),
            _ => None,
        }
    }
}

/// How far pgretire itself has taken a fenced table out of its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Detaching,
    Detached,
    Grace,
}

impl Stage {
    pub(super) fn as_str(self) -> &'static str {
        ["detaching", "detached", "grace"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TroubleKind {
    Waiting,
    Failed,
    PutBack,
}

impl TroubleKind {
    pub(super) fn as_str(self) -> &'static str {
        ["waiting", "failed", "put_back"][self as usize]
    }
}

/// What the last try at a bucket ran into. Only an engine can see that, so it leaves it for `status`.
#[derive(Clone, Debug)]
pub(crate) struct Trouble {
    pub kind: TroubleKind,
    pub cause: String,
    /// `None` means now.
    pub since: Option<Moment>,
}

#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub live: LiveBucket,
    pub bucket: Bucket,
    pub clause: String,
    pub state: BucketState,
    pub placement: Placement,
    pub stage: Option<Stage>,
    /// The OID of its seal. A seal that was lifted and set again has another.
    pub seal: Option<u32>,
    pub export: Option<Current>,
    pub approved: bool,
    /// Its table waits in the grace schema.
    pub moved: bool,
    pub now: Moment,
    pub keep_until: Moment,
    pub grace_until: Option<Moment>,
    pub grace_began: bool,
    pub hold: Option<String>,
    /// Some hold stands, on whatever.
    pub any_hold: bool,
    /// The family's stored rules, and those of the fence.
    pub rules: Vec<Rule>,
    pub trouble: Option<Trouble>,
    /// This partition's share of the family's fingerprint.
    pub fingerprint: Option<i32>,
}

impl Observed {
    /// In the order of `buckets`, but without any whose row someone has deleted.
    pub async fn read(session: &Session, table: &Table, clock: &Clock, buckets: &[LiveBucket]) -> Result<Vec<Self>> {
        let ids: Vec<_> = buckets.iter().map(|bucket| bucket.id).collect();
        let rows = session
            .rows(
                sql!("bucket_observe"),
                &[&ids, &table.oid, &clock.now(), &table.key.column.as_ref().map(Ident::as_str)],
            )
            .await?;
        let mut wanted = buckets.iter();
        let found = rows.iter().filter_map(|row| Some((row, *wanted.find(|it| it.id == row.get::<_, i32>("id"))?)));
        found.map(|(row, live)| Self::from_row(row, live, &table.name)).collect()
    }

    fn from_row(row: &Row, live: LiveBucket, parent: &TableName) -> Result<Self> {
        expect_registry(row)?;
        let word = |column| row.get::<_, Option<&str>>(column);
        let stage =
            [Stage::Detaching, Stage::Detached, Stage::Grace].into_iter().find(|it| Some(it.as_str()) == word("stage"));
        let detached_by_us = row.get::<_, Option<bool>>("staged") == Some(true)
            && (stage != Some(Stage::Detaching) || row.get("bounds_check"));

        let recorded = TableName::new(row.get::<_, &str>("table_schema"), row.get::<_, &str>("table_name"));
        let actual = word("name").map(|_| name_in(row));
        let placement = match (&actual, row.get("pending")) {
            (None, _) => Placement::Dropped,
            (Some(_), Some(_)) if !row.get::<_, bool>("same_bounds") => Placement::Rebound,
            (Some(_), Some(true)) => Placement::Pending,
            (Some(_), Some(false)) => Placement::Attached,
            (Some(actual), None) if *actual != recorded || row.get("has_parent") => {
                Placement::TakenAway(actual.clone())
            }
            (Some(_), None) if detached_by_us => Placement::Detached,
            (Some(_), None) => Placement::DetachedByHand,
        };
        let kinds = [TroubleKind::Waiting, TroubleKind::PutBack];
        let kind =
            kinds.into_iter().find(|it| Some(it.as_str()) == word("trouble_kind")).unwrap_or(TroubleKind::Failed);
        let table = actual.filter(|_| placement.has_table()).unwrap_or(recorded);
        Ok(Self {
            live: LiveBucket { oid: row.get::<_, Option<u32>>("oid").unwrap_or_default(), ..live },
            bucket: Bucket { bounds: bounds_in(row), table, parent: parent.clone() },
            clause: row.get("bound_clause"),
            state: BucketState::from_sql(row.get("state")),
            placement,
            stage,
            seal: row.get("seal"),
            export: row.get::<_, Option<i64>>("export_id").map(|id| Current {
                id,
                key: row.get("export_key"),
                stamp: row.get("export_stamp"),
                rows: row.get("export_rows"),
            }),
            approved: row.get("approved"),
            moved: row.get("moved"),
            now: row.get("now"),
            keep_until: row.get("keep_until"),
            grace_until: row.get("grace_until"),
            grace_began: row.get("grace_began"),
            hold: row.get("hold"),
            any_hold: row.get("any_hold"),
            rules: parse_rules(row.get("rules"))?,
            trouble: word("trouble").map(|cause| Trouble {
                kind,
                cause: cause.to_owned(),
                since: row.get("trouble_since"),
            }),
            fingerprint: row.get("fingerprint"),
        })
    }

    /// A partition as it will be observed once it is adopted, if no hold or stored rule binds it.
    pub fn unadopted(partition: &Partition, live: LiveBucket, parent: &TableName, now: Moment) -> Self {
        Self {
            live,
            bucket: Bucket { bounds: partition.bounds, table: partition.name.clone(), parent: parent.clone() },
            clause: partition.clause.clone(),
            state: BucketState::Active,
            placement: Placement::of(partition),
            stage: None,
            seal: None,
            export: None,
            approved: false,
            moved: false,
            now,
            keep_until: live.expires_at,
            grace_until: None,
            grace_began: false,
            hold: None,
            any_hold: false,
            rules: Vec::new(),
            trouble: None,
            fingerprint: None,
        }
    }
}
