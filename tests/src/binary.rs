//! Running the `pgretire` command, and the programs that the tests check it with.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The `pgretire` binary that Cargo built along with the running test or benchmark.
pub fn binary() -> PathBuf {
    let test = env::current_exe().expect("the test's own path");
    let mut candidates = test.ancestors().map(|dir| dir.join("pgretire-under-test"));
    let found = candidates.find(|path| path.is_file());
    found.expect("Cargo builds this package's binaries before its tests")
}

/// A command for [`binary`] that cannot reach the database of whoever runs the tests.
pub fn pgretire() -> Command {
    without_pg_environment(Command::new(binary()))
}

/// Hides the caller's connection settings and password file from a command.
pub fn without_pg_environment(mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") && name != "PGRETIRE_PG_BIN" {
            command.env_remove(name);
        }
    }
    command.env_remove("DATABASE_URL").env_remove("RUST_LOG");
    command.env("PGPASSFILE", "/nonexistent");
    command
}

/// A program where `scripts/install` puts its package, or else on the `PATH`.
pub fn installed(package: &str, program: &str) -> PathBuf {
    let roots = [PathBuf::from("/opt/pgretire"), env::home_dir().unwrap_or_default().join(".cache/pgretire")];
    let folders = roots.into_iter().map(|root| root.join(package).join("bin"));
    let mut candidates = folders.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>());
    let found = candidates.find_map(|folder| Some(folder.join(program)).filter(|path| path.is_file()));
    found.unwrap_or_else(|| panic!("{program} is missing; `scripts/install {package}` installs it"))
}
