//! Connection settings, against real servers.

mod settings;
mod tls;

use pgretire_tests::cli::connect;
use pgretire_tests::{Options, Sql, TestDb};

const PASSWORD: &str = r"s3cret:w/ith @'odd\%ones";

/// Connects with nothing but `environment` set, and reads one value or the whole error.
async fn ask(url: &str, environment: &[(&str, &str)], sql: &str) -> Result<String, String> {
    let variable = |name: &str| {
        let found = environment.iter().find(|(key, _)| *key == name);
        found.map(|(_, value)| value.to_string())
    };
    let attempt = async {
        let client = connect::pool_in(Some(url), &variable)?.get().await?;
        anyhow::Ok(client.query_one(sql, &[]).await?.get(0))
    };
    attempt.await.map_err(|error| format!("{error:#} {error:?}"))
}

/// A database whose owner can log in over TCP with [`PASSWORD`].
async fn database_on_tcp() -> TestDb {
    let db = TestDb::dedicated(Options::default().tcp()).await;
    let set = format!("ALTER ROLE {} PASSWORD $${PASSWORD}$$", db.name());
    db.superuser().await.run(&set).await;
    db
}

/// All that is needed to reach it, but for the password.
fn tcp(db: &TestDb) -> String {
    let (port, name) = (db.server().port(), db.name());
    format!("host=127.0.0.1 port={port} user={name}")
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, cause: &str) {
    let error = outcome.expect_err(cause);
    assert!(error.contains(cause), "{cause:?} is not in: {error}");
    assert!(!error.contains("s3cret"), "{error}");
}
