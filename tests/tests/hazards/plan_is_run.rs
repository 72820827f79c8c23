//! For generated tables and settings, a run does exactly what `plan` said.

use std::collections::BTreeSet;

use pgretire::{
    Bounds, Clock, Engine, FamilySpec, Held, Interval, Outcome, Period, Prospect, Schema, Settings, Unfinished,
};
use pgretire_tests::{DEADLINE, Deployment, changed};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use time::{Duration, OffsetDateTime};

const CASES: u64 = 120;

/// What happens to a partition between two runs. `$t` is the table, and `$from` and `$to` are its bounds.
const CHANGES: [&str; 12] = [
    "UPDATE $t SET state = 'running'",
    "CREATE VIEW view_$t AS TABLE $t",
    "DROP TABLE $t",
    "ALTER TABLE $t RENAME TO renamed_$t",
    "ALTER TABLE t DETACH PARTITION $t",
    "ALTER TABLE t DETACH PARTITION $t; ALTER TABLE $t RENAME TO taken_$t",
    "ALTER TABLE t DETACH PARTITION $t; DELETE FROM $t; ALTER TABLE t ATTACH PARTITION $t FOR VALUES FROM ($from) TO ($from + '3 hours')",
    "DROP TABLE $t; CREATE TABLE new_$t PARTITION OF t FOR VALUES FROM ($from) TO ($to)",
    "DROP TABLE $t; INSERT INTO t VALUES (0, $from, 'done')",
    "SELECT pgretire.keep_until('t', $from, now() + '1 year')",
    "INSERT INTO pgretire.holds (lower_bound, upper_bound, note, placed_at) VALUES ($from, $from + '1 hour', 'audit', now());
     UPDATE pgretire.families SET revision = revision + 1",
    "CREATE FUNCTION f_$t() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
     CREATE TRIGGER d_$t AFTER DELETE ON t EXECUTE FUNCTION f_$t(); INSERT INTO t SELECT 0, day(n), 'done' FROM generate_series(0, 1) n",
];

#[derive(Clone, Debug)]
struct Rules {
    retention: u32,
    premake: u32,
    zone: &'static str,
    retire: bool,
    brake: bool,
    grace: bool,
    unfinished: bool,
}

#[derive(Clone, Debug)]
struct Case {
    key: &'static str,
    default: bool,
    /// The gap before each partition and its width, in days.
    partitions: Vec<(i32, i32)>,
    /// Those of an earlier run, and how many days ago that was.
    earlier: Option<(Rules, i64)>,
    changes: Vec<(usize, &'static str)>,
    rules: Rules,
}

fn rules() -> impl Strategy<Value = Rules> {
    let (zones, often) = (select(&["UTC", "UTC", "Asia/Tokyo"][..]), proptest::bool::weighted);
    (1..12_u32, 0..4_u32, zones, often(0.85), often(0.6), often(0.3), often(0.8)).prop_map(
        |(retention, premake, zone, retire, brake, grace, unfinished)| Rules {
            retention,
            premake,
            zone,
            retire,
            brake,
            grace,
            unfinished,
        },
    )
}

fn cases() -> impl Strategy<Value = Case> {
    let partitions = vec((select(&[0, 0, 0, 1][..]), 1..3), 0..18);
    let earlier = proptest::option::weighted(0.7, (rules(), 0..15_i64));
    let changes = vec((0..18_usize, select(&CHANGES[..])), 0..6);
    (select(&["timestamptz", "timestamp"][..]), any::<bool>(), partitions, earlier, changes, rules()).prop_map(
        |(key, default, partitions, earlier, changes, rules)| Case {
            key,
            default,
            partitions,
            earlier,
            changes,
            rules,
        },
    )
}

fn engine(site: &Deployment, rules: &Rules, now: OffsetDateTime) -> Engine {
    let mut spec = FamilySpec::new("t", "public.t", Interval::Day, Period::days(rules.retention).unwrap());
    spec = spec.premake(rules.premake).time_zone(rules.zone).retire(rules.retire).brake(rules.brake);
    if rules.grace {
        spec = spec.grace("5 days".parse().unwrap());
    }
    if rules.unfinished {
        spec = spec.guard(Unfinished::new("state <> 'done'"));
    }
    Engine::new(site.pool(), vec![spec], changed(Settings::default(), |it| it.clock = Clock::manual(now))).unwrap()
}

async fn set_up(site: &Deployment, case: &Case, now: OffsetDateTime) {
    let key = case.key;
    let mut sql = format!(
        "DELETE FROM pgretire.holds; DELETE FROM pgretire.families; DROP TABLE IF EXISTS t CASCADE;
         DO $$ DECLARE name text; BEGIN
             FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP EXECUTE format('DROP TABLE %I CASCADE', name); END LOOP;
             FOR name IN SELECT proname FROM pg_proc WHERE proname LIKE 'f\\_p%' LOOP EXECUTE format('DROP FUNCTION %I', name); END LOOP;
         END $$;
         SET TimeZone = 'UTC'; CREATE TABLE t (id int, at {key} NOT NULL, state text) PARTITION BY RANGE (at);"
    );
    let (mut ranges, mut end) = (Vec::new(), -26);
    for (number, (gap, width)) in case.partitions.iter().enumerate() {
        let [from, to] = [end + gap, end + gap + width].map(|day| format!("day({day})::{key}"));
        end += gap + width;
        sql += &format!(
            "CREATE TABLE p{number} PARTITION OF t FOR VALUES FROM ({from}) TO ({to}); INSERT INTO t VALUES (0, {from}, 'done');"
        );
        ranges.push((from, to));
    }
    site.run(&(sql + if case.default { "CREATE TABLE rest PARTITION OF t DEFAULT" } else { "" })).await;
    if let Some((rules, days_ago)) = &case.earlier {
        engine(site, rules, now - Duration::days(*days_ago)).run_once(DEADLINE, |_| {}).await.unwrap();
    }
    let operator = site.connect().await;
    for (number, change) in &case.changes {
        let Some((from, to)) = ranges.get(*number) else { continue };
        let change = change.replace("$to", to).replace("$from", from).replace("$t", &format!("p{number}"));
        // One that no longer applies changes nothing.
        let _ = operator.batch_execute(&format!("SET TimeZone = 'UTC'; {change}")).await;
    }
}

fn reason(held: &Held) -> String {
    format!("held by {}", serde_json::to_value(held).unwrap()["by"].as_str().unwrap())
}

/// Returns what was done.
async fn compare(engine: &Engine) -> Result<BTreeSet<(Bounds, String)>, String> {
    let plan = engine.plan().await.unwrap().families.remove(0);
    assert_eq!(plan.refused, None);
    let mut planned: BTreeSet<_> = plan.to_create.iter().map(|&bounds| (bounds, "created".to_owned())).collect();
    planned.extend(plan.cannot_create.first().map(|_| (Bounds::ALL, "not created".to_owned())));
    planned.extend(plan.buckets.iter().filter_map(|bucket| {
        Some(match (&bucket.prospect, bucket.fate) {
            (Prospect::Goes, Some(fate)) => (bucket.bounds, fate.to_string()),
            (Prospect::Goes, None) if bucket.enters_grace => (bucket.bounds, "held by grace".to_owned()),
            (Prospect::Goes, None) => (bucket.bounds, "dropped".to_owned()),
            (Prospect::Held(Held::Brake(stake)), _) => (stake.bounds, "held by brake".to_owned()),
            (Prospect::Held(held), _) => (bucket.bounds, reason(held)),
            _ => return None,
        })
    }));

    let mut events = Vec::new();
    let summary = engine.run_once(DEADLINE, |event| events.push(event.clone())).await.unwrap();
    events.retain(|event| !matches!(event.outcome, Outcome::Held(_)));
    let mut done = BTreeSet::new();
    for event in events.iter().chain(&summary.remaining) {
        let bounds = event.bucket.as_ref().map_or(Bounds::ALL, |bucket| bucket.bounds);
        done.insert(match &event.outcome {
            Outcome::Created | Outcome::Retired => (bounds, event.outcome.to_string()),
            Outcome::Closed(fate) => (bounds, fate.to_string()),
            Outcome::GraceBegan => (bounds, "held by grace".to_owned()),
            Outcome::Held(Held::Brake(stake)) => (stake.bounds, "held by brake".to_owned()),
            Outcome::Held(held) => (bounds, reason(held)),
            Outcome::Failed(failure) if failure.step == pgretire::Step::Create => (bounds, "not created".to_owned()),
            Outcome::Failed(_) => (bounds, event.to_string()),
            _ => continue,
        });
    }
    // A run has nothing to say of a grace that an earlier one began.
    planned.retain(|it| {
        it.1 != "held by grace"
            || done.contains(it)
            || plan.buckets.iter().any(|b| b.bounds == it.0 && b.prospect == Prospect::Goes)
    });
    let differences = |a: &BTreeSet<(Bounds, String)>, b| {
        a.difference(b).map(|(bounds, what)| format!("{bounds}: {what}")).collect::<Vec<_>>()
    };
    if planned == done {
        Ok(done)
    } else {
        Err(format!(
            "only planned: {:#?}\nonly done: {:#?}",
            differences(&planned, &done),
            differences(&done, &planned)
        ))
    }
}

#[tokio::test]
async fn a_run_does_what_the_plan_said() {
    let site = Deployment::new().await;
    Schema::engine().migrate(&site.pool()).await.unwrap();
    let now = site.value("SELECT day(0.3)").await;
    let mut seen = BTreeSet::new();
    for seed in 0..CASES {
        let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() });
        let case = cases().new_tree(&mut runner).unwrap().current();
        set_up(&site, &case, now).await;
        let done =
            compare(&engine(&site, &case.rules, now)).await.unwrap_or_else(|it| panic!("seed {seed}: {it}\n{case:?}"));
        seen.extend(done.into_iter().map(|(_, what)| what));
    }
    let held = ["brake", "flag", "grace", "guard", "hold", "keep_until", "obstacle", "rules"]
        .map(|by| format!("held by {by}"));
    for what in held.iter().map(String::as_str).chain(["created", "not created", "dropped", "removed by someone else"])
    {
        assert!(seen.contains(what), "no case had {what:?}: {seen:?}");
    }
}
