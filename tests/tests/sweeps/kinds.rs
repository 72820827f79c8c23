//! What the sweeper does for a host's own kind.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use deadpool_postgres::ClientWrapper;
use pgretire::{BoxError, Cadence, Counted, Sweep, SweepRules, SweepSettings, Sweeper, Swept, Walk, async_trait};
use pgretire_tests::Sql;
use time::OffsetDateTime;

use crate::clock::{YEAR, a_year_ahead};
use crate::support::*;

/// Takes one step off each job of `jobs` that is `ready`, and enqueues an item when it is finished.
#[derive(Clone)]
struct Jobs {
    cadence: Cadence,
    /// The start of the walk and the keys, for each call of `process`.
    calls: Arc<Mutex<Vec<(OffsetDateTime, String)>>>,
}

const JOBS: &str = "CREATE TABLE jobs (id text PRIMARY KEY, steps int, ready boolean DEFAULT true);";

impl Jobs {
    fn new(cadence: Cadence) -> Self {
        Self { cadence, calls: Arc::default() }
    }

    fn calls(&self) -> (Vec<OffsetDateTime>, Vec<String>) {
        self.calls.lock().unwrap().iter().cloned().unzip()
    }
}

#[async_trait]
impl Sweep for Jobs {
    fn name(&self) -> &str {
        "jobs"
    }

    fn rules(&self) -> SweepRules {
        SweepRules::default().enabled(true).cadence(self.cadence).page_size(1)
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        let page = "SELECT ARRAY(SELECT id FROM jobs WHERE steps > 0 AND id > coalesce($1, '') ORDER BY id LIMIT $2)";
        Ok(db.query_one(page, &[&walk.after, &walk.limit]).await?.get(0))
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        self.calls.lock().unwrap().push((walk.started_at, keys.concat()));
        let step = "UPDATE jobs SET steps = steps - 1 WHERE id = $1 AND ready
                    RETURNING steps > 0, CASE steps WHEN 0 THEN pgretire.enqueue('q', 'k', id)::text END";
        Ok(match db.query_opt(step, &[&keys[0]]).await?.map(|row| row.get::<_, bool>(0)) {
            Some(more) => Swept::default().rows(1).done(u64::from(!more)).more(more),
            None => Swept::default().waiting(1),
        })
    }

    async fn backlog(&self, db: &ClientWrapper, _now: OffsetDateTime) -> Result<Counted, BoxError> {
        Ok(db.query_one("SELECT count(*) FROM jobs WHERE steps > 0", &[]).await?.get::<_, i64>(0).into())
    }
}

#[tokio::test]
async fn a_huge_item_goes_in_chunks_without_a_pause_and_delays_no_other() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 3), ('b', 1)")).await;
    let jobs = Jobs::new(Cadence::Every(Duration::from_secs(3_600)));
    let pass = pass(&sweeper(&db, [jobs.clone()], &settings(10))).await;
    assert_eq!(jobs.calls().1, ["a", "b", "a", "a"]);
    assert!(pass.succeeded() && pass.sweeps[0].done == 2 && pass.sweeps[0].rows == 4);
}

#[tokio::test]
async fn an_item_that_must_wait_is_no_failure_and_is_met_on_the_next_walk() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 1, false), ('b', 1, true)")).await;
    let sweeper = sweeper(&db, [Jobs::new(Cadence::Usual)], &settings(10));
    let first = pass(&sweeper).await;
    assert!(first.succeeded() && (first.sweeps[0].waiting, first.sweeps[0].done) == (1, 1));
    db.run("UPDATE jobs SET ready = true").await;
    assert_eq!(tally(&sweeper).await.done, 1);
}

#[tokio::test]
async fn a_walk_keeps_its_start_across_replicas_and_its_cadence_even_for_run_once() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 1, false), ('b', 1, false)")).await;
    let (jobs, settings) = (Jobs::new(Cadence::Every(Duration::from_secs(600))), one_turn(10));
    let start = settings.clock.now().unwrap();
    pass(&sweeper(&db, [jobs.clone()], &settings)).await;
    let other = sweeper(&db, [jobs.clone()], &settings);
    for seconds in [5, 594, 1] {
        settings.clock.advance(time::Duration::seconds(seconds));
        run_once(&other).await;
    }
    let next = start + Duration::from_secs(600);
    assert_eq!(jobs.calls().0, [start, start, next, next]);
}

#[tokio::test]
async fn one_replica_at_a_time_works_on_a_kind() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 1)")).await;
    let (jobs, gate) = (Jobs::new(Cadence::Usual), db.begin("SELECT FROM jobs FOR UPDATE").await);
    let [first, second] = [(); 2].map(|()| sweeper(&db, [jobs.clone()], &settings(10)));
    tokio::join!(pass(&first), async {
        db.wait_until_any_blocked().await;
        let shut_out = second.run_once(Duration::ZERO, |_| {}).await.unwrap();
        assert!(!shut_out.succeeded() && shut_out.sweeps[0].turns == 0);
        let (patient, ()) = tokio::join!(run_once(&second), gate.run("COMMIT"));
        assert!(patient.succeeded());
    });
    assert_eq!(jobs.calls().1, ["a"]);
}

#[tokio::test]
async fn run_once_delivers_what_other_kinds_enqueued() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 4)")).await;
    let recorder = Recorder::default();
    let sweeps = vec![Arc::new(recorder.queue()) as _, Arc::new(Jobs::new(Cadence::Usual)) as _];
    run_once(&Sweeper::new(db.pool(), sweeps, SweepSettings::default()).unwrap()).await;
    assert_eq!(recorder.seen(), ["a"]);
}

#[tokio::test]
async fn a_walk_that_began_under_a_wrong_clock_gives_no_threshold_in_the_future() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 1), ('b', 1)")).await;
    let (jobs, settings) = (Jobs::new(Cadence::Usual), a_year_ahead(one_turn(10)));
    let sweeper = sweeper(&db, [jobs.clone()], &settings);
    pass(&sweeper).await;
    settings.clock.advance(-YEAR);
    pass(&sweeper).await;
    assert_eq!(jobs.calls().0[1..], [settings.clock.now().unwrap()]);
}

/// [`Jobs`], with a panic in the named method: in `process`, after the work on job `a`.
struct Panics(&'static str, Jobs);

#[async_trait]
impl Sweep for Panics {
    fn name(&self) -> &str {
        "panics"
    }

    fn rules(&self) -> SweepRules {
        self.1.rules()
    }

    async fn page(&self, db: &ClientWrapper, walk: &Walk) -> Result<Vec<String>, BoxError> {
        assert_ne!(self.0, "page");
        self.1.page(db, walk).await
    }

    async fn process(&self, db: &ClientWrapper, walk: &Walk, keys: &[String]) -> Result<Swept, BoxError> {
        let swept = self.1.process(db, walk, keys).await;
        assert_ne!((self.0, keys[0].as_str()), ("process", "a"), "secret");
        swept
    }

    async fn backlog(&self, db: &ClientWrapper, now: OffsetDateTime) -> Result<Counted, BoxError> {
        assert_ne!(self.0, "backlog");
        self.1.backlog(db, now).await
    }

    async fn validate(&self, _db: &ClientWrapper) -> pgretire::Result<()> {
        assert_ne!(self.0, "validate");
        Ok(())
    }
}

#[tokio::test]
async fn a_panic_on_one_item_undoes_its_work_and_blocks_no_other() {
    let db = database(&format!("{JOBS} INSERT INTO jobs VALUES ('a', 1), ('b', 1)")).await;
    let tally = tally(&sweeper(&db, [Panics("process", Jobs::new(Cadence::Usual))], &settings(10))).await;
    assert_eq!((tally.done, tally.failed, tally.cause.as_deref()), (1, 1, Some("the sweep panicked")));
    assert_eq!(db.column::<String>("SELECT id FROM jobs WHERE steps > 0").await, ["a"]);
}

#[tokio::test]
async fn a_panic_elsewhere_in_a_kind_is_reported_and_stops_no_other_kind() {
    for method in ["page", "backlog", "validate"] {
        let db = database(&(table("t", 1) + JOBS)).await;
        let sweeps =
            vec![Arc::new(Panics(method, Jobs::new(Cadence::Usual))) as _, Arc::new(declared("t", "gone")) as _];
        let sweeper = Sweeper::new(db.pool(), sweeps, settings(10)).unwrap();
        assert_eq!(run_once(&sweeper).await.sweeps[1].done, 1);
        assert_eq!(backlog(&sweeper).await.trouble.as_deref(), Some("the sweep panicked"), "{method}");
        assert_eq!(sweeper.validate().await.is_err(), method == "validate");
    }
}
