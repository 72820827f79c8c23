//! A table's rows, from a binary `COPY`, in chunks.

use std::ops::Range;
use std::pin::Pin;

use futures_util::TryStreamExt;
use pgretire::{Error, Result, TableName};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, CopyOutStream};

use crate::column::{Column, Form};
use crate::file::{CHUNK_BYTES, Chunk};

/// What a binary `COPY` begins and ends with.
pub(crate) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const COPY_TRAILER: &[u8] = b"\xff\xff";

/// The encoder compresses in bursts, at the end of a page or a row group. The server goes on for this much meanwhile.
const READ_AHEAD_BYTES: usize = 8 << 20;

/// The server sends each row as a message of its own, the first with the header.
pub(crate) struct Rows {
    stream: Pin<Box<CopyOutStream>>,
    begun: bool,
    /// For a parallel scan, whose rows end with their `ctid`.
    sorter: Option<Sorter>,
}

impl Rows {
    pub async fn open(db: &Client, table: &TableName, columns: &[Column]) -> Result<Self> {
        let facts = db.query_typed_one(sql!("table_describe"), &[(&table.to_string(), Type::TEXT)]).await?;
        let (is_heap, has_generated): (bool, bool) = (facts.get("is_heap"), facts.get("has_generated"));
        let has = |form| columns.iter().any(|column| column.form == form && column.list_of.is_none());
        // Printing is most of the server's work, and a parallel worker can take on half of it. But such a worker
        // does not convert to the client's encoding.
        let in_parallel = is_heap && facts.get("same_encoding") && (has(Form::Jsonb) || has(Form::Text));
        let value = |column: &Column| match (column.form, column.list_of) {
            (Form::Text, _) => column.as_text(),
            // A `bytea` is sent as it is, so these are the type's own bytes.
            (Form::Jsonb, None) if in_parallel => format!("pg_catalog.jsonb_send({})", column.ident()),
            _ => column.ident().to_string(),
        };
        let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
        let source = if in_parallel {
            db.batch_execute(sql!("scan_in_parallel")).await?;
            format!("(SELECT {values}, ctid FROM {table})")
        } else if is_heap && !has_generated && !has(Form::Text) {
            // A query costs the server a tenth more.
            format!("{table} ({values})")
        } else {
            format!("(SELECT {values} FROM {table})")
        };
        let stream = Box::pin(db.copy_out(&format!("COPY {source} TO STDOUT (FORMAT binary)")).await?);
        Ok(Self { stream, begun: false, sorter: in_parallel.then(Sorter::default) })
    }

    pub async fn read(
        mut self,
        full: UnboundedSender<Chunk>,
        mut empty: UnboundedReceiver<(Chunk, usize)>,
    ) -> Result<()> {
        let mut ahead = 0;
        loop {
            let mut chunk = Chunk::default();
            while ahead >= READ_AHEAD_BYTES || (chunk.bytes.capacity() == 0 && !empty.is_empty()) {
                // Otherwise the encoder has failed, and tells why.
                let Some((spare, size)) = empty.recv().await else { return Ok(()) };
                (chunk, ahead) = (spare, ahead - size);
            }
            self.fill(&mut chunk).await?;
            ahead += chunk.bytes.len();
            let last = chunk.last;
            if full.send(chunk).is_err() || last {
                return Ok(());
            }
        }
    }

    async fn fill(&mut self, chunk: &mut Chunk) -> Result<()> {
        let malformed = || Error::Failed("the server's rows are not those of a binary COPY".to_owned());
        while chunk.bytes.len() < CHUNK_BYTES {
            let message = self.stream.try_next().await?.ok_or_else(malformed)?;
            let row = if self.begun { &message } else { message.strip_prefix(COPY_HEADER).ok_or_else(malformed)? };
            self.begun = true;
            if row == COPY_TRAILER {
                chunk.last = self.stream.try_next().await?.is_none();
                chunk.last.then_some(()).ok_or_else(malformed)?;
                break;
            }
            match &mut self.sorter {
                Some(sorter) => sorter.append(row, &mut chunk.bytes).ok_or_else(malformed)?,
                None => chunk.bytes.extend_from_slice(row),
            }
            chunk.rows += 1;
        }
        if let Some(sorter) = &mut self.sorter {
            sorter.sort(&mut chunk.bytes);
        }
        Ok(())
    }
}

/// Puts a chunk's rows back in the order in which they are stored. Interleaved, they would compress worse.
#[derive(Default)]
struct Sorter {
    rows: Vec<(u32, Range<usize>)>,
    spare: Vec<u8>,
}

impl Sorter {
    /// Appends the row without its last field, of which the block number is kept.
    fn append(&mut self, row: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
        let (fields, row) = row.split_first_chunk()?;
        let (values, &[.., a, b, c, d, _, _]) = row.split_last_chunk::<10>()?;
        let start = bytes.len();
        bytes.extend_from_slice(&u16::from_be_bytes(*fields).checked_sub(1)?.to_be_bytes());
        bytes.extend_from_slice(values);
        self.rows.push((u32::from_be_bytes([a, b, c, d]), start..bytes.len()));
        Some(())
    }

    fn sort(&mut self, bytes: &mut Vec<u8>) {
        // One large row is not worth a copy of it.
        if bytes.len() <= 2 * CHUNK_BYTES && !self.rows.is_sorted_by_key(|row| row.0) {
            self.rows.sort_by_key(|row| row.0);
            self.spare.clear();
            self.rows.iter().for_each(|(_, range)| self.spare.extend_from_slice(&bytes[range.clone()]));
            std::mem::swap(bytes, &mut self.spare);
        }
        self.rows.clear();
    }
}
