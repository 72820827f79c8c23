//! What the store must hold: for each week that has gone, one export with just the rows that the week had.
//!
//! The files are read with the Parquet library alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parquet::file::reader::SerializedFileReader;
use parquet::record::RowAccessor;
use pgretire_export::Store;
use proptest::prelude::*;
use tempfile::TempDir;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::calendar::{Family, Week, time_of};
use crate::history::{Level, Op, Pause};
use crate::model::{Look, Tally};
use crate::phrases::Phrase;
use crate::snapshot::{Row, State};
use crate::table::{self, Call, Shape};

/// The plain table's histories, with further steps for the export and with deletions between them.
pub fn histories() -> Phrase<Call> {
    let widen = |(ops, dice): (Vec<Op<Call>>, Vec<u8>)| {
        let (mut widened, mut dice) = (Vec::new(), dice.into_iter().cycle());
        let (writer, level) = (2, Level::ReadCommitted);
        for op in ops {
            if let Op::Step { engine, .. } = op {
                let step = Op::Step { engine, pause: Pause::Nowhere };
                widened.extend(match dice.next() {
                    Some(0) => vec![step],
                    Some(1) => vec![step, Op::CallAndCommit { writer, level, call: Call::Delete }],
                    Some(2) => {
                        vec![step.clone(), Op::Call { writer, level, call: Call::Delete }, step, Op::Commit { writer }]
                    }
                    _ => Vec::new(),
                });
            }
            widened.push(op);
        }
        widened
    };
    (table::histories(Shape::Exported), proptest::collection::vec(0..6_u8, 16)).prop_map(widen).boxed()
}

#[derive(Clone)]
pub struct Archive {
    folder: Arc<TempDir>,
    /// The exports at the last look. `None` before a history's first.
    seen: Option<BTreeSet<PathBuf>>,
}

impl Archive {
    pub fn new() -> Self {
        Self { folder: Arc::new(TempDir::new().unwrap()), seen: None }
    }

    pub fn store(&self) -> Store {
        Store::open(self.folder.path().to_str().unwrap()).unwrap()
    }

    /// `committed` are the rows that writers have put in and not deleted.
    pub fn check(
        &mut self,
        look: &Look<'_>,
        committed: impl Iterator<Item = (Week, Row)>,
        tally: &mut Tally,
    ) -> Result<()> {
        let family = self.folder.path().join("events");
        // What is there belongs to the history before.
        if self.seen.is_none() && family.exists() {
            fs::remove_dir_all(&family)?;
        }
        let (mut exports, mut rows) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for folder in children(&family).iter().flat_map(|database| children(database)) {
            let Ok(manifest) = fs::read(folder.join("manifest.json")) else { continue };
            let from = serde_json::from_slice::<serde_json::Value>(&manifest)?["from"].take();
            let from = OffsetDateTime::parse(from.as_str().unwrap_or_default(), &Rfc3339)?;
            exports.entry(Family::Events.at(time_of(from))).or_default().push(folder);
        }
        committed.for_each(|(week, row)| rows.entry(week).or_default().push(row));
        for bucket in look.snapshot.buckets.iter().filter(|bucket| bucket.state == State::Retired) {
            let (week, found) = (bucket.week, exports.get(&bucket.week).map(Vec::as_slice).unwrap_or_default());
            ensure!(found.len() == 1, "{week:?} has gone, and its exports are {found:?}");
            if !look.before.is_retired(week) {
                let (exported, had) = (read(&found[0])?, rows.remove(&week).unwrap_or_default());
                ensure!(exported == had, "{week:?} went with {had:?}, and its export has {exported:?}");
            }
        }
        for table in
            look.before.tables.iter().filter(|table| table.week().is_some_and(|week| exports.contains_key(&week)))
        {
            let count = |rows: &Option<Vec<Row>>| rows.as_ref().map(Vec::len);
            let after = look.snapshot.tables.iter().find(|it| it.week() == table.week()).and_then(|it| count(&it.rows));
            tally.add_if(after.is_some() && after < count(&table.rows), "a row is deleted under the seal");
        }
        let now: BTreeSet<_> = exports.into_values().flatten().collect();
        tally.add_if(self.seen.as_ref().is_some_and(|seen| !seen.is_subset(&now)), "a stale export is discarded");
        self.seen = Some(now);
        Ok(())
    }
}

fn children(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn read(folder: &Path) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for file in children(folder).iter().filter(|file| file.extension().is_some_and(|it| it == "parquet")) {
        for row in SerializedFileReader::new(File::open(file)?)? {
            let row = row?;
            rows.push(Row(row.get_long(0)?, 0, row.get_string(2).ok().cloned()));
        }
    }
    rows.sort();
    Ok(rows)
}
