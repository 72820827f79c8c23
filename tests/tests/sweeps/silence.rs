//! A declared sweep that does not get its work done says so.

use std::time::Duration;

use pgretire::Tolerance;
use pgretire_tests::Sql;

use crate::support::*;

#[tokio::test]
async fn a_row_that_stays_walk_after_walk_is_overdue() {
    let keep = "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
                CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW WHEN (OLD.id = 2) EXECUTE FUNCTION keep()";
    let fenced = keep.replace("RETURN NULL", "RAISE check_violation USING CONSTRAINT = ''pgretire_bucket_retiring''");
    let locked = ("BEGIN; SELECT FROM t WHERE id = 2 FOR KEY SHARE", "COMMIT");
    for (cause, end) in [(keep, "DROP TRIGGER keep ON t"), (&fenced, "DROP TRIGGER keep ON t"), locked] {
        let (db, settings) = (database(&table("t", 300)).await, settings(1_000));
        let (sweeper, other) =
            (|| sweeper(&db, [declared("t", "gone AND id IN (2, 400)")], &settings), db.connect().await);
        other.run(cause).await;
        let mut findings = Vec::new();
        for _ in 0..3 {
            assert_eq!(findings, [], "one long pause between walks is no alarm");
            settings.clock.advance(time::Duration::days(2));
            run_once(&sweeper()).await;
            findings = sweeper().check(Tolerance::default()).await.unwrap();
        }
        assert!(findings[0].message.contains("locked, or a trigger keeps it"), "{findings:?}");

        other.run(end).await;
        run_once(&sweeper()).await;
        db.run("INSERT INTO t VALUES (400)").await;
        assert_eq!(sweeper().check(Tolerance::default()).await.unwrap(), []);
    }
}

#[tokio::test]
async fn a_sweep_is_not_starved_by_another_of_its_name() {
    let db = database(&(table("a", 2) + &table("b", 2))).await;
    for (table, condition, left) in [("a", "id = 1", 1), ("b", "id = 1", 1), ("b", "id = 2", 0)] {
        let sweep = pgretire::DeclaredSweep::new("expired", table, condition, &[]).enabled(true);
        run_once(&sweeper(&db, [sweep.every(Duration::from_secs(3_600))], &settings(10))).await;
        assert_eq!(rows(&db, table).await, left);
    }
}

#[tokio::test]
async fn a_sweep_fails_by_name_if_another_takes_its_place_in_the_middle_of_a_walk() {
    let db = database(
        &(table("t", 4)
            + "
        CREATE FUNCTION rival() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN UPDATE pgretire.sweeps SET key_format = 'other (id)'; RETURN NULL; END $$;
        CREATE TRIGGER rival AFTER DELETE ON t EXECUTE FUNCTION rival()"),
    )
    .await;
    let pass = run_once(&sweeper(&db, [declared("t", "gone")], &settings(2))).await;
    assert!(
        pass.sweeps[0].cause.as_ref().is_some_and(|cause| cause.contains("another sweep has its name")),
        "{pass:?}"
    );
}
