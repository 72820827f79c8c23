//! Intervals of any length.

use pgretire::{Clock, Engine, FamilySpec, Outcome, Schema, Settings};
use pgretire_tests::{DEADLINE, TestDb, changed};
use time::macros::datetime;
use time::{Duration, OffsetDateTime};

/// Creates ahead at each of these times, and returns the bounds as the wall clock shows them, which must be contiguous.
async fn edges(
    column: &str,
    zone: &str,
    interval: &str,
    premake: Option<u32>,
    setup: &str,
    times: &[OffsetDateTime],
) -> Vec<String> {
    let db = TestDb::new().await;
    db.run(&format!("ALTER DATABASE {} SET timezone = '{zone}'", db.name())).await;
    db.run(&format!("CREATE TABLE t (at {column}) PARTITION BY RANGE (at); {setup}")).await;
    Schema::engine().migrate(&db.pool()).await.unwrap();
    for now in times {
        let spec = FamilySpec::new("t", "t", interval.parse().unwrap(), "10 years".parse().unwrap()).time_zone(zone);
        let spec = premake.into_iter().fold(spec, FamilySpec::premake);
        let engine =
            Engine::new(db.pool(), vec![spec], changed(Settings::default(), |it| it.clock = Clock::manual(*now)));
        let summary =
            engine.unwrap().run_once(DEADLINE, |event| assert_eq!(event.outcome, Outcome::Created)).await.unwrap();
        assert!(summary.is_complete());
        db.run(&format!("INSERT INTO t VALUES (to_timestamp({}))", now.unix_timestamp())).await;
    }
    let bounds = "SELECT regexp_match(bound_clause, $$'(.*?)'.*'(.*?)'$$) FROM pgretire.buckets ORDER BY lower_bound";
    let bounds = db.connect().await.query(bounds, &[]).await.unwrap();
    let bounds: Vec<Vec<String>> = bounds.iter().map(|row| row.get(0)).collect();
    assert!(bounds.windows(2).all(|pair| pair[0][1] == pair[1][0]), "{bounds:?}");
    bounds.into_iter().map(|range| range[0].clone()).collect()
}

#[tokio::test]
async fn an_interval_that_divides_a_day_or_a_year_starts_with_it() {
    let now = [datetime!(2030-08-14 13:22 UTC)];
    for (interval, expected) in [
        ("15 minutes", ["2030-08-14 18:45:00+05:30", "2030-08-14 19:00:00+05:30"]),
        ("06:00:00", ["2030-08-14 18:00:00+05:30", "2030-08-15 00:00:00+05:30"]),
        ("6 months", ["2030-07-01 00:00:00+05:30", "2031-01-01 00:00:00+05:30"]),
    ] {
        assert_eq!(edges("timestamptz", "Asia/Kolkata", interval, Some(1), "", &now).await, expected);
    }
}

#[tokio::test]
async fn any_other_goes_on_from_the_newest_partition_whatever_the_day_of_the_run() {
    let first = "CREATE TABLE first PARTITION OF t FOR VALUES FROM ('2030-01-01') TO ('2030-02-03')";
    let now = datetime!(2030-02-02 12:00 UTC);
    let times = [now, now + Duration::days(9), now + Duration::days(23)];
    let found = edges("date", "UTC", "10 days", Some(1), first, &times).await;
    assert_eq!(found, ["2030-01-01", "2030-02-03", "2030-02-13", "2030-02-23", "2030-03-05"]);
    let found = edges("date", "UTC", "5 months", Some(1), first, &[now, now + Duration::days(160)]).await;
    assert_eq!(found, ["2030-01-01", "2030-02-03", "2030-07-01", "2030-12-01"]);
}

#[tokio::test]
async fn short_intervals_stay_contiguous_through_both_changes_of_the_clocks() {
    for change in [datetime!(2030-03-31 1:00 UTC), datetime!(2030-10-27 1:00 UTC)] {
        let times: Vec<_> = (-4..=4).map(|step| change + Duration::minutes(25 * step)).collect();
        for (column, interval) in [
            ("timestamptz", "15 minutes"),
            ("timestamp", "15 minutes"),
            ("timestamptz", "50 minutes"),
            ("timestamp", "2 hours"),
        ] {
            assert!(edges(column, "Europe/Berlin", interval, Some(2), "", &times).await.len() >= 4);
        }
    }
}

#[tokio::test]
async fn a_first_run_may_come_just_after_the_clocks_have_changed() {
    for now in [datetime!(2030-03-31 1:00 UTC), datetime!(2030-10-27 0:10 UTC)] {
        assert_eq!(edges("timestamptz", "Europe/Berlin", "8 minutes", Some(1), "", &[now]).await.len(), 2);
    }
}

#[tokio::test]
async fn the_default_premake_covers_a_day() {
    for (interval, partitions) in [("30 minutes", 49), ("5 hours", 6), ("day", 5)] {
        assert_eq!(
            edges("timestamptz", "UTC", interval, None, "", &[datetime!(2030-08-14 13:22 UTC)]).await.len(),
            partitions
        );
    }
}
