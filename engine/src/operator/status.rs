//! `plan` and `status`: the engine's own decisions, taken without writing anything.

use std::collections::HashSet;

use futures_util::future::BoxFuture;

use crate::catalog::{Layout, Publications};
use crate::db::{SILENCE, Session};
use crate::model::{BucketStatus, FamilyStatus, Fate, Moment, Problem, Prospect, Result, Rule, Status};
use crate::provision::{Calendar, Inventory, Remarks, Siblings, narrowing};
use crate::registry::buckets::{RETIRED_LISTED, Record};
use crate::registry::holds::{self, HoldRow};
use crate::registry::{Caution, FamilyRow, Survey, families};
use crate::schedule::{Engine, Family};

/// What a report includes besides the buckets that exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    /// Nothing of a family in which the last run found nothing to do.
    UnlessSettled,
    Bare,
    Sizes,
    SizesAndRetired,
}

/// What is read once for all families.
pub(super) struct Inspection<'a> {
    pub session: &'a Session,
    pub status: &'a Status,
    pub holds: &'a [HoldRow],
    pub detail: Detail,
    /// The server's own clock, by which waits are timed.
    pub server_now: Moment,
}

impl Engine {
    /// What a run would create and drop, and what holds the rest. It runs the guards of due buckets,
    /// writes nothing, and works before the schema is installed.
    pub async fn plan(&self) -> Result<Status> {
        self.plan_of(&self.names()).await
    }

    /// The same for some families.
    pub async fn plan_of(&self, families: &[&str]) -> Result<Status> {
        self.inspect(self.session().await?, Detail::Sizes, families).await
    }

    /// Like [`plan`](Self::plan), with each family's 100 newest retired buckets. It needs the schema.
    pub async fn status(&self) -> Result<Status> {
        self.status_of(&self.names()).await
    }

    /// The same for some families.
    pub async fn status_of(&self, families: &[&str]) -> Result<Status> {
        self.inspect(self.migrated_session().await?, Detail::SizesAndRetired, families).await
    }

    pub(super) fn inspect<'a>(
        &'a self,
        session: Session,
        detail: Detail,
        names: &'a [&str],
    ) -> BoxFuture<'a, Result<Status>> {
        Box::pin(async move {
            let status = session.unless_silent(SILENCE, Box::pin(self.inspect_all(&session, detail, names))).await?;
            self.keep(session);
            Ok(status)
        })
    }

    async fn inspect_all(&self, session: &Session, detail: Detail, names: &[&str]) -> Result<Status> {
        let (migrated, clock) = (self.is_migrated(session).await?, &self.settings.clock);
        let server = session.row("SELECT now(), pg_is_in_recovery()", &[]).await?;
        let now = clock.now().map_or(server.get(0), Moment::from);
        let (mut survey, mut holds) = (None, Vec::new());
        if migrated {
            holds = holds::list(session).await?;
            survey = Some(Survey::take(session, names, clock).await?);
        }
        let whole = holds.iter().filter(|row| row.part_of.is_none()).map(|row| row.hold.clone()).collect();
        let (standby, clock_skew) = (server.get(1), clock.skew(now));
        let status = Status { now, migrated, clock_skew, standby, families: Vec::new(), holds: whole };

        let inspection = Inspection { session, status: &status, holds: &holds, detail, server_now: server.get(0) };
        let (mut families, wanted) = (Vec::new(), names.iter().copied().collect::<HashSet<_>>());
        for family in self.families.iter().filter(|family| wanted.contains(family.spec.name())) {
            let row = survey.as_ref().and_then(|survey| survey.families.get(&family.spec.name));
            let (mut report, caution) = (
                FamilyStatus::blank(family, now, row),
                row.map_or(Some(Caution::New), |row| row.caution(&family.spec, now)),
            );
            let settled = survey.as_ref().and_then(|survey| survey.settled_until(&family.spec.name, &family.digest));
            if detail == Detail::UnlessSettled && settled.is_some() && !family.is_refused() {
                families.push(FamilyStatus {
                    covered_until: row.and_then(|row| row.covered_until).unwrap_or(now),
                    ..report
                });
                continue;
            }
            match self.inspect_family(&inspection, family, caution, &mut report).await {
                Err(error) if !session.is_alive().await => return Err(error),
                inspected => report.refused = inspected.err().map(|error| error.to_string()),
            }
            families.push(report);
        }
        Ok(Status { families, ..status })
    }

    async fn inspect_family(
        &self,
        inspection: &Inspection<'_>,
        family: &Family,
        caution: Option<Caution>,
        report: &mut FamilyStatus,
    ) -> Result<()> {
        let Inspection { session, status: &Status { now, migrated, .. }, detail, .. } = *inspection;
        family.enter_time_zone(session).await?;
        let table = family.describe(session).await?;
        family.recheck_rules(session, &table).await?;
        let cx = family.context(session, &self.settings, &table, None);
        let mut stored = Vec::new();
        if migrated {
            families::refuse_rivals(session, &family.spec, &table).await?;
            stored = families::rules(session, &family.spec.name).await?;
        }
        report.missing_rules = Rule::missing(&report.rules, &stored);
        report.rules = Rule::strongest(stored.iter().chain(&report.rules));
        let lists_retired = detail == Detail::SizesAndRetired;
        let inventory = Inventory::read(cx, migrated, if lists_retired { RETIRED_LISTED } else { 1 }).await?;
        let calendar = Calendar::read(cx, inventory.taken(now), now).await?;
        let remarks = Remarks::read(cx, &inventory, &calendar).await?;
        let (layout, publications) = (Layout::read(session, &table).await?, Publications::read(session, &table).await?);
        let faulty_server = layout.faulty_server.then(|| {
            let found =
                "this server's concurrent detach has known faults, so partitions go under a brief lock on the parent";
            Problem::new(found, "update it to at least 14.14, 15.9, 16.5 or 17.1")
        });

        let observed = inspection.observe(cx, &inventory, &stored).await?;
        let caution = if inventory.moved.iter().any(|it| it.arms_brake()) { Some(Caution::Armed) } else { caution };
        report.buckets = inspection.live_buckets(cx, observed, layout, caution).await?;
        report.buckets.extend(inventory.records.iter().filter(|_| lists_retired).filter_map(gone));
        report.buckets.sort_by_key(|bucket| bucket.bounds);
        report.covered_until = inventory.partitions.covered_until(now);
        (report.to_create, report.cannot_create) =
            cx.foresee(&calendar.missing, &Siblings::of(&inventory.partitions)).await?;
        report.disagreements = inventory.disagreements;
        if let Some(default) = &inventory.partitions.default {
            report.disagreements.extend(narrowing(cx, default).await?);
        }
        report.expired_strays.clone_from(&remarks.expired_strays);
        report.partial_publications.clone_from(&publications.partial);
        report.creation_trouble.take_if(|_| report.to_create.is_empty());
        let creation = report
            .creation_trouble
            .as_ref()
            .map(|trouble| Problem::new(format!("at the last run: {trouble}"), "every run tries again"));
        let notices =
            [creation, remarks.partman.notice(&family.spec), remarks.open_end, remarks.expired_strays, faulty_server];
        report.notices =
            notices.into_iter().flatten().chain(publications.partial).chain(publications.demanding).collect();
        inspection.add_exports(&family.spec, report).await
    }
}

/// The range of a replaced bucket is shown by its successors.
fn gone(Record { entry, retired_at, .. }: &Record) -> Option<BucketStatus> {
    let at = retired_at.filter(|_| entry.fate != Some(Fate::Replaced))?;
    let (table, bounds, state, fate) = (entry.table.clone(), entry.bounds, entry.state, entry.fate);
    Some(BucketStatus {
        table,
        bounds,
        state,
        bytes: None,
        due_at: at,
        fate,
        enters_grace: false,
        export: None,
        prospect: Prospect::Gone(at),
    })
}

impl FamilyStatus {
    fn blank(family: &Family, now: Moment, row: Option<&FamilyRow>) -> Self {
        let spec = &family.spec;
        Self {
            name: spec.name.clone(),
            table: spec.table.clone(),
            interval: spec.interval,
            retention: spec.retention,
            retire: spec.retire,
            export: spec.export.as_ref().map(|exporter| exporter.location().to_owned()),
            export_retention: spec.export_retention,
            exports: 0,
            exported_bytes: 0,
            cannot_export: None,
            export_expired_at: None,
            rules: spec.rules(),
            missing_rules: Vec::new(),
            refused: None,
            ticked_at: row.and_then(|row| row.ticked_at),
            creation_trouble: row.and_then(|row| row.trouble.clone()),
            covered_until: now,
            buckets: Vec::new(),
            to_create: Vec::new(),
            cannot_create: Vec::new(),
            partial_publications: Vec::new(),
            disagreements: Vec::new(),
            notices: Vec::new(),
            expired_strays: None,
        }
    }
}
