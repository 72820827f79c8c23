//! The daily table `t`, and a folder for its exports.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use pgretire::{Bounds, Engine, FamilySpec};
use pgretire_export::{Import, Imported, Store};
use pgretire_tests::{DAILY, Sql};
use tempfile::TempDir;

pub use crate::protocol::{Report, drain, family, step_until, tick, with_grace};

pub struct Site {
    site: crate::protocol::Site,
    pub root: TempDir,
}

impl Site {
    /// Its config file exports to the folder too.
    pub async fn new(due: impl IntoIterator<Item = i32>) -> Self {
        let site = Self { site: crate::protocol::Site::new(due).await, root: TempDir::new().unwrap() };
        site.configure(site.config());
        site
    }

    pub fn location(&self) -> &str {
        self.root.path().to_str().unwrap()
    }

    pub fn config(&self) -> String {
        format!("{DAILY}export = {:?}\n", self.location())
    }

    pub fn store(&self) -> Store {
        Store::open(self.location()).unwrap()
    }

    pub fn family(&self) -> FamilySpec {
        family().export(self.store())
    }

    pub fn exporting(&self) -> Engine {
        self.engine(self.family())
    }

    /// Every file under the folder.
    pub fn files(&self) -> Vec<PathBuf> {
        files_under(self.root.path())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.files().into_iter().find(|file| file.ends_with(name)).unwrap_or_else(|| panic!("there is no {name}"))
    }

    pub async fn import(&self, bounds: Bounds, into: &str) -> pgretire::Result<Imported> {
        self.store().import(&mut self.connect().await, &Import::new("t", bounds, into), |_, _| {}).await
    }

    /// The ids of all exported rows. Fails if the folder has anything but whole exports, or the registry others.
    pub async fn exported(&self) -> Vec<i32> {
        let listing = self.store().exports(None).await.unwrap();
        let mut locations: Vec<_> = listing.exports.iter().map(|export| export.location.clone()).collect();
        locations.sort();
        let recorded = "SELECT location FROM pgretire.export_status ORDER BY location COLLATE \"C\"";
        assert_eq!(self.column::<String>(recorded).await, locations, "{listing:?}");
        for file in self.files() {
            assert!(locations.iter().any(|location| file.starts_with(location)), "{file:?} is left over");
        }
        if locations.is_empty() {
            return Vec::new();
        }
        assert_eq!(self.import(Bounds::ALL, "back").await.unwrap().exports.len(), locations.len());
        let client = self.connect().await;
        let ids = client.column("SELECT id::int FROM back ORDER BY id").await;
        client.run("DROP TABLE back").await;
        ids
    }

    /// Fails unless the day is open to writers, and has nothing left of an export's trigger.
    pub async fn assert_kept(&self, day: i32) {
        self.assert_open(day).await;
        assert_eq!(self.value::<i64>("SELECT count(*) FROM pg_trigger WHERE tgname = 'pgretire_export'").await, 0);
    }

    /// Adds about so many megabytes that do not compress to day -40.
    pub async fn fill(&self, megabytes: u32) {
        self.run(&format!(
            "ALTER TABLE t ADD noise bytea;
             INSERT INTO t SELECT n, day(-40), 'done',
                 (SELECT string_agg(sha512(int8send(n * 16384::bigint + part)), '') FROM generate_series(1, 16384) part)
             FROM generate_series(1, {megabytes}) n"
        ))
        .await;
    }
}

impl Deref for Site {
    type Target = crate::protocol::Site;

    fn deref(&self) -> &Self::Target {
        &self.site
    }
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    let mut files: Vec<_> = entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect();
    files.sort();
    files
}

/// Changes one bit in the middle of a file.
pub fn damage(file: &Path) {
    let mut content = std::fs::read(file).unwrap();
    let middle = content.len() / 2;
    content[middle] ^= 1;
    // A new file, so that even a coarse clock shows the change.
    let new = file.with_extension("new");
    std::fs::write(&new, content).unwrap();
    std::fs::rename(new, file).unwrap();
}
