//! An upload that is sent in several parts is still one call.

use futures_util::FutureExt;
use pgretire_families::{Refusal, Upload};

use crate::service::*;

/// About 3 MB, each line ending in its number.
fn lines() -> Vec<String> {
    (1..=3_000).map(|number| format!("{number:>1000}")).collect()
}

#[tokio::test]
async fn its_lines_keep_their_order_and_its_owner_gains_one_file() {
    let service = Service::new().await;
    let file = service.ok(async |b, tx| b.upload(tx, Upload::by("ada"), &lines()).await).await;
    assert_eq!(service.ok(async |b, tx| b.append(tx, file.id, &lines()).await).await.lines, 6_000);
    assert_eq!(
        (file.lines, service.count("request_templates WHERE (line - 1) % 3000 + 1 = body::int").await),
        (3_000, 6_000)
    );
    assert_eq!(service.count("owner_counts WHERE owner = 'ada' AND files = 1").await, 1);
}

#[tokio::test]
async fn a_wrong_line_in_its_last_part_leaves_nothing() {
    let (service, mut lines) = (Service::new().await, lines());
    lines.push("\0".to_owned());
    assert_eq!(
        service.refused(async |b, tx| b.upload(tx, Upload::by("ada"), &lines).await).await,
        Refusal::InvalidText
    );
    assert_eq!((service.count("files").await, service.count("request_templates").await), (0, 0));
}

#[tokio::test]
async fn it_is_whole_though_its_future_is_dropped_before_the_commit() {
    let (service, lines) = (Service::new().await, lines());
    service.ok(async |b, tx| Ok(b.upload(tx, Upload::by("ada"), &lines).now_or_never().is_some())).await;
    assert_eq!(service.count("request_templates").await, 3_000);
    assert_eq!(service.count("owner_counts WHERE files = 1").await, 1);
}
