//! Guards that take long, beside UPDATEs that prune no partition and so lock the due one too.

use pgretire::FamilySpec;
use pgretire_tests::Sql;

use crate::citus::distribute;
use crate::gate::{Gate, slow_guard, slow_unfinished};
use crate::site::{ADD_DEFAULT, Site, drain, family};

/// At the pick, in the claim, to confirm, and in the drop.
const MOST_CALLS: i32 = 4;

fn slow_families() -> [FamilySpec; 2] {
    [family().guard(slow_unfinished()), family().guard(slow_guard())]
}

/// The guard lasts until an UPDATE has got through. Under a table lock it could never finish.
async fn assert_goes_at_the_first_try(site: &Site, spec: FamilySpec) {
    let (engine, application) = (site.engine(spec), site.connect().await);
    let mut calls = 0;
    let update = async |call| {
        calls = call;
        assert!(call <= 2 * MOST_CALLS, "the drop is tried again and again");
        application.run("UPDATE t SET state = 'done' WHERE id = 0").await;
    };
    let report = Gate::new(site).await.during(drain(&engine), update).await;
    assert!((2..=MOST_CALLS).contains(&calls) && !report.has("waiting"), "{calls} calls: {:?}", report.names());
    assert!(!site.exists("t_m40").await);
}

#[tokio::test]
async fn a_day_goes_beside_a_default_partition() {
    for spec in slow_families() {
        let site = Site::new([-40]).await;
        site.run(ADD_DEFAULT).await;
        assert_goes_at_the_first_try(&site, spec).await;
    }
}

#[tokio::test]
async fn a_day_of_a_distributed_table_goes() {
    for spec in slow_families() {
        let site = Site::new([-40]).await;
        distribute(&site).await;
        assert_goes_at_the_first_try(&site, spec).await;
    }
}

#[tokio::test]
async fn a_day_of_a_plain_table_goes() {
    for spec in slow_families() {
        assert_goes_at_the_first_try(&Site::new([-40]).await, spec).await;
    }
}
