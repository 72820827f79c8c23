//! Erasing deleted batches and files.

use pgretire::{Bounds, Tolerance};
use pgretire_families::{Refusal, Upload};
use pgretire_tests::{DEADLINE, Options, Sql, TestDb, blocking};
use time::Duration;

use crate::history::{add_history, rows_read};
use crate::service::*;
use crate::sweeping::*;

const BOTH: [&str; 2] = [ERASE_BATCHES, ERASE_FILES];

/// One deleted archived batch over one deleted file, in week 0.
async fn service_with_deletions() -> Service {
    let service = Service::new().await;
    let batch = service.batch(service.archived().await).await;
    service.delete_batch(batch.id).await;
    service.delete_file(batch.file).await;
    service
}

#[tokio::test]
async fn a_batch_is_erased_wherever_its_requests_are_and_others_are_untouched() {
    let service = Service::new().await;
    let kept = [service.finished().await, service.archived().await];
    let split = service.archived().await;
    service.ok(async |b, tx| b.retry_requests(tx, split, &[2]).await).await;
    for batch in [split, service.running().await, service.finished().await, service.archived().await] {
        service.delete_batch(batch).await;
    }
    assert_eq!((service.backlog(ERASE_BATCHES).await, service.counts("ada").await), ((4, 0), (6, 6)));

    let tally = service.sweep(ERASE_BATCHES).await;
    assert_eq!((tally.done, tally.rows, service.request_rows().await), (4, 12, 6));
    assert_eq!((service.backlog(ERASE_BATCHES).await, service.counts("ada").await), ((0, 0), (6, 2)));
    for batch in kept {
        assert_eq!(service.results(batch).await, results_without(&[]));
    }
    assert_eq!((service.sweep(ERASE_BATCHES).await.done, service.counts("ada").await), (0, (6, 2)));
}

#[tokio::test]
async fn a_large_object_goes_in_chunks_delays_no_small_one_and_is_counted_until_its_end() {
    let service = Service::new().await;
    let large = service.archive(service.finish(service.create(service.upload_lines(95).await).await).await).await;
    for batch in [large.clone(), service.batch(service.finished().await).await] {
        service.delete_batch(batch.id).await;
        service.delete_file(batch.file).await;
    }
    for kind in BOTH {
        let (mut rows, mut done) = (Vec::new(), 0);
        while done < 2 {
            let tally = service.turn(kind).await;
            rows.extend((tally.rows > 0).then_some(tally.rows));
            done += tally.done;
            let (files, batches) = service.counts("ada").await;
            assert_eq!(if kind == ERASE_FILES { files } else { batches }, 2 - done as i64);
        }
        assert_eq!(rows, [10, 3, 10, 10, 10, 10, 10, 10, 10, 10, 5]);
    }
    assert_eq!((service.request_rows().await, service.count("request_templates").await), (0, 0));
}

#[tokio::test]
async fn erasure_touches_no_week_but_its_own() {
    let service = service_with_deletions().await;
    let others = "SELECT string_agg(relation::text, ', ') FROM pgretire.buckets WHERE lower_bound > '2030-01-08'";
    let _locker = service.db.begin(&format!("LOCK {}", service.db.value::<String>(others).await)).await;
    let pass = pgretire_tests::within_deadline("erasure", service.sweep_all(&BOTH)).await;
    assert!(pass.sweeps.iter().all(|tally| (tally.done, tally.rows) == (1, 3)), "{pass:?}");
}

#[tokio::test]
async fn an_abandoned_batch_neither_shows_nor_keeps_the_text_of_a_deleted_file() {
    let service = Service::new().await;
    let file = service.upload().await;
    let batch = service.create(file).await;
    service.ok(async |b, tx| b.record(tx, batch, &[(1, answer("one"))]).await).await;
    service.delete_file(file).await;
    assert_eq!(service.refused(async |b, tx| b.pending(tx, batch, ALL).await).await, Refusal::FileDeleted);
    assert_eq!(service.claim(10).await, []);

    assert_eq!(service.sweep(ERASE_FILES).await.done, 1);
    assert_eq!((service.count("request_templates").await, service.counts("ada").await), (0, (0, 1)));
    assert!(service.batch(batch).await.is_cancelled());
    assert_eq!(service.results(batch).await, results_without(&[2, 3]));
}

#[tokio::test]
async fn an_erasure_that_is_overdue_for_any_reason_is_a_finding() {
    for reason in ["a hold", "a lock", "a fence"] {
        let service = service_with_deletions().await;
        let findings = async || service.sweeper(&[ERASE_FILES]).check(Tolerance::default()).await.unwrap();
        let mut _locker = None;
        match reason {
            "a hold" => drop(service.hold(Some(TEMPLATES), bounds(0)).await),
            "a lock" => _locker = Some(service.db.begin("SELECT FROM batch.files FOR SHARE").await),
            _ => service.detach_first_week(TEMPLATES).await,
        }
        if reason != "a fence" {
            service.sweep(ERASE_FILES).await;
            assert_eq!(findings().await, []);
            service.set_clock(start() + Duration::hours(25));
        }
        service.sweep(ERASE_FILES).await;
        let [finding] = &findings().await[..] else { panic!("{reason} makes no finding") };
        assert!(finding.message.starts_with("1 left, the oldest due since 2030-01-09"), "{finding}");
        assert_eq!(finding.message.contains("legal hold"), reason == "a hold");
    }
}

#[tokio::test]
async fn an_object_waits_while_its_week_is_retiring_and_is_erased_if_that_comes_back() {
    for (family, kind) in [(ARCHIVE, ERASE_BATCHES), (TEMPLATES, ERASE_FILES)] {
        let service = service_with_deletions().await;
        service.detach_first_week(family).await;
        let tally = service.sweep(kind).await;
        assert_eq!((tally.done, tally.waiting, service.counts("ada").await), (0, 1, (1, 1)));

        service.restore_first_week(family).await;
        let tally = service.sweep(kind).await;
        assert_eq!((tally.done, tally.rows), (1, 3));
    }
}

#[tokio::test]
async fn once_the_week_has_gone_only_finalizing_is_left() {
    let service = service_with_deletions().await;
    let deleted_later =
        service.archive(service.finish(service.create(service.upload_lines(95).await).await).await).await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE, TEMPLATES]).await;
    service.delete_batch(deleted_later.id).await;
    service.delete_file(deleted_later.file).await;
    for kind in BOTH {
        let tally = service.turn(kind).await;
        assert_eq!((tally.done, tally.rows), (2, 0));
    }
    assert_eq!(service.counts("ada").await, (0, 0));
}

#[tokio::test]
async fn the_live_requests_of_a_split_batch_are_erased_after_its_week_has_gone() {
    let service = Service::new().await;
    let batch = service.archived().await;
    service.ok(async |b, tx| b.retry_requests(tx, batch, &[2]).await).await;
    service.delete_batch(batch).await;
    service.go_to(due(0)).await;
    service.retire(&[ARCHIVE]).await;
    assert_eq!((service.sweep(ERASE_BATCHES).await.rows, service.request_rows().await), (1, 0));
}

#[tokio::test]
async fn a_hold_that_overlaps_the_week_stops_erasure_and_no_other_does() {
    let sunday = Bounds::new(week(1) - Duration::HOUR, week(1));
    for (family, range, kept) in [
        (Some(ARCHIVE), sunday, (0, 1)),
        (Some(TEMPLATES), sunday, (1, 0)),
        (None, sunday, (1, 1)),
        (Some(ARCHIVE), bounds(1), (0, 0)),
        (Some(TEMPLATES), bounds(-1), (0, 0)),
    ] {
        let service = service_with_deletions().await;
        let hold = service.hold(family, range).await;
        service.sweep_all(&BOTH).await;
        let (files, batches) = service.counts("ada").await;
        assert_eq!((files, batches), kept, "{family:?}");
        assert_eq!((service.count("request_templates").await, service.request_rows().await), (3 * files, 3 * batches));
        assert_eq!(service.backlog(ERASE_FILES).await, (0, files as u64));
        assert_eq!(service.backlog(ERASE_BATCHES).await, (0, batches as u64));

        service.release(hold).await;
        service.sweep_all(&BOTH).await;
        assert_eq!(service.counts("ada").await, (0, 0));
    }
}

#[tokio::test]
async fn a_hold_on_the_week_of_its_creation_keeps_a_batch_that_was_never_archived() {
    let service = Service::new().await;
    service.delete_batch(service.finished().await).await;
    service.hold(Some(ARCHIVE), bounds(0)).await;
    assert_eq!((service.sweep(ERASE_BATCHES).await.waiting, service.request_rows().await), (1, 3));
}

#[tokio::test]
async fn a_hold_that_commits_while_erasure_waits_to_begin_stops_it() {
    let service = service_with_deletions().await;
    let blocker = service.db.begin("LOCK pgretire.holds IN SHARE MODE").await;
    let erase = async {
        let placer = service.db.wait_until_blocked_by(blocker.pid().await).await;
        let let_the_hold_in = async {
            service.db.wait_until_blocked_by(placer).await;
            blocker.run("COMMIT").await;
        };
        tokio::join!(service.sweep(ERASE_BATCHES), let_the_hold_in).0
    };
    let (_, tally) = tokio::join!(service.hold(Some(ARCHIVE), bounds(0)), erase);
    assert_eq!((tally.waiting, service.request_rows().await), (1, 3));
}

#[tokio::test]
async fn a_hold_is_not_confirmed_while_an_erasure_that_missed_it_is_under_way() {
    let service = service_with_deletions().await;
    let blocker = service.db.begin("SELECT FROM batch.batch_requests_archive FOR UPDATE").await;
    let place = async {
        let sweeper = service.db.wait_until_blocked_by(blocker.pid().await).await;
        let let_erasure_on = async {
            service.db.wait_until_blocked_by(sweeper).await;
            blocker.run("COMMIT").await;
        };
        tokio::join!(service.hold(Some(ARCHIVE), bounds(0)), let_erasure_on);
        assert_eq!(service.request_rows().await, 0);
    };
    tokio::join!(service.sweep(ERASE_BATCHES), place);
}

#[tokio::test]
async fn a_crash_at_the_end_of_a_finalization_lowers_the_count_and_enqueues_the_object_once() {
    let service = Service::on(TestDb::dedicated(Options::default()).await, config()).await;
    service.upload().await;
    let upload = Upload::by("ada").object_key("a");
    service.delete_file(service.ok(async |b, tx| b.upload(tx, upload, &["line"; 25]).await).await.id).await;

    let blocker = service.db.begin("LOCK pgretire.outbox IN SHARE MODE").await;
    let (sweeper, server) = (service.sweeper(&[ERASE_FILES]), service.db.server().clone());
    let crash = async {
        service.db.wait_until_blocked_by(blocker.pid().await).await;
        blocking(move || server.crash().and_then(|()| server.resume())).await;
    };
    assert!(tokio::join!(sweeper.run_once(DEADLINE, |_| {}), crash).0.is_err());
    assert_eq!((service.count("request_templates").await, service.counts("ada").await), (3 + 5, (2, 0)));

    for _ in 0..2 {
        service.sweep(ERASE_FILES).await;
        assert_eq!((service.count("request_templates").await, service.counts("ada").await), (3, (1, 0)));
        assert_eq!(service.outbox().await, ["a"]);
    }
}

#[tokio::test]
async fn rival_replicas_finalize_each_object_once() {
    let service = Service::new().await;
    service.archived().await;
    for _ in 0..12 {
        let batch = service.batch(service.archived().await).await;
        service.delete_batch(batch.id).await;
        service.delete_file(batch.file).await;
    }
    let kinds = [ERASE_BATCHES, ERASE_FILES, RECOUNT, ORPHANS];
    let mut passes = futures_util::future::join_all((0..4).map(|_| service.sweep_all(&kinds))).await;
    // One that found the owner's counts locked by a rival is left for the next walk.
    passes.push(service.sweep_all(&BOTH).await);
    for kind in BOTH {
        assert_eq!(passes.iter().map(|pass| pass.of(kind).unwrap().done).sum::<u64>(), 12);
    }
    assert_eq!(service.counts("ada").await, (1, 1));
}

#[tokio::test]
async fn an_owner_with_a_long_transaction_delays_only_their_own_finalization() {
    let service = service_with_deletions().await;
    service.delete_file(service.ok(async |b, tx| b.upload(tx, Upload::by("bob"), &LINES).await).await.id).await;
    let mut client = service.db.connect().await;
    let writer = client.transaction().await.unwrap();
    service.batches.upload(&writer, Upload::by("ada"), &LINES).await.unwrap();

    let tally = service.sweep(ERASE_FILES).await;
    assert_eq!((tally.done, tally.waiting, service.counts("bob").await), (1, 1, (0, 0)));
    writer.commit().await.unwrap();
    assert_eq!((service.sweep(ERASE_FILES).await.done, service.counts("ada").await), (1, (1, 1)));
}

#[tokio::test]
async fn finished_history_is_not_read() {
    let service = service_with_deletions().await;
    add_history(&service).await;
    service.db.run("UPDATE batch.batches SET deleted_at = now(), erased_at = now() WHERE owner = 'history'").await;
    service.db.run("VACUUM ANALYZE batch.batches, batch.files, batch.request_templates").await;
    let before = rows_read(&service).await;
    service.sweep_all(&[ERASE_BATCHES, ERASE_FILES, ARCHIVING, OBJECTS]).await;
    assert_eq!(service.counts("ada").await, (0, 0));
    let read = rows_read(&service).await - before;
    assert!((1..200).contains(&read), "{read} rows were read");
}

/// Week 0 of a family: its parent, its table, and the kind that erases from it.
const FIRST_WEEKS: [(&str, &str, &str); 2] =
    [(ARCHIVE, "batch.batch_requests_archive", ERASE_BATCHES), (TEMPLATES, "batch.request_templates", ERASE_FILES)];

impl Service {
    /// Returns the table's name.
    pub async fn detach_by_hand(&self, family: &str, parent: &str) -> String {
        let table: String = self.db.value(&format!("SELECT table_name {}", bucket_row(family, 0))).await;
        self.db.run(&format!("ALTER TABLE {parent} DETACH PARTITION batch.{table}")).await;
        table
    }

    pub async fn attach_by_hand(&self, parent: &str, table: &str) {
        let (from, to) = (literal(week(0)), literal(week(1)));
        self.db
            .run(&format!("ALTER TABLE {parent} ATTACH PARTITION batch.{table} FOR VALUES FROM ({from}) TO ({to})"))
            .await;
    }
}

#[tokio::test]
async fn an_erasure_waits_for_a_week_that_was_detached_by_hand_and_names_it() {
    for (family, parent, kind) in FIRST_WEEKS {
        let service = service_with_deletions().await;
        let table = service.detach_by_hand(family, parent).await;
        service.set_clock(start() + Duration::hours(25));
        let tally = service.sweep(kind).await;
        assert_eq!((tally.done, tally.waiting, service.counts("ada").await), (0, 1, (1, 1)));
        let findings = service.sweeper(&[kind]).check(Tolerance::default()).await.unwrap();
        assert!(findings[0].message.contains(&format!("batch.{table} is detached")), "{findings:?}");

        service.attach_by_hand(parent, &table).await;
        assert_eq!((service.sweep(kind).await.done, service.count(&table).await), (1, 0));
    }
}

#[tokio::test]
async fn an_erasure_waits_for_a_week_that_was_taken_away_until_it_is_back_or_dropped() {
    for ((family, parent, kind), comes_back) in FIRST_WEEKS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let service = service_with_deletions().await;
        let table = service.detach_by_hand(family, parent).await;
        service.db.run(&format!("ALTER TABLE batch.{table} RENAME TO aside")).await;
        service.go_to(due(0)).await;
        service.retire(&[family]).await;
        assert_eq!(service.state(family, 0).await, "retired");
        assert_eq!(service.sweep(kind).await.done, 0);
        service.db.run("ALTER TABLE batch.aside RENAME TO back").await;
        assert_eq!(service.sweep(kind).await.done, 0);

        if comes_back {
            service.attach_by_hand(parent, "back").await;
        } else {
            service.db.run("DROP TABLE batch.back").await;
        }
        let tally = service.sweep(kind).await;
        assert_eq!((tally.done, tally.rows), (1, if comes_back { 3 } else { 0 }));
    }
}

#[tokio::test]
async fn an_erasure_waits_while_its_weeks_rows_may_lie_in_a_detached_neighbour() {
    for (family, parent, kind) in FIRST_WEEKS {
        let service = service_with_deletions().await;
        let own = service.detach_by_hand(family, parent).await;
        let next: String = service.db.value(&format!("SELECT table_name {}", bucket_row(family, 1))).await;
        service
            .db
            .run(&format!(
                "ALTER TABLE {parent} DETACH PARTITION batch.{next}; INSERT INTO batch.{next} TABLE batch.{own}; DROP TABLE batch.{own}"
            ))
            .await;
        assert_eq!(service.sweep(kind).await.done, 0);
        let bounds = "FOR VALUES FROM ('2030-01-07Z') TO ('2030-01-21Z')";
        service.db.run(&format!("ALTER TABLE {parent} ATTACH PARTITION batch.{next} {bounds}")).await;
        service.retire(&[]).await;
        let tally = service.sweep(kind).await;
        assert_eq!((tally.done, tally.rows), (1, 3));
    }
}

#[tokio::test]
async fn a_week_that_is_detached_while_its_erasure_waits_for_the_parent_is_not_taken_for_erased() {
    for (family, parent, kind) in FIRST_WEEKS {
        let service = service_with_deletions().await;
        let table: String = service.db.value(&format!("SELECT table_name {}", bucket_row(family, 0))).await;
        let operator = service.db.begin(&format!("ALTER TABLE {parent} DETACH PARTITION batch.{table}")).await;
        let (sweeper, commit) = (service.sweeper(&[kind]), async {
            service.db.wait_until_blocked_by(operator.pid().await).await;
            operator.run("COMMIT").await;
        });
        tokio::join!(sweeper.pass(), commit).0.unwrap();
        assert_eq!((service.count(&table).await, service.counts("ada").await), (3, (1, 1)));
    }
}

#[tokio::test]
async fn an_erasure_waits_for_a_week_that_was_set_aside_and_created_again() {
    for (family, parent, kind) in FIRST_WEEKS {
        let service = service_with_deletions().await;
        let table = service.detach_by_hand(family, parent).await;
        service.db.run(&format!("ALTER TABLE batch.{table} RENAME TO aside")).await;
        service.go_to(start()).await;
        assert_eq!((service.count(&table).await, service.sweep(kind).await.done), (0, 0));
        service.db.run("DROP TABLE batch.aside").await;
        assert_eq!(service.sweep(kind).await.done, 1);
    }
}
