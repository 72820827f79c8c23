//! Guards and completion steps that hang, fail or panic.

use std::future::pending;
use std::time::Duration;

use pgretire::{
    BoxError, Bucket, Completion, Engine, FamilySpec, Guard, Held, Outcome, SqlGuard, Verdict, async_trait,
};
use pgretire_tests::{TestDb, changed};
use tokio_postgres::Client;

use crate::site::{self, Record, assert_retired, settle};
use crate::victim::{assert_nothing_left, victim_pool};

/// What goes wrong with the first of three weeks, while the table `broken` has a row.
#[derive(Clone, Copy)]
enum Trouble {
    /// Runs this on the engine's connection.
    Statement(&'static str),
    /// Never returns, with the server idle.
    Hang,
    Panic,
}

const TROUBLES: [Trouble; 4] =
    [Trouble::Statement("SELECT 1 / 0"), Trouble::Statement("SELECT pg_sleep(3600)"), Trouble::Hang, Trouble::Panic];

/// Strikes always, or only once the week has left its parent.
struct Faulty {
    trouble: Trouble,
    once_detached: bool,
}

impl Faulty {
    async fn strike(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError> {
        let sql = "SELECT EXISTS (SELECT FROM public.broken) AND NOT (relispartition AND $2)
                   FROM pg_class WHERE relname = $1 AND relname = 'week1'";
        let armed = db.query_opt(sql, &[&bucket.table.name.as_str(), &self.once_detached]).await?;
        match self.trouble {
            _ if !armed.is_some_and(|row| row.get(0)) => Ok(()),
            Trouble::Statement(sql) => Ok(db.batch_execute(sql).await?),
            Trouble::Hang => pending().await,
            Trouble::Panic => panic!("a bug in the host"),
        }
    }
}

#[async_trait]
impl Guard for Faulty {
    async fn check(&self, db: &Client, bucket: &Bucket) -> Result<Verdict, BoxError> {
        self.strike(db, bucket).await.map(|()| Verdict::Clear)
    }
}

#[async_trait]
impl Completion for Faulty {
    async fn complete(&self, db: &Client, bucket: &Bucket) -> Result<(), BoxError> {
        Record.complete(db, bucket).await?;
        self.strike(db, bucket).await
    }
}

/// Checks that later weeks go, and that the first goes too once mended. Returns what was said of it.
async fn only_the_first_week_stays(family: FamilySpec) -> Vec<Outcome> {
    let db = TestDb::new().await;
    site::set_up(&db, 3).await;
    db.run("CREATE TABLE broken AS SELECT").await;
    let settings = changed(site::settings(), |it| it.guard_timeout = Duration::from_secs(2));
    let pool = victim_pool(&db);
    let engine = Engine::new(pool.clone(), vec![family], settings.clone()).unwrap();
    let outcomes = settle(&engine).await;
    assert_eq!(
        db.column::<String>("SELECT week FROM completions ORDER BY 1").await,
        ["week2", "week3"],
        "{outcomes:?}"
    );
    assert_eq!(db.value::<i64>("SELECT count(*) FROM week1").await, 1);
    assert_nothing_left(&db, &pool).await;

    db.run("DELETE FROM broken").await;
    settings.clock.advance(settings.max_backoff.try_into().unwrap());
    settle(&engine).await;
    assert_retired(&db, 1..=3).await;
    outcomes
}

fn guard_says(outcomes: &[Outcome], words: &str) -> bool {
    outcomes.iter().any(|outcome| matches!(outcome, Outcome::Held(Held::Guard(said)) if said.contains(words)))
}

#[tokio::test]
async fn a_guard_that_fails_or_hangs_holds_only_its_own_week() {
    for trouble in TROUBLES {
        let outcomes = only_the_first_week_stays(site::family().guard(Faulty { trouble, once_detached: false })).await;
        assert!(guard_says(&outcomes, "guard"), "{outcomes:?}");
    }
}

#[tokio::test]
async fn a_guard_that_fails_or_hangs_after_the_detach_brings_its_week_back() {
    for trouble in TROUBLES {
        let outcomes = only_the_first_week_stays(site::family().guard(Faulty { trouble, once_detached: true })).await;
        assert!(outcomes.contains(&Outcome::Restored) && guard_says(&outcomes, "guard"), "{outcomes:?}");
    }
}

#[tokio::test]
async fn a_guard_that_returns_null_holds_only_its_own_week() {
    let guard = "SELECT CASE WHEN $2 > '2029-12-24' OR NOT EXISTS (SELECT FROM public.broken) THEN false END";
    let outcomes = only_the_first_week_stays(site::family().guard(SqlGuard::new(guard))).await;
    assert!(guard_says(&outcomes, "NULL"), "{outcomes:?}");
}

#[tokio::test]
async fn a_completion_that_keeps_failing_or_hanging_holds_up_no_later_week() {
    for trouble in TROUBLES {
        let family = site::family().completion(Faulty { trouble, once_detached: false });
        let outcomes = only_the_first_week_stays(family).await;
        assert!(outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_))), "{outcomes:?}");
    }
}
