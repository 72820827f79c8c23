//! The two walks that keep the owners' counts true.

use pgretire_families::Upload;
use pgretire_tests::Sql;
use time::Duration;

use crate::history::{add_history, rows_read};
use crate::service::*;
use crate::sweeping::*;

/// Owners `o01` and up, each with as many files as their number, and no row of counts.
async fn add_owners(service: &Service, owners: u32) {
    let files = format!("generate_series(1, {owners}) n, generate_series(1, n)");
    let insert = "INSERT INTO batch.files (owner, created_at, expires_at)";
    service.db.run(&format!("{insert} SELECT 'o' || to_char(n, 'FM00'), now(), now() FROM {files}")).await;
}

#[tokio::test]
async fn stale_owners_are_recounted_once_never_checked_ones_first_and_fresh_ones_not_at_all() {
    let service = Service::new().await;
    add_owners(&service, 30).await;
    let (stale, fresh) = (literal(start() - Duration::hours(25)), literal(start() - Duration::hours(23)));
    let checked_at =
        format!("CASE WHEN owner <= 'o15' THEN {stale} WHEN owner <= 'o20' THEN {fresh} ELSE '-infinity' END");
    service
        .db
        .run(&format!("INSERT INTO batch.owner_counts SELECT DISTINCT owner, 99, 99, {checked_at} FROM batch.files"))
        .await;
    assert_eq!(service.backlog(RECOUNT).await, (25, 0));

    assert_eq!(service.turn(RECOUNT).await.done, 10);
    assert_eq!(service.count("owner_counts WHERE batches = 0 AND owner > 'o20'").await, 10);
    // By now every owner would be stale, were the threshold not fixed for the walk.
    service.set_clock(start() + Duration::days(3));
    let mut done = 0;
    for _ in 0..2 {
        done += service.turn(RECOUNT).await.done;
    }
    assert_eq!(done, 15);
    assert_eq!(service.count("owner_counts WHERE batches = 0 AND files = substr(owner, 2)::int").await, 25);
    assert_eq!(service.counts("o16").await, (99, 99));
}

#[tokio::test]
async fn the_orphan_walk_finds_the_owners_that_the_other_cannot_see() {
    let service = Service::new().await;
    add_owners(&service, 25).await;
    let file = service.upload().await;
    service.ok(async |b, tx| b.create(tx, "only batches", file).await).await;
    service.db.run("DELETE FROM batch.owner_counts WHERE owner <> 'ada'").await;
    assert_eq!(service.sweep(RECOUNT).await.done, 1);
    assert_eq!((service.counts("o25").await, service.backlog(ORPHANS).await), ((0, 0), (26, 0)));

    assert_eq!(service.sweep(ORPHANS).await.done, 26);
    assert_eq!((service.counts("o25").await, service.counts("only batches").await), ((25, 0), (0, 1)));
    assert_eq!(service.backlog(ORPHANS).await, (0, 0));
}

#[tokio::test]
async fn each_walk_keeps_its_own_cadence() {
    let service = Service::new().await;
    service.upload().await;
    service.sweep_all(&[RECOUNT, ORPHANS]).await;
    add_owners(&service, 1).await;
    service.db.run("UPDATE batch.owner_counts SET files = 5").await;
    for (hours, ada, orphan) in [(23, 5, 0), (25, 1, 0), (7 * 24, 1, 1)] {
        service.set_clock(start() + Duration::hours(hours));
        service.sweep_all(&[RECOUNT, ORPHANS]).await;
        assert_eq!((service.counts("ada").await.0, service.counts("o01").await.0), (ada, orphan), "{hours}");
    }
}

#[tokio::test]
async fn the_orphan_walk_skips_from_owner_to_owner() {
    let service = Service::new().await;
    add_history(&service).await;
    service.db.run("INSERT INTO batch.owner_counts VALUES ('history'); ANALYZE batch.files, batch.batches").await;
    let before = rows_read(&service).await;
    service.sweep(ORPHANS).await;
    let read = rows_read(&service).await - before;
    assert!((1..100).contains(&read), "{read} rows were read");
}

/// Runs a walk, and `rival` between the walk's counting and its writing.
async fn recount_around(service: &Service, kind: &str, rival: impl Future<Output = ()>) {
    // Only the first to get here waits, and not under the short time-out for a row of counts.
    let pause = "
        CREATE SEQUENCE arrivals;
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
        BEGIN
            IF nextval('arrivals') = 1 THEN PERFORM pg_advisory_xact_lock(1); END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER pause BEFORE INSERT ON batch.owner_counts EXECUTE FUNCTION pause()";
    service.db.run(pause).await;
    let gate = service.db.begin("SELECT pg_advisory_xact_lock(1)").await;
    let race = async {
        service.db.wait_until_blocked_by(gate.pid().await).await;
        rival.await;
        gate.run("COMMIT").await;
    };
    tokio::join!(service.sweep(kind), race);
}

#[tokio::test]
async fn a_recount_that_races_writers_and_finalizations_is_exact() {
    for (kind, damage) in [
        (RECOUNT, "UPDATE batch.owner_counts SET files = 0, batches = 40"),
        (ORPHANS, "DELETE FROM batch.owner_counts"),
    ] {
        let service = Service::new().await;
        let doomed = [service.upload().await, service.upload().await];
        service.running().await;
        service.db.run(damage).await;
        recount_around(&service, kind, async {
            for file in doomed {
                service.delete_file(file).await;
            }
            assert_eq!(service.sweep(ERASE_FILES).await.done, 2);
            service.running().await;
        })
        .await;
        assert_eq!(service.counts("ada").await, (2, 2), "{kind}");
    }
}

#[tokio::test]
async fn two_walks_that_see_the_same_drift_correct_it_once() {
    let service = Service::new().await;
    add_owners(&service, 1).await;
    recount_around(&service, ORPHANS, async {
        service.ok(async |b, tx| b.upload(tx, Upload::by("o01"), &LINES).await).await;
        assert_eq!(service.sweep(RECOUNT).await.rows, 1);
    })
    .await;
    assert_eq!(service.counts("o01").await, (2, 0));
}

#[tokio::test]
async fn an_owner_with_an_open_transaction_is_recounted_on_a_later_walk() {
    let service = Service::new().await;
    service.upload().await;
    service.db.run("UPDATE batch.owner_counts SET files = 9").await;
    let mut client = service.db.connect().await;
    let writer = client.transaction().await.unwrap();
    service.batches.upload(&writer, Upload::by("ada"), &LINES).await.unwrap();
    assert_eq!(service.sweep(RECOUNT).await.waiting, 1);

    writer.commit().await.unwrap();
    service.set_clock(start() + Duration::HOUR);
    assert_eq!((service.sweep(RECOUNT).await.rows, service.counts("ada").await), (1, (2, 0)));
}
