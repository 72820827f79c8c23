//! `export_retention` deletes exports as any other deletion does: never early.

use pgretire::{Engine, FamilySpec, Period, SqlGuard, Tolerance};

use crate::faulty::{Fault, Faulty};
use crate::site::*;

fn kept_for(spec: FamilySpec, days: u32) -> FamilySpec {
    spec.export_retention(Period::days(days).unwrap())
}

/// Days -41 and -40 are exported under a retention of 45 days, which ends in 5 and 6 days.
async fn exported() -> (Site, Engine) {
    let site = Site::new([-41, -40]).await;
    let engine = site.engine(kept_for(site.family(), 45));
    drain(&engine).await;
    (site, engine)
}

async fn pass_days(site: &Site, engine: &Engine, days: i64) -> Report {
    site.clock.advance(time::Duration::days(days));
    drain(engine).await
}

#[tokio::test]
async fn an_export_goes_when_its_last_row_has_been_kept_for_the_retention() {
    let (site, engine) = exported().await;
    pass_days(&site, &engine, 4).await;
    assert_eq!(site.exported().await, [-41, -40]);
    site.clock.advance(time::Duration::DAY);
    assert_eq!(
        engine
            .check(pgretire_tests::changed(Tolerance::default(), |it| it.overdue = Default::default()))
            .await
            .unwrap()
            .iter()
            .filter(|finding| finding.message.contains("export_retention"))
            .count(),
        1
    );
    tick(&engine).await.says(&["t_m41", "had its export deleted"]);
    assert_eq!(site.exported().await, [-40]);
    let deleted = "SELECT table_name FROM pgretire.history WHERE event = 'export_deleted'";
    assert_eq!(site.column::<String>(deleted).await, ["t_m41"]);
}

#[tokio::test]
async fn an_empty_folder_in_the_place_of_the_store_is_not_taken_for_a_deletion() {
    let (site, engine) = exported().await;
    let (folder, elsewhere) = (site.root.path().join("t"), tempfile::tempdir().unwrap());
    std::fs::rename(&folder, elsewhere.path().join("t")).unwrap();
    site.add_days("t", [-39]).await;
    site.clock.advance(time::Duration::days(7));
    for _ in 0..3 {
        tick(&engine).await.says(&["mount its disk"]);
    }
    assert!(site.exists("t_m39").await && !folder.exists());
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pgretire.export_status WHERE state = 'kept'").await, 2);

    std::fs::rename(elsewhere.path().join("t"), folder).unwrap();
    pass_days(&site, &engine, 1).await;
    assert_eq!(site.exported().await, [0; 0]);
}

#[tokio::test]
async fn an_export_is_not_recorded_as_discarded_while_its_disk_is_missing() {
    let site = Site::new([-40]).await;
    let engine = site.exporting();
    step_until(&engine, "exported").await;
    let (folder, elsewhere) = (site.root.path().join("t"), tempfile::tempdir().unwrap());
    std::fs::rename(&folder, elsewhere.path().join("t")).unwrap();
    site.run("DELETE FROM t WHERE id = -40").await;
    for _ in 0..3 {
        site.clock.advance(time::Duration::HOUR);
        tick(&engine).await;
    }
    assert!(site.exists("t_m40").await && !folder.exists());

    std::fs::rename(elsewhere.path().join("t"), folder).unwrap();
    site.clock.advance(time::Duration::HOUR);
    drain(&engine).await;
    assert_eq!((site.exported().await, site.exists("t_m40").await), (vec![], false));
}

#[tokio::test]
async fn after_a_gap_exports_wait_for_an_approval_even_if_the_due_partitions_are_empty() {
    let (site, _) = exported().await;
    site.run("TRUNCATE t").await;
    let engine = site.engine(kept_for(site.family(), 45).brake(true));
    site.clock.advance(time::Duration::days(365));
    let run = async || engine.run_once(pgretire_tests::DEADLINE, |_| {}).await.unwrap().is_complete();
    assert!(!run().await && !run().await);
    assert_eq!(site.exported().await, [-41, -40]);
    assert!(engine.approve("t").await.unwrap().unwrap().stake.to_string().contains("expired exports"));
    run().await;
    run().await;
    assert_eq!(site.store().exports(None).await.unwrap().exports.len(), 0);
}

#[tokio::test]
async fn an_export_that_someone_has_moved_away_is_not_recorded_as_deleted() {
    let (site, engine) = exported().await;
    std::fs::remove_dir_all(site.file("manifest.json").parent().unwrap()).unwrap();
    pass_days(&site, &engine, 7).await;
    let events = "SELECT event FROM pgretire.history WHERE starts_with(event, 'export_') ORDER BY lower_bound";
    assert_eq!(site.column::<String>(events).await, ["export_missing", "export_deleted"]);
}

#[tokio::test]
async fn verifying_finds_an_export_that_is_wholly_missing() {
    let (site, _) = exported().await;
    site.pgretire("exports --verify").await.exits(0);
    let manifest = site.file("manifest.json");
    std::fs::remove_dir_all(manifest.parent().unwrap()).unwrap();
    site.pgretire("exports --verify").await.exits(3).says(&[manifest.parent().unwrap().to_str().unwrap(), "missing"]);
}

#[tokio::test]
async fn a_hold_keeps_an_export_until_it_is_released() {
    let (site, engine) = exported().await;
    let hold = engine.hold(None, site.bounds(-41).await, "audit").await.unwrap().hold;
    pass_days(&site, &engine, 7).await;
    assert_eq!(site.exported().await, [-41]);
    engine.release(hold.id).await.unwrap();
    drain(&engine).await;
    assert_eq!(site.exported().await, [0; 0]);
}

#[tokio::test]
async fn a_hold_waits_for_a_deletion_that_is_under_way_and_keeps_the_rest() {
    let (site, _) = exported().await;
    let store = Faulty::new(&site);
    store.on("delete", Fault::Hang);
    let (engine, operator) = (site.engine(kept_for(family().export(store.store()), 45)), site.exporting());
    tokio::join!(pass_days(&site, &engine, 7), async {
        store.wait_until_struck().await;
        tokio::join!(async { operator.hold(None, pgretire::Bounds::ALL, "audit").await.unwrap() }, async {
            site.wait_until_any_blocked().await;
            store.mend();
        })
    });
    assert_eq!(site.exported().await, [-40]);
}

#[tokio::test]
async fn a_longer_retention_is_a_promise_that_only_shorten_takes_back() {
    for longer in [None, Some(Period::days(100).unwrap())] {
        let (site, engine) = exported().await;
        drain(&site.engine(site.family().export_retention(longer))).await;
        pass_days(&site, &engine, 7).await;
        let listed = engine.shorten("t", false).await.unwrap();
        assert_eq!(listed.iter().filter(|it| it.export && it.due_now).count(), 2, "{listed:?}");
        drain(&engine).await;
        assert_eq!(site.exported().await, [-41, -40]);
        engine.shorten("t", true).await.unwrap();
        drain(&engine).await;
        assert_eq!(site.exported().await, [0; 0]);
    }
}

#[tokio::test]
async fn the_flag_a_missing_rule_and_the_brake_keep_expired_exports() {
    let (site, engine) = exported().await;
    pass_days(&site, &site.engine(kept_for(site.family(), 45).retire(false)), 7).await;
    drain(&site.engine(kept_for(site.family(), 45).retire(false).guard(SqlGuard::new("SELECT false")))).await;
    drain(&engine).await.says(&["held by rules"]);
    assert_eq!(site.exported().await, [-41, -40]);

    let (site, engine) = exported().await;
    pass_days(&site, &engine, 400).await.says(&["expired exports stay"]);
    assert_eq!(site.exported().await, [-41, -40]);
    engine.approve("t").await.unwrap();
    drain(&engine).await;
    drain(&engine).await;
    assert_eq!(site.exported().await, [0; 0]);
}

#[tokio::test]
async fn a_copy_of_the_database_under_another_name_deletes_none_of_the_originals_exports() {
    let (site, engine) = exported().await;
    site.add_days("t", [-39]).await;
    step_until(&engine, "exported").await;
    let copy = pgretire_tests::TestDb::new().await;
    copy.load_dump_of(&site, &[]).await;
    site.clock.advance(time::Duration::days(6));
    let theirs = Engine::new(copy.pool(), vec![kept_for(site.family(), 45)], site.settings()).unwrap();
    assert_eq!(drain(&theirs).await.names(), ["confirmed", "exporting", "exported", "detached", "retired"]);
    assert_eq!(site.store().exports(None).await.unwrap().exports.len(), 4);
    assert!(theirs.status().await.unwrap().families[0].notices.iter().any(|it| it.found.contains("does not reach")));
}

#[tokio::test]
async fn a_retention_that_is_lowered_before_the_export_destroys_nothing_without_shorten() {
    let site = Site::new([-40]).await;
    drain(&site.engine(kept_for(site.family(), 2_555).retire(false))).await;
    let engine = site.engine(kept_for(site.family(), 35));
    drain(&engine).await.says(&["held by rules", "export_retention"]);
    engine.shorten("t", true).await.unwrap();
    let notices = engine.plan().await.unwrap().families.remove(0).notices;
    assert!(notices.iter().any(|notice| notice.found.contains("past `export_retention` already")), "{notices:?}");
}

#[tokio::test]
async fn an_export_that_cannot_be_deleted_holds_up_no_other() {
    let (site, _) = exported().await;
    let store = Faulty::new(&site);
    let first = std::sync::OnceLock::new();
    store.plan(move |number, words| {
        (words.starts_with("delete") && *first.get_or_init(|| number) == number).then_some(Fault::Refuse)
    });
    let engine = site.engine(kept_for(family().export(store.store()), 45));
    pass_days(&site, &engine, 7).await.says(&["failed to delete an export"]).says(&["t_m40", "had its export deleted"]);
    assert_eq!(site.exported().await, [-41]);
}

#[tokio::test]
async fn an_export_whose_deletion_was_cut_short_is_not_shown_as_kept() {
    let (site, operator) = exported().await;
    let store = Faulty::new(&site);
    store.on("delete", Fault::Hang);
    let engine = site.engine(kept_for(family().export(store.store()), 45));
    tokio::select! {
        _ = pass_days(&site, &engine, 7) => panic!("the deletion did not hang"),
        () = store.wait_until_struck() => drop(store),
    }
    drop(engine);
    let hold = operator.hold(None, pgretire::Bounds::ALL, "audit").await.unwrap().hold;
    let states = "SELECT state FROM pgretire.export_status ORDER BY lower_bound";
    assert_eq!(site.column::<String>(states).await, ["deleting", "kept"]);
    let notices = operator.status().await.unwrap().families.remove(0).notices;
    assert!(notices.iter().any(|notice| notice.found.contains("may be incomplete")), "{notices:?}");

    operator.release(hold.id).await.unwrap();
    drain(&operator).await;
    assert_eq!((site.exported().await, site.column::<String>(states).await), (vec![], vec![]));
}

#[tokio::test]
async fn the_record_that_a_deletion_has_begun_is_committed_durably() {
    let (site, engine) = exported().await;
    site.run(
        "CREATE TABLE commits (mode text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO public.commits VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
         CREATE TRIGGER note AFTER UPDATE OF deletion_began ON pgretire.exports FOR EACH ROW EXECUTE FUNCTION note()",
    )
    .await;
    pass_days(&site, &engine, 7).await;
    assert_eq!(site.column::<String>("TABLE commits").await, ["on", "on"]);
}
