//! Delivery from the outbox.

use std::time::Duration;

use pgretire::{Clock, FindingKind, Sweeper, Tolerance};
use pgretire_tests::{Options, Sql, TestDb, eventually};

use crate::support::*;

/// Passes once after each of so many hours, by which every back-off has ended.
async fn hours(sweeper: &Sweeper, clock: &Clock, hours: u32) {
    for _ in 0..hours {
        pass(sweeper).await;
        clock.advance(time::Duration::HOUR);
    }
}

fn enqueue_many(key: &str, items: u32) -> String {
    format!("SELECT count(pgretire.enqueue('q', {key}, i::text)) FROM generate_series(1, {items}) i;")
}

#[tokio::test]
async fn an_item_is_delivered_only_if_its_transaction_commits_however_late() {
    let db = database("").await;
    let recorder = Recorder::default();
    let sweeper = sweeper(&db, [recorder.queue()], &settings(10));
    let mut client = db.connect().await;
    let late = client.transaction().await.unwrap();
    pgretire::enqueue(&late, "q", "", "late", None).await.unwrap();
    db.run(&format!("BEGIN; {} ROLLBACK; {}", enqueue("", &["never"]), enqueue("", &["newer"]))).await;
    pass(&sweeper).await;
    late.commit().await.unwrap();
    pass(&sweeper).await;
    assert_eq!(recorder.seen(), ["newer", "late"]);
    assert_eq!(rows(&db, "pgretire.outbox").await, 0);
}

#[tokio::test]
async fn every_item_arrives_once_in_a_batch_of_its_own_key_from_rival_replicas() {
    let db = database(&enqueue_many("(i % 37)::text", 2_000)).await;
    let recorder = Recorder::default();
    let [a, b] = [(); 2].map(|()| sweeper(&db, [recorder.queue().batch_size(7).concurrency(3)], &settings(30)));
    tokio::join!(run_once(&a), run_once(&b));
    let mut seen = Vec::new();
    for (key, items) in recorder.batches() {
        let items: Vec<u32> = items.iter().map(|item| item.parse().unwrap()).collect();
        assert!(items.len() <= 7 && items.iter().all(|item| (item % 37).to_string() == key));
        seen.extend(items);
    }
    seen.sort_unstable();
    assert_eq!(seen, (1..=2_000).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_key_with_very_many_items_starves_none() {
    let db = database(&(enqueue_many("'m'", 50_000) + &enqueue("a", &["small"]) + &enqueue("z", &["small"]))).await;
    let recorder = Recorder::default();
    run_once(&sweeper(&db, [recorder.queue().concurrency(1)], &settings(1_000))).await;
    assert_eq!(recorder.batches()[..3].iter().filter(|(_, items)| items == &["small"]).count(), 2);
    assert_eq!(recorder.seen().len(), 50_002);
}

#[tokio::test]
async fn an_item_that_commits_behind_a_busy_key_is_delivered_in_the_same_run() {
    let db = database("").await;
    let late = db.begin(&enqueue("k", &["late"])).await;
    db.run(&enqueue("k", &["wait", "b", "c"])).await;
    let recorder = Recorder::default();
    let sweeper = sweeper(&db, [recorder.queue().batch_size(1).concurrency(1)], &settings(2));
    tokio::join!(pass(&sweeper), async {
        recorder.has_seen(1).await;
        late.run("COMMIT").await;
        recorder.mend();
    });
    let mut seen = recorder.seen();
    seen.sort();
    assert_eq!(seen, ["b", "c", "late", "wait"]);
}

#[tokio::test]
async fn keys_run_concurrently_and_no_key_has_two_batches_at_once_across_replicas() {
    let db = database(&(enqueue("a", &["wait", "next"]) + &enqueue("b", &["wait"]))).await;
    let recorder = Recorder::default();
    let [first, second] = [(); 2].map(|()| sweeper(&db, [recorder.queue().batch_size(1)], &settings(10)));
    tokio::join!(pass(&first), async {
        recorder.has_seen(2).await;
        pass(&second).await;
        assert_eq!(recorder.seen(), ["wait", "wait"]);
        recorder.mend();
    });
    assert_eq!(recorder.seen(), ["wait", "wait", "next"]);
}

#[tokio::test]
async fn a_failing_item_backs_off_is_parked_shown_and_requeued() {
    let db = database(&enqueue("k", &["fail", "fine"])).await;
    let (recorder, settings) = (Recorder::default(), settings(10));
    let sweeper = sweeper(&db, [recorder.queue().max_attempts(3)], &settings);
    let first = tally(&sweeper).await;
    assert_eq!((first.done, first.failed, first.cause.as_deref()), (1, 1, Some("the store said no")));
    assert_eq!((tally(&sweeper).await.failed, counted(&sweeper).await.failing), (0, 1));

    hours(&sweeper, &settings.clock, 6).await;
    assert_eq!(recorder.seen(), ["fail", "fine", "fail", "fail"]);
    let count = counted(&sweeper).await;
    assert_eq!((count.due, count.parked, count.cause.as_deref()), (0, 1, Some("the store said no")));
    assert!(sweeper.check(Tolerance::default()).await.unwrap()[0].message.contains("requeue"));

    recorder.mend();
    assert_eq!(pgretire::requeue(&db.pool(), "q", Some("other")).await.unwrap(), 0);
    assert_eq!(pgretire::requeue(&db.pool(), "q", None).await.unwrap(), 1);
    assert_eq!((tally(&sweeper).await.done, counted(&sweeper).await.parked), (1, 0));
}

#[tokio::test]
async fn an_item_that_fails_or_kills_whole_batches_is_parked_alone() {
    for bad in ["poison", "panic"] {
        let db = database(&(enqueue_many("'k'", 20) + &enqueue("k", &[bad]) + &enqueue_many("'k'", 20))).await;
        let settings = settings(100);
        let sweeper = sweeper(&db, [Recorder::default().queue().max_attempts(3)], &settings);
        hours(&sweeper, &settings.clock, 6).await;
        assert_eq!(db.column::<String>("SELECT item FROM pgretire.outbox_parked").await, [bad]);
        assert_eq!(rows(&db, "pgretire.outbox").await, 0);
    }
}

#[tokio::test]
async fn a_handler_that_hangs_is_cut_off() {
    let db = database(&(enqueue("a", &["wait"]) + &enqueue("b", &["fine"]))).await;
    let queue = Recorder::default().queue().timeout(Duration::from_millis(10));
    let tally = tally(&sweeper(&db, [queue], &settings(10))).await;
    assert_eq!((tally.done, tally.cause.as_deref()), (1, Some("the handler took longer than 10ms")));
}

#[tokio::test]
async fn a_batch_whose_process_dies_midway_is_delivered_again() {
    let db = database(&enqueue("k", &["one", "wait", "three"])).await;
    let (dying, heir) = (Recorder::default(), Recorder::default());
    let doomed = sweeper(&db, [dying.queue()], &settings(10));
    tokio::select! {
        _ = doomed.pass() => panic!("the handler waits"),
        () = dying.has_seen(3) => {}
    }
    heir.mend();
    run_once(&sweeper(&db, [heir.queue()], &settings(10))).await;
    assert_eq!(heir.seen(), ["one", "wait", "three"]);
}

#[tokio::test]
async fn a_lost_connection_stops_the_handler_and_loses_no_item() {
    let db = database(&enqueue("k", &["wait"])).await;
    let recorder = Recorder::default();
    let sweeper = sweeper(&db, [recorder.queue()], &settings(10));
    let (outcome, ()) = tokio::join!(sweeper.pass(), async {
        recorder.has_seen(1).await;
        db.run(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND state = 'idle in transaction'",
        )
        .await;
    });
    assert!(outcome.unwrap_err().to_string().contains("connection was lost"));
    recorder.mend();
    assert_eq!(run_once(&sweeper).await.sweeps[0].done, 1);
}

#[tokio::test]
async fn an_item_that_takes_the_place_of_one_removed_in_mid_delivery_is_not_lost() {
    let db = database(&enqueue("k", &["wait"])).await;
    let recorder = Recorder::default();
    let sweeper = sweeper(&db, [recorder.queue()], &settings(10));
    tokio::join!(pass(&sweeper), async {
        recorder.has_seen(1).await;
        for sql in
            ["DELETE FROM pgretire.outbox", "VACUUM (INDEX_CLEANUP ON) pgretire.outbox", &enqueue("k", &["heir"])]
        {
            db.run(sql).await;
        }
        recorder.mend();
    });
    pass(&sweeper).await;
    assert_eq!(recorder.seen(), ["wait", "heir"]);
}

#[tokio::test]
async fn queues_that_are_off_or_have_no_handler_keep_their_items_in_sight() {
    let db = database(&(enqueue("k", &["a"]) + "SELECT pgretire.enqueue('misspelt', 'k', 'b')")).await;
    let sweeper = sweeper(&db, [Recorder::default().queue().enabled(false)], &settings(10));
    run_once(&sweeper).await;
    let backlogs = sweeper.backlogs().await.unwrap();
    let shown: Vec<_> = backlogs.iter().map(|b| (&*b.name, b.configured, b.counted.as_ref().unwrap().due)).collect();
    assert_eq!(shown, [("outbox:q", true, 1), ("outbox:misspelt", false, 1)]);
    let findings = sweeper.check(Tolerance::default()).await.unwrap();
    let found: Vec<_> = findings.iter().map(|finding| (&*finding.family, finding.kind)).collect();
    assert_eq!(found, [("outbox:misspelt", FindingKind::Silence)]);
}

#[tokio::test]
async fn enqueue_needs_its_grant_and_refuses_bad_input_without_quoting_it() {
    let db = database("").await;
    let role = format!("{}_app", db.name());
    db.superuser().await.run(&format!("CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA pgretire TO {role}")).await;
    let app = db.connect_as(&role).await;
    assert!(app.error(&enqueue("k", &["a"])).await.contains("permission denied"));
    db.run(&format!("GRANT EXECUTE ON FUNCTION pgretire.enqueue TO {role}")).await;
    app.run(&enqueue("k", &["a"])).await;
    for arguments in ["'q', NULL, 'secret'", "'', 'k', 'secret'", "'q', 'k', repeat('secret', 11000)"] {
        let error = app.error(&format!("SELECT pgretire.enqueue({arguments})")).await;
        assert!(error.contains("pgretire.enqueue") && !error.contains("secret"), "{error}");
    }
    assert_eq!(rows(&db, "pgretire.outbox").await, 1);
}

#[tokio::test]
async fn the_table_stays_the_same_size_under_sustained_load() {
    let db = prepared(TestDb::dedicated(Options::default().setting("autovacuum_naptime", "1s")).await, "").await;
    let sweeper = sweeper(&db, [Recorder::default().queue()], &settings(5_000));
    let pages = "SELECT (pg_relation_size(oid) / 8192)::int = relpages AND reltuples = 0
                 FROM pg_class WHERE oid = 'pgretire.outbox'::regclass";
    let vacuums = "SELECT pg_stat_get_autovacuum_count('pgretire.outbox'::regclass)";
    let mut sizes = Vec::new();
    for _ in 0..6 {
        db.run(&enqueue_many("(i % 5)::text", 10_000)).await;
        let before: i64 = db.value(vacuums).await;
        // Passing on makes the sweeper's session report its deletions to autovacuum.
        eventually("autovacuum has cleaned up", async || {
            pass(&sweeper).await;
            db.value::<i64>(vacuums).await > before && db.value(pages).await
        })
        .await;
        sizes.push(db.value::<i64>("SELECT pg_total_relation_size('pgretire.outbox')").await);
    }
    assert!(sizes[5] < sizes[0] * 3, "{sizes:?}");
}

#[tokio::test]
async fn finding_the_keys_reads_one_index_entry_for_each() {
    let db = database(&enqueue_many("(i % 5)::text", 10_000)).await;
    let client = db.begin(include_str!("../../../sql/engine/outbox/plans_pin.sql")).await;
    let list = include_str!("../../../sql/engine/outbox/keys_list.sql");
    let keys: Vec<String> = client.query_one(list, &[&"q", &None::<&str>, &100_i64]).await.unwrap().get(0);
    assert_eq!(keys, ["4", "3", "2", "1", "0"]);
    let read: i64 = client.value("SELECT pg_stat_get_xact_tuples_returned('pgretire.outbox_pkey'::regclass)").await;
    assert!((5..20).contains(&read), "{read}");
}
