//! A database for one test.

use std::mem;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use deadpool_postgres::{Object, Pool};
use tokio_postgres::Client;
use tokio_postgres::types::FromSqlOwned;

use crate::servers::SHARED;
use crate::{
    Options, Ran, SUPERUSER, Server, Sql, blocking, connect, eventually, eventually_some, pool, start_server,
    without_pg_environment,
};

const POOL_SIZE: usize = 32;

/// Databases of the shared server that the next test drops, since `Drop` cannot await.
static FINISHED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// An empty database, owned by a role of the same name that is no superuser.
///
/// Keep it alive for as long as its connections are in use: it is dropped afterwards.
pub struct TestDb {
    name: String,
    pool: Pool,
    /// Apart from `pool`, so that looking at the database does not disturb the code under test.
    observers: Pool,
    server: Arc<Server>,
    disposable: bool,
}

impl TestDb {
    /// A database on the server that this process's tests share.
    pub async fn new() -> Self {
        let mut db = Self::on(&blocking(|| Ok(SHARED.clone())).await).await;
        db.disposable = true;
        let finished = mem::take(&mut *FINISHED.lock().unwrap());
        for name in finished {
            let drop = format!("DROP DATABASE {name} WITH (FORCE)");
            // Only disk space is at stake, which is no reason to fail an unrelated test.
            let _ = db.superuser().await.batch_execute(&drop).await;
        }
        db
    }

    /// A database on a server of its own.
    pub async fn dedicated(options: Options) -> Self {
        Self::on(&start_server(options).await).await
    }

    /// A new database on `server`.
    pub async fn on(server: &Arc<Server>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let name = format!("test{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let admin = connect(&server.url(SUPERUSER, SUPERUSER)).await;
        admin.run(&format!("CREATE ROLE {name} LOGIN")).await;
        let create = format!("CREATE DATABASE {name} OWNER {name} TEMPLATE template0");
        admin.run(&create).await;
        Self::existing(server, name)
    }

    /// The same database on a new streaming standby of its server.
    pub async fn standby(&self) -> Self {
        let primary = self.server.clone();
        let standby = blocking(move || Options::default().start_standby(&primary)).await;
        Self::existing(&Arc::new(standby), self.name.clone())
    }

    fn existing(server: &Arc<Server>, name: String) -> Self {
        let url = server.url(&name, &name);
        Self {
            name,
            pool: pool(&url, POOL_SIZE),
            observers: pool(&url, POOL_SIZE),
            server: server.clone(),
            disposable: false,
        }
    }

    /// The name of the database and of its owner.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server that holds the database.
    pub fn server(&self) -> &Arc<Server> {
        &self.server
    }

    /// The owner's URL.
    pub fn url(&self) -> String {
        self.server.url(&self.name, &self.name)
    }

    /// The owner's pool; the same one on every call.
    pub fn pool(&self) -> Pool {
        self.pool.clone()
    }

    /// A new connection as the owner.
    pub async fn connect(&self) -> Client {
        connect(&self.url()).await
    }

    /// A new connection as another role. Roles belong to the whole server, so put
    /// [`Self::name`] in the names of those that a test creates.
    pub async fn connect_as(&self, role: &str) -> Client {
        connect(&self.server.url(role, &self.name)).await
    }

    /// A new connection as the superuser.
    pub async fn superuser(&self) -> Client {
        self.connect_as(SUPERUSER).await
    }

    /// A new connection that has begun a transaction, run `sql` in it, and left it open.
    pub async fn begin(&self, sql: &str) -> Client {
        let client = self.connect().await;
        client.run(&format!("BEGIN; {sql}")).await;
        client
    }

    /// Begins a concurrent detach and cancels it while it waits for a reader.
    pub async fn leave_detach_pending(&self, parent: &str, partition: &str) {
        let reader = self.begin(&format!("LOCK ONLY {parent} IN ACCESS SHARE MODE")).await;
        let detacher = self.connect().await;
        let (pid, detach) =
            (detacher.pid().await, format!("ALTER TABLE {parent} DETACH PARTITION {partition} CONCURRENTLY"));
        tokio::join!(detacher.error(&detach), async {
            self.wait_until_blocked(pid).await;
            self.run(&format!("SELECT pg_cancel_backend({pid})")).await;
        });
        reader.run("COMMIT").await;
        assert!(self.value::<bool>("SELECT bool_or(inhdetachpending) FROM pg_inherits").await);
    }

    /// Loads a dump of `source`, made with these further options of `pg_dump`, and fails on any error.
    pub async fn load_dump_of(&self, source: &Self, options: &[&str]) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (save, load) = ([&["--no-owner"], options].concat(), vec!["--no-psqlrc", "--set=ON_ERROR_STOP=1"]);
        for (program, db, options) in [("pg_dump", source, save), ("psql", self, load)] {
            let mut command = without_pg_environment(Command::new(source.server.binaries().program(program)));
            command.args(options).arg("--file").arg(file.path()).arg(db.url());
            Ran::of(command).await.exits(0);
        }
    }

    /// Runs statements as the owner, in a session of their own.
    pub async fn run(&self, sql: &str) {
        self.connect().await.run(sql).await;
    }

    /// The first column of a query's only row.
    pub async fn value<T: FromSqlOwned>(&self, sql: &str) -> T {
        Client::value(&**self.observer().await, sql).await
    }

    /// The first column of every row of a query.
    pub async fn column<T: FromSqlOwned>(&self, sql: &str) -> Vec<T> {
        Client::column(&**self.observer().await, sql).await
    }

    /// Waits until a query returns true.
    pub async fn wait_until(&self, sql: &str) {
        eventually(sql, async || self.value::<Option<bool>>(sql).await == Some(true)).await;
    }

    /// Waits until session `pid` waits for a lock.
    pub async fn wait_until_blocked(&self, pid: i32) {
        self.wait_for_waiter(&format!("pid = {pid}")).await;
    }

    /// Waits until some session waits for a lock behind session `pid`, and returns its pid.
    pub async fn wait_until_blocked_by(&self, pid: i32) -> i32 {
        let behind = format!("{pid} = ANY (pg_blocking_pids(pid))");
        self.wait_for_waiter(&behind).await
    }

    /// Waits until some session of this database waits for a lock, and returns its pid.
    pub async fn wait_until_any_blocked(&self) -> i32 {
        self.wait_for_waiter("true").await
    }

    async fn wait_for_waiter(&self, condition: &str) -> i32 {
        let sql = format!(
            "SELECT min(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE NOT granted AND datname = current_database() AND {condition}"
        );
        eventually_some(&sql, async || self.value(&sql).await).await
    }

    async fn observer(&self) -> Object {
        // The test may have killed pooled sessions, or the whole server, a moment ago.
        loop {
            let client = self.observers.get().await.expect("the server is up");
            if client.batch_execute("").await.is_ok() {
                return client;
            }
            drop(Object::take(client));
        }
    }
}

impl Drop for TestDb {
    fn drop(&mut self) {
        if self.disposable {
            FINISHED.lock().unwrap().push(mem::take(&mut self.name));
        }
    }
}
