//! A slow network between the engine and a test's server: a loopback proxy that delays each direction.

use std::mem;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::ReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_postgres::Client;

use crate::{Sql, TestDb};

const PASSWORD: &str = "slow-link";

/// A running proxy. Dropping it closes its connections.
pub struct Link {
    url: String,
    wire: Arc<Wire>,
    _listener: JoinSet<()>,
}

/// What a client sent after it had heard from the server, up to the next answer.
#[derive(Clone, Debug)]
pub struct RoundTrip {
    /// Tells the link's connections apart.
    pub connection: u16,
    /// The printable part of the messages.
    pub sent: String,
    /// The table locks that shut out writers, and that the server held while it waited for these messages.
    pub under_locks: Vec<String>,
}

struct Wire {
    server_port: u16,
    delay: Duration,
    /// Reads the locks. Without it nothing is recorded.
    observer: Option<Client>,
    round_trips: Mutex<Vec<RoundTrip>>,
    /// The link dies once it has carried a request with these words.
    last_words: Mutex<Option<String>>,
    dead: watch::Sender<bool>,
}

impl Link {
    /// Delays everything by `delay` each way. The server must have been started with [`crate::Options::tcp`].
    pub async fn start(db: &TestDb, delay: Duration) -> Self {
        Self::open(db, delay, None).await
    }

    /// Also records each round trip, which takes time of its own.
    pub async fn recording(db: &TestDb, delay: Duration) -> Self {
        Self::open(db, delay, Some(db.connect().await)).await
    }

    async fn open(db: &TestDb, delay: Duration, observer: Option<Client>) -> Self {
        // Otherwise the server's port may be a stranger's.
        assert_eq!(db.value::<String>("SHOW listen_addresses").await, "127.0.0.1", "the server does not listen on TCP");
        let name = db.name();
        db.run(&format!("ALTER ROLE {name} PASSWORD '{PASSWORD}'")).await;
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("postgresql://{name}:{PASSWORD}@{}/{name}?sslmode=disable", socket.local_addr().unwrap());
        let wire = Arc::new(Wire {
            server_port: db.server().port(),
            delay,
            observer,
            round_trips: Mutex::default(),
            last_words: Mutex::default(),
            dead: watch::Sender::new(false),
        });
        let mut listener = JoinSet::new();
        listener.spawn(wire.clone().listen(socket));
        Self { url, wire, _listener: listener }
    }

    /// The owner's URL through the link.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Carries nothing more, and closes nothing, once a request with these words has reached the server.
    pub async fn die_after(&self, words: &str) {
        *self.wire.last_words.lock().unwrap() = Some(words.to_owned());
        self.wire.dead.subscribe().wait_for(|dead| *dead).await.unwrap();
    }

    /// The round trips of all connections since the last call, oldest first.
    pub fn take_round_trips(&self) -> Vec<RoundTrip> {
        assert!(self.wire.observer.is_some(), "this link does not record");
        mem::take(&mut self.wire.round_trips.lock().unwrap())
    }
}

impl Wire {
    async fn listen(self: Arc<Self>, socket: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            connections.spawn(self.clone().carry(socket.accept().await.unwrap().0));
        }
    }

    /// Ends when both sides have hung up, or one has failed.
    async fn carry(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.server_port)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let connection = server.local_addr()?.port();
        let ((from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
        let ((requests, mut sent), (answers, mut answered)) = (unbounded_channel(), unbounded_channel());
        let has_heard = AtomicBool::new(true);
        let deliver_requests = async {
            while let Some(Chunk { due, bytes, follows_answer }) = sent.recv().await {
                self.record(connection, &bytes, follows_answer).await;
                sleep_until(due).await;
                self.unless_dead().await;
                to_server.write_all(&bytes).await?;
                if self
                    .last_words
                    .lock()
                    .unwrap()
                    .as_ref()
                    .is_some_and(|it| String::from_utf8_lossy(&bytes).contains(it))
                {
                    self.dead.send_replace(true);
                }
            }
            self.unless_dead().await;
            to_server.shutdown().await
        };
        let deliver_answers = async {
            while let Some(Chunk { due, bytes, .. }) = answered.recv().await {
                sleep_until(due).await;
                self.unless_dead().await;
                has_heard.store(true, SeqCst);
                to_client.write_all(&bytes).await?;
            }
            self.unless_dead().await;
            to_client.shutdown().await
        };
        tokio::try_join!(
            self.read(from_client, requests, || has_heard.swap(false, SeqCst)),
            self.read(from_server, answers, || false),
            deliver_requests,
            deliver_answers,
        )
        .map(drop)
    }

    async fn unless_dead(&self) {
        if *self.dead.borrow() {
            std::future::pending().await
        }
    }

    /// Reads on while earlier chunks are under way, so that their delays overlap as on a real wire.
    async fn read(
        &self,
        mut from: ReadHalf<'_>,
        chunks: UnboundedSender<Chunk>,
        follows_answer: impl Fn() -> bool,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 65_536];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let (due, bytes) = (Instant::now() + self.delay, buffer[..length].to_vec());
            chunks.send(Chunk { due, bytes, follows_answer: follows_answer() }).map_err(io::Error::other)?;
        }
        Ok(())
    }

    /// The server has not yet seen `bytes`, so its locks are still those under which it waits for them.
    async fn record(&self, connection: u16, bytes: &[u8], follows_answer: bool) {
        let Some(observer) = &self.observer else { return };
        if follows_answer {
            let locks = format!(
                "SELECT format('%s on %s', mode, relname)
                 FROM pg_locks JOIN pg_stat_activity USING (pid) JOIN pg_class ON pg_class.oid = relation
                 WHERE client_port = {connection} AND state LIKE 'idle%' AND relkind IN ('r', 'p')
                   AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')"
            );
            let under_locks = observer.column(&locks).await;
            self.round_trips.lock().unwrap().push(RoundTrip { connection, sent: String::new(), under_locks });
        }
        if let Some(trip) = self.round_trips.lock().unwrap().iter_mut().rfind(|trip| trip.connection == connection) {
            trip.sent.extend(bytes.iter().filter(|byte| matches!(byte, b' '..=b'~')).copied().map(char::from));
        }
    }
}

struct Chunk {
    due: Instant,
    bytes: Vec<u8>,
    follows_answer: bool,
}
