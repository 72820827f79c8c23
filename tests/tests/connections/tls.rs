use std::fs;
use std::process::Command;

use pgretire_tests::TestDb;
use pgretire_tests::cli::connect;
use tempfile::TempDir;

use crate::{PASSWORD, ask, assert_refused, database_on_tcp, tcp};

const ENCRYPTED: &str = "SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
const ANY: &str = "host all all 127.0.0.1/32 scram-sha-256";
const LEAF: &str = "-addext basicConstraints=CA:FALSE -CA ca.crt -CAkey ca.key";

/// A server, and a folder of certificates that starts with the authorities `ca` and `stranger`.
struct Site {
    db: TestDb,
    files: TempDir,
}

impl Site {
    async fn new() -> Self {
        let (db, files) = (database_on_tcp().await, tempfile::tempdir().unwrap());
        let site = Self { db, files };
        site.issue("ca", "-x509 -subj /CN=ca");
        site.issue("stranger", "-x509 -subj /CN=ca");
        site
    }

    async fn for_db_test() -> Self {
        let site = Self::new().await;
        let names = "-subj /CN=other.test -addext subjectAltName=DNS:db.test";
        site.issue("server", &format!("-x509 {LEAF} {names}"));
        site.serve("server", ANY);
        site
    }

    fn openssl(&self, arguments: &str) {
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split(' ')).current_dir(&self.files);
        let output = openssl.output().expect("openssl; `make test` installs it");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{complaint}");
    }

    fn issue(&self, name: &str, options: &str) {
        let key = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let files = format!("-keyout {name}.key -out {name}.crt");
        self.openssl(&format!("req -new {key} {files} {options}"));
    }

    /// An X.509 version 1 certificate, as the PostgreSQL manual has them signed.
    fn issue_version_1(&self, name: &str, subject: &str) {
        self.issue(name, &format!("-subj /CN={subject}"));
        self.openssl(&format!("x509 -req -in {name}.crt -CA ca.crt -CAkey ca.key -out {name}.crt"));
    }

    /// Restarts the server with a certificate and one rule for TCP clients.
    fn serve(&self, name: &str, rule: &str) {
        self.serve_with(name, rule, "");
    }

    fn serve_with(&self, name: &str, rule: &str, setting: &str) {
        let server = self.db.server();
        let read = |file: String| fs::read(self.files.path().join(file)).unwrap();
        for (path, contents) in [
            ("server.crt", read(format!("{name}.crt"))),
            ("server.key", read(format!("{name}.key"))),
            ("ca.crt", read("ca.crt".into())),
            ("pg_hba.conf", rule.into()),
            ("postgresql.auto.conf", format!("ssl=on\nssl_ca_file='ca.crt'\n{setting}").into()),
        ] {
            server.write_file(&format!("data/{path}"), contents).unwrap();
        }
        server.stop().unwrap();
        server.resume().unwrap();
    }

    /// Whatever the host's name, the address is the server's.
    fn url(&self, settings: &str) -> String {
        let settings = settings.replace('~', self.files.path().to_str().unwrap());
        format!("{} hostaddr=127.0.0.1 {settings}", tcp(&self.db))
    }

    /// Whether the session is encrypted.
    async fn encrypted(&self, settings: &str) -> Result<String, String> {
        ask(&self.url(settings), &[("PGPASSWORD", PASSWORD)], ENCRYPTED).await
    }

    async fn assert_encrypted(&self, settings: &str, expected: bool) {
        let outcome = self.encrypted(settings).await;
        assert_eq!(outcome, Ok(expected.to_string()), "{settings}");
    }
}

#[tokio::test]
async fn a_server_without_tls_serves_only_the_modes_that_allow_it() {
    let site = Site::new().await;
    for mode in ["disable", "allow", "prefer"] {
        site.assert_encrypted(&format!("sslmode={mode}"), false).await;
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        let settings = format!("sslmode={mode} sslrootcert=~/ca.crt");
        assert_refused(site.encrypted(&settings).await, "does not support TLS");
    }
}

#[tokio::test]
async fn allow_and_prefer_try_the_other_way_when_refused() {
    let site = Site::for_db_test().await;
    site.assert_encrypted("", true).await;
    site.assert_encrypted("sslmode=allow", false).await;
    site.serve("server", &ANY.replace("host", "hostssl"));
    site.assert_encrypted("sslmode=allow", true).await;
    assert_refused(site.encrypted("sslmode=disable").await, "no encryption");
    let mistyped = site.encrypted("password=s3cret").await;
    assert_refused(mistyped, "password authentication failed");
    site.serve("server", &ANY.replace("host", "hostnossl"));
    site.assert_encrypted("sslmode=prefer", false).await;
    assert_refused(site.encrypted("sslmode=require").await, "pg_hba.conf");
}

#[tokio::test]
async fn a_wrong_authority_or_name_is_refused_by_the_modes_that_check_it() {
    let site = Site::for_db_test().await;
    for settings in [
        "sslmode=require channel_binding=require",
        "sslmode=verify-ca sslrootcert=~/ca.crt host=other.test",
        "sslmode=verify-full sslrootcert=~/ca.crt host=db.test",
    ] {
        site.assert_encrypted(settings, true).await;
    }
    for settings in [
        "sslmode=require sslrootcert=~/stranger.crt",
        "sslmode=verify-ca sslrootcert=~/stranger.crt",
        "sslmode=verify-full sslrootcert=~/stranger.crt host=db.test",
        "sslmode=verify-full sslrootcert=~/ca.crt host=other.test",
        "sslmode=verify-full sslrootcert=~/ca.crt",
        "sslrootcert=system host=db.test",
    ] {
        assert_refused(site.encrypted(settings).await, "invalid peer certificate");
    }
}

#[tokio::test]
async fn the_certificates_that_the_postgresql_manual_makes_are_usable() {
    let site = Site::new().await;
    site.issue("own", "-x509 -subj /CN=db.test");
    site.serve("own", ANY);
    let full = "sslmode=verify-full sslrootcert=~/own.crt";
    site.assert_encrypted(&format!("{full} host=db.test"), true).await;
    for wrong in ["host=other.test", "host=db.test sslrootcert=~/ca.crt"] {
        let outcome = site.encrypted(&format!("{full} {wrong}")).await;
        assert_refused(outcome, "invalid peer certificate");
    }
    site.issue_version_1("v1", "db.test");
    site.serve("v1", ANY);
    site.assert_encrypted("sslmode=require", true).await;
}

#[tokio::test]
async fn a_client_certificate_logs_in() {
    let site = Site::for_db_test().await;
    site.issue("me", &format!("-x509 {LEAF} -subj /CN={}", site.db.name()));
    site.serve("server", "hostssl all all 127.0.0.1/32 cert");
    assert_refused(site.encrypted("").await, "client certificate");
    site.assert_encrypted("sslcert=~/me.crt sslkey=~/me.key", true).await;
}

#[tokio::test]
async fn a_version_1_client_certificate_logs_in_with_its_own_key_only() {
    let site = Site::for_db_test().await;
    site.issue_version_1("me", site.db.name());
    site.serve("server", "hostssl all all 127.0.0.1/32 cert");
    site.assert_encrypted("sslcert=~/me.crt sslkey=~/me.key", true).await;
    assert_refused(site.encrypted("sslcert=~/me.crt sslkey=~/ca.key").await, "is not the key of");
}

#[tokio::test]
async fn a_version_1_server_certificate_encrypts_over_tls_1_2() {
    let site = Site::new().await;
    site.issue_version_1("v1", "db.test");
    site.serve_with("v1", ANY, "ssl_max_protocol_version='TLSv1.2'");
    site.assert_encrypted("sslmode=prefer", true).await;
    assert_refused(site.encrypted("sslmode=verify-ca sslrootcert=~/ca.crt").await, "subjectAltName");
}

#[tokio::test]
async fn prefer_does_not_fall_back_to_plain_text_when_the_handshake_fails() {
    let site = Site::for_db_test().await;
    site.issue("p521", "-pkeyopt ec_paramgen_curve:P-521 -x509 -subj /CN=db.test");
    for (certificate, setting) in [("p521", ""), ("server", "ssl_ecdh_curve='secp521r1'")] {
        site.serve_with(certificate, ANY, setting);
        assert_refused(site.encrypted("sslmode=prefer").await, "P-521");
        site.assert_encrypted("sslmode=disable", false).await;
    }
}

#[tokio::test]
async fn direct_negotiation_is_refused_with_a_mode_that_allows_plain_text() {
    let site = Site::for_db_test().await;
    for mode in ["disable", "allow", "prefer"] {
        assert_refused(site.encrypted(&format!("sslnegotiation=direct sslmode={mode}")).await, "sslmode=require");
    }
}

#[tokio::test]
async fn a_renewed_certificate_is_used_by_the_next_connection() {
    let site = Site::for_db_test().await;
    site.issue("me", &format!("-x509 {LEAF} -subj /CN=somebody-else"));
    site.serve("server", "hostssl all all 127.0.0.1/32 cert");
    let pool = connect::pool_in(Some(&site.url("sslcert=~/me.crt sslkey=~/me.key")), &|_| None).unwrap();
    assert!(pool.get().await.is_err());
    site.issue("me", &format!("-x509 {LEAF} -subj /CN={}", site.db.name()));
    drop(pool.get().await.unwrap());
}
