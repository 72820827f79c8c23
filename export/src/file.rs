//! One Parquet file, written from the rows of a binary `COPY` and read back as those.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use pgretire::{Error, Result};
use ring::digest::{SHA256, digest};
use twox_hash::XxHash3_128;

use crate::column::{Column, Form};
use crate::decode::Decoder;
use crate::encode::encode;
use crate::manifest::DataFile;

/// How much is encoded or decoded at a time. This much stays in the processor's cache.
pub(crate) const CHUNK_BYTES: usize = 512 << 10;
/// Counted as the server sends the rows, so that it bounds what a reader has to hold too.
const ROW_GROUP_BYTES: usize = 16 << 20;
/// A file goes to the store in one request, which alone can be create-only and leaves nothing behind if it fails.
const FILE_BYTES: usize = 16 << 20;
/// Past this, the dictionaries of all columns would take more memory than the rows.
const MOST_DICTIONARIES: usize = 100;

/// Whole rows, as the server sent them.
#[derive(Default)]
pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    pub rows: usize,
    /// The table ends with it.
    pub last: bool,
}

impl Chunk {
    /// Keeps its memory, which is costly to fault in again, but not that of one large row.
    fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(8 * CHUNK_BYTES);
        self.rows = 0;
    }
}

/// Makes files from chunks, for as long as every value fits its column's form.
pub(crate) struct Writer {
    columns: Arc<[Column]>,
    schema: SchemaRef,
    properties: WriterProperties,
    open: Option<OpenFile>,
    files: usize,
    /// The columns that have to be written as text.
    pub misfits: BTreeSet<usize>,
}

struct OpenFile {
    parquet: ArrowWriter<Vec<u8>>,
    digest: XxHash3_128,
    rows: u64,
    copy_bytes: u64,
    in_row_group: usize,
}

impl Writer {
    pub fn new(columns: Arc<[Column]>, key: Option<&str>) -> Self {
        let schema = Arc::new(Schema::new(columns.iter().map(Column::field).collect::<Vec<_>>()));
        Self { properties: properties(&columns, key), columns, schema, open: None, files: 0, misfits: BTreeSet::new() }
    }

    /// Empties `chunk`. Returns a file once it is full, and after the last chunk. A table without rows gets one too.
    pub fn write(&mut self, chunk: &mut Chunk) -> Result<Option<(DataFile, Bytes)>> {
        let (bytes, rows) = (&mut chunk.bytes, chunk.rows);
        let Some(arrays) = encode(bytes, rows, &self.columns, &mut self.misfits).map_err(unwritable)? else {
            self.open = None;
            chunk.clear();
            return Ok(None);
        };
        let mut file = match self.open.take() {
            Some(file) => file,
            None if rows == 0 && self.files > 0 => return Ok(None),
            None => self.begin_file()?,
        };
        file.digest.write(bytes);
        (file.rows, file.copy_bytes) = (file.rows + rows as u64, file.copy_bytes + bytes.len() as u64);
        file.in_row_group += bytes.len();
        chunk.clear();
        let batch = RecordBatch::try_new(self.schema.clone(), arrays).map_err(unwritable)?;
        file.parquet.write(&batch).map_err(unwritable)?;
        drop(batch);
        let is_full = file.parquet.bytes_written() + file.parquet.in_progress_size() >= FILE_BYTES;
        if chunk.last || is_full {
            return self.end_file(file).map(Some);
        }
        if file.in_row_group >= ROW_GROUP_BYTES {
            file.parquet.flush().map_err(unwritable)?;
            file.in_row_group = 0;
        }
        self.open = Some(file);
        Ok(None)
    }

    fn begin_file(&self) -> Result<OpenFile> {
        // Memory that is never touched costs nothing, and growing would copy.
        let (buffer, properties) = (Vec::with_capacity(2 * FILE_BYTES), Some(self.properties.clone()));
        let parquet = ArrowWriter::try_new(buffer, self.schema.clone(), properties).map_err(unwritable)?;
        Ok(OpenFile { parquet, digest: XxHash3_128::new(), rows: 0, copy_bytes: 0, in_row_group: 0 })
    }

    fn end_file(&mut self, OpenFile { parquet, digest, rows, copy_bytes, .. }: OpenFile) -> Result<(DataFile, Bytes)> {
        let content = parquet.into_inner().map_err(unwritable)?;
        self.files += 1;
        let (name, bytes) = (format!("part-{:05}.parquet", self.files), content.len() as u64);
        let file = DataFile { name, bytes, sha256: sha256(&content), rows, copy_bytes, copy_digest: hex_of(&digest) };
        Ok((file, content.into()))
    }
}

fn properties(columns: &[Column], key: Option<&str>) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(None)
        .set_data_page_row_count_limit(1 << 17)
        .set_dictionary_enabled(columns.len() <= MOST_DICTIONARIES)
        .set_dictionary_page_size_limit(128 << 10);
    for column in columns.iter().filter(|column| column.list_of.is_none()) {
        let (path, form) = (ColumnPath::new(vec![column.name.clone()]), column.form);
        if form.is_instant() || key == Some(&column.name) {
            properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk);
        }
        properties = match form {
            Form::Timestamp | Form::Timestamptz => properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, Encoding::DELTA_BINARY_PACKED),
            Form::Int16
            | Form::Int32
            | Form::Int64
            | Form::Date
            | Form::Time
            | Form::Decimal { precision: 2..=18, .. } => properties
                .set_column_dictionary_page_size_limit(path.clone(), 16 << 10)
                .set_column_encoding(path, Encoding::DELTA_BINARY_PACKED),
            // The first level finds little in floats.
            Form::Float32 | Form::Float64 => {
                properties.set_column_compression(path, Compression::ZSTD(ZstdLevel::try_new(3).unwrap_or_default()))
            }
            _ if form.width().is_none() => properties.set_column_encoding(path, Encoding::DELTA_LENGTH_BYTE_ARRAY),
            _ => properties,
        };
    }
    properties.build()
}

/// Gives a file's rows as the server sent them, or fails by its end.
pub(crate) struct Reader {
    content: Bytes,
    metadata: ArrowReaderMetadata,
    columns: Arc<[Column]>,
    expected: DataFile,
    row_groups: Range<usize>,
    batches: Option<ParquetRecordBatchReader>,
    decoder: Option<Decoder>,
    digest: XxHash3_128,
    rows: u64,
}

impl Reader {
    pub fn new(content: Bytes, columns: Arc<[Column]>, expected: DataFile) -> Result<Self> {
        if sha256(&content) != expected.sha256 {
            return Err(expected.damaged("its SHA-256 is not the manifest's"));
        }
        let metadata =
            ArrowReaderMetadata::load(&content, Default::default()).map_err(|error| expected.damaged(error))?;
        let fields = metadata.schema().fields().iter().map(|field| field.as_ref().clone());
        if !fields.eq(columns.iter().map(Column::field)) {
            return Err(expected.damaged("its columns are not the manifest's"));
        }
        let (row_groups, digest) = (0..metadata.metadata().num_row_groups(), XxHash3_128::new());
        Ok(Self { content, metadata, columns, expected, row_groups, batches: None, decoder: None, digest, rows: 0 })
    }

    /// Replaces `chunk` with the next rows. Returns false once there are none, and all have matched.
    pub fn read(&mut self, chunk: &mut Vec<u8>) -> Result<bool> {
        chunk.clear();
        while chunk.len() < CHUNK_BYTES {
            if self.decoder.as_mut().is_some_and(|decoder| decoder.append_row(chunk)) {
                self.rows += 1;
                continue;
            }
            self.decoder = None;
            let Some(batch) = self.next_batch().map_err(|error| self.expected.damaged(error))? else { break };
            self.decoder = Some(Decoder::new(&batch, &self.columns));
        }
        self.digest.write(chunk);
        if chunk.is_empty() && (self.rows != self.expected.rows || hex_of(&self.digest) != self.expected.copy_digest) {
            return Err(self.expected.damaged("its rows are not those that the server sent"));
        }
        Ok(!chunk.is_empty())
    }

    /// No batch spans row groups, so none holds more than one does, however large some of the rows are.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        loop {
            if let Some(batch) = self.batches.as_mut().and_then(Iterator::next) {
                return batch.map(Some);
            }
            self.batches = None;
            let Some(group) = self.row_groups.next() else { return Ok(None) };
            let row_bytes = (self.expected.copy_bytes / self.expected.rows.max(1)).max(1) as usize;
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(self.content.clone(), self.metadata.clone());
            let builder =
                builder.with_row_groups(vec![group]).with_batch_size((CHUNK_BYTES / row_bytes).clamp(1, 4_096));
            self.batches = Some(builder.build()?);
        }
    }
}

pub(crate) fn sha256(content: &[u8]) -> String {
    hex::encode(digest(&SHA256, content))
}

fn hex_of(digest: &XxHash3_128) -> String {
    format!("{:032x}", digest.finish_128())
}

fn unwritable(error: impl Display) -> Error {
    Error::Failed(format!("the rows cannot be written as Parquet: {error}"))
}
