//! An `expires_at` that was given out is kept.

use pgretire_families::{Batches, Refusal, Upload};
use time::Duration;

use crate::service::*;

#[tokio::test]
async fn an_upload_may_ask_for_any_expiry_up_to_the_maximum() {
    let service = Service::new().await;
    let asking = |expiry_seconds| pgretire_tests::changed(Upload::by("ada"), |it| it.expiry_seconds = expiry_seconds);
    for (asked, given) in [(None, 30 * DAY), (Some(1), 1), (Some(30 * DAY), 30 * DAY)] {
        let file = service.ok(async |b, tx| b.upload(tx, asking(asked), &LINES).await).await;
        assert_eq!(file.expires_at, start() + Duration::seconds(given));
    }
    for asked in [0, -1, 30 * DAY + 1, i64::MAX, i64::MIN] {
        let refusal = service.refused(async |b, tx| b.upload(tx, asking(Some(asked)), &LINES).await).await;
        assert_eq!(refusal, Refusal::ExpiryOutOfRange);
    }
}

#[tokio::test]
async fn lowering_the_maximum_keeps_an_expiry_given_out_though_no_tick_ran_under_the_higher_one() {
    let mut service = Service::new().await;
    service.configure(|config| config.max_expiry_seconds = 90 * DAY).await;
    let file = service.ok(async |b, tx| b.upload(tx, Upload::by("ada"), &LINES).await).await;
    service.configure(|config| config.max_expiry_seconds = DAY).await;

    service.go_to(file.expires_at - Duration::SECOND).await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!(service.ok(async |b, tx| b.lines(tx, file.id, ALL).await).await.len(), 3);
    assert_eq!(service.state(TEMPLATES, 1).await, "retired");

    service.go_to(file.expires_at + Duration::SECOND).await;
    service.retire(&[TEMPLATES]).await;
    assert_eq!(service.state(TEMPLATES, 0).await, "retired");
}

#[tokio::test]
async fn lowering_the_maximum_keeps_both_families_weeks_until_their_old_date() {
    let mut service = Service::new().await;
    let batch = service.archived().await;
    service.configure(|config| config.max_expiry_seconds = DAY).await;

    service.go_to(due(0) - Duration::seconds(2)).await;
    service.retire(&[ARCHIVE, TEMPLATES]).await;
    assert_eq!(service.results(batch).await, results_without(&[]));
    assert_eq!(service.count("request_templates").await, 3);
}

#[tokio::test]
async fn an_upload_into_a_week_that_no_engine_has_created_is_refused() {
    let service = Service::new().await;
    service.set_clock(week(40));
    assert_eq!(
        service.refused(async |b, tx| b.upload(tx, Upload::by("ada"), &LINES).await).await,
        Refusal::WeekMissing
    );
}

#[tokio::test]
async fn a_caller_with_other_settings_gets_the_databases_answer() {
    let mut service = Service::new().await;
    service.configure(|config| config.retire_archive = true).await;
    let batch = service.finished().await;
    let lax = pgretire_tests::changed(service.config.clone(), |it| {
        (it.max_expiry_seconds, it.retire_archive) = (36_500 * DAY, false);
    });
    service.batches = Batches::new(lax).unwrap();

    let for_long = Upload::by("ada").expiry_seconds(31 * DAY);
    assert_eq!(service.refused(async |b, tx| b.upload(tx, for_long, &LINES).await).await, Refusal::ExpiryOutOfRange);
    service.set_clock(start() + Duration::days(30));
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::PastRetryCutoff);

    service.db.run("DELETE FROM batch.pgretire_settings").await;
    assert_eq!(service.refused(async |b, tx| b.retry(tx, batch).await).await, Refusal::SettingsMissing);
    assert_eq!(service.refused(async |b, tx| b.delete_batch(tx, batch).await).await, Refusal::SettingsMissing);
    assert_eq!(service.refused(async |b, tx| b.upload(tx, for_long, &LINES).await).await, Refusal::SettingsMissing);
}

#[tokio::test]
async fn a_caller_cannot_say_what_time_it_is_unless_the_database_is_on_a_test_clock() {
    let mut service = Service::new().await;
    let ask = "SELECT batch.now() = '2001-01-01Z' FROM set_config('pgretire.now', '2001-01-01Z', true)";
    assert!(service.db.value::<bool>(ask).await);
    service.configure(|config| config.clock = pgretire::Clock::default()).await;
    assert!(!service.db.value::<bool>(ask).await);
}
