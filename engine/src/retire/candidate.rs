//! All that is known of a bucket when its next step is chosen.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::error::SqlState;

use crate::catalog::{Dependents, Layout};
use crate::db::{StepResult, Stop, ddl};
use crate::model::{Bounds, Error, Held, Problem, Result, Rule, TableName};
use crate::provision::Context;
use crate::registry::{LiveBucket, Observed, Placement, families};

/// Stands for the OID of a seal that was set since the last look.
pub(super) const NEW_SEAL: u32 = 0;

/// What a retirement runs. Preparing them together saves a new session a round trip for each.
const STATEMENTS: &[&str] = &[
    sql!("bucket_observe"),
    sql!("partition_dependents"),
    sql!("table_layout"),
    sql!("transaction_list"),
    sql!("transaction_reads"),
    sql!("bucket_shut_out"),
    sql!("bucket_fence"),
    sql!("bucket_require_detachable"),
    sql!("bucket_set_stage"),
    sql!("bucket_lock"),
    sql!("bucket_retire"),
    sql!("history_record"),
];

/// The answer about a sealed bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Confirmation {
    Clear,
    /// Clear by a guard that read the parent, which it can only do while the table is attached.
    ClearWhileAttached,
    Needed(Held),
}

/// Kept only in memory, so that an engine never drops on another's word.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    /// The seal that it holds for: any, if there was nothing to ask.
    seal: Option<u32>,
    bounds: Bounds,
    confirmation: Confirmation,
}

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub seen: Observed,
    pub dependents: Dependents,
    pub layout: Arc<Layout>,
    /// Why this engine may retire nothing here.
    pub(super) unfit: Option<Held>,
    pub(super) needs_export: bool,
    pub answer: Option<Answer>,
}

impl Candidate {
    /// Reads the registry and the catalog, as a rule in one round trip. This locks nothing.
    pub async fn look(cx: Context<'_>, buckets: &[LiveBucket]) -> Result<Vec<Self>> {
        let oids: Vec<_> = buckets.iter().map(|bucket| bucket.oid).collect();
        pipeline! {
            observed = Observed::read(cx.session, cx.table, &cx.settings.clock, buckets),
            dependents = Dependents::read(cx.session, cx.table, &oids),
            layout = Layout::read(cx.session, cx.table),
        }
        if !observed.iter().map(|seen| seen.live.id).eq(buckets.iter().map(|bucket| bucket.id)) {
            return Err(Error::Failed("someone has deleted rows of the registry".to_owned()));
        }
        Self::assemble(cx, observed, dependents, layout, true).await
    }

    pub async fn prepare_statements(cx: Context<'_>) -> Result<()> {
        cx.session.prepare_all(STATEMENTS).await
    }

    /// `registered` is whether there is a registry to ask.
    pub async fn assemble(
        cx: Context<'_>,
        observed: Vec<Observed>,
        mut dependents: Vec<Dependents>,
        layout: Layout,
        registered: bool,
    ) -> Result<Vec<Self>> {
        let partitioned: Vec<_> = dependents.iter().flat_map(|it| &it.partitioned).copied().collect();
        if registered && !partitioned.is_empty() {
            // A drop would not ask that family's dates and holds.
            let inner = families::among(cx.session, &partitioned).await?;
            for found in &mut dependents {
                if let Some(family) = found.partitioned.iter().find_map(|table| inner.get(table)) {
                    let contains = format!("it contains the table of the family {family}");
                    found.obstacle.get_or_insert(Problem::new(contains, families::how_to_unregister(family)));
                }
            }
        }
        let (layout, own) = (Arc::new(layout), cx.spec.rules());
        let candidate = |(seen, mut dependents): (Observed, Dependents)| {
            let missing_rules = Some(Rule::missing(&own, &seen.rules)).filter(|rules| !rules.is_empty());
            let unfit = cx.settings.clock.skew(seen.now).map(Held::Clock).or(missing_rules.map(Held::Rules));
            dependents.obstacle = dependents.obstacle.or_else(|| cx.table.key.doubt_unit(seen.bucket.bounds));
            Self {
                seen,
                dependents,
                layout: layout.clone(),
                unfit,
                needs_export: cx.spec.export.is_some(),
                answer: None,
            }
        };
        Ok(observed.into_iter().zip(dependents).map(candidate).collect())
    }

    pub fn table(&self) -> &TableName {
        &self.seen.bucket.table
    }

    pub fn is_attached(&self) -> bool {
        self.seen.placement == Placement::Attached
    }

    pub(super) fn obstacle(&self) -> Option<Held> {
        self.dependents.obstacle.clone().filter(|_| self.seen.placement.has_table()).map(Held::Obstacle)
    }

    pub(super) fn confirmation(&self) -> Option<&Confirmation> {
        let Answer { seal, bounds, confirmation } = self.answer.as_ref()?;
        let same_seal = seal.is_none_or(|seal| Some(seal) == self.seen.seal);
        let stale = *confirmation == Confirmation::ClearWhileAttached && !self.is_attached();
        (same_seal && *bounds == self.seen.bucket.bounds && !stale).then_some(confirmation)
    }

    pub fn record_answer(&mut self, confirmation: Confirmation) {
        let seal = self.seen.seal.filter(|&seal| seal != NEW_SEAL);
        self.answer = Some(Answer { seal, bounds: self.seen.bucket.bounds, confirmation });
    }

    /// Has the questions asked again, since their answers age.
    pub fn forget_answer(&mut self, cx: Context<'_>) {
        if self.has_questions(cx) {
            self.answer = None;
        }
    }

    pub(super) fn has_questions(&self, cx: Context<'_>) -> bool {
        !cx.spec.guards.is_empty() || !self.layout.referencing.is_empty()
    }

    /// Whether a retirement locks tables that the family's other buckets need too.
    pub(super) fn has_keys(&self) -> bool {
        !self.dependents.referenced.is_empty() || !self.layout.referencing.is_empty()
    }
}

pub(super) fn ids(group: &[Candidate]) -> Vec<i32> {
    group.iter().map(|candidate| candidate.seen.live.id).collect()
}

/// The tables that pgretire may read and drop.
pub(super) fn tables(group: &[Candidate]) -> Vec<&TableName> {
    group.iter().filter(|candidate| candidate.seen.placement.has_table()).map(Candidate::table).collect()
}

/// Keeps vacuum and DDL off the tables, and with `parent` off that and its DEFAULT partition too.
pub(super) fn lock_out_ddl(group: &[Candidate], parent: bool) -> String {
    let mut tables = tables(group);
    tables.extend(group[0].layout.default.iter().filter(|_| parent).map(|(_, default)| default));
    if tables.is_empty() {
        String::new()
    } else {
        ddl::lock_out_ddl(parent.then_some(&group[0].seen.bucket.parent), &tables)
    }
}

/// Takes `locks`, lets `wait` finish, and looks again in statements of their own: one that waited for
/// a lock shows the world as it was before the wait. The same name for the same OID also proves that
/// a table which was locked by name is the registered one.
pub(super) async fn look_again(
    cx: Context<'_>,
    group: &mut [Candidate],
    locks: &str,
    wait: impl Future<Output = Result<()>>,
    as_expected: impl Fn(&Candidate) -> bool,
) -> StepResult<()> {
    let buckets: Vec<_> = group.iter().map(|candidate| candidate.seen.live).collect();
    let lock = async {
        cx.session.run(locks).await.map_err(|error| match error.code() {
            Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME) => Stop::Changed,
            _ => Stop::Failed(error),
        })
    };
    pipeline! { _locked = lock, _waited = wait, fresh = Candidate::look(cx, &buckets) }
    for (old, mut fresh) in group.iter_mut().zip(fresh) {
        fresh.answer.clone_from(&old.answer);
        let (was, is) = (&old.seen, &fresh.seen);
        if (&was.bucket, &was.placement, was.live.oid) != (&is.bucket, &is.placement, is.live.oid)
            || !as_expected(&fresh)
        {
            return Err(Stop::Changed);
        }
        *old = fresh;
    }
    Ok(())
}

/// Runs the statements that lock the application out, and commits. Returns how long they took.
pub(super) async fn commit(cx: Context<'_>, layout: &Layout, statements: &[String]) -> Result<Duration> {
    // The watcher sees no lock on a Citus worker, and only this limit ends a wait there.
    let limit =
        layout.distributed.then(|| format!("SET LOCAL statement_timeout = {};", cx.settings.max_stall.as_millis()));
    cx.session.commit(&(limit.unwrap_or_default() + &statements.join("; "))).await
}
