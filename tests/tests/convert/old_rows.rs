//! What becomes of the first partition.

use std::time::Duration;

use pgretire::{Clock, ConvertOptions, Engine, FamilySpec, Interval, Settings};
use pgretire_tests::changed;

use crate::{CONVERT, configure, rows, site_with};

#[tokio::test]
async fn the_library_converts_and_the_first_partition_retires_on_its_date_by_the_ordinary_path() {
    let site = site_with("").await;
    let clock = Clock::manual(site.value("SELECT day(0.5)").await);
    let spec = FamilySpec::new("t", "public.t", Interval::Day, "3 days".parse().unwrap()).column("at").retire(true);
    let engine =
        Engine::new(site.pool(), vec![spec], changed(Settings::default(), |it| it.clock = clock.clone())).unwrap();
    let options = changed(ConvertOptions::default(), |it| it.widen_keys = true);
    let conversion = engine.convert("t", &options, |_, _, _| {}).await.unwrap();
    assert!(conversion.done, "{conversion:?}");
    assert_eq!(conversion.first_due_at, Some(site.value("SELECT day(5)").await));
    site.run("INSERT INTO t (at) VALUES (day(4))").await;

    for (days, left) in [(4, 101), (1, 1)] {
        clock.advance(time::Duration::days(days));
        assert!(engine.run_once(Duration::from_secs(60), |_| {}).await.unwrap().is_complete());
        assert_eq!(rows(&site).await.len(), left);
    }
    assert!(!site.exists("t_initial").await);
    site.run("INSERT INTO t (at) VALUES (day(5))").await;
}

#[tokio::test]
async fn plan_dates_and_sizes_the_first_partition_and_a_sweep_trims_it_meanwhile() {
    let site = site_with("").await;
    site.pgretire(CONVERT).await.exits(0);
    let due = site.date(32).await;
    site.pgretire("plan").await.exits(0).says(&["public.t_initial", "KiB", due.trim_end_matches('Z')]);

    let manual = include_str!("../../../docs/convert.md");
    let sweep =
        manual.split("```toml").map(|rest| rest.split("```").next().unwrap()).find(|it| it.contains("[sweeps."));
    configure(&site, &sweep.unwrap().replace("events", "t"));
    site.pgretire("run --once").await.exits(0);
    assert_eq!(rows(&site).await.len(), 29);
}
