//! `plan` and `status`: the engine's own decisions, taken without writing anything.

use std::collections::HashMap;

use tokio_postgres::Row;

use crate::observed::{Next, Observed};
use crate::pace::Pace;
use crate::polite::Stop;
use crate::session::Session;
use crate::steps::{Inventory, Steps};
use crate::survey::{Glance, Survey};
use crate::table::{Table, name_in};
use crate::visit::Family;
use crate::{BucketStatus, Engine, FamilyStatus, Hold, Moment, Outcome, Problem, Prospect, Result, Status, ddl};

/// How many of a family's retired buckets `status` lists. The registry has them all.
const RETIRED_LISTED: i64 = 100;

/// What a report includes besides the buckets that exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Bare,
    Sizes,
    SizesAndRetired,
}

/// What is read once for all families.
struct Inspection<'a> {
    session: &'a Session,
    status: &'a Status,
    detail: Detail,
    /// The server's own clock, by which waits are timed.
    server_now: Moment,
    partman: Partman,
}

impl Engine {
    /// What a run would create and drop, and what holds the rest. It runs the guards of due buckets,
    /// writes nothing, and works before the schema is installed.
    pub async fn plan(&self) -> Result<Status> {
        self.inspect(self.session().await?, Detail::Sizes).await
    }

    /// Like [`plan`](Self::plan), with each family's 100 newest retired buckets. It needs the schema.
    pub async fn status(&self) -> Result<Status> {
        self.inspect(self.migrated_session().await?, Detail::SizesAndRetired).await
    }

    pub(super) async fn inspect(&self, session: Session, detail: Detail) -> Result<Status> {
        let migrated = self.is_migrated(&session).await?;
        let server = session.row("SELECT now(), pg_is_in_recovery()", &[]).await?;
        let now = self.settings.clock.now().map_or(server.get(0), Moment::from);
        let mut status = Status { now, migrated, standby: server.get(1), families: Vec::new(), holds: Vec::new() };
        let mut glances = HashMap::new();
        if migrated {
            status.holds = session.rows(sql!("hold_list"), &[]).await?.iter().map(Hold::from_row).collect();
            glances = Survey::take(&session, &self.names(), &self.settings.clock).await?.families;
        }

        let partman = Partman::read(&session).await?;
        let inspection = Inspection { session: &session, status: &status, detail, server_now: server.get(0), partman };
        let mut families = Vec::new();
        for family in &self.families {
            let mut report = FamilyStatus::blank(family, now, glances.get(&family.spec.name));
            match self.inspect_family(&inspection, family, &mut report).await {
                Err(error) if !session.is_alive().await => return Err(error),
                inspected => report.refused = inspected.err().map(|error| error.to_string()),
            }
            families.push(report);
        }
        self.keep(session);
        Ok(Status { families, ..status })
    }

    async fn inspect_family(
        &self,
        inspection: &Inspection<'_>,
        family: &Family,
        report: &mut FamilyStatus,
    ) -> Result<()> {
        let Inspection { session, status: &Status { now, migrated, .. }, detail, .. } = *inspection;
        family.enter_time_zone(session).await?;
        let table = Table::describe(session, &family.spec).await?;
        let steps = family.steps(session, &self.settings, &table, None);
        if migrated {
            steps.refuse_rivals().await?;
        }
        let lists_retired = detail == Detail::SizesAndRetired;
        let inventory = steps.inventory(migrated, if lists_retired { RETIRED_LISTED } else { 1 }).await?;
        let calendar = steps.calendar(&inventory, now).await?;
        let remarks = steps.remarks(&inventory, &calendar).await?;

        let mut buckets = inspection.live_buckets(steps, &inventory).await?;
        buckets.extend(inventory.records.iter().filter(|_| lists_retired).filter_map(|record| {
            let (entry, at) = (record.entry.clone(), record.retired_at?);
            Some(BucketStatus {
                table: entry.table,
                bounds: entry.bounds,
                state: entry.state,
                bytes: None,
                due_at: at,
                prospect: Prospect::Gone(at),
            })
        }));
        buckets.sort_by_key(|bucket| bucket.bounds);
        report.buckets = buckets;
        report.covered_until = inventory.partitions.covered_until(now);
        report.to_create = calendar.missing.iter().map(|range| range.bounds()).collect();
        report.disagreements = inventory.disagreements;
        report.expired_strays.clone_from(&remarks.expired_strays);
        report.creation_trouble.take_if(|_| calendar.missing.is_empty());
        let creation = report.creation_trouble.as_ref().map(|trouble| {
            Problem::new(
                format!("the last run {}{trouble}", if trouble.starts_with("waiting") { "was " } else { "" }),
                "every run tries again",
            )
        });
        let notices =
            [creation, inspection.partman.notice(&table), remarks.refusal, remarks.open_end, remarks.expired_strays];
        report.notices = notices.into_iter().flatten().collect();
        Ok(())
    }
}

impl Inspection<'_> {
    async fn live_buckets(&self, steps: Steps<'_>, inventory: &Inventory) -> Result<Vec<BucketStatus>> {
        let live = inventory
            .records
            .iter()
            .filter(|record| record.retired_at.is_none() && !inventory.replaced.contains(&record.id));
        let ids: Vec<_> = live.map(|record| record.id).collect();
        let mut observed = if ids.is_empty() { Vec::new() } else { steps.observe(&ids).await? };

        let uppers: Vec<_> = inventory.unadopted.iter().map(|partition| partition.bounds.upper).collect();
        let expiries = self.session.rows(sql!("bucket_expiries"), &[&uppers, &steps.spec.retention.sql()]).await?;
        observed.extend(inventory.unadopted.iter().zip(expiries).map(|(partition, expires_at)| {
            let binds = |hold: &&Hold| {
                hold.family.as_ref().is_none_or(|name| *name == steps.spec.name)
                    && hold.bounds.overlaps(partition.bounds)
            };
            let hold = self.status.holds.iter().find(binds).map(|hold| hold.note.clone());
            Observed::unadopted(partition, &steps.table.name, self.status.now, expires_at.get(0), hold)
        }));
        observed.sort_by_key(|seen| seen.bucket.bounds);

        let sizes = self.sizes(steps.table, &observed).await;
        // One pace for all, so that a locked table is waited for once.
        let mut pace = Pace::default();
        let mut queue = None;
        let mut buckets = Vec::new();
        for seen in observed {
            let prospect = match (self.prospect(steps, &seen, &mut pace).await?, &queue) {
                (Prospect::Goes, Some((cause, since))) => self.delayed(String::clone(cause), *since),
                (prospect, _) => prospect,
            };
            if let (None, Prospect::Delayed { cause, since, .. }) = (&queue, &prospect) {
                queue = cause
                    .starts_with("waiting")
                    .then(|| (format!("queued behind {}, which is {cause}", seen.bucket.table.label()), *since));
            }
            let (bytes, due_at) = (sizes.get(&seen.oid).copied(), seen.goes_at());
            buckets.push(BucketStatus {
                table: seen.bucket.table,
                bounds: seen.bucket.bounds,
                state: seen.state,
                bytes,
                due_at,
                prospect,
            });
        }
        Ok(buckets)
    }

    async fn prospect(&self, steps: Steps<'_>, seen: &Observed, pace: &mut Pace) -> Result<Prospect> {
        match seen.next(steps.spec.retire) {
            Next::Nothing => return Ok(Prospect::Young),
            Next::Keep(held) => return Ok(Prospect::Held(held)),
            _ => {}
        }
        if let Some(held) = seen.claim_on_it() {
            return Ok(match &seen.trouble {
                Some((cause, since)) => self.delayed(format!("{cause}; it must come back: {held}"), *since),
                None => Prospect::Held(held),
            });
        }
        let assessed = if seen.placement.has_table() {
            steps.assess(seen, &steps.surroundings(seen).await?, pace).await
        } else {
            Ok(())
        };
        Ok(match (assessed, &seen.trouble) {
            (Err(Stop::Failed(error)), _) => return Err(error),
            (Err(Stop::Held(held)), _) => Prospect::Held(held),
            (_, Some((cause, since))) => self.delayed(cause.clone(), *since),
            (Err(Stop::Waiting(setback)), None) => {
                self.delayed(Outcome::Waiting(setback.wait()).to_string(), setback.since)
            }
            (_, None) => Prospect::Goes,
        })
    }

    fn delayed(&self, cause: String, since: Moment) -> Prospect {
        Prospect::Delayed { cause, since, seconds: self.server_now.since(since).as_secs() }
    }

    /// A size that cannot be had is left out: it is no reason to withhold the rest.
    async fn sizes(&self, table: &Table, observed: &[Observed]) -> HashMap<u32, i64> {
        if self.detail == Detail::Bare {
            return HashMap::new();
        }
        let oids: Vec<_> = observed.iter().filter(|seen| seen.placement.has_table()).map(|seen| seen.oid).collect();
        let distributed = table.is_distributed(self.session).await.unwrap_or_default();
        let rows = self
            .session
            .rows(if distributed { sql!("partition_sizes_citus") } else { sql!("partition_sizes") }, &[&oids])
            .await;
        rows.unwrap_or_default().iter().filter_map(|row| Some((row.get(0), row.get::<_, Option<i64>>(1)?))).collect()
    }
}

impl FamilyStatus {
    fn blank(family: &Family, now: Moment, glance: Option<&Glance>) -> Self {
        let spec = &family.spec;
        Self {
            name: spec.name.clone(),
            table: spec.table.clone(),
            interval: spec.interval,
            retention: spec.retention,
            retire: spec.retire,
            refused: None,
            ticked_at: glance.and_then(|glance| glance.ticked_at),
            creation_trouble: glance.and_then(|glance| glance.trouble.clone()),
            covered_until: now,
            buckets: Vec::new(),
            to_create: Vec::new(),
            disagreements: Vec::new(),
            notices: Vec::new(),
            expired_strays: None,
        }
    }
}

/// The tables that pg_partman manages.
#[derive(Default)]
struct Partman {
    /// As it stores them: schema and name, without quotes.
    tables: Vec<String>,
    unreadable: bool,
}

impl Partman {
    async fn read(session: &Session) -> Result<Self> {
        let mut partman = Self::default();
        for config in session.rows(sql!("partman_find_config"), &[]).await? {
            let rows: Option<Vec<Row>> = match config.get("readable") {
                true => session.db.query_typed(&ddl::partman_tables(&name_in(&config)), &[]).await.ok(),
                false => None,
            };
            partman.unreadable |= rows.is_none();
            partman.tables.extend(rows.iter().flatten().filter_map(|row| row.get::<_, Option<String>>(0)));
        }
        Ok(partman)
    }

    fn notice(&self, table: &Table) -> Option<Problem> {
        let found = if self.tables.contains(&format!("{}.{}", table.name.schema.as_str(), table.name.name.as_str())) {
            "pg_partman also manages this table, and drops without regard to guards and holds"
        } else if self.unreadable {
            "pg_partman is installed and may manage this table too, but this role cannot read its part_config"
        } else {
            return None;
        };
        Some(Problem::new(found, "delete the table's row from part_config"))
    }
}
