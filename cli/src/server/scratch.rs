//! A private folder whose servers and files go when this process does, however it ends.

use std::env;
use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, PipeWriter};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nix::unistd::{User, geteuid};
use tempfile::TempDir;

/// Waits for the end of its input, which the kernel delivers even after a SIGKILL.
const WATCHDOG: &str = r#"trap '' HUP INT TERM
read -r _
"$1" stop --pgdata="$2/data" --mode=immediate
rm -rf "$2""#;

#[derive(Debug)]
pub(crate) struct Scratch {
    // Fields drop in this order: closing the lifeline lets the watchdog finish.
    lifeline: PipeWriter,
    _watchdog: Awaited,
    owner: Option<User>,
    dir: TempDir,
}

impl Scratch {
    pub(super) fn new(pg_ctl: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("pgretire-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary folder; check TMPDIR")?;
        let owner = geteuid().is_root().then(unprivileged_user).transpose()?;
        hand_over(dir.path(), owner.as_ref())?;
        let (input, lifeline) = io::pipe()?;
        let watchdog = command_as("/bin/sh", owner.as_ref())
            .args(["-c", WATCHDOG, "pgretire-watchdog"])
            .args([pg_ctl, dir.path()])
            .stdin(input)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self { lifeline, _watchdog: Awaited(watchdog), owner, dir })
    }

    pub(super) fn path(&self) -> &Path {
        self.dir.path()
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        command_as(program, self.owner.as_ref())
    }

    /// Runs a program to its end.
    pub(super) fn run(&self, command: &mut Command) -> Result<()> {
        let program = Path::new(command.get_program()).display().to_string();
        let user = self.owner.as_ref().map(|u| format!(" as user {}", u.name));
        let user = user.unwrap_or_default();
        // Holding the lifeline keeps the watchdog from cleaning up under a half-started server.
        let output =
            command.stdin(self.lifeline.try_clone()?).output().with_context(|| format!("cannot run {program}{user}"));
        command.stdin(Stdio::null());
        let output = output?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{program} failed{user}: {}", complaint.trim());
        Ok(())
    }
}

#[derive(Debug)]
struct Awaited(Child);

impl Drop for Awaited {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged_user() -> Result<User> {
    ["postgres", "nobody"]
        .into_iter()
        .find_map(|name| User::from_name(name).ok().flatten())
        .context("PostgreSQL cannot run as root, and there is no user `postgres` or `nobody`")
}

fn hand_over(path: &Path, owner: Option<&User>) -> Result<()> {
    let Some(user) = owner else { return Ok(()) };
    chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
        .with_context(|| format!("cannot give {} to user {}", path.display(), user.name))
}

fn command_as(program: impl AsRef<OsStr>, owner: Option<&User>) -> Command {
    let mut command = Command::new(program);
    // A process group of its own, or Ctrl-C would kill the program that is to clean up.
    command.process_group(0).current_dir("/").env("LC_ALL", "C");
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
    if let Some(user) = owner {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}
