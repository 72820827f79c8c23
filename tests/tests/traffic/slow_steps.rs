//! The engine holds a lock while it waits for something other than a lock.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use pgretire::{BoxError, Bucket, Completion, Engine, Outcome, SqlGuard, Step, async_trait};
use pgretire_tests::traffic::{Load, Shape, family};
use pgretire_tests::{TestDb, changed, within_deadline};
use tokio::sync::Notify;
use tokio_postgres::Client;

use crate::Scene;

/// Locks `files`, and then hangs: in a statement, or between two.
struct Hang {
    statement: &'static str,
    locked: Arc<Notify>,
}

#[async_trait]
impl Completion for Hang {
    async fn complete(&self, db: &Client, _: &Bucket) -> Result<(), BoxError> {
        db.batch_execute("LOCK public.files").await?;
        self.locked.notify_one();
        db.batch_execute(self.statement).await?;
        pending().await
    }
}

/// No time-out ends this step before the test's deadline, so only stepping aside can.
#[tokio::test]
async fn the_engine_steps_aside_in_a_statement_or_between_two_once_a_writer_queues() {
    for statement in ["SELECT pg_sleep(3600)", ""] {
        let scene = Scene::new(TestDb::new().await, Shape::PlainRead).await;
        let locked = Arc::new(Notify::new());
        let family = family().completion(Hang { statement, locked: locked.clone() });
        let settings = changed(scene.settings.clone(), |it| it.guard_timeout = Duration::from_secs(3600));
        let engine = Engine::new(scene.db.pool(), vec![family], settings).unwrap();
        let writer = async {
            locked.notified().await;
            scene.db.run("INSERT INTO files DEFAULT VALUES").await;
        };
        let (tick, ()) = within_deadline("the writer gets in", async { tokio::join!(engine.tick(), writer) }).await;
        let last = tick.unwrap().events.pop().unwrap().outcome;
        assert!(matches!(&last, Outcome::Waiting(wait) if wait.step == Step::Drop), "{last:?}");
        assert!(!scene.is_done().await);
    }
}

/// If it ran under a lock that the application needs, every try would have to step aside.
#[tokio::test(flavor = "multi_thread")]
async fn a_guard_that_is_slower_than_max_stall_does_not_stop_a_retirement() {
    for shape in [Shape::ReferencedWrite, Shape::Referencing, Shape::Default] {
        let scene = Scene::new(TestDb::new().await, shape).await;
        let family = family().guard(SqlGuard::new("SELECT false FROM pg_sleep(0.4)"));
        let load = Load::start(&scene.db).await;
        scene.finish(&Engine::new(scene.db.pool(), vec![family], scene.settings.clone()).unwrap()).await;
        load.stop().await;
    }
}
