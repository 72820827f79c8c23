//! Running the service's sweeps.

use pgretire::{Bounds, Counted, Pass, SweepSettings, SweepTally, Sweeper};
use pgretire_families::{BatchId, Counts, FileId, Upload};
use pgretire_tests::DEADLINE;

use crate::service::*;

pub const ERASE_BATCHES: &str = "batch_erase_batches";
pub const ERASE_FILES: &str = "batch_erase_files";
pub const ARCHIVING: &str = "batch_archiving";
pub const OBJECTS: &str = "batch_expired_objects";
pub const RECOUNT: &str = "batch_recount";
pub const ORPHANS: &str = "batch_orphans";

/// The page size, and so the most rows that one transaction may change.
pub const CHUNK: u32 = 10;

impl Service {
    /// A sweeper for some of the kinds, whose every pass takes one turn and whose waits do not time out.
    pub fn sweeper(&self, kinds: &[&str]) -> Sweeper {
        let mut sweeps = self.batches.sweeps();
        sweeps.retain(|sweep| kinds.contains(&sweep.name()));
        assert_eq!(sweeps.len(), kinds.len());
        let mut settings = SweepSettings::default();
        settings.clock = self.config.clock.clone();
        settings.page_size = CHUNK;
        settings.budget = std::time::Duration::ZERO;
        settings.pause = std::time::Duration::ZERO;
        settings.lock_timeout = DEADLINE;
        settings.statement_timeout = DEADLINE;
        Sweeper::new(self.db.pool(), sweeps, settings).unwrap()
    }

    pub async fn sweep_all(&self, kinds: &[&str]) -> Pass {
        let pass = self.sweeper(kinds).run_once(DEADLINE, |_| {}).await.unwrap();
        assert!(pass.succeeded(), "{pass:?}");
        pass
    }

    /// Walks one kind to its end.
    pub async fn sweep(&self, kind: &str) -> SweepTally {
        self.sweep_all(&[kind]).await.sweeps.remove(0)
    }

    /// Gives one kind one turn.
    pub async fn turn(&self, kind: &str) -> SweepTally {
        self.sweeper(&[kind]).pass().await.unwrap().sweeps.remove(0)
    }

    /// How many items are due, and how many held.
    pub async fn backlog(&self, kind: &str) -> (u64, u64) {
        let backlog = self.sweeper(&[kind]).backlogs().await.unwrap().remove(0);
        let Counted { due, held, .. } = backlog.counted.unwrap_or_else(|| panic!("{:?}", backlog.trouble));
        (due, held)
    }

    pub async fn hold(&self, family: Option<&str>, bounds: Bounds) -> i64 {
        self.engine(&[]).hold(family, bounds, "case 12").await.unwrap().hold.id
    }

    pub async fn release(&self, hold: i64) {
        self.engine(&[]).release(hold).await.unwrap();
    }

    pub async fn upload_lines(&self, lines: usize) -> FileId {
        self.ok(async |b, tx| b.upload(tx, Upload::by("ada"), &vec!["line"; lines]).await).await.id
    }

    pub async fn delete_file(&self, file: FileId) {
        self.ok(async |b, tx| b.delete_file(tx, file).await).await;
    }

    pub async fn delete_batch(&self, batch: BatchId) {
        self.ok(async |b, tx| b.delete_batch(tx, batch).await).await;
    }

    /// An owner's stored counts of files and of batches.
    pub async fn counts(&self, owner: &str) -> (i64, i64) {
        let Counts { files, batches } = self.ok(async |b, tx| b.counts(tx, owner).await).await;
        (files, batches)
    }

    pub async fn request_rows(&self) -> i64 {
        self.count("requests").await + self.count("batch_requests_archive").await
    }
}
