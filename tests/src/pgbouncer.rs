//! A real PgBouncer in front of a test's database.

use std::path::Path;
use std::process::{Child, Stdio};

use tokio_postgres::NoTls;

use crate::{TestDb, eventually};

/// A running pooler, which ends with this value or with the process.
pub struct PgBouncer {
    supervisor: Child,
    url: String,
}

impl PgBouncer {
    /// Starts one in `transaction` or `session` mode. It listens in the server's private folder, so
    /// give it a [`TestDb::dedicated`].
    pub async fn start(db: &TestDb, mode: &str) -> Self {
        let (server, name) = (db.server(), db.name());
        let (dir, port) = (server.dir().display(), server.port());
        let config = format!(
            "[databases]\n{name} = host={dir} port={port} user={name}\n\
             [pgbouncer]\nunix_socket_dir = {dir}\nlisten_port = 6432\nauth_type = any\npool_mode = {mode}\n\
             logfile = {dir}/pgbouncer.log\n"
        );
        let config = server.write_file("pgbouncer.ini", config).unwrap();
        // Debian's folder is not on an ordinary user's PATH.
        let program = Some("/usr/sbin/pgbouncer").filter(|path| Path::new(path).exists()).unwrap_or("pgbouncer");
        let found = server.command(program).arg("--version").output();
        found.expect("pgbouncer; `make test` installs it");
        let mut supervisor = server.command("/bin/sh");
        supervisor.args(["-c", r#""$0" --quiet "$1" & read -r _; kill -KILL $!; wait"#, program]).arg(config);
        let supervisor = supervisor.stdin(Stdio::piped()).spawn().unwrap();
        let url = db.url().replace(&format!(":{port}/"), ":6432/");
        eventually("PgBouncer listens", async || tokio_postgres::connect(&url, NoTls).await.is_ok()).await;
        Self { supervisor, url }
    }

    /// The owner's URL through the pooler.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}
