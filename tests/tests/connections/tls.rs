use std::fs;
use std::process::Command;

use pgretire_tests::TestDb;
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

    /// Restarts the server with a certificate and one rule for TCP clients.
    fn serve(&self, name: &str, rule: &str) {
        let server = self.db.server();
        let read = |file: String| fs::read(self.files.path().join(file)).unwrap();
        for (path, contents) in [
            ("server.crt", read(format!("{name}.crt"))),
            ("server.key", read(format!("{name}.key"))),
            ("ca.crt", read("ca.crt".into())),
            ("pg_hba.conf", rule.into()),
            ("postgresql.auto.conf", "ssl=on\nssl_ca_file='ca.crt'".into()),
        ] {
            server.write_file(&format!("data/{path}"), contents).unwrap();
        }
        server.stop().unwrap();
        server.resume().unwrap();
    }

    /// Whether the session is encrypted. Whatever the host's name, the address is the server's.
    async fn encrypted(&self, settings: &str) -> Result<String, String> {
        let settings = settings.replace('~', self.files.path().to_str().unwrap());
        let url = format!("{} hostaddr=127.0.0.1 {settings}", tcp(&self.db));
        ask(&url, &[("PGPASSWORD", PASSWORD)], ENCRYPTED).await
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
    site.issue("v1", "-subj /CN=db.test");
    site.openssl("x509 -req -in v1.crt -CA ca.crt -CAkey ca.key -out v1.crt");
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
