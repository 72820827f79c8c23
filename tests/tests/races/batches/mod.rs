//! The model of a batch service: its files and batches as their writers were told they are.

mod checks;
mod effects;
mod requests;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pgretire::{Clock, FamilySpec, Interval, Sweep};
use pgretire_families::{BatchConfig, Batches, LeaseId};
use pgretire_tests::TestDb;
use tokio_postgres::Transaction;

use self::effects::Effect;
use self::requests::Request;
use self::vocabulary::Call;
pub use self::vocabulary::{histories, histories_with_sweeps, histories_with_workers};
use crate::calendar::{Expiry, Family, Time, Week};
use crate::history::Deployment;
use crate::model::{Look, Model, Occasion, Reply, Tally};
use crate::snapshot::Snapshot;

/// The length of every file.
const LINES: i32 = 3;
const OWNERS: [&str; 2] = ["ada", "bob"];

#[derive(Clone, Debug)]
pub struct File {
    owner: &'static str,
    /// Its stored object's key, and the text of its lines.
    name: String,
    uploaded_at: Time,
    expires_at: Time,
    complete: bool,
    deleted: bool,
    /// The end of the window of its latest deletion.
    erase_at: Time,
}

impl File {
    fn week(&self) -> Week {
        Family::Templates.at(self.uploaded_at)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Batch {
    owner: &'static str,
    file: i64,
    created_at: Time,
    /// By line. Those that are missing are pending.
    answers: BTreeMap<i32, String>,
    /// The lines that were retried since it last finished.
    retried: Vec<i32>,
    /// The first archive week that was seen, whether a writer or a sweep chose it.
    archive: Option<Week>,
    /// By line, the lease that may answer and when it runs out.
    leases: BTreeMap<i32, (i64, Time)>,
    finished: bool,
    deleted: bool,
    erase_at: Time,
}

impl Batch {
    fn is_unfinished(&self) -> bool {
        !self.finished && !self.deleted
    }

    fn finish(&mut self) {
        (self.finished, self.retried) = (true, Vec::new());
    }

    /// The archive weeks that its requests count as data of.
    fn weeks(&self) -> impl Iterator<Item = Week> {
        [Family::Archive.at(self.created_at)].into_iter().chain(self.archive)
    }
}

#[derive(Clone, Default)]
pub struct Service {
    files: BTreeMap<i64, File>,
    batches: BTreeMap<i64, Batch>,
    /// The items that writers put into the outbox themselves.
    enqueued: BTreeSet<String>,
    delivered: BTreeSet<String>,
    /// How far off an owner's counts were made, until a recount is seen to have mended them.
    miscounts: BTreeMap<&'static str, [i64; 2]>,
    /// The latest look that showed each file's and batch's rows, and how many there were.
    rows_seen: BTreeMap<(Family, i64), (usize, usize)>,
    /// The files and batches that were seen erased.
    erased: BTreeSet<(Family, i64)>,
    /// Every lease that was given, with its lines.
    leases: Vec<(LeaseId, Vec<i32>)>,
    /// The dates that listings have shown for archive weeks.
    kept_until: BTreeMap<Week, Time>,
    /// The batches whose retry has committed since the last look.
    just_retried: Vec<i64>,
    /// Why a call that has committed should not have been accepted.
    fault: Option<String>,
    now: Time,
    requests_made: usize,
}

fn batches(max_expiry: Expiry, [retire_archive, retire_templates]: [bool; 2], clock: &Clock) -> Batches {
    let mut config = BatchConfig::new(max_expiry.seconds());
    config.retire_archive = retire_archive;
    config.retire_templates = retire_templates;
    config.premake = 1;
    config.archive_after = Duration::ZERO;
    config.recount_every = Duration::from_secs(1);
    config.find_orphans_every = Duration::from_secs(1);
    config.clock = clock.clone();
    Batches::new(config).unwrap()
}

impl Service {
    fn is_being_read(&self, file: i64) -> bool {
        self.batches.values().any(|batch| batch.file == file && batch.is_unfinished())
    }
}

impl Model for Service {
    type Call = Call;
    type Request = Request;
    type Effect = Effect;

    const FAMILIES: &[Family] = &[Family::Archive, Family::Templates];
    const GUARDS_OTHER_TABLES: bool = true;

    async fn install(&self, db: &TestDb) {
        batches(Expiry::Short, [false; 2], &Clock::default()).migrate(&db.pool()).await.unwrap();
        db.run(include_str!("harness.sql")).await;
    }

    fn specs(&self, deployment: Deployment, clock: &Clock) -> Vec<FamilySpec> {
        let batches = batches(deployment.expiry, deployment.flags, clock);
        if deployment.lacks.is_none() {
            return batches.specs();
        }
        let tables = ["batch.batch_requests_archive", "batch.request_templates"];
        let unguarded = |((family, table), flag): ((&Family, _), _)| {
            FamilySpec::new(family.name(), table, Interval::Week, batches.retention()).premake(1).retire(flag)
        };
        Self::FAMILIES.iter().zip(tables).zip(deployment.flags).map(unguarded).collect()
    }

    fn sweeps(&self, clock: &Clock) -> Vec<Arc<dyn Sweep>> {
        batches(Expiry::Short, [true; 2], clock).sweeps()
    }

    fn request(&mut self, call: &Call, occasion: Occasion) -> Option<Request> {
        self.requests_made += 1;
        Request::new(self, call, occasion)
    }

    async fn perform(request: Request, transaction: &Transaction<'_>) -> Result<Reply<Effect>> {
        request.perform(transaction).await
    }

    fn commit(&mut self, effect: Effect, tally: &mut Tally) {
        if let Err(fault) = self.apply(effect, tally) {
            self.fault.get_or_insert(fault.to_string());
        }
    }

    fn observe(&mut self, snapshot: &Snapshot, now: Time, tally: &mut Tally) -> Result<()> {
        self.now = now;
        checks::note_cancellations(self, snapshot, tally)
    }

    fn needs(&self) -> BTreeSet<Week> {
        let unfinished = self.batches.values().filter(|batch| batch.is_unfinished());
        unfinished.flat_map(|batch| batch.weeks().chain([self.files[&batch.file].week()])).collect()
    }

    fn under_hold(&self, held: BTreeSet<Week>) -> BTreeSet<Week> {
        let batches = self.batches.values().filter(|batch| batch.weeks().any(|week| held.contains(&week)));
        batches.filter_map(|batch| batch.archive).chain(held.iter().copied()).collect()
    }

    fn promised(&self, week: Week) -> Time {
        let expiries = self.files.values().filter(|file| file.week() == week).map(|file| file.expires_at);
        expiries.chain(self.kept_until.get(&week).copied()).max().unwrap_or_default()
    }

    fn check(&mut self, look: &Look<'_>, tally: &mut Tally) -> Result<()> {
        checks::check(self, look, tally)
    }

    fn check_swept(&self, snapshot: &Snapshot) -> Result<()> {
        checks::check_swept(self, snapshot)
    }
}
