//! Bringing the registry in line with the catalog.

use std::collections::{HashMap, HashSet};

use tokio_postgres::Row;

use super::Steps;
use crate::calendar::{Calendar, Range};
use crate::observed::detached_by_hand;
use crate::pace::Pace;
use crate::polite::{Attempt, Commit, politely};
use crate::table::{KeyKind, Partition, Partitions};
use crate::{Bounds, BucketRecord, BucketState, Moment, Problem, Result, Step, TableName};

/// A row of the registry.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub id: i32,
    pub entry: BucketRecord,
    pub retired_at: Option<Moment>,
    oid: Option<u32>,
    clause: String,
    /// Its table exists under the recorded name.
    stands: bool,
}

impl BucketRecord {
    pub(crate) fn from_row(row: &Row) -> Self {
        Self {
            family: row.get("family"),
            table: TableName::new(row.get::<_, &str>("table_schema"), row.get::<_, &str>("table_name")),
            bounds: Bounds::from_row(row),
            state: BucketState::from_sql(row.get("state")),
        }
    }
}

/// The catalog and the registry side by side.
#[derive(Debug, Default)]
pub(crate) struct Inventory {
    pub partitions: Partitions,
    pub records: Vec<Record>,
    /// Partitions that have no bucket yet.
    pub unadopted: Vec<Partition>,
    /// Buckets whose partition now has other bounds or another name.
    amended: Vec<(i32, Partition)>,
    /// Active buckets whose table has left, and in whose place there is another partition.
    pub replaced: HashSet<i32>,
    pub disagreements: Vec<Problem>,
}

impl Inventory {
    fn compare(partitions: Partitions, records: Vec<Record>) -> Self {
        let mut unclaimed: HashMap<_, _> =
            partitions.ranges.iter().map(|partition| (partition.oid, partition)).collect();
        let mut found = Self::default();
        let mut loose = Vec::new();
        // Exact matches first: after a restore, a dead bucket's OID may be a live one's.
        let (exact, inexact): (Vec<_>, Vec<_>) =
            records.iter().filter(|record| record.entry.state != BucketState::Retired).partition(|record| {
                record.oid.and_then(|oid| unclaimed.get(&oid)).is_some_and(|it| it.clause == record.clause)
            });
        for record in exact.into_iter().chain(inexact) {
            let Some(partition) = record.oid.and_then(|oid| unclaimed.remove(&oid)) else {
                loose.push(record);
                continue;
            };
            if (&partition.name, &partition.clause, partition.bounds)
                != (&record.entry.table, &record.clause, record.entry.bounds)
            {
                found.amended.push((record.id, partition.clone()));
            }
            if record.entry.state == BucketState::Active && partition.pending {
                found.disagreements.push(left_pending(partition));
            }
        }

        for partition in partitions.ranges.iter().filter(|partition| unclaimed.contains_key(&partition.oid)) {
            let displaced = loose.iter().filter(|record| record.entry.bounds.overlaps(partition.bounds));
            if let Some(fenced) = displaced.clone().find(|record| record.entry.state == BucketState::Retiring) {
                found.disagreements.push(Problem::new(
                    format!(
                        "{} covers the range of {}, which is being retired",
                        partition.name.label(),
                        fenced.entry.table.label()
                    ),
                    "it is adopted once that has gone",
                ));
                continue;
            }
            found.replaced.extend(displaced.map(|record| record.id));
            found.unadopted.push(partition.clone());
            if partition.pending {
                found.disagreements.push(left_pending(partition));
            }
        }

        loose.retain(|record| record.entry.state == BucketState::Active && !found.replaced.contains(&record.id));
        found.disagreements.extend(loose.iter().map(|record| match record.stands {
            true => detached_by_hand(&record.entry.table),
            false => Problem::new(
                format!(
                    "{} ({}) was dropped or taken away by someone else",
                    record.entry.table.label(),
                    record.entry.bounds
                ),
                "attach a partition in its place, or wait for the bucket to be closed when it is due",
            ),
        }));
        Self { partitions, records, ..found }
    }

    /// The ranges that creating ahead must leave alone. A partition that is still needed and was
    /// dropped is made again; one that was only detached may yet be attached again.
    fn taken(&self, now: Moment) -> Vec<Range> {
        let reserved = |record: &&Record| record.stands || record.entry.bounds.upper <= now;
        let attached: HashSet<_> = self.partitions.ranges.iter().map(|partition| partition.oid).collect();
        let absent = |record: &&Record| {
            !record.oid.is_some_and(|oid| attached.contains(&oid)) && !self.replaced.contains(&record.id)
        };
        let records = self
            .records
            .iter()
            .filter(reserved)
            .filter(absent)
            .map(|it| Range::from_clause(it.entry.bounds, &it.clause));
        self.partitions.ranges.iter().map(|it| Range::from_clause(it.bounds, &it.clause)).chain(records).collect()
    }
}

pub(super) fn unregister(family: &str) -> String {
    let name = postgres_protocol::escape::escape_literal(family);
    format!(
        "if that one is no longer used, release its holds and run `DELETE FROM pgretire.families WHERE name = {name}`"
    )
}

fn left_pending(partition: &Partition) -> Problem {
    Problem::new(
        format!("someone left the detach of {} pending, which hides its rows", partition.name.label()),
        "pgretire finishes it when it is due; to keep the rows, run DETACH PARTITION ... FINALIZE and attach it again",
    )
}

impl Steps<'_> {
    /// Reads the catalog and, if `registered`, the registry with its `retired` newest retired buckets.
    pub async fn inventory(&self, registered: bool, retired: i64) -> Result<Inventory> {
        let partitions = self.table.partitions(self.session).await?;
        let rows = if registered {
            self.session.rows(sql!("bucket_list"), &[&self.spec.name, &retired]).await?
        } else {
            Vec::new()
        };
        let record = |row: &Row| Record {
            id: row.get("id"),
            entry: BucketRecord::from_row(row),
            retired_at: row.get("retired_at"),
            oid: row.get("oid"),
            clause: row.get("bound_clause"),
            stands: row.get("stands"),
        };
        Ok(Inventory::compare(partitions, rows.iter().map(record).collect()))
    }

    pub async fn calendar(&self, inventory: &Inventory, now: Moment) -> Result<Calendar> {
        Calendar::read(self.session, self.spec, self.table, inventory.taken(now), now).await
    }

    /// Under a new name, a table would shed its holds and promises, so that is refused.
    pub async fn refuse_rivals(&self) -> Result<()> {
        let rivals = self.session.rows(sql!("family_rivals"), &[&self.spec.name, &self.table.oid]).await?;
        let Some(rival) = rivals.first() else { return Ok(()) };
        if rival.get("around") {
            return Err(self.spec.inside(rival.get("name"), &unregister(rival.get("name"))).into());
        }
        let found = format!(
            "the family {} is registered for the table {}",
            rival.get::<_, &str>("name"),
            rival.get::<_, &str>("parent")
        );
        let remedy = "keep each family's name and table together, or change that row of pgretire.families to match";
        Err(self.spec.wrong("table", found, remedy).into())
    }

    pub async fn register(&self) -> Result<()> {
        let (now, zone) =
            (self.settings.clock.now(), (self.table.key == KeyKind::WallClock).then_some(&self.spec.time_zone));
        self.session.rows(sql!("family_register"), &[&self.spec.name, &self.table.oid, &now, &zone]).await?;
        self.refuse_rivals().await
    }

    /// Writes what the inventory found, and raises the promises to the present settings.
    /// Returns whether all of them could be raised.
    pub async fn adopt(&self, inventory: &Inventory, now: Moment, pace: &mut Pace) -> Attempt<bool> {
        let terms = self.terms(Step::Adopt, Commit::Durably);
        for (id, partition) in &inventory.amended {
            self.amend(*id, &partition.name, &partition.clause, partition.bounds, pace).await?;
        }
        for id in &inventory.replaced {
            politely(self.session, terms, pace, async {
                self.session.rows(sql!("bucket_shut_out"), &[id]).await?;
                Ok(self.session.rows(sql!("bucket_retire"), &[id, &now]).await?)
            })
            .await?;
        }
        politely(self.session, terms, pace, async {
            let (family, retention, (grace, forever)) =
                (&self.spec.name, self.spec.retention.sql(), self.spec.grace_sql());
            let promised = self.session.row(sql!("bucket_promise"), &[family, &retention, &grace, &forever]).await?;
            self.insert(&inventory.unadopted).await?;
            Ok(promised.get(0))
        })
        .await
    }

    async fn insert(&self, new: &[Partition]) -> Result<()> {
        fn column<'a, T>(new: &'a [Partition], field: impl Fn(&'a Partition) -> T) -> Vec<T> {
            new.iter().map(field).collect()
        }
        if new.is_empty() {
            return Ok(());
        }
        let (oids, clauses) = (column(new, |it| it.oid), column(new, |it| it.clause.as_str()));
        let (schemas, names) = (column(new, |it| it.name.schema.as_str()), column(new, |it| it.name.name.as_str()));
        let (lowers, uppers) = (column(new, |it| it.bounds.lower), column(new, |it| it.bounds.upper));
        let (family, retention) = (&self.spec.name, self.spec.retention.sql());
        self.session
            .rows(sql!("bucket_adopt"), &[family, &retention, &oids, &schemas, &names, &clauses, &lowers, &uppers])
            .await?;
        Ok(())
    }

    pub(super) async fn amend(
        &self,
        id: i32,
        table: &TableName,
        clause: &str,
        bounds: Bounds,
        pace: &mut Pace,
    ) -> Attempt<()> {
        politely(self.session, self.terms(Step::Adopt, Commit::Durably), pace, async {
            let (schema, name) = (table.schema.as_str(), table.name.as_str());
            self.session.rows(sql!("bucket_shut_out"), &[&id]).await?;
            self.session
                .rows(sql!("bucket_amend"), &[&id, &schema, &name, &clause, &bounds.lower, &bounds.upper])
                .await?;
            Ok(())
        })
        .await
    }
}
