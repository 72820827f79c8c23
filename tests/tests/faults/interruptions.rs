//! Every fault, at every step boundary and in every lock wait.

use std::future::poll_fn;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use nix::sys::signal::Signal;
use pgretire::Outcome;
use pgretire_export::Store;
use pgretire_tests::{Options, Server, Sql, TestDb, blocking, start_server, within_deadline};
use tokio_postgres::Client;

use crate::site::{self, Setup, assert_retired, settle};
use crate::victim::{self, SESSIONS, Victim, assert_nothing_left, victim_pool};
use Act::{Run, Step, WaitBehind};

#[derive(Clone, Copy, Debug)]
enum Act {
    /// The victim takes one step, with this outcome.
    Step(&'static str),
    /// Somebody commits this.
    Run(&'static str),
    /// Somebody holds this open, and the victim's tick waits behind it.
    WaitBehind(&'static str),
    /// Somebody starts to detach the fenced week concurrently, and gives up.
    LeavePending,
}

const FENCE: Act = Step("Fenced");
const CONFIRM: Act = Step("Confirmed");
const EXPORT: Act = Step("Exported");
const DETACH: Act = Step("Detached");
const DEFAULT: Act = Run("CREATE TABLE strays PARTITION OF events DEFAULT");
const GRACE: Act = Run("UPDATE pgretire.bucket_notes SET grace_until = 'infinity' WHERE keep_until < '2030-01-09'");
/// Work that arrives after the fence, from a writer that does not call `admit`.
const LATE_WORK: Act = Run("INSERT INTO jobs DEFAULT VALUES");
const READ_PARENT: Act = WaitBehind("LOCK ONLY events IN ACCESS SHARE MODE");
const READ_WEEK: Act = WaitBehind("LOCK week1 IN ACCESS SHARE MODE");
const READ_FILES: Act = WaitBehind("LOCK files IN ACCESS SHARE MODE");
const WRITE_FILES: Act = WaitBehind("LOCK files IN ROW EXCLUSIVE MODE");
const STOP_HISTORY: Act = WaitBehind("LOCK pgretire.history_entries IN SHARE MODE");
const STOP_GUARD: Act = WaitBehind("LOCK jobs");

/// Where the fault strikes, and the way there.
const POINTS: &[(&str, &[Act])] = &[
    ("creating: before", &[]),
    ("creating: ATTACH waits for the parent", &[WaitBehind("LOCK ONLY events IN SHARE UPDATE EXCLUSIVE MODE")]),
    ("creating: ATTACH waits for a referenced table", &[WRITE_FILES]),
    ("creating: it waits for the DEFAULT partition", &[DEFAULT, WaitBehind("LOCK strays IN ACCESS SHARE MODE")]),
    ("the first guard waits", &[STOP_GUARD]),
    ("the claim waits for an admitted writer", &[WaitBehind("SELECT pgretire.admit('events', '2030-01-01')")]),
    ("the claim waits for a row lock", &[WaitBehind("SELECT FROM pgretire.buckets FOR SHARE")]),
    ("after the fence", &[FENCE]),
    ("the guard waits under the seal", &[FENCE, STOP_GUARD]),
    ("after the confirmation", &[FENCE, CONFIRM]),
    ("DETACH waits to start", &[FENCE, WaitBehind("LOCK ONLY events IN SHARE UPDATE EXCLUSIVE MODE")]),
    ("DETACH waits for a reader", &[FENCE, READ_PARENT]),
    ("DETACH waits for the partition", &[FENCE, READ_WEEK]),
    ("DETACH waits for a referenced table", &[FENCE, WRITE_FILES]),
    ("the detach is pending", &[FENCE, Act::LeavePending]),
    ("FINALIZE waits", &[FENCE, Act::LeavePending, READ_WEEK]),
    ("after the detach", &[FENCE, CONFIRM, DETACH]),
    ("the drop waits for the table", &[FENCE, CONFIRM, DETACH, READ_WEEK]),
    ("the last guard waits", &[FENCE, CONFIRM, DETACH, STOP_GUARD]),
    ("the completion waits", &[FENCE, CONFIRM, DETACH, WaitBehind("LOCK completions")]),
    ("DROP waits, after the completion", &[FENCE, CONFIRM, DETACH, READ_FILES]),
    ("after the drop", &[FENCE, CONFIRM, DETACH, Step("Retired")]),
    ("with a DEFAULT partition: after the fence", &[DEFAULT, FENCE]),
    ("with a DEFAULT partition: the drop waits", &[DEFAULT, FENCE, READ_PARENT]),
    ("exporting: before", &[FENCE, CONFIRM]),
    ("exporting: the trigger waits", &[FENCE, CONFIRM, WaitBehind("LOCK week1 IN ROW EXCLUSIVE MODE")]),
    ("exporting: the record waits, after the manifest", &[FENCE, CONFIRM, STOP_HISTORY]),
    ("exporting: after", &[FENCE, CONFIRM, EXPORT]),
    (
        "exporting: stale files have gone",
        &[FENCE, CONFIRM, EXPORT, Run("ALTER TABLE events ADD note text"), STOP_HISTORY],
    ),
    ("exporting: after the detach", &[FENCE, CONFIRM, EXPORT, CONFIRM, DETACH]),
    ("exporting: DROP waits", &[FENCE, CONFIRM, EXPORT, CONFIRM, DETACH, READ_FILES]),
    ("in a grace: lifting the seal waits", &[FENCE, GRACE, CONFIRM, DETACH, READ_WEEK]),
    ("in a grace: without the seal", &[FENCE, GRACE, CONFIRM, DETACH, Step("GraceBegan")]),
    ("in a grace: a plain DETACH waits", &[DEFAULT, FENCE, GRACE, READ_PARENT]),
    ("restoring: under the seal", &[FENCE, LATE_WORK]),
    ("restoring: lifting the seal waits", &[FENCE, LATE_WORK, READ_WEEK]),
    ("restoring: in a grace", &[FENCE, GRACE, CONFIRM, DETACH, LATE_WORK]),
    ("restoring: before", &[FENCE, CONFIRM, DETACH, LATE_WORK]),
    ("restoring: the detach is pending", &[FENCE, Act::LeavePending, LATE_WORK]),
    (
        "restoring: ATTACH waits",
        &[FENCE, CONFIRM, DETACH, LATE_WORK, WaitBehind("LOCK ONLY events IN SHARE UPDATE EXCLUSIVE MODE")],
    ),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    DropTheFuture,
    /// The waiting session, or all of them between steps.
    TerminateTheBackend,
    /// All but the waiting session.
    TerminateTheWatcher,
    KillTheProcess,
    CrashTheServer,
}

/// The test that a child process enters to become the victim.
const SIGKILL_TEST: &str = "interruptions::another_engine_finishes_wherever_the_process_is_killed";

#[tokio::test]
async fn another_engine_finishes_wherever_the_future_is_dropped() {
    at_every_point(Fault::DropTheFuture).await;
}

#[tokio::test]
async fn another_engine_finishes_wherever_the_backend_is_terminated() {
    at_every_point(Fault::TerminateTheBackend).await;
}

#[tokio::test]
async fn another_engine_finishes_wherever_the_watching_backend_is_terminated() {
    at_every_point(Fault::TerminateTheWatcher).await;
}

#[tokio::test]
async fn another_engine_finishes_wherever_the_process_is_killed() {
    victim::serve_if_child().await;
    at_every_point(Fault::KillTheProcess).await;
}

#[tokio::test]
async fn another_engine_finishes_wherever_the_server_crashes() {
    at_every_point(Fault::CrashTheServer).await;
}

#[tokio::test]
async fn the_server_frees_the_application_from_a_frozen_process_which_carries_on_when_thawed() {
    let db = TestDb::new().await;
    site::set_up(&db, 1).await;
    let mut victim = Victim::in_process(&db, Setup::default(), SIGKILL_TEST);
    let mut waiting = None;
    for act in [FENCE, CONFIRM, DETACH, READ_FILES] {
        waiting = play(&db, &mut victim, act).await;
    }
    victim.signal(Signal::SIGSTOP);
    within_deadline("the writer gets in", db.run("INSERT INTO files VALUES (1)")).await;
    drop(waiting);
    victim.signal(Signal::SIGCONT);
    victim.answer().await;
    settle(&site::engine(db.pool(), site::family())).await;
    assert_retired(&db, [1]).await;
}

async fn at_every_point(fault: Fault) {
    let server = start_server(Options::default()).await;
    for (point, acts) in POINTS {
        println!("{fault:?} at: {point}");
        within_deadline(point, strike(&server, fault, point, acts)).await;
    }
}

async fn strike(server: &Arc<Server>, fault: Fault, point: &str, acts: &[Act]) {
    let db = TestDb::on(server).await;
    site::set_up(&db, 1).await;
    // Registers the buckets, so that a writer can be admitted.
    site::engine(db.pool(), site::family()).create_ahead().await.unwrap();
    let premake = u32::from(point.starts_with("creating"));
    let folder = tempfile::tempdir().unwrap();
    let setup = Setup { premake, export: point.starts_with("exporting").then(|| folder.path().display().to_string()) };
    let pool = victim_pool(&db);
    let mut victim = match fault {
        Fault::KillTheProcess => Victim::in_process(&db, setup.clone(), SIGKILL_TEST),
        _ => Victim::in_task(pool.clone(), setup.clone()),
    };
    let mut waiting = None;
    for act in acts {
        waiting = play(&db, &mut victim, *act).await;
    }

    let waiter = waiting.as_ref().map_or(0, |(_, pid)| *pid);
    match fault {
        Fault::DropTheFuture | Fault::KillTheProcess => victim.kill().await,
        Fault::TerminateTheBackend if waiter != 0 => terminate(&db, &format!("pid = {waiter}")).await,
        Fault::TerminateTheBackend | Fault::TerminateTheWatcher => terminate(&db, &format!("pid <> {waiter}")).await,
        Fault::CrashTheServer => {
            let server = server.clone();
            blocking(move || server.crash().and_then(|()| server.resume())).await;
        }
    }
    // The blocker is still there, so a statement that outlived its engine would still be waiting.
    assert_nothing_left(&db, &pool).await;
    if matches!(fault, Fault::DropTheFuture | Fault::KillTheProcess) {
        // That is only the backstop, and takes seconds: the server must notice the closed connection.
        assert!(!server.log().contains("due to lock timeout"));
    }
    drop(waiting);

    let rescuer = site::engine(pgretire_tests::pool(&db.url(), 4), setup.family());
    if point.starts_with("in a grace") {
        settle(&rescuer).await;
        assert!(
            db.value::<bool>("SELECT EXISTS (TABLE week1) AND bool_or(stage = 'grace') FROM pgretire.bucket_notes")
                .await
        );
        rescuer.shorten("events", true).await.unwrap();
    }
    let outcomes = settle(&rescuer).await;
    assert!(!outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_))), "{outcomes:?}");
    assert_retired(&db, (!point.starts_with("restoring")).then_some(1)).await;
    let ahead = "SELECT count(*) FROM pgretire.buckets WHERE lower_bound = '2030-01-14'";
    assert_eq!(db.value::<i64>(ahead).await, i64::from(premake));
    if let Some(folder) = &setup.export {
        assert_exported_once(&db, folder).await;
    }
}

async fn assert_exported_once(db: &TestDb, folder: &str) {
    let store = Store::open(folder).unwrap();
    let [export] = &store.exports(None).await.unwrap().exports[..] else { panic!("there is not one export") };
    store.verify(export, |_| {}).await.unwrap();
    let recorded = db.column::<String>("SELECT location FROM pgretire.export_status").await;
    let folders = Path::new(&export.location).parent().unwrap().read_dir().unwrap().count();
    assert_eq!((export.rows, recorded, folders), (1, vec![export.location.clone()], 1));
}

/// Returns the blocker and the pid that waits behind it, if the act leaves the victim waiting.
async fn play(db: &TestDb, victim: &mut Victim, act: Act) -> Option<(Client, i32)> {
    match act {
        Run(sql) => db.run(sql).await,
        Step(outcome) => loop {
            victim.order("step").await;
            let answer = victim.answer().await;
            if !answer.contains("Waiting") {
                assert!(answer.contains(outcome), "{answer}");
                break;
            }
        },
        Act::LeavePending => db.leave_detach_pending("events", "week1").await,
        // A slow machine can miss the second for which the victim waits; a new blocker makes it queue again.
        WaitBehind(sql) => loop {
            let blocker = db.begin(sql).await;
            let pid = blocker.pid().await;
            victim.order("tick").await;
            tokio::select! {
                waiter = db.wait_until_blocked_by(pid) => return Some((blocker, waiter)),
                answer = victim.answer() => assert!(answer.contains("Waiting"), "{answer}"),
            }
            blocker.run("ROLLBACK").await;
        },
    }
    None
}

async fn terminate(db: &TestDb, condition: &str) {
    db.run(&format!("SELECT pg_terminate_backend(pid) FROM {SESSIONS} AND {condition}")).await;
}

/// Polls `future` at most `polls` times. `None` leaves it at one of its await points.
async fn advance<F: Future>(future: &mut Pin<Box<F>>, mut polls: usize) -> Option<F::Output> {
    poll_fn(|context| {
        polls -= 1;
        match future.as_mut().poll(context) {
            Poll::Pending if polls > 0 => Poll::Pending,
            Poll::Pending => Poll::Ready(None),
            Poll::Ready(output) => Poll::Ready(Some(output)),
        }
    })
    .await
}

/// Interrupts a whole retirement one poll later each time, until it gets through.
async fn at_every_await(fault: Fault) {
    let db = TestDb::new().await;
    site::set_up(&db, 0).await;
    let (pool, rescuer) = (victim_pool(&db), site::engine(db.pool(), site::family()));
    for n in 1.. {
        db.run(&format!(
            "CREATE TABLE week{n} PARTITION OF events
                 FOR VALUES FROM (date '2000-01-01' + {n}) TO (date '2000-01-02' + {n});
             INSERT INTO events VALUES (date '2000-01-01' + {n})"
        ))
        .await;
        let engine = site::engine(pool.clone(), site::family());
        let mut tick = Box::pin(engine.tick());
        let finished = advance(&mut tick, n as usize).await;
        if finished.is_none() && fault == Fault::TerminateTheBackend {
            terminate(&db, "true").await;
            let _ = within_deadline("the tick ends", &mut tick).await;
        }
        drop(tick);
        assert_nothing_left(&db, &pool).await;
        let outcomes = settle(&rescuer).await;
        assert!(db.value::<bool>(&format!("SELECT to_regclass('week{n}') IS NULL")).await, "poll {n}: {outcomes:?}");
        assert_retired(&db, 1..=n).await;
        if finished.is_some_and(|tick| tick.unwrap().retired().count() == 1) {
            return assert!(n > 10, "a retirement has more await points than {n}");
        }
    }
}

#[tokio::test]
async fn a_tick_may_be_dropped_at_any_await() {
    at_every_await(Fault::DropTheFuture).await;
}

#[tokio::test]
async fn a_tick_may_lose_its_connections_at_any_await() {
    at_every_await(Fault::TerminateTheBackend).await;
}
