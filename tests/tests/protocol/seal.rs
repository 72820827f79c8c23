//! What the seal refuses, and that it comes off every table that stays.

use pgretire::{Engine, Grace};
use pgretire_tests::{DEADLINE, Sql};

use crate::site::{ADD_DEFAULT, ADD_JOB, Site, drain, family, jobs_guard, step, step_until, with_grace, write};

async fn assert_sealed(site: &Site) {
    let writer = site.connect().await;
    for refused in [
        "INSERT INTO t VALUES (100, day(-40), 'late')",
        "INSERT INTO t_m40 VALUES (100, day(-40), 'late')",
        "INSERT INTO t VALUES (-40, day(-39.5), 'late') ON CONFLICT (id, at) DO UPDATE SET state = 'late'",
        "UPDATE t SET state = 'late' WHERE id = -40",
        "UPDATE t SET at = day(-40) WHERE id = 0",
    ] {
        assert_eq!(write(&writer, refused).await, None, "{refused}");
    }
    assert_eq!(site.visible().await, [-40]);
    for accepted in ["SELECT FROM t WHERE id = -40 FOR UPDATE", "UPDATE t SET state = 'busy' WHERE id = 0"] {
        assert_eq!(write(&writer, accepted).await, Some(1), "{accepted}");
    }
}

#[tokio::test]
async fn a_sealed_day_refuses_inserts_and_updates_by_name_while_reads_go_on() {
    let (plain, hashed) = (Site::new([-40]).await, Site::new([]).await);
    hashed.add_hashed_day().await;
    for site in [plain, hashed] {
        let engine = site.engine(family());
        for outcome in ["fenced", "confirmed"] {
            assert_eq!(step(&engine).await.names(), [outcome]);
            assert_sealed(&site).await;
        }
        assert_eq!(write(&site.connect().await, "DELETE FROM t WHERE id = -40").await, Some(1));
    }
}

/// Runs `keep` after each step that a day can come back from.
async fn assert_comes_back(keep: impl AsyncFn(&Site, &Engine)) {
    let guarded = family().guard(jobs_guard());
    for (spec, set_up, steps) in [
        (guarded.clone(), "", &["fenced", "confirmed", "detached"][..]),
        (guarded.clone(), ADD_DEFAULT, &["fenced", "confirmed"]),
        (with_grace(guarded), "", &["detached", "grace_began", "sealed"]),
    ] {
        for &after in steps {
            let site = Site::new([]).await;
            site.add_hashed_day().await;
            site.run(set_up).await;
            let engine = site.engine(spec.clone());
            if after == "sealed" {
                drain(&engine).await;
                site.end_grace();
            }
            step_until(&engine, after).await;
            println!("after {after}, with {set_up:?}");
            keep(&site, &engine).await;
            site.assert_open(-40).await;
        }
    }
}

#[tokio::test]
async fn it_comes_off_when_the_guard_says_no() {
    assert_comes_back(async |site, engine| {
        site.run(ADD_JOB).await;
        site.end_grace();
        drain(engine).await;
        // A grace that had not begun begins now.
        site.end_grace();
        drain(engine).await.says(&["t_m40", "held by guard"]);
    })
    .await;
}

#[tokio::test]
async fn it_comes_off_under_a_hold() {
    assert_comes_back(async |site, engine| {
        engine.hold(Some("t"), site.bounds(-40).await, "audit").await.unwrap();
        drain(engine).await.says(&["t_m40", "held by hold"]);
    })
    .await;
}

#[tokio::test]
async fn it_comes_off_with_a_restore() {
    assert_comes_back(async |site, engine| {
        engine.restore("t", site.bounds(-40).await, "needed", DEADLINE).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn it_comes_off_when_the_family_no_longer_retires() {
    for after in ["fenced", "confirmed", "detached"] {
        let site = Site::new([-40]).await;
        step_until(&site.engine(family()), after).await;
        drain(&site.engine(family().retire(false))).await.says(&["t_m40", "held"]);
        assert_eq!(site.sealed().await, [""; 0], "after {after}");
        assert_eq!(site.column::<i64>("SELECT id FROM t_m40").await, [-40]);
    }
}

#[tokio::test]
async fn it_comes_off_a_table_that_is_kept_for_ever() {
    for set_up in ["", ADD_DEFAULT] {
        let site = Site::new([]).await;
        site.add_hashed_day().await;
        site.run(set_up).await;
        let engine = site.engine(family().grace(Grace::Forever));
        step_until(&engine, "fenced").await;
        assert_eq!(site.sealed().await, ["even", "odd", "t_m40"]);
        drain(&engine).await.says(&["t_m40", "held by grace"]);
        assert_eq!((site.visible().await, site.sealed().await), (vec![], vec![]));
        site.connect().await.run("UPDATE t_m40 SET state = 'archived'").await;
    }
}
