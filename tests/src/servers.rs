//! The servers that tests run on.

use std::process::Command;
use std::sync::{Arc, LazyLock};

use crate::{Binaries, Options, Server};

pub(crate) static SHARED: LazyLock<Arc<Server>> = LazyLock::new(|| {
    let options = Options::default().setting("max_connections", "500");
    Arc::new(options.start().expect("the shared server starts"))
});

/// Starts a server for one test alone: to crash it, or to give it other settings.
pub async fn start_server(options: Options) -> Arc<Server> {
    Arc::new(blocking(|| options.start()).await)
}

/// Runs a slow call, such as [`Server::crash`], while the test's other tasks carry on.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> T {
    tokio::task::spawn_blocking(call).await.unwrap().unwrap()
}

/// The installation under test.
pub fn binaries() -> Binaries {
    Binaries::find().unwrap()
}

/// An installation that has `extension`: the one under test if it does, or else any other.
pub fn binaries_with_extension(extension: &str) -> Binaries {
    let has_it = |binaries: &Binaries| {
        // Debian ships this program with the client, so every server has it beside it.
        let asked = Command::new(binaries.program("pg_config")).arg("--sharedir").output();
        asked.is_ok_and(|share| {
            let share = String::from_utf8_lossy(&share.stdout);
            std::fs::exists(format!("{}/extension/{extension}.control", share.trim())).unwrap()
        })
    };
    let mut all = [binaries()].into_iter().chain(Binaries::installed());
    all.find(has_it).unwrap_or_else(|| panic!("no PostgreSQL here has {extension}; `make test` installs it"))
}
