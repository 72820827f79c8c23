//! A transaction makes two calls, and another's call comes between them. None of the three may fail on a deadlock.

use pgretire_tests::{Sql, eventually};

use crate::service::*;

const CALLS: [&str; 10] = [
    "upload('ada', '{a}')",
    "append(FILE, '{a}')",
    "create_batch('ada', FILE)",
    "record(BATCH, '{1}', '{t}', '{a}')",
    "cancel(BATCH)",
    "retry(BATCH)",
    "delete_file(FILE)",
    "delete_batch(BATCH)",
    "undelete_file(FILE)",
    "undelete_batch(BATCH)",
];

#[tokio::test]
async fn no_call_deadlocks_with_any_two_others() {
    let mut service = Service::new().await;
    service.configure(|config| config.erase_after = std::time::Duration::from_secs(60)).await;
    let (one, other) = (service.db.connect().await, service.db.connect().await);
    for db in [&one, &other] {
        db.run(&format!("SELECT set_config('pgretire.now', {}::text, false)", literal(start()))).await;
    }
    let waits = format!("SELECT pg_blocking_pids({}) <> '{{}}'", other.pid().await);
    let mut waited = 0;
    for (first, between, last) in
        CALLS.iter().flat_map(|a| CALLS.iter().flat_map(move |b| CALLS.iter().map(move |c| (a, b, c))))
    {
        let made =
            "SELECT ARRAY[b.file_id, b.id] FROM batch.upload('ada', '{a,b}') f, batch.create_batch('ada', f.id) b";
        let ids: Vec<i64> = one.value(made).await;
        let call = |call: &str| {
            let call = call.replace("FILE", &ids[0].to_string()).replace("BATCH", &ids[1].to_string());
            format!(
                "DO $$ BEGIN PERFORM batch.{call}; EXCEPTION WHEN check_violation THEN END $$ -- {first}, {between}, {last}"
            )
        };
        one.run(&format!("BEGIN; {}", call(first))).await;
        let ended = std::cell::Cell::new(false);
        let intrude = async {
            other.run(&call(between)).await;
            ended.set(true);
        };
        let go_on = async {
            eventually("the other call ends or waits", async || ended.get() || one.value(&waits).await).await;
            waited += usize::from(!ended.get());
            one.run(&format!("{}\n; COMMIT", call(last))).await;
        };
        tokio::join!(intrude, go_on);
    }
    assert!(waited > 200, "{waited}");
}

#[tokio::test]
async fn an_upload_that_waits_for_a_rival_with_its_key_lets_that_one_have_its_owner() {
    let service = Service::new().await;
    let upload = |owner: &str, key: &str| {
        format!(
            "SELECT set_config('pgretire.now', {}::text, true); SELECT batch.upload('{owner}', '{{a}}', object_key => {key})",
            literal(start())
        )
    };
    let (one, other) = (service.db.begin(&upload("ada", "'k'")).await, service.db.connect().await);
    let go_on = async {
        service.db.wait_until_blocked_by(one.pid().await).await;
        one.run(&format!("{}; COMMIT", upload("bob", "NULL"))).await;
    };
    let rival = upload("bob", "'k'");
    assert!(tokio::join!(other.error(&rival), go_on).0.contains("pgretire_object_key_in_use"));
}
