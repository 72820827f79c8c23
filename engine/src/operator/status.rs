//! `plan` and `status`: the engine's own decisions, taken without writing anything.

use std::collections::HashMap;

use crate::catalog::{Dependents, Layout, Partman, Table};
use crate::db::{LockBudget, Session, Stop};
use crate::model::{BucketStatus, FamilyStatus, Held, Hold, Moment, Outcome, Problem, Prospect, Result, Rule, Status};
use crate::provision::{Calendar, Context, Inventory, Remarks, detached_by_hand};
use crate::registry::{FamilyRow, Observed, Placement, Survey, Trouble, TroubleKind, families, holds};
use crate::retire::{Candidate, Next, assess, decide};
use crate::schedule::{Engine, Family};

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
        let mut rows = HashMap::new();
        if migrated {
            status.holds = holds::list(&session).await?;
            rows = Survey::take(&session, &self.names(), &self.settings.clock).await?.families;
        }

        let partman = Partman::read(&session).await?;
        let inspection = Inspection { session: &session, status: &status, detail, server_now: server.get(0), partman };
        let mut families = Vec::new();
        for family in &self.families {
            let mut report = FamilyStatus::blank(family, now, rows.get(&family.spec.name));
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

        let observed = inspection.observe(cx, &inventory, &stored).await?;
        let mut buckets = inspection.live_buckets(cx, observed).await?;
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
        let creation = report
            .creation_trouble
            .as_ref()
            .map(|trouble| Problem::new(format!("at the last run: {trouble}"), "every run tries again"));
        let notices = [creation, inspection.partman.notice(&table), remarks.open_end, remarks.expired_strays];
        report.notices = notices.into_iter().flatten().collect();
        Ok(())
    }
}

impl Inspection<'_> {
    /// The live buckets as the engine will observe them once it has adopted what is new, oldest first.
    async fn observe(&self, cx: Context<'_>, inventory: &Inventory, stored: &[Rule]) -> Result<Vec<Observed>> {
        let (new, registered): (Vec<_>, Vec<_>) = inventory.live(cx).await?.into_iter().partition(|it| it.id == 0);
        let mut observed = Vec::new();
        if !registered.is_empty() {
            observed = Observed::read(self.session, cx.table, &cx.settings.clock, &registered).await?;
        }
        let new: HashMap<_, _> = new.into_iter().map(|live| (live.oid, live)).collect();
        observed.extend(inventory.unadopted.iter().map(|partition| {
            let binds = |hold: &&Hold| {
                hold.family.as_ref().is_none_or(|name| *name == cx.spec.name) && hold.bounds.overlaps(partition.bounds)
            };
            let hold = self.status.holds.iter().find(binds).map(|hold| hold.note.clone());
            let seen = Observed::unadopted(partition, new[&partition.oid], &cx.table.name, self.status.now);
            Observed { hold, rules: stored.to_vec(), ..seen }
        }));
        observed.sort_by_key(|seen| seen.bucket.bounds);
        Ok(observed)
    }

    async fn live_buckets(&self, cx: Context<'_>, observed: Vec<Observed>) -> Result<Vec<BucketStatus>> {
        let sizes = self.sizes(cx.table, &observed).await;
        // Nothing can stand in the way of a bucket that is not due.
        let expired = observed.iter().rposition(|seen| seen.live.expires_at <= seen.now).map_or(0, |last| last + 1);
        let oids: Vec<_> = observed[..expired].iter().map(|seen| seen.live.oid).collect();
        let mut dependents = Dependents::read(self.session, cx.table, &oids).await?;
        dependents.resize_with(observed.len(), Dependents::default);
        let layout = Layout::read(self.session, cx.table).await?;

        // One budget for all, so that a locked table is waited for once.
        let (mut budget, mut queue, mut buckets) = (LockBudget::default(), None, Vec::new());
        for candidate in Candidate::assemble(cx, observed, dependents, layout, self.status.migrated).await? {
            let prospect = match (self.prospect(cx, &candidate, &mut budget).await?, &queue) {
                (Ok(Prospect::Goes), Some(ahead)) => self.delayed(ahead),
                (Ok(prospect), _) => prospect,
                (Err(trouble), _) => {
                    if trouble.kind == TroubleKind::Waiting {
                        let cause = format!("queued behind {}, which is {}", candidate.table().label(), trouble.cause);
                        queue.get_or_insert(Trouble { cause, ..trouble });
                    }
                    self.delayed(&trouble)
                }
            };
            let seen = candidate.seen;
            let (bytes, due_at) = (sizes.get(&seen.live.oid).copied(), seen.goes_at());
            let (table, bounds, state) = (seen.bucket.table, seen.bucket.bounds, seen.state);
            buckets.push(BucketStatus { table, bounds, state, bytes, due_at, prospect });
        }
        Ok(buckets)
    }

    /// What becomes of the bucket, or the trouble that delays that.
    async fn prospect(
        &self,
        cx: Context<'_>,
        candidate: &Candidate,
        budget: &mut LockBudget,
    ) -> Result<Result<Prospect, Trouble>> {
        let seen = &candidate.seen;
        let by_hand =
            (seen.placement == Placement::DetachedByHand).then(|| Held::Obstacle(detached_by_hand(candidate.table())));
        let comes_back = match decide(candidate, cx.spec.retire) {
            Next::Nothing => return Ok(Ok(Prospect::Young)),
            Next::Keep(held) => return Ok(Ok(Prospect::Held(held))),
            Next::Unseal => {
                let mut unsealed = candidate.clone();
                unsealed.seen.seal = None;
                return Box::pin(self.prospect(cx, &unsealed, budget)).await;
            }
            Next::Restore(reason) => reason.or(seen.hold_or_promise()).or(by_hand),
            _ => seen.hold_or_promise(),
        };
        if let Some(held) = comes_back {
            let trouble = seen
                .trouble
                .clone()
                .map(|it| Trouble { cause: format!("{}; it must come back: {held}", it.cause), ..it });
            return Ok(trouble.map_or(Ok(Prospect::Held(held)), Err));
        }
        Ok(match (assess(cx, candidate, budget).await, seen.trouble.clone()) {
            (Err(Stop::Failed(error)), _) => return Err(error),
            (Err(Stop::Held(held)), _) => Ok(Prospect::Held(held)),
            (_, Some(trouble)) => Err(trouble),
            (Err(Stop::Waiting(blockers)), None) => {
                let cause = Outcome::Waiting(blockers.wait()).to_string();
                Err(Trouble { kind: TroubleKind::Waiting, cause, since: Some(blockers.since) })
            }
            (_, None) => Ok(Prospect::Goes),
        })
    }

    fn delayed(&self, trouble: &Trouble) -> Prospect {
        let since = trouble.since.unwrap_or(self.server_now);
        Prospect::Delayed { cause: trouble.cause.clone(), since, seconds: self.server_now.since(since).as_secs() }
    }

    /// A size that cannot be had is left out: it is no reason to withhold the rest.
    async fn sizes(&self, table: &Table, observed: &[Observed]) -> HashMap<u32, i64> {
        if self.detail == Detail::Bare {
            return HashMap::new();
        }
        let oids: Vec<_> =
            observed.iter().filter(|seen| seen.placement.has_table()).map(|seen| seen.live.oid).collect();
        let distributed = table.is_distributed(self.session).await.unwrap_or_default();
        let rows = self
            .session
            .rows(if distributed { sql!("partition_sizes_citus") } else { sql!("partition_sizes") }, &[&oids])
            .await;
        rows.unwrap_or_default().iter().filter_map(|row| Some((row.get(0), row.get::<_, Option<i64>>(1)?))).collect()
    }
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
            rules: spec.rules(),
            missing_rules: Vec::new(),
            refused: None,
            ticked_at: row.and_then(|row| row.ticked_at),
            creation_trouble: row.and_then(|row| row.trouble.clone()),
            covered_until: now,
            buckets: Vec::new(),
            to_create: Vec::new(),
            disagreements: Vec::new(),
            notices: Vec::new(),
            expired_strays: None,
        }
    }
}
