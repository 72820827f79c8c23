//! A real S3-compatible server on loopback, with static keys.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use pgretire_tests::{DAILY, Ran, eventually, installed};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::site::*;

const KEY: &str = "test-access-key";
const SECRET: &str = "test-secret-hunter2";

/// A MinIO server with the bucket `archive`. It ends with this value or with the process.
struct Minio {
    supervisor: Child,
    address: String,
    folder: TempDir,
}

impl Minio {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir_all(folder.path().join("data/archive")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let (log, mut supervisor) = (File::create(folder.path().join("log")).unwrap(), Command::new("/bin/sh"));
        supervisor
            .args(["-c", r#""$0" server --certs-dir certs --address "$1" data & read -r _; kill -KILL $!; wait"#]);
        supervisor
            .arg(installed("minio-server", "minio"))
            .arg(&address)
            .current_dir(&folder)
            .env("HOME", folder.path());
        supervisor.envs([
            ("MINIO_ROOT_USER", KEY),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
        ]);
        let supervisor = supervisor.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        // It listens before it is ready, and prints its address once it is.
        let is_ready = || fs::read_to_string(folder.path().join("log")).unwrap().contains("API: ");
        eventually("MinIO is ready", async || is_ready() && TcpStream::connect(&address).is_ok()).await;
        Self { supervisor, address, folder }
    }

    /// The folders in the bucket, by which MinIO keeps objects.
    fn objects(&self) -> usize {
        files_under(&self.folder.path().join("data/archive")).iter().filter(|file| file.ends_with("xl.meta")).count()
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}

/// Runs the command with only these settings for S3, and fails if it prints a credential.
async fn pgretire(site: &Site, address: &str, secret: &str, arguments: &str) -> Ran {
    let mut command = site.command(&arguments.split(' ').collect::<Vec<_>>());
    for (name, _) in
        std::env::vars().filter(|(name, _)| name.starts_with("AWS_") || name.to_lowercase().ends_with("_proxy"))
    {
        command.env_remove(name);
    }
    command.env("AWS_ENDPOINT_URL", format!("http://{address}")).env("AWS_ALLOW_HTTP", "true");
    command.envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", secret)]);
    let ran = Ran::of(command).await;
    ran.omits(KEY).omits(secret);
    ran
}

#[tokio::test]
async fn a_bucket_is_exported_listed_verified_imported_and_expired_on_s3() {
    let (minio, site) = (Minio::start().await, Site::new([-41, -40]).await);
    let run = async |arguments| pgretire(&site, &minio.address, SECRET, arguments).await;
    site.fill(20).await;
    let sum = "SELECT md5(string_agg(md5(r::text), '' ORDER BY id)) FROM t r WHERE at < day(-30)";
    let before: String = site.value(sum).await;

    site.configure(format!("{DAILY}export = 's3://nowhere/old data'\n"));
    run("plan").await.exits(1).says(&["nothing can be exported", "NoSuchBucket"]);
    let config = format!("{DAILY}export = 's3://archive/old data/'\n");
    site.configure(&config);
    let refused = pgretire(&site, &minio.address, "a-wrong-secret", "run --once --log-level debug").await;
    refused.exits(1).says(&["failed to export", "SignatureDoesNotMatch"]);
    site.assert_kept(-41).await;

    run("run --once --log-level debug").await.exits(0).says(&["exported 2 and dropped 2"]);
    assert_eq!(minio.objects(), 5);
    run("exports --verify").await.exits(0).says(&["2 exports, 22 rows", "read back"]);
    run("import t --from 2000-01-01Z --before 2100-01-01Z --into back").await.exits(0);
    assert_eq!(site.value::<String>(&sum.replace("FROM t", "FROM back")).await, before);

    site.configure(config + "export_retention = '31 days'\n");
    run("shorten t --yes").await.exits(0);
    run("run --once").await.exits(0).says(&["had its export deleted"]);
    assert_eq!(minio.objects(), 0);
}

#[tokio::test]
async fn a_refusal_that_repeats_the_credentials_is_shown_and_stored_without_them() {
    let (listener, site) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Site::new([-40]).await);
    site.configure(format!("{DAILY}export = 's3://archive'\n"));
    let address = listener.local_addr().unwrap().to_string();
    let echo = async {
        loop {
            let (mut client, mut request) = (listener.accept().await.unwrap().0, vec![0; 65_536]);
            let length = client.read(&mut request).await.unwrap();
            let body = format!(
                "{KEY} <Error><Code>AccessDenied</Code>{}</Error>",
                String::from_utf8_lossy(&request[..length])
            );
            let reply =
                format!("HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            client.write_all(reply.as_bytes()).await.unwrap();
        }
    };
    let commands = async {
        pgretire(&site, &address, SECRET, "run --once --log-level debug")
            .await
            .exits(1)
            .says(&["403", "AccessDenied"])
            .omits("Signature=");
        pgretire(&site, &address, SECRET, "status --json").await.exits(0).says(&["AccessDenied"]);
    };
    tokio::select! { () = commands => {}, () = echo => {} }
    site.assert_kept(-40).await;
}
