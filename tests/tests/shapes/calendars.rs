//! Calendars, mostly through the library, whose clock can be set.

use std::time::Duration;

use pgretire::{Clock, Engine, FamilySpec, Interval, Schema, Settings};
use pgretire_tests::{DAILY, DEADLINE, Deployment, TestDb};
use time::OffsetDateTime;
use time::ext::NumericalDuration;
use time::macros::datetime;

struct Calendar {
    db: TestDb,
    clock: Clock,
    engine: Engine,
}

fn family(interval: Interval, retention: &str) -> FamilySpec {
    FamilySpec::new("t", "public.t", interval, retention.parse().unwrap()).retire(true)
}

impl Calendar {
    async fn new(key_type: &str, spec: FamilySpec, now: OffsetDateTime) -> Self {
        let db = TestDb::new().await;
        db.run(&format!("CREATE TABLE t (at {key_type} NOT NULL) PARTITION BY RANGE (at)")).await;
        Schema::engine().migrate(&db.pool()).await.unwrap();
        let clock = Clock::manual(now);
        let mut settings = Settings::default();
        settings.clock = clock.clone();
        settings.max_backoff = Duration::ZERO;
        Self { engine: Engine::new(db.pool(), vec![spec], settings).unwrap(), db, clock }
    }

    /// Runs, sees that a second run does nothing, and returns the bounds in UTC, which must be contiguous.
    async fn edges(&self) -> Vec<String> {
        let first = self.engine.run_once(DEADLINE, |_| {}).await.unwrap();
        assert!(first.is_complete(), "{first:?}");
        let second = self.engine.run_once(DEADLINE, |_| {}).await.unwrap();
        assert_eq!((second.created, second.retired), (0, 0));

        let db = self.db.begin("SET LOCAL TimeZone = 'UTC'").await;
        let sql = "SELECT regexp_match(pg_get_expr(relpartbound, 0), $$'(.*)'.*'(.*)'$$) FROM pg_inherits
                   JOIN pg_class ON oid = inhrelid WHERE inhparent = 't'::regclass ORDER BY 1";
        let ranges: Vec<Vec<String>> = pgretire_tests::Sql::column(&db, sql).await;
        assert!(ranges.windows(2).all(|pair| pair[0][1] == pair[1][0]), "{ranges:?}");
        let edges = ranges.iter().map(|range| &range[0]).chain(ranges.last().map(|range| &range[1]));
        edges.map(|edge| edge.replace(":00+00", "").replace(" 00:00:00", "").replace(" 00:00", "")).collect()
    }
}

#[tokio::test]
async fn every_interval_has_its_grid_on_a_sunday_the_31st_for_every_type_of_key() {
    for key_type in ["timestamptz", "timestamp", "date"] {
        for (interval, expected) in [
            (Interval::Day, ["2027-01-31", "2027-02-01", "2027-02-02", "2027-02-03"]),
            (Interval::Week, ["2027-01-25", "2027-02-01", "2027-02-08", "2027-02-15"]),
            (Interval::Month, ["2027-01-01", "2027-02-01", "2027-03-01", "2027-04-01"]),
            (Interval::Quarter, ["2027-01-01", "2027-04-01", "2027-07-01", "2027-10-01"]),
            (Interval::Year, ["2027-01-01", "2028-01-01", "2029-01-01", "2030-01-01"]),
        ] {
            let spec = family(interval, "30 days").premake(2);
            let calendar = Calendar::new(key_type, spec, datetime!(2027-01-31 23:59:59 UTC)).await;
            assert_eq!(calendar.edges().await, expected, "{key_type} {interval:?}");
        }
    }
}

#[tokio::test]
async fn the_weeks_around_new_year_are_the_same_whatever_the_day_of_the_run() {
    for day in 0..7 {
        let now = datetime!(2026-12-28 0:00 UTC) + day.days();
        let calendar = Calendar::new("timestamptz", family(Interval::Week, "30 days").premake(2), now).await;
        assert_eq!(calendar.edges().await, ["2026-12-28", "2027-01-04", "2027-01-11", "2027-01-18"], "{now}");
    }
}

#[tokio::test]
async fn hours_stay_an_hour_long_over_the_autumn_clock_change() {
    for start in 0..4 {
        let spec = family(Interval::Hour, "1 day").time_zone("Europe/Berlin").premake(2);
        let first = datetime!(2026-10-24 23:00 UTC) + start.hours();
        let calendar = Calendar::new("timestamptz", spec, first + 30.minutes()).await;
        for passed in 0..4 {
            let hours = (0..passed + 4).map(|hour| first + hour.hours());
            let expected = hours.map(|at| format!("{} {:02}:00", at.date(), at.hour()).replace(" 00:00", ""));
            assert_eq!(calendar.edges().await, expected.collect::<Vec<_>>());
            calendar.clock.advance(1.hours());
        }
    }
}

#[tokio::test]
async fn hours_of_a_wall_clock_key_take_every_row_over_both_clock_changes() {
    for now in [datetime!(2026-10-24 22:30 UTC), datetime!(2026-03-28 22:30 UTC)] {
        let spec = family(Interval::Hour, "1 day").time_zone("Europe/Berlin").premake(1);
        let calendar = Calendar::new("timestamp", spec, now).await;
        for _ in 0..12 {
            calendar.edges().await;
            let now = calendar.clock.now().unwrap().unix_timestamp();
            calendar.db.run(&format!("INSERT INTO t VALUES (to_timestamp({now}) AT TIME ZONE 'Europe/Berlin')")).await;
            calendar.clock.advance(30.minutes());
        }
    }
}

#[tokio::test]
async fn a_repeated_wall_clock_hour_is_not_due_before_its_second_end() {
    let spec = family(Interval::Hour, "10 minutes").time_zone("Europe/Berlin").premake(3);
    let calendar = Calendar::new("timestamp", spec, datetime!(2026-10-25 0:30 UTC)).await;
    calendar.edges().await;
    calendar.clock.advance(99.minutes());
    assert_eq!(calendar.edges().await[0], "2026-10-25 02:00:00");
    calendar.clock.advance(2.minutes());
    assert_eq!(calendar.edges().await[0], "2026-10-25 03:00:00");
}

#[tokio::test]
async fn hours_follow_a_zone_that_is_off_by_half_an_hour() {
    let spec = family(Interval::Hour, "1 day").time_zone("Asia/Kolkata").premake(1);
    let calendar = Calendar::new("timestamptz", spec, datetime!(2026-06-01 10:10 UTC)).await;
    assert_eq!(calendar.edges().await, ["2026-06-01 09:30", "2026-06-01 10:30", "2026-06-01 11:30"]);
}

#[tokio::test]
async fn a_day_whose_midnight_is_skipped_starts_at_one_and_the_next_at_midnight_again() {
    let expected = ["2018-11-03 03:00", "2018-11-04 03:00", "2018-11-05 02:00", "2018-11-06 02:00", "2018-11-07 02:00"];
    for day in 0..3 {
        let spec = family(Interval::Day, "30 days").time_zone("America/Sao_Paulo").premake(1);
        let calendar = Calendar::new("timestamptz", spec, datetime!(2018-11-03 12:00 UTC) + (day as i64).days()).await;
        assert_eq!(calendar.edges().await, expected[day..day + 3]);
    }
}

#[tokio::test]
async fn a_day_whose_midnight_comes_twice_takes_rows_from_the_first() {
    for key in ["timestamptz", "date"] {
        let spec = family(Interval::Day, "30 days").time_zone("America/Havana").premake(0);
        let calendar = Calendar::new(key, spec, datetime!(2023-11-05 4:30 UTC)).await;
        calendar.edges().await;
        calendar
            .db
            .run("SET TimeZone = 'America/Havana'; INSERT INTO t VALUES (timestamptz '2023-11-05 04:30Z')")
            .await;
    }
}

#[tokio::test]
async fn a_day_that_a_zone_skipped_altogether_leaves_no_hole() {
    for key in ["timestamptz", "date"] {
        let spec = family(Interval::Day, "30 days").time_zone("Pacific/Apia").premake(2);
        let calendar = Calendar::new(key, spec, datetime!(2011-12-29 12:00 UTC)).await;
        assert_eq!(calendar.edges().await.len(), 4, "{key}");
        calendar.db.run("SET TimeZone = 'Pacific/Apia'; INSERT INTO t VALUES (timestamptz '2011-12-30 11:00Z')").await;
    }
}

#[tokio::test]
async fn a_date_ends_at_midnight_in_the_time_zone_of_its_family() {
    let spec = family(Interval::Day, "1 day").time_zone("America/Los_Angeles").premake(0);
    let calendar = Calendar::new("date", spec, datetime!(2026-06-02 6:59 UTC)).await;
    assert_eq!(calendar.edges().await, ["2026-06-01", "2026-06-02"]);
    calendar.clock.advance(1.days());
    assert_eq!(calendar.edges().await[0], "2026-06-01");
    calendar.clock.advance(2.minutes());
    assert_eq!(calendar.edges().await[0], "2026-06-02");
}

#[tokio::test]
async fn a_retention_in_months_follows_the_calendar() {
    let spec = family(Interval::Month, "1 month").premake(0);
    let calendar = Calendar::new("timestamptz", spec, datetime!(2026-06-30 23:59 UTC)).await;
    calendar.edges().await;
    calendar.clock.advance(31.days());
    assert_eq!(calendar.edges().await, ["2026-06-01", "2026-07-01", "2026-08-01"]);
    calendar.clock.advance(2.minutes());
    assert_eq!(calendar.edges().await, ["2026-07-01", "2026-08-01", "2026-09-01"]);
}

#[tokio::test]
async fn one_shorter_partition_bridges_from_months_to_weeks() {
    let calendar = Calendar::new("date", family(Interval::Week, "30 days"), datetime!(2026-04-15 0:00 UTC)).await;
    calendar
        .db
        .run(
            "CREATE TABLE february PARTITION OF t FOR VALUES FROM ('2026-02-01') TO ('2026-03-01');
             CREATE TABLE march PARTITION OF t FOR VALUES FROM ('2026-03-01') TO ('2026-04-01');
             CREATE TABLE april PARTITION OF t FOR VALUES FROM ('2026-04-01') TO ('2026-05-01')",
        )
        .await;
    assert_eq!(
        calendar.edges().await,
        ["2026-03-01", "2026-04-01", "2026-05-01", "2026-05-04", "2026-05-11", "2026-05-18"]
    );
}

#[tokio::test]
async fn the_command_makes_a_year_of_local_days_over_both_clock_changes_and_new_year() {
    let site = Deployment::new().await;
    site.daily_table("t", []).await;
    site.configure(format!("{DAILY}time_zone = 'Europe/Berlin'\npremake = 380"));
    site.maintain().await.exits(0);
    site.run("INSERT INTO t (at) SELECT generate_series(day(1), day(378), '1 hour')").await;
    let hours =
        "SELECT DISTINCT count(*) FROM t GROUP BY tableoid HAVING min(at) > day(1) AND max(at) < day(378) ORDER BY 1";
    assert_eq!(site.column::<i64>(hours).await, [23, 24, 25]);
    site.assert_settled().await;
}
