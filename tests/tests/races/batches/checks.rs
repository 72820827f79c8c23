//! What the tables of a batch service must hold, given its model.
//!
//! They are compared whole, so a refused or rolled-back call that changed anything shows too.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Batch, File, LINES, OWNERS, Service};
use crate::calendar::{Family, Week};
use crate::model::{Look, Tally};
use crate::snapshot::{Row, Snapshot, State};

/// What `harness.service()` shows.
#[derive(Deserialize)]
struct Stored {
    files: BTreeMap<i64, StoredFile>,
    batches: BTreeMap<i64, StoredBatch>,
    requests: Vec<Row>,
    counts: BTreeMap<String, [i64; 2]>,
}

#[derive(Deserialize)]
struct StoredFile {
    deleted: bool,
    erased: bool,
}

#[derive(Debug, Deserialize)]
struct StoredBatch {
    deleted: bool,
    erased: bool,
    finished: bool,
    answered: usize,
    archive: Option<i64>,
}

impl Stored {
    fn live(&self, batch: i64) -> Vec<Row> {
        self.requests.iter().filter(|row| row.0 == batch).cloned().collect()
    }
}

/// A sweeper may cancel the batches of a deleted file once its window has ended.
pub fn note_cancellations(service: &mut Service, snapshot: &Snapshot, tally: &mut Tally) -> Result<()> {
    let stored = Stored::deserialize(&snapshot.service)?;
    for (id, batch) in service.batches.iter_mut().filter(|(_, batch)| !batch.finished) {
        let file = &service.files[&batch.file];
        if file.deleted && file.erase_at <= service.now && stored.batches.get(id).is_some_and(|it| it.finished) {
            batch.finish();
            tally.add("a sweeper cancels a batch");
        }
    }
    Ok(())
}

pub fn check(service: &mut Service, look: &Look<'_>, tally: &mut Tally) -> Result<()> {
    if let Some(fault) = &service.fault {
        bail!("{fault}");
    }
    for batch in service.just_retried.drain(..).map(|id| &service.batches[&id]) {
        ensure!(!batch.weeks().any(|week| look.held.contains(&week)), "{batch:?} was retried under a hold");
    }
    let stored = Stored::deserialize(&look.snapshot.service)?;
    ensure!(stored.files.keys().eq(service.files.keys()), "the files are not those that were committed");
    ensure!(stored.batches.keys().eq(service.batches.keys()), "the batches are not those that were committed");
    for (id, batch) in &mut service.batches {
        batch.archive = batch.archive.or(stored.batches[id].archive.map(|week| Week(Family::Archive, week)));
    }
    let mut inspection = Inspection { service, look, stored: &stored, tally };
    for (id, file) in inspection.service.files.clone() {
        inspection.file(id, &file).with_context(|| format!("{file:?}"))?;
    }
    for (id, batch) in inspection.service.batches.clone() {
        inspection.batch(id, &batch).with_context(|| format!("{batch:?}"))?;
    }
    for item in &look.delivered {
        inspection.delivery(item)?;
    }
    OWNERS.iter().try_for_each(|owner| inspection.counts(owner))
}

struct Inspection<'a> {
    service: &'a mut Service,
    look: &'a Look<'a>,
    stored: &'a Stored,
    tally: &'a mut Tally,
}

impl Inspection<'_> {
    fn file(&mut self, id: i64, file: &File) -> Result<()> {
        let (snapshot, stored, week) = (self.look.snapshot, &self.stored.files[&id], file.week());
        let read = self.service.is_being_read(id);
        ensure!(stored.deleted == file.deleted, "its tombstone is wrong");
        let doomed = file.deleted && file.erase_at <= self.service.now;
        self.tally.add_if(file.deleted && !doomed, "a window keeps deleted rows");
        ensure!(!stored.erased || doomed && !read, "it is erased while it is live or being read");
        ensure!(!read || snapshot.state(week) == Some(State::Active), "its week is closed under an unfinished batch");

        let Some(rows) = snapshot.rows(Some(week), id) else { return Ok(()) };
        if read || !doomed && !snapshot.is_retired(week) {
            let whole = (1..=LINES).map(|line| Row(id, line, Some(file.name.clone())));
            ensure!(rows.iter().cloned().eq(whole), "its templates are {rows:?}");
        }
        let held = self.look.held.contains(&week);
        self.erasure((Family::Templates, id), rows.len(), stored.erased, held)?;
        self.tally.add_if(held && file.deleted && !rows.is_empty(), "a hold keeps deleted rows");
        Ok(())
    }

    fn batch(&mut self, id: i64, batch: &Batch) -> Result<()> {
        let (snapshot, stored) = (self.look.snapshot, &self.stored.batches[&id]);
        let expected = (batch.deleted, batch.finished, batch.answers.len(), batch.archive.map(|week| week.1));
        ensure!((stored.deleted, stored.finished, stored.answered, stored.archive) == expected, "it is {stored:?}");
        let doomed = batch.deleted && batch.erase_at <= self.service.now;
        ensure!(!stored.erased || doomed, "it is erased while it is live");
        let closed = batch.archive.is_some_and(|week| snapshot.state(week) != Some(State::Active));
        ensure!(!(closed && batch.is_unfinished()), "its archive week is closed while it is unfinished");

        let live = self.stored.live(id);
        let Some(archived) = batch.archive.map_or(Some(Vec::new()), |week| snapshot.rows(Some(week), id)) else {
            return Ok(());
        };
        let mut rows = [&live[..], &archived].concat();
        rows.sort();
        let expired = batch.archive.is_some_and(|week| snapshot.is_retired(week));
        if !doomed && !expired {
            let whole = (1..=LINES).map(|line| Row(id, line, batch.answers.get(&line).cloned()));
            ensure!(rows.iter().cloned().eq(whole), "it has {live:?} live and {archived:?} archived");
        }
        let stranded = archived.iter().any(|row| batch.retried.contains(&row.1));
        ensure!(!stranded, "a retry left {archived:?} in the archive");

        // A hold on the week of its creation may come too late for a later week that it is archived in.
        let held = batch.weeks().any(|week| self.look.held.contains(&week))
            && batch.archive.is_none_or(|week| expired == self.look.before.is_retired(week));
        self.erasure((Family::Archive, id), rows.len(), stored.erased, held)
    }

    /// Erasure leaves nothing, and takes nothing while a hold stands.
    fn erasure(&mut self, object: (Family, i64), rows: usize, erased: bool, held: bool) -> Result<()> {
        ensure!(!erased || rows == 0, "it is erased and has {rows} rows");
        if erased && self.service.erased.insert(object) {
            self.tally.add(if object.0 == Family::Archive { "a batch is erased" } else { "a file is erased" });
        }
        let before = self.service.rows_seen.insert(object, (self.look.number, rows));
        if let Some((_, before)) = before.filter(|(look, _)| held && look + 1 == self.look.number) {
            ensure!(rows == before, "it went from {before} rows to {rows} under a hold");
        }
        Ok(())
    }

    fn delivery(&mut self, item: &str) -> Result<()> {
        self.service.delivered.insert(item.to_owned());
        if self.service.enqueued.contains(item) {
            return Ok(());
        }
        let Some((id, file)) = self.service.files.iter().find(|(_, file)| file.name == item) else {
            bail!("{item} was delivered and never committed");
        };
        let gone = self.stored.files[id].erased || self.look.snapshot.is_retired(file.week());
        ensure!(gone, "the object of {file:?} was deleted before its content");
        ensure!(!self.look.held.contains(&file.week()), "the object of {file:?} was deleted under a hold");
        self.tally.add("an object is delivered");
        Ok(())
    }

    /// A count is exact, or exactly as wrong as it was made.
    fn counts(&mut self, owner: &'static str) -> Result<()> {
        let Service { files, batches, miscounts, .. } = &mut *self.service;
        let files = files.iter().filter(|(id, file)| file.owner == owner && !self.stored.files[id].erased).count();
        let batches = batches.iter().filter(|(id, it)| it.owner == owner && !self.stored.batches[id].erased).count();
        let counted = self.stored.counts.get(owner).copied().unwrap_or_default();
        let off = [counted[0] - files as i64, counted[1] - batches as i64];
        if off == [0, 0] {
            self.tally.add_if(miscounts.remove(owner).is_some_and(|by| by != off), "a count is corrected");
        } else {
            ensure!(
                miscounts.get(owner) == Some(&off),
                "{owner} has {files} files and {batches} batches, not {counted:?}"
            );
        }
        Ok(())
    }
}

pub fn check_swept(service: &Service, snapshot: &Snapshot) -> Result<()> {
    let stored = Stored::deserialize(&snapshot.service)?;
    for (id, file) in &service.files {
        let erasable = file.deleted && file.erase_at <= service.now;
        ensure!(!erasable || stored.files[id].erased, "{file:?} is not erased");
        let gone = erasable || snapshot.is_retired(file.week());
        ensure!(!gone || service.delivered.contains(&file.name), "the object of {file:?} was never deleted");
    }
    for (id, batch) in &service.batches {
        let erasable = batch.deleted && batch.erase_at <= service.now;
        ensure!(!erasable || stored.batches[id].erased, "{batch:?} is not erased");
        let waits = batch.is_unfinished() || batch.deleted && !erasable;
        ensure!(waits || stored.live(*id).is_empty(), "{batch:?} is not archived");
    }
    let lost: Vec<_> = service.enqueued.difference(&service.delivered).collect();
    ensure!(lost.is_empty(), "the outbox never delivered {lost:?}");
    ensure!(service.miscounts.is_empty(), "counts are still off by {:?}", service.miscounts);
    Ok(())
}
