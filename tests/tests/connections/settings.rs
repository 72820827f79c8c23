use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use pgretire_tests::cli::connect;
use pgretire_tests::{Options, TestDb};

use crate::{PASSWORD, ask, assert_refused, database_on_tcp, tcp};

const WHERE: &str = "SELECT current_database()::text";

#[tokio::test]
async fn every_spelling_reaches_the_same_database() {
    let db = database_on_tcp().await;
    let (name, port) = (db.name(), db.server().port().to_string());
    let dir = db.server().dir().to_str().unwrap();
    let escaped = "s3cret%3Aw%2Fith%20%40'odd%5C%25ones";
    for url in [
        db.url(),
        format!("postgres://{name}:{escaped}@127.0.0.1:{port}/{name}"),
        format!("postgresql://127.0.0.1:{port}?user={name}&password={escaped}"),
        format!("postgresql:///{name}?host={dir}&port={port}&user={name}"),
        format!(r"{} password='s3cret:w/ith @\'odd\\%ones'", tcp(&db)),
        format!("host = '{dir}' port={port} user={name} sslmode=require"),
    ] {
        assert_eq!(ask(&url, &[], WHERE).await.unwrap(), name, "{url}");
    }
    let variables = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", name),
        ("PGPASSWORD", PASSWORD),
        ("PGDATABASE", "postgres"),
    ];
    assert_eq!(ask("", &variables, WHERE).await.unwrap(), "postgres");
    for url in [name, &format!("postgres://127.0.0.1/{name}")] {
        assert_eq!(ask(url, &variables, WHERE).await.unwrap(), name);
    }
}

#[tokio::test]
async fn sessions_are_named_and_take_options() {
    let db = TestDb::new().await;
    let name = "SHOW application_name";
    assert_eq!(ask(&db.url(), &[], name).await.unwrap(), "pgretire");
    let variables = [("PGAPPNAME", r"it's \"), ("PGOPTIONS", "-c work_mem=7MB")];
    assert_eq!(ask(&db.url(), &variables, name).await.unwrap(), r"it's \");
    let memory = ask(&db.url(), &variables, "SHOW work_mem").await;
    assert_eq!(memory.unwrap(), "7MB");
}

#[tokio::test]
async fn a_service_comes_between_the_string_and_the_variables() {
    let db = TestDb::new().await;
    let (name, dir) = (db.name(), db.server().dir().display());
    let home = tempfile::tempdir().unwrap();
    let text = format!("[a]\nuser=x\n[b]\n# note\nhost={dir}\nuser={name}\n\n[c]\nuser=y\n");
    fs::write(home.path().join(".pg_service.conf"), text).unwrap();
    let variables = [("HOME", home.path().to_str().unwrap()), ("PGUSER", "z")];
    assert_eq!(ask("service=b", &variables, WHERE).await.unwrap(), name);
    let overridden = ask("service=b user=postgres", &variables, WHERE).await;
    assert_eq!(overridden.unwrap(), "postgres");
    assert_refused(ask("service=d", &variables, WHERE).await, "no service");
}

#[tokio::test]
async fn the_password_file_is_matched_and_reread_unless_others_can_read_it() {
    let db = database_on_tcp().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let url = format!("{} passfile={}", tcp(&db), file.path().display());
    let pool = connect::pool_in(Some(&url), &|_| None).unwrap();
    fs::write(&file, "*:*:*:*:s3cret-but-stale\n").unwrap();
    assert_refused(ask(&url, &[], WHERE).await, "password authentication failed");
    assert!(pool.get().await.is_err());

    let escaped = PASSWORD.replace('\\', r"\\").replace(':', r"\:");
    let (port, name) = (db.server().port(), db.name());
    let lines = format!("#*:*:*:*:no\r\n*:1:*:*:no\r\n127.0.0.1:{port}:*:{name}:{escaped}\r\n");
    fs::write(&file, lines).unwrap();
    drop(pool.get().await.unwrap());

    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    assert_refused(ask(&url, &[], WHERE).await, "password missing");
}

#[tokio::test]
async fn hosts_that_are_down_frozen_or_read_only_are_passed_over() {
    let primary = TestDb::dedicated(Options::default()).await;
    let standby = primary.standby().await;
    let down = tempfile::tempdir().unwrap();
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = frozen.local_addr().unwrap().port();
    let dirs = [down.path(), standby.server().dir(), primary.server().dir()];
    let dirs = dirs.map(|dir| dir.to_str().unwrap()).join(",");
    let url = format!("host=127.0.0.1,{dirs} port={port},,, user=postgres connect_timeout=5");
    let in_recovery = "SELECT pg_is_in_recovery()::text";
    let writable = [("PGTARGETSESSIONATTRS", "read-write")];
    let alone = format!("host=127.0.0.1 port={port} connect_timeout=1");
    let (any, writable, alone) =
        tokio::join!(ask(&url, &[], in_recovery), ask(&url, &writable, in_recovery), ask(&alone, &[], WHERE),);
    assert_eq!((&*any.unwrap(), &*writable.unwrap()), ("true", "false"));
    assert_refused(alone, "Timeout");
}

#[tokio::test]
async fn primary_and_standby_ask_for_the_role_of_the_server_and_not_whether_it_takes_writes() {
    let primary = TestDb::dedicated(Options::default()).await;
    let standby = primary.standby().await;
    let [primary, standby] = [&primary, &standby].map(|db| db.server().dir().display().to_string());
    let read_only = [("PGOPTIONS", "-c default_transaction_read_only=on"), ("PGUSER", "postgres")];
    let in_recovery = async |hosts: &str, role: &str| {
        let url = format!("host={hosts} target_session_attrs={role}");
        ask(&url, &read_only, "SELECT pg_is_in_recovery()::text").await
    };
    assert_eq!(in_recovery(&format!("{primary},{standby}"), "standby").await.unwrap(), "true");
    assert_eq!(in_recovery(&format!("{standby},{primary}"), "primary").await.unwrap(), "false");
    assert_refused(in_recovery(&primary, "standby").await, "is not a standby");
    assert_refused(in_recovery(&standby, "primary").await, "is not a primary");
}

#[test]
fn a_variable_that_asks_for_a_missing_protection_is_refused() {
    for (variable, value) in [("PGSSLCERTMODE", "require"), ("PGMINPROTOCOLVERSION", "3.2")] {
        let pool = connect::pool_in(None, &|name| (name == variable).then(|| value.to_owned()));
        assert_refused(pool.map(|_| value.to_owned()).map_err(|error| format!("{error:#}")), variable);
    }
}

#[test]
fn wrong_settings_are_refused_before_connecting_and_never_echo_the_password() {
    for (url, cause) in [
        ("mysql://u:s3cret@h/d", "postgresql://"),
        ("u:s3cret@h/d", "key=value"),
        ("postgres://u:s3cret/x@h/d", "%2F"),
        ("postgres://u:1/s3cret@h/d", "%2F"),
        ("postgres://u:1/x?s3cret=y@h/d", "escaped"),
        ("postgres://u:s3cret/d", "port"),
        ("postgres://u:s3cret%ff@h/d", "%25"),
        ("postgres://u:s3cret@[::1/d", "IPv6"),
        ("postgres://u:s3cret@h/d?sslmod=require", "\"sslmod\""),
        ("postgres://h/d?password=a&s3cret", "no ="),
        ("password=my s3cret", "single quotes"),
        ("password=my s3cret=x", "quoted"),
        ("password='s3cret", "closing quote"),
        ("sslmode=verify", "verify-full"),
        ("sslmode=verify-full", "sslrootcert"),
        ("sslmode=verify-ca sslrootcert=/nonexistent", "/nonexistent"),
        ("sslmode=require sslrootcert=system", "verify-full"),
        ("sslcrl=revoked.pem", "sslcrl"),
        ("gssencmode=require", "gssencmode"),
        ("connect_timeout=soon", "connect_timeout"),
        ("host=a,b,c port=1,2", "3 hosts"),
    ] {
        let pool = connect::pool_in(Some(url), &|_| None);
        let outcome = pool.map(|_| url.to_owned());
        assert_refused(outcome.map_err(|error| format!("{error:#}")), cause);
    }
}
