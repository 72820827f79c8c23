//! What a run would do with each live bucket, by the run's own decisions.

use std::collections::HashMap;

use super::status::{Detail, Inspection};
use crate::catalog::{Dependents, Layout, Partition};
use crate::db::{LockBudget, Stop};
use crate::model::{BucketState, BucketStatus, Held, Moment, Outcome, Prospect, Result, Rule};
use crate::provision::{Context, Inventory, detached_by_hand};
use crate::registry::holds::HoldRow;
use crate::registry::{Caution, Observed, Placement, Trouble, TroubleKind, buckets};
use crate::retire::{Brake, Candidate, Next, assess, decide};

impl Inspection<'_> {
    /// The live buckets as the engine will observe them once it has adopted what is new, oldest first.
    pub async fn observe(&self, cx: Context<'_>, inventory: &Inventory, stored: &[Rule]) -> Result<Vec<Observed>> {
        let now = self.status.now;
        let (new, registered): (Vec<_>, Vec<_>) = inventory.live(cx).await?.into_iter().partition(|it| it.id == 0);
        let mut observed = Vec::new();
        if !registered.is_empty() {
            observed = Observed::read(self.session, cx.table, &cx.settings.clock, &registered).await?;
        }
        let moved: HashMap<_, _> = inventory.moved.iter().map(|it| (it.id, it.to)).collect();
        let renamed: HashMap<_, &Partition> =
            inventory.renamed.iter().map(|(id, partition)| (*id, partition)).collect();
        for seen in &mut observed {
            seen.bucket.bounds = moved.get(&seen.live.id).copied().unwrap_or(seen.bucket.bounds);
            if let Some(partition) = renamed.get(&seen.live.id) {
                (seen.bucket.table, seen.placement) = (partition.name.clone(), Placement::of(partition));
            }
        }
        let new: HashMap<_, _> = new.into_iter().map(|live| (live.oid, live)).collect();
        let inherited = inventory.inherited(&inventory.records, now);
        let mut carried = HashMap::new();
        if self.status.migrated && !new.is_empty() {
            carried = buckets::carried_over(self.session, &cx.spec.name, &inventory.unadopted).await?;
        }
        observed.extend(inventory.unadopted.iter().map(|partition| {
            let seen = Observed::unadopted(partition, new[&partition.oid], &cx.table.name, now);
            let (promise, hold) = carried.remove(&partition.oid).unwrap_or_default();
            let promises = inherited.get(&partition.oid).copied().into_iter().chain(promise);
            Observed { keep_until: promises.fold(seen.keep_until, Moment::max), hold, rules: stored.to_vec(), ..seen }
        }));

        let parts = inventory.hold_parts(&cx.spec.name, self.holds);
        let is_outdated = |row: &&HoldRow| row.part_of.is_some_and(|(_, bucket)| moved.contains_key(&bucket));
        let holds: Vec<_> = self.holds.iter().filter(|row| !is_outdated(row)).chain(&parts).collect();
        for seen in &mut observed {
            let own = holds.iter().find(|row| row.covers(&cx.spec.name, seen.bucket.bounds));
            let observed = seen.hold.take().filter(|_| !moved.contains_key(&seen.live.id));
            seen.hold = own.map(|row| row.hold.note.clone()).or(observed);
        }
        observed.sort_by_key(|seen| seen.bucket.bounds);
        Ok(observed)
    }

    pub async fn live_buckets(
        &self,
        cx: Context<'_>,
        observed: Vec<Observed>,
        layout: Layout,
        caution: Option<Caution>,
    ) -> Result<Vec<BucketStatus>> {
        let sizes = self.sizes(cx, &observed).await;
        let brake = match caution.filter(|_| cx.spec.retire) {
            Some(caution) => Brake::judge(cx, caution, &observed).await?,
            None => Brake::Idle,
        };
        // Nothing can stand in the way of a bucket that is not due.
        let expired = observed.iter().rposition(|seen| seen.live.expires_at <= seen.now).map_or(0, |last| last + 1);
        let oids: Vec<_> = observed[..expired].iter().map(|seen| seen.live.oid).collect();
        let mut dependents = Dependents::read(self.session, cx.table, &oids).await?;
        dependents.resize_with(observed.len(), Dependents::default);

        // One budget for all, so that a locked table is waited for once.
        let (mut budget, mut queue, mut buckets) = (LockBudget::default(), None, Vec::new());
        for candidate in Candidate::assemble(cx, observed, dependents, layout, self.status.migrated).await? {
            let prospect = match &brake {
                Brake::Stops(stake, stopped) if stopped.contains(&candidate.seen.live.oid) => {
                    Ok(Prospect::Held(Held::Brake(stake.clone())))
                }
                _ => self.prospect(cx, &candidate, &mut budget).await?,
            };
            let prospect = match (prospect, &queue) {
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
            let has_grace =
                if seen.state == BucketState::Active { cx.spec.grace.is_some() } else { seen.grace_ahead().is_some() };
            let (fate, enters_grace) = (seen.placement.fate(), has_grace && seen.placement.has_table());
            let (table, bounds, state) = (seen.bucket.table, seen.bucket.bounds, seen.state);
            buckets.push(BucketStatus {
                table,
                bounds,
                state,
                bytes,
                due_at,
                fate,
                enters_grace,
                export: None,
                prospect,
            });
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
                let cause = Outcome::Waiting(blockers.describe(self.session).await).to_string();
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
    async fn sizes(&self, cx: Context<'_>, observed: &[Observed]) -> HashMap<u32, i64> {
        if matches!(self.detail, Detail::Bare | Detail::UnlessSettled) {
            return HashMap::new();
        }
        let oids: Vec<_> =
            observed.iter().filter(|seen| seen.placement.has_table()).map(|seen| seen.live.oid).collect();
        cx.table.sizes(self.session, &oids).await.unwrap_or_default()
    }
}
