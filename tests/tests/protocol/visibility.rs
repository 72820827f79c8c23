//! Writers that never admit: a write takes effect or raises, and a row that is kept is always in sight.

use pgretire_tests::Sql;

use crate::gate::{Gate, slow_unfinished};
use crate::site::{ADD_JOB, Site, drain, family, jobs_guard, step, step_until, tick, unfinished, with_grace, write};

const START_JOB: &str = "INSERT INTO t VALUES (100, day(-40), 'running')";
const TOUCH_JOB: &str = "UPDATE t SET state = state WHERE id = 100";

#[tokio::test]
async fn a_late_job_is_refused_or_finds_its_row_after_every_step() {
    for spec in [family(), with_grace(family())] {
        for steps_before in 0..=1 {
            let site = Site::new([-40]).await;
            let (engine, job) = (site.engine(spec.clone().guard(unfinished())), site.connect().await);
            for _ in 0..steps_before {
                step(&engine).await;
            }
            let accepted = write(&job, START_JOB).await.is_some();
            for _ in 0..5 {
                let taken = step(&engine).await.names();
                if accepted {
                    assert_ne!(write(&job, TOUCH_JOB).await, Some(0), "the UPDATE matched no row after {taken:?}");
                }
            }
            assert_eq!(site.visible().await, if accepted { vec![-40, 100] } else { vec![] });
            assert_eq!(accepted, steps_before == 0);
        }
    }
}

#[tokio::test]
async fn a_job_that_the_first_scan_missed_stays_in_sight_through_the_second_and_keeps_its_day() {
    let site = Site::new([-40]).await;
    let (engine, job) = (site.engine(family().guard(slow_unfinished())), site.connect().await);
    let mut scans = 0;
    let meanwhile = async |scan| {
        scans = scan;
        if scan == 1 {
            job.run(START_JOB).await;
        }
        assert_eq!(site.visible().await, [-40, 100]);
        assert_ne!(write(&job, TOUCH_JOB).await, Some(0));
    };
    let report = Gate::new(&site).await.during(tick(&engine), meanwhile).await;
    assert_eq!(report.names(), ["fenced", "restored", "held by guard"]);
    assert_eq!(scans, 2);
    site.assert_open(-40).await;
}

#[tokio::test]
async fn a_day_that_is_kept_stays_in_sight_behind_a_long_reader() {
    let site = Site::new([-40]).await;
    let engine = site.impatient_engine(family().guard(jobs_guard()));
    step_until(&engine, "fenced").await;
    let reader = site.begin("SELECT FROM t").await;
    site.run(ADD_JOB).await;
    for _ in 0..3 {
        let taken = tick(&engine).await.names();
        assert_eq!(site.visible().await, [-40], "out of sight after {taken:?}");
    }
    reader.run("COMMIT").await;
    drain(&engine).await.says(&["t_m40", "held by guard"]);
    site.assert_open(-40).await;
}
