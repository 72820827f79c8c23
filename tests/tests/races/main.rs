//! Never early: generated histories of writers, engines, operators and sweepers on a real server,
//! checked after every operation against a model that shares no code with them.
//!
//! `PGRETIRE_HISTORIES` is how many histories the tests share out, and `PGRETIRE_SEED` the seed of
//! each test's first one. A failure prints its shrunk history and the command that plays it again.

mod actor;
mod batches;
mod calendar;
mod drain;
mod exports;
mod history;
mod ledger;
mod look;
mod mailbox;
mod model;
mod operator;
mod phrases;
mod runner;
mod settle;
mod sight;
mod site;
mod snapshot;
mod table;
mod world;
mod writer;

use batches::Service;
use runner::explore;
use table::{Events, Shape};

/// What the histories of every test must have reached.
const WINDOWS: [&str; 13] = [
    "a week is dropped",
    "an engine lifts a fence",
    "a guard keeps a week",
    "an earlier promise keeps a week",
    "a hold keeps a week",
    "a flag keeps a week",
    "a stored rule keeps a week",
    "a seal is lifted under a fence",
    "an engine finds another at work",
    "an engine gives up waiting",
    "an engine is killed in mid-step",
    "an engine waits for a lock",
    "a hold waits for a deletion",
];

/// And those of every table whose writers never admit.
const SEAL_WINDOWS: [&str; 2] = ["a row slips in behind the fence", "the seal refuses a write"];

#[tokio::test]
async fn no_week_of_the_batch_families_goes_early() {
    let windows = [
        "pgretire_input_retiring",
        "pgretire_input_expired",
        "pgretire_results_retiring",
        "pgretire_results_expired",
        "pgretire_past_retry_cutoff",
        "an archived batch is retried",
        "a transaction fails to serialize",
        "a writer waits for an engine",
        "a hold comes too late",
        "an operator lifts a fence",
        "a group is dropped",
    ];
    explore(Service::default(), batches::histories(), 20, &[&WINDOWS[..], &windows].concat()).await;
}

#[tokio::test]
async fn sweeps_delete_nothing_live_lose_no_item_and_keep_counts_exact() {
    let windows = [
        "a week is dropped",
        "a file is erased",
        "a batch is erased",
        "a hold keeps deleted rows",
        "a count is corrected",
        "an object is delivered",
        "a delivery fails",
        "a sweeper is killed in mid-pass",
        "a sweeper waits for a lock",
        "a writer waits for a sweeper",
        "a hold waits for a deletion",
        "a window keeps deleted rows",
        "a deletion is undone",
        "pgretire_past_undelete_window",
        "a sweeper cancels a batch",
    ];
    explore(Service::default(), batches::histories_with_sweeps(), 15, &windows).await;
}

#[tokio::test]
async fn workers_share_requests_and_each_gets_one_answer() {
    let windows = [
        "a request is claimed again",
        "a lease is extended",
        "an answer finishes a batch",
        "a cancelled batch resumes",
        "pgretire_lease_lost",
        "pgretire_requests_pending",
        "pgretire_upload_incomplete",
        "pgretire_on_hold",
        "a writer waits for another",
    ];
    explore(Service::default(), batches::histories_with_workers(), 10, &windows).await;
}

#[tokio::test]
async fn writers_that_never_admit_lose_no_unfinished_row() {
    let windows = [
        "a detach is left pending",
        "a row finds no partition",
        "a statement misses a week that is going",
        "a group is dropped",
        "unfinished work is fenced with a group",
    ];
    explore(
        Events::new(Shape::Plain),
        table::histories(Shape::Plain),
        15,
        &[&WINDOWS[..], &SEAL_WINDOWS, &windows].concat(),
    )
    .await;
}

#[tokio::test]
async fn writers_that_never_admit_lose_no_unfinished_row_with_a_grace() {
    let windows = ["a week waits out its grace", "an operator lifts a fence", "a week comes back into sight"];
    explore(
        Events::new(Shape::Grace),
        table::histories(Shape::Grace),
        15,
        &[&WINDOWS[..], &SEAL_WINDOWS, &windows].concat(),
    )
    .await;
}

#[tokio::test]
async fn writers_that_never_admit_lose_no_unfinished_row_beside_a_default_partition() {
    let windows =
        ["a row lands in the DEFAULT partition", "a group is dropped", "unfinished work is fenced with a group"];
    explore(
        Events::new(Shape::Default),
        table::histories(Shape::Default),
        15,
        &[&WINDOWS[..], &SEAL_WINDOWS, &windows].concat(),
    )
    .await;
}

#[tokio::test]
async fn a_week_that_is_dropped_has_one_export_with_just_its_rows() {
    let windows = [
        "a week is dropped",
        "an engine lifts a fence",
        "an engine is killed in mid-step",
        "a row is deleted under the seal",
        "a stale export is discarded",
    ];
    explore(Events::new(Shape::Exported), exports::histories(), 10, &[&SEAL_WINDOWS[..], &windows].concat()).await;
}

#[tokio::test]
async fn nothing_promised_or_held_goes_whatever_an_operator_does_to_the_tables() {
    let windows = [
        "a partition is dropped",
        "a bucket is closed as missing",
        "a bucket is closed as taken_away",
        "a bucket is closed as replaced",
        "the operator works inside a step",
        "a promise outlives its table",
        "a hold follows a change of zone",
        "the brake stops a run",
        "a database is restored in the middle of a retirement",
    ];
    runner::explore_with(operator::Estate::new().await, operator::histories(), 10, &windows).await;
}
