//! A database that is dumped and restored into another server, where every OID differs.

use pgretire::{Engine, FamilySpec, Interval, Settings};
use pgretire_tests::{DAILY, Deployment, Options, TestDb};

use crate::{RECENT, and_recent, table_with};

async fn moved(from: &Deployment) -> Deployment {
    let to = Deployment::on(TestDb::dedicated(Options::default()).await).await;
    // Bystanders, which take the OIDs that a fresh server would hand out first.
    to.run("DO $$ BEGIN FOR n IN 1..50 LOOP EXECUTE format('CREATE TABLE bystander_%s ()', n); END LOOP; END $$").await;
    to.run("DROP FUNCTION day").await;
    to.load_dump_of(from, &[]).await;
    to
}

async fn assert_carries_on(site: &Deployment, days: &[i32]) {
    site.maintain().await.exits(0);
    assert_eq!(site.days("t").await, days);
    assert!(!site.exists("t_m39").await);
    assert_eq!(site.value::<i64>("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'bystander%'").await, 50);
    site.pgretire("check").await.exits(0);
    site.assert_settled().await;
}

#[tokio::test]
async fn a_retirement_carries_on_in_another_server_from_every_step() {
    for steps in 0..=4 {
        let site = table_with(&[-40, -39]).await;
        site.pgretire("migrate").await.exits(0);
        let spec = FamilySpec::new("t", "public.t", Interval::Day, "30 days".parse().unwrap()).retire(true);
        let engine = Engine::new(site.pool(), vec![spec], Settings::default()).unwrap();
        engine.create_ahead().await.unwrap();
        for _ in 0..steps {
            engine.step().await.unwrap();
        }
        assert_eq!(site.fences().await, [0, 1, 1, 1, 0][steps]);
        let site = moved(&site).await;
        assert_carries_on(&site, &RECENT).await;
        assert!(!site.exists("t_m40").await, "after {steps} steps");
    }
}

#[tokio::test]
async fn a_detach_that_was_pending_in_the_dump_is_finished() {
    let site = table_with(&[-40, -39]).await;
    site.pgretire("migrate").await.exits(0);
    let spec = FamilySpec::new("t", "public.t", Interval::Day, "30 days".parse().unwrap()).retire(true);
    Engine::new(site.pool(), vec![spec], Settings::default()).unwrap().step().await.unwrap();
    site.leave_detach_pending("t", "t_m40").await;
    let site = moved(&site).await;
    assert_carries_on(&site, &RECENT).await;
    assert!(!site.exists("t_m40").await);
}

#[tokio::test]
async fn holds_and_a_grace_survive_the_move() {
    let site = table_with(&[-40, -39]).await;
    site.configure(format!("{DAILY}grace = \"7 days\""));
    site.maintain().await.exits(0);
    let site = moved(&site).await;
    site.assert_settled().await;
    site.pgretire("status t").await.exits(0).says(&["t_m40", "kept until"]);

    site.pgretire(&format!("restore t --from {} --before {}", site.date(-40).await, site.date(-39).await))
        .await
        .exits(0);
    let site = moved_again(site).await;
    site.pgretire("shorten t --yes").await.exits(0);
    assert_carries_on(&site, &and_recent(&[-40])).await;
}

async fn moved_again(site: Deployment) -> Deployment {
    site.run("DO $$ BEGIN FOR n IN 1..50 LOOP EXECUTE format('DROP TABLE bystander_%s', n); END LOOP; END $$").await;
    moved(&site).await
}

#[tokio::test]
async fn the_registration_of_a_table_dropped_by_hand_does_not_claim_a_bystander() {
    let site = Deployment::on(TestDb::dedicated(Options::default()).await).await;
    site.daily_table("t", and_recent(&[-41, -40, -39])).await;
    site.configure(format!("{DAILY}grace = \"7 days\""));
    site.maintain().await.exits(0);
    site.run("DROP TABLE t_m41, t_m40").await;
    let site = moved(&site).await;
    site.pgretire("shorten t --yes").await.exits(0);
    assert_carries_on(&site, &RECENT).await;
}
