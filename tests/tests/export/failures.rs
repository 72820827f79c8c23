//! A store that fails keeps the bucket, and the bucket does not stay sealed.

use std::process::Command;
use std::time::Duration;

use pgretire_tests::{Ran, Sql, binary, eventually, without_pg_environment};

use crate::faulty::{Fault, Faulty};
use crate::protocol::write;
use crate::site::*;

/// Strikes each request of an export in turn, until there is none left. Returns how many there were.
async fn at_every_request(fault: Fault, strike: impl AsyncFn(&Site, &Faulty, i32)) -> usize {
    let site = Site::new([]).await;
    for request in 0.. {
        let (day, store) = (-40 - request as i32, Faulty::new(&site));
        site.add_days("t", [day]).await;
        store.plan(move |number, _| (number == request).then_some(fault));
        strike(&site, &store, day).await;
        let engine = site.exporting();
        eventually("another engine finishes", async || drain(&engine).await.names().is_empty()).await;
        assert_eq!((site.exported().await, site.visible().await), ((day..=-40).collect(), vec![]), "request {request}");
        if store.struck() == 0 {
            return request;
        }
    }
    unreachable!()
}

#[tokio::test]
async fn a_request_that_is_refused_or_loses_its_reply_keeps_the_bucket_open_and_says_why() {
    for fault in [Fault::Refuse, Fault::LoseTheReply] {
        let requests = at_every_request(fault, async |site, store, day| {
            let report = drain(&site.engine(family().export(store.store()))).await;
            if store.struck() > 0 {
                report.says(&["the store is out of order"]);
                site.assert_kept(day).await;
            }
        });
        assert!(requests.await >= 9);
    }
}

#[tokio::test]
async fn a_request_that_is_never_answered_keeps_the_bucket_open_and_says_why() {
    let requests = at_every_request(Fault::Hang, async |site, store, day| {
        let report = drain(&site.engine(family().export(store.store().timeout(Duration::from_millis(500))))).await;
        if store.struck() > 0 {
            report.says(&["has not answered within"]);
            site.assert_kept(day).await;
        }
    });
    assert!(requests.await >= 9);
}

#[tokio::test]
async fn another_engine_finishes_at_whichever_request_the_first_is_killed() {
    let requests = at_every_request(Fault::Hang, async |site, store, _| {
        let engine = site.engine(family().export(store.store()));
        tokio::select! { _ = drain(&engine) => {}, () = store.wait_until_struck() => {} }
    });
    assert!(requests.await >= 9);
}

#[tokio::test]
async fn a_write_that_the_client_repeats_after_a_lost_reply_counts_once() {
    let site = Site::new([-40]).await;
    let store = Faulty::new(&site);
    store.on("put", Fault::Repeat);
    assert!(drain(&site.engine(family().export(store.store()))).await.has("retired"));
    assert_eq!((site.exported().await, store.struck()), (vec![-40], 2));
}

#[tokio::test]
async fn a_file_that_the_store_garbles_fails_the_read_back() {
    for (request, words) in [("put part", "SHA-256"), ("put manifest", "manifest.json is damaged")] {
        let site = Site::new([-40]).await;
        let store = Faulty::new(&site);
        store.on(request, Fault::Garble);
        drain(&site.engine(family().export(store.store()))).await.says(&["failed to export", words]);
        site.assert_kept(-40).await;
        assert_eq!(site.exported().await, [0; 0]);
    }
}

#[tokio::test]
async fn files_that_are_damaged_or_lost_before_the_drop_are_written_again() {
    for (after, name, lose) in [
        ("exported", "part-00001.parquet", false),
        ("detached", "part-00001.parquet", true),
        ("detached", "manifest.json", true),
    ] {
        let site = Site::new([-40]).await;
        step_until(&site.exporting(), after).await;
        if lose {
            std::fs::remove_file(site.file(name)).unwrap()
        } else {
            damage(&site.file(name))
        }
        let report = drain(&site.exporting()).await;
        assert_eq!((report.count("exported"), report.count("retired")), (1, 1), "{report:?}");
        assert_eq!(site.exported().await, [-40]);
    }
}

#[tokio::test]
async fn nothing_is_sealed_or_created_while_the_folder_is_missing() {
    let site = Site::new([-41, -40]).await;
    std::fs::remove_dir(site.location()).unwrap();
    site.pgretire("plan").await.exits(1).says(&["nothing can be exported", "mount its disk"]);
    site.pgretire("run --once").await.exits(1).says(&["t_m41", "failed to export", "mount its disk"]);
    site.pgretire("status t").await.exits(0).says(&["t_m41", "mount its disk"]);
    site.pgretire("check").await.exits(3).says(&["t_m41", "mount its disk"]);
    assert_eq!(tick(&site.exporting()).await.names(), ["failed"]);
    assert!(!site.root.path().exists());
    site.assert_kept(-41).await;
}

#[tokio::test]
async fn a_disk_that_takes_no_more_keeps_the_bucket_and_no_part_of_a_file() {
    let site = Site::new([-40]).await;
    site.fill(1).await;
    let mut limited = without_pg_environment(Command::new("sh"));
    limited.args(["-c", "trap '' XFSZ; ulimit -f 100; exec \"$0\" run --once"]).arg(binary());
    limited.current_dir(site.folder()).env("DATABASE_URL", site.url());
    Ran::of(limited).await.exits(1).says(&["failed to export", "File too large"]);
    site.assert_kept(-40).await;
    assert_eq!(site.exported().await, [0; 0]);
}

#[tokio::test]
async fn a_failure_in_the_middle_of_a_copy_stops_the_server_too() {
    let site = Site::new([-40]).await;
    site.fill(50).await;
    let store = Faulty::new(&site);
    store.on("put", Fault::Refuse);
    drain(&site.engine(family().export(store.store()))).await.says(&["failed to export", "out of order"]);
    site.assert_kept(-40).await;
    assert_eq!(site.exported().await, [0; 0]);
}

#[tokio::test]
async fn after_its_grace_a_table_whose_export_fails_loses_its_seal_and_waits_out_no_second_grace() {
    let site = Site::new([-40]).await;
    let store = Faulty::new(&site);
    let engine = site.engine(with_grace(family().export(store.store())));
    drain(&engine).await;
    site.end_grace();
    store.on("put", Fault::Refuse);
    drain(&engine).await.says(&["failed to export"]);
    assert_eq!(write(&site.connect().await, "UPDATE t_m40 SET id = 7").await, Some(1));
    store.mend();
    assert!(drain(&engine).await.has("retired"));
    assert_eq!(site.exported().await, [7]);
}

#[tokio::test]
async fn a_detached_table_comes_back_into_sight_if_it_cannot_be_exported_again() {
    let site = Site::new([-40]).await;
    let store = Faulty::new(&site);
    let engine = site.engine(family().export(store.store()));
    step_until(&engine, "detached").await;
    damage(&site.file("part-00001.parquet"));
    store.on("put", Fault::Refuse);
    drain(&engine).await.says(&["failed to export"]);
    site.assert_kept(-40).await;
}

#[tokio::test]
async fn no_new_export_is_written_while_a_stale_one_cannot_be_deleted() {
    let site = Site::new([-40]).await;
    let store = Faulty::new(&site);
    let engine = site.engine(family().export(store.store()));
    step_until(&engine, "exported").await;
    site.connect().await.run("DELETE FROM t_m40").await;
    store.on("delete", Fault::Refuse);
    drain(&engine).await.says(&["failed to export"]).says(&["failed to delete an export"]);
    assert_eq!((site.files().len(), site.exists("t_m40").await, site.sealed().await), (2, true, vec![]));
}

#[tokio::test]
async fn a_store_that_fails_just_before_the_drop_costs_no_second_grace() {
    let site = Site::new([-40]).await;
    let store = Faulty::new(&site);
    let engine = site.engine(with_grace(family().export(store.store())));
    drain(&engine).await;
    site.end_grace();
    step_until(&engine, "exported").await;
    store.on("list", Fault::Refuse);
    drain(&engine).await.says(&["failed to drop", "out of order"]);
    assert_eq!((site.sealed().await, site.visible().await), (vec![], vec![]));
    store.mend();
    assert!(drain(&engine).await.has("retired"));
    assert_eq!(site.exported().await, [-40]);
}
