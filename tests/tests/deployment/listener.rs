//! A process that serves HTTP on a free port of loopback, and logs which.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pgretire_tests::{eventually_some, within_deadline};
use tempfile::NamedTempFile;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Child;

/// The process ends with this value.
pub struct Listener {
    child: Child,
    pub address: String,
}

pub struct Response {
    pub status: u16,
    pub body: String,
}

impl Listener {
    /// Waits for the log line that has `announcement` and the address.
    pub async fn start(command: Command, announcement: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut command = tokio::process::Command::from(command);
        let mut child = command.stderr(file.reopen().unwrap()).kill_on_drop(true).spawn().unwrap();
        let address = eventually_some(announcement, async || {
            let ended = child.try_wait().unwrap();
            let log = fs::read_to_string(&file).unwrap();
            assert_eq!(ended, None, "{log}");
            let line = log.split_inclusive('\n').find(|line| line.contains(announcement) && line.ends_with('\n'))?;
            let (_, port) = line.split_once("127.0.0.1:").expect(line);
            Some(format!("127.0.0.1:{}", port.chars().take_while(char::is_ascii_digit).collect::<String>()))
        })
        .await;
        Self { child, address }
    }

    pub async fn get(&self, path: &str) -> Response {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut text = String::new();
        within_deadline(path, stream.read_to_string(&mut text)).await.unwrap();
        let (head, body) = text.split_once("\r\n\r\n").expect(&text);
        Response { status: head.split(' ').nth(1).unwrap().parse().unwrap(), body: body.to_owned() }
    }

    /// Sends SIGTERM, and returns the exit code.
    pub async fn terminate(mut self) -> Option<i32> {
        kill(Pid::from_raw(self.child.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
        within_deadline("the process ends", self.child.wait()).await.unwrap().code()
    }
}
