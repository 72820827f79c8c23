//! The engine's side of a store: writing an export, reading it back, and committing it.

use futures_util::future::BoxFuture;
use object_store::ObjectMeta;
use pgretire::{Error, ExportSource, Exporter, Result, Verified, async_trait};
use tokio_postgres::Client;

use crate::column::Column;
use crate::file::sha256;
use crate::manifest::{self, Manifest};
use crate::store::QUICK;
use crate::{Store, layout};

/// Types are then named with their schemas, and rows come in the order in which they are stored.
const SCAN_SETTINGS: &str = "SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL synchronize_seqscans = off; SET LOCAL max_parallel_workers_per_gather = 0";

#[async_trait]
impl Exporter for Store {
    fn location(&self) -> &str {
        Store::location(self)
    }

    async fn probe(&self) -> Result<()> {
        self.check_reachable().await
    }

    fn key(&self, source: &ExportSource) -> String {
        layout::key(source)
    }

    async fn write(&self, db: &Client, source: &ExportSource) -> Result<BoxFuture<'static, Result<Verified>>> {
        let key = layout::key(source);
        db.batch_execute(&format!("{}{SCAN_SETTINGS}", sql!("session_pin"))).await?;
        let mut columns = Column::list(db, &source.bucket.table).await?;
        self.prepare_folder(&key).await?;
        // Twice at most, since the first pass finds every value that does not fit, and text fits all.
        let files = loop {
            let (files, misfits) = self.copy(db, source, &key, columns.clone().into()).await?;
            if misfits.is_empty() {
                break files;
            }
            misfits.into_iter().for_each(|index| columns[index].fall_back_to_text());
            self.remove(&key).await?;
        };
        let manifest = Manifest {
            pgretire_export: manifest::FORMAT,
            id: source.id.clone(),
            exported_at: source.now,
            database: source.database.clone(),
            database_id: source.database_id.clone(),
            family: source.family.clone(),
            table: source.bucket.parent.spelled(),
            partition: source.bucket.table.spelled(),
            from: source.bucket.bounds.lower,
            before: source.bucket.bounds.upper,
            key_column: source.column.as_ref().map(|column| column.as_str().to_owned()),
            time_zone: source.time_zone.clone(),
            rows: files.iter().map(|file| file.rows).sum(),
            columns: columns.into(),
            files,
        };
        Ok(Box::pin(self.clone().commit(key, manifest)))
    }

    async fn stamp(&self, key: &str) -> Result<Option<String>> {
        self.within(QUICK, self.require_folder(key)).await?;
        let objects = self.within(QUICK * 2, self.objects_under(key, |_| true)).await?;
        Ok((!objects.is_empty()).then(|| stamp(&objects)))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.remove(key).await
    }
}

impl Store {
    /// Reads the files back, and only then writes the manifest.
    async fn commit(self, key: String, manifest: Manifest) -> Result<Verified> {
        let before = self.objects_under(&key, |_| true).await?;
        self.read_back(&key, &manifest, |_| {}).await?;
        self.create(&key, manifest::NAME, manifest.to_json().into()).await?;
        let after = self.objects_under(&key, |_| true).await?;
        let stored = Manifest::parse(&self.read(&key, manifest::NAME, manifest::MAX_BYTES).await?)?;
        let files: Vec<_> = after.iter().filter(|it| it.location.filename() != Some(manifest::NAME)).cloned().collect();
        if stored != manifest || stamp(&files) != stamp(&before) || after.len() != manifest.files.len() + 1 {
            return Err(Error::Failed("its files changed while they were read back".to_owned()));
        }
        Ok(Verified { rows: manifest.rows as i64, bytes: manifest.bytes() as i64, stamp: stamp(&after) })
    }
}

fn stamp(objects: &[ObjectMeta]) -> String {
    let line = |it: &ObjectMeta| format!("{} {} {}\n", it.location, it.size, it.e_tag.as_deref().unwrap_or_default());
    sha256(objects.iter().map(line).collect::<String>().as_bytes())
}
