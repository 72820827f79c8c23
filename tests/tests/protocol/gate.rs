//! A query that is as slow as a test wants. It stands in for a scan of millions of rows.

use std::mem;

use pgretire::{SqlGuard, Unfinished};
use pgretire_tests::{Sql, TestDb};
use tokio_postgres::Client;

/// Each call of the SQL function `gate()` waits until the test lets it through, and returns false.
pub struct Gate<'a> {
    db: &'a TestDb,
    keeper: Client,
}

/// A slow `unfinished`. The subquery makes it one call for a whole partition.
pub fn slow_unfinished() -> Unfinished {
    Unfinished::new("(SELECT public.gate()) OR state <> 'done'")
}

/// A slow guard that lets every bucket go.
pub fn slow_guard() -> SqlGuard {
    SqlGuard::new("SELECT public.gate()")
}

impl<'a> Gate<'a> {
    pub async fn new(db: &'a TestDb) -> Self {
        db.run(
            "CREATE TABLE gate AS SELECT 0 AS turn;
             CREATE FUNCTION gate() RETURNS boolean LANGUAGE plpgsql AS
                 'BEGIN PERFORM pg_advisory_xact_lock_shared(turn) FROM public.gate; RETURN false; END'",
        )
        .await;
        Self { db, keeper: close(db, 0).await }
    }

    /// Runs `work`, and `meanwhile` whenever a call waits at the gate. Calls are numbered from 1.
    pub async fn during<T>(mut self, work: impl Future<Output = T>, mut meanwhile: impl AsyncFnMut(i32)) -> T {
        let keep = async {
            for call in 1.. {
                self.db.wait_until_blocked_by(self.keeper.pid().await).await;
                meanwhile(call).await;
                // The next lock is in place before this one goes, so no call slips through.
                mem::replace(&mut self.keeper, close(self.db, call).await).run("COMMIT").await;
            }
        };
        tokio::select! {
            done = work => done,
            () = keep => unreachable!("the gate is kept until the work is done"),
        }
    }
}

/// A transaction for each turn, since an engine does not queue twice behind the same one.
async fn close(db: &TestDb, turn: i32) -> Client {
    let keeper = db.begin(&format!("SELECT pg_advisory_xact_lock({turn})")).await;
    db.run(&format!("UPDATE gate SET turn = {turn}")).await;
    keeper
}
