//! Never in the way: a bucket is created and one retired under live traffic, with something in the way.
//!
//! These tests look at who waits for which lock. How long the waits are is the benchmark's subject.

mod slow_steps;

use std::time::Duration;

use pgretire::{Clock, Engine, Outcome, Schema, Settings, Tick};
use pgretire_tests::traffic::{Blocker, DUE_ROWS, Load, Shape, due_partition, family};
use pgretire_tests::{Options, Sql, TestDb, eventually, within_deadline};

struct Scene {
    db: TestDb,
    due: String,
    settings: Settings,
}

impl Scene {
    async fn new(db: TestDb, shape: Shape) -> Self {
        Schema::engine().migrate(&db.pool()).await.unwrap();
        let mut settings = Settings::default();
        settings.clock = Clock::manual(shape.set_up(&db).await);
        Self { due: due_partition(&db).await, db, settings }
    }

    fn engine(&self) -> Engine {
        Engine::new(self.db.pool(), vec![family()], self.settings.clone()).unwrap()
    }

    async fn is_done(&self) -> bool {
        let active = "SELECT count(*) FROM pgretire.buckets WHERE state = 'active'";
        self.db.value(&format!("SELECT to_regclass('{}') IS NULL AND ({active}) = 4", self.due)).await
    }

    /// Ticks at the pace that the engine asks for.
    async fn finish(&self, engine: &Engine) {
        let work = async {
            loop {
                let tick = checked_tick(engine).await;
                if self.is_done().await {
                    return;
                }
                tokio::time::sleep(tick.again).await;
            }
        };
        within_deadline("one bucket is created and one retired", work).await;
        let rest = format!("SELECT count(*) FROM events WHERE id BETWEEN 0 AND {DUE_ROWS}");
        assert_eq!(self.db.value::<i64>(&rest).await, 1);
    }
}

async fn checked_tick(engine: &Engine) -> Tick {
    let tick = engine.tick().await.unwrap();
    assert!(
        !tick.events.iter().any(|event| matches!(event.outcome, Outcome::Failed(_) | Outcome::Held(_))),
        "{tick:?}"
    );
    tick
}

/// Whether the tick only waited for `pid`, and looks again soon enough to finish within 2 s of its end.
fn only_waits_for(tick: &Tick, pid: i32) -> bool {
    let behind = |outcome: &Outcome| matches!(outcome, Outcome::Waiting(wait) if wait.pids.contains(&pid));
    tick.again <= Duration::from_secs(1)
        && !tick.events.is_empty()
        && tick.events.iter().all(|event| behind(&event.outcome))
}

/// The blocker stays until the application has been seen to run freely beside a waiting engine.
async fn the_application_runs_on_beside(shape: Shape) {
    let scene = Scene::new(TestDb::new().await, shape).await;
    let engine = scene.engine();
    let mut load = Load::start(&scene.db).await;
    let blocker = Blocker::start(shape, &scene.db).await;

    let names_it = async || only_waits_for(&checked_tick(&engine).await, blocker.pid());
    eventually("the engine names the blocker", names_it).await;
    load.without_lock_waits(async {
        for _ in 0..5 {
            assert!(names_it().await);
        }
    })
    .await;

    blocker.end(&scene.db).await;
    scene.finish(&engine).await;
    load.progress().await;
    load.stop().await;
}

async fn the_work_gets_through_overlapping(shape: Shape) {
    let scene = Scene::new(TestDb::new().await, shape).await;
    let mut load = Load::start(&scene.db).await;
    let mut crowd = Load::overlapping(&scene.db, shape.statement().unwrap()).await;
    scene.finish(&scene.engine()).await;
    tokio::join!(load.progress(), crowd.progress());
    tokio::join!(load.stop(), crowd.stop());
}

macro_rules! for_shapes {
    ($check:ident: $($name:ident = $shape:ident,)*) => {
        mod $check {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $name() {
                super::$check(super::Shape::$shape).await;
            })*
        }
    };
}

for_shapes! { the_application_runs_on_beside:
    a_reader_of_the_table = PlainRead,
    a_writer_of_the_table = PlainWrite,
    a_reader_of_a_referenced_table = ReferencedRead,
    a_writer_of_a_referenced_table = ReferencedWrite,
    a_writer_of_a_referencing_table = Referencing,
    a_reader_of_a_table_with_a_default_partition = Default,
    a_vacuum = Vacuum,
    a_dump = Dump,
}

for_shapes! { the_work_gets_through_overlapping:
    readers_of_the_table = PlainRead,
    writers_of_the_table = PlainWrite,
    readers_of_a_referenced_table = ReferencedRead,
    writers_of_a_referenced_table = ReferencedWrite,
    writers_of_a_referencing_table = Referencing,
    readers_of_a_table_with_a_default_partition = Default,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_autovacuum_of_the_due_partition_gives_way() {
    let options = Options::default().setting("autovacuum_naptime", "1");
    let scene = Scene::new(TestDb::dedicated(options).await, Shape::PlainRead).await;
    // At this pace it would outlast the deadline.
    scene.db.run(&format!(
        "UPDATE {0} SET file_id = 2; UPDATE {0} SET file_id = 3;
         ALTER TABLE {0} SET (autovacuum_enabled, autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)",
        scene.due
    ))
    .await;
    let load = Load::start(&scene.db).await;
    let vacuuming = format!("relation = '{}'::regclass AND mode = 'ShareUpdateExclusiveLock'", scene.due);
    scene.db.wait_until(&format!("SELECT EXISTS (SELECT FROM pg_locks WHERE {vacuuming})")).await;
    scene.finish(&scene.engine()).await;
    load.stop().await;
}

#[tokio::test]
async fn somebody_elses_exclusive_lock_on_any_table_is_waited_for_by_name() {
    for (shape, table) in [
        (Shape::PlainRead, "events"),
        (Shape::PlainRead, "{due}"),
        (Shape::ReferencedRead, "files"),
        (Shape::Referencing, "notes"),
        (Shape::Default, "events"),
        (Shape::Default, "events_default"),
    ] {
        println!("{shape:?}, with {table} locked");
        let scene = Scene::new(TestDb::new().await, shape).await;
        let migration = scene.db.begin(&format!("LOCK {}", table.replace("{due}", &scene.due))).await;
        let (engine, pid) = (scene.engine(), migration.pid().await);
        eventually("the engine names the blocker", async || only_waits_for(&checked_tick(&engine).await, pid)).await;
        migration.run("COMMIT").await;
        scene.finish(&engine).await;
    }
}
