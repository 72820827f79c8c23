//! libpq's password file: lines of `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tracing::warn;

/// The password on the first line that matches host, port, database and user.
pub(super) fn look_up(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if path.metadata().ok()?.permissions().mode() & 0o077 != 0 {
        warn!("ignoring the password file {path:?}, which others can read; `chmod 600` it");
        return None;
    }
    let text =
        fs::read_to_string(path).inspect_err(|error| warn!("ignoring the password file {path:?}: {error}")).ok()?;
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.find_map(|line| {
        let mut fields = fields(line).into_iter();
        let matches = |wanted: &&str| fields.next().is_some_and(|f| f == "*" || f == *wanted);
        wanted.iter().all(matches).then(|| fields.next())?
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => field.push(chars.next().unwrap_or(c)),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}
