//! The engine's side of a store: writing an export, reading it back, and committing it.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{TryStreamExt, try_join};
use object_store::ObjectMeta;
use pgretire::{Error, ExportSource, Exporter, Ident, Result, Verified, async_trait};
use tokio_postgres::{Client, CopyOutStream};

use crate::column::{Column, Form};
use crate::file::{CHUNK_BYTES, Chunk, Writer, sha256};
use crate::manifest::{self, DataFile, Manifest};
use crate::store::QUICK;
use crate::{Store, blocking, layout};

/// What a binary `COPY` begins and ends with.
pub(crate) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const COPY_TRAILER: &[u8] = b"\xff\xff";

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

    async fn stamp(&self, key: &str) -> Result<String> {
        Ok(stamp(&self.within(QUICK * 2, self.objects_under(key, |_| true)).await?))
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.remove(key).await
    }
}

impl Store {
    /// One pass over the table. The server, the encoder and the store all work at once.
    async fn copy(
        &self,
        db: &Client,
        source: &ExportSource,
        key: &str,
        columns: Arc<[Column]>,
    ) -> Result<(Vec<DataFile>, BTreeSet<usize>)> {
        let value =
            |column: &Column| if column.form == Form::Text { column.as_text() } else { column.ident().to_string() };
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        let copy = format!("COPY (SELECT {values} FROM {}) TO STDOUT (FORMAT binary)", source.bucket.table);
        let rows = Rows { stream: Box::pin(db.copy_out(&copy).await?), begun: false, ended: false };
        let writer = Writer::new(columns, source.column.as_ref().map(Ident::as_str));
        let mut pass = Pass { rows, writer: Some(writer), ahead: Some(Chunk::default()), spare: Chunk::default() };
        let (mut next, mut files) = (pass.next_file().await?, Vec::new());
        while let Some((file, content)) = next {
            (next, ()) = try_join!(pass.next_file(), self.create(key, &file.name, content))?;
            files.push(file);
        }
        Ok((files, pass.writer.map(|writer| writer.misfits).unwrap_or_default()))
    }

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

struct Pass {
    rows: Rows,
    /// Away while it encodes.
    writer: Option<Writer>,
    /// `None` after the last chunk.
    ahead: Option<Chunk>,
    spare: Chunk,
}

impl Pass {
    async fn next_file(&mut self) -> Result<Option<(DataFile, Bytes)>> {
        while let Some(mut chunk) = self.ahead.take() {
            let (mut writer, last) = (self.writer.take().expect("a pass ends at its first error"), self.rows.ended);
            let encode = blocking(move || Ok((writer.write(&mut chunk, last)?, writer, chunk)));
            let ((file, writer, spare), ahead) =
                try_join!(encode, self.rows.next_chunk(std::mem::take(&mut self.spare)))?;
            (self.writer, self.ahead, self.spare) = (Some(writer), ahead, spare);
            if file.is_some() {
                return Ok(file);
            }
        }
        Ok(None)
    }
}

/// The server sends each row as a message of its own, the first with the header.
struct Rows {
    stream: Pin<Box<CopyOutStream>>,
    begun: bool,
    ended: bool,
}

impl Rows {
    async fn next_chunk(&mut self, mut chunk: Chunk) -> Result<Option<Chunk>> {
        if self.ended {
            return Ok(None);
        }
        let malformed = || Error::Failed("the server's rows are not those of a binary COPY".to_owned());
        while chunk.bytes.len() < CHUNK_BYTES {
            let message = self.stream.try_next().await?.ok_or_else(malformed)?;
            let row = if self.begun { &message } else { message.strip_prefix(COPY_HEADER).ok_or_else(malformed)? };
            self.begun = true;
            if row == COPY_TRAILER {
                self.ended = self.stream.try_next().await?.is_none();
                return if self.ended { Ok(Some(chunk)) } else { Err(malformed()) };
            }
            chunk.bytes.extend_from_slice(row);
            chunk.rows += 1;
        }
        Ok(Some(chunk))
    }
}
