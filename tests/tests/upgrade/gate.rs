//! A relay to the server that can stop its client just before a chosen statement.

use std::io;
use std::path::PathBuf;

use pgretire_tests::{TestDb, within_deadline};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// Texts that one connection sends in this order, each in a message of its own. The last is kept back.
pub type Point = &'static [&'static str];

/// Stops nothing.
pub const NOWHERE: Point = &[];

/// Dropping it closes its connections, and what it kept back never reaches the server.
pub struct Gate {
    folder: TempDir,
    point: watch::Sender<Point>,
    reached: watch::Sender<bool>,
    _relay: JoinSet<()>,
}

impl Gate {
    pub fn new(db: &TestDb, point: Point) -> Self {
        let (folder, socket) = (TempDir::new().unwrap(), format!(".s.PGSQL.{}", db.server().port()));
        let listener = UnixListener::bind(folder.path().join(&socket)).unwrap();
        let (point, reached) = (watch::Sender::new(point), watch::Sender::new(false));
        let mut relay = JoinSet::new();
        relay.spawn(accept(listener, db.server().dir().join(socket), point.clone(), reached.clone()));
        Self { folder, point, reached, _relay: relay }
    }

    /// The owner's connection string, through the gate.
    pub fn url(&self, db: &TestDb) -> String {
        format!("host='{}' port={} user={}", self.folder.path().display(), db.server().port(), db.name())
    }

    /// Waits until a message is kept back.
    pub async fn reached(&self) {
        let what = format!("the client sends {:?}", *self.point.borrow());
        within_deadline(&what, self.reached.subscribe().wait_for(|reached| *reached)).await.unwrap();
    }

    /// Lets through what is kept back, and stops at `point` next.
    pub fn move_to(&self, point: Point) {
        self.reached.send_replace(false);
        self.point.send_replace(point);
    }
}

async fn accept(listener: UnixListener, server: PathBuf, point: watch::Sender<Point>, reached: watch::Sender<bool>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let server = UnixStream::connect(&server).await.unwrap();
        connections.spawn(relay(client, server, point.subscribe(), reached.clone()));
    }
}

async fn relay(
    mut client: UnixStream,
    mut server: UnixStream,
    mut point: watch::Receiver<Point>,
    reached: watch::Sender<bool>,
) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let requests = async {
        let (mut ahead, mut buffer) = (*point.borrow_and_update(), vec![0; 1 << 16]);
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            if point.has_changed().unwrap_or_default() {
                ahead = *point.borrow_and_update();
            }
            match ahead {
                [next, ..] if !String::from_utf8_lossy(&buffer[..length]).contains(next) => {}
                [_] => {
                    reached.send_replace(true);
                    point.changed().await.map_err(io::Error::other)?;
                    ahead = *point.borrow_and_update();
                }
                [_, rest @ ..] => ahead = rest,
                [] => {}
            }
            to_server.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        sent = requests => sent,
        answered = copy(&mut from_server, &mut to_client) => answered.map(drop),
    }
}
