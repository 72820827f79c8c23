//! A dump that is taken after any step loads whole, and the retirement goes on in the copy.

use pgretire::FamilySpec;
use pgretire_tests::TestDb;

use crate::site::{ADD_DEFAULT, Site, drain, family, step, unfinished, with_grace};

const CONCURRENTLY: &[&str] = &["fenced", "confirmed", "detached", "retired"];
const IN_PLACE: &[&str] = &["fenced", "confirmed", "retired"];
const WITH_GRACE: &[&str] = &["fenced", "confirmed", "detached", "grace_began", "sealed", "confirmed", "retired"];

const ADD_HASH_ANCESTOR: &str = "CREATE TABLE everything (LIKE t) PARTITION BY HASH (id);
                                 ALTER TABLE everything ATTACH PARTITION t FOR VALUES WITH (MODULUS 1, REMAINDER 0)";

async fn copy_of(site: &Site) -> Site {
    let mut copy = Site::empty(TestDb::new().await).await;
    copy.clock = pgretire::Clock::manual(site.clock.now().unwrap());
    copy.run("DROP FUNCTION day").await;
    copy.load_dump_of(site, &[]).await;
    copy
}

async fn rows_of_the_day(site: &Site) -> Option<Vec<i64>> {
    match site.exists("t_m40").await {
        true => Some(site.column("SELECT id FROM t_m40").await),
        false => None,
    }
}

async fn assert_loads_after_each_step(site: &Site, spec: FamilySpec, steps: &[&str]) {
    let spec = spec.guard(unfinished());
    let engine = site.engine(spec.clone());
    for &outcome in steps {
        if outcome == "sealed" {
            site.end_grace();
        }
        step(&engine).await.says(&["t_m40", outcome]);
        println!("after {outcome}");
        let copy = copy_of(site).await;
        assert_eq!(rows_of_the_day(&copy).await, rows_of_the_day(site).await);
        assert_eq!((copy.visible().await, copy.sealed().await), (site.visible().await, site.sealed().await));

        let successor = copy.engine(spec.clone());
        drain(&successor).await;
        copy.end_grace();
        drain(&successor).await;
        assert_eq!((rows_of_the_day(&copy).await, copy.fences().await), (None, 0));
        assert_eq!(copy.value::<i64>("SELECT count(*) FROM t").await, 6);
        assert_eq!(successor.check(pgretire::Tolerance::default()).await.unwrap(), []);
    }
}

async fn assert_loads_with_and_without_a_grace(set_up: impl AsyncFn(&Site), steps: &[&str]) {
    for (spec, steps) in [(family(), steps), (with_grace(family()), WITH_GRACE)] {
        let site = Site::new([]).await;
        set_up(&site).await;
        assert_loads_after_each_step(&site, spec, steps).await;
    }
}

#[tokio::test]
async fn of_a_plain_table() {
    assert_loads_with_and_without_a_grace(async |site| site.add_days("t", [-40]).await, CONCURRENTLY).await;
}

#[tokio::test]
async fn of_a_table_whose_days_are_partitioned_by_hash() {
    assert_loads_with_and_without_a_grace(async |site| site.add_hashed_day().await, CONCURRENTLY).await;
}

#[tokio::test]
async fn of_a_table_with_a_default_partition() {
    let set_up = async |site: &Site| {
        site.add_days("t", [-40]).await;
        site.run(ADD_DEFAULT).await;
    };
    assert_loads_with_and_without_a_grace(set_up, IN_PLACE).await;
}

#[tokio::test]
async fn of_a_table_under_one_that_is_partitioned_by_hash() {
    let set_up = async |site: &Site| {
        site.add_days("t", [-40]).await;
        site.run(ADD_HASH_ANCESTOR).await;
    };
    assert_loads_with_and_without_a_grace(set_up, IN_PLACE).await;
}
