//! One pass over a table, from a binary `COPY` to the files in the store. The server, the encoder and the store
//! all work at once.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{TryStreamExt, try_join};
use pgretire::{Error, ExportSource, Ident, Result, TableName};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, UnboundedReceiver, UnboundedSender, channel, unbounded_channel};
use tokio::task::JoinSet;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, CopyOutStream};

use crate::column::{Column, Form};
use crate::file::{CHUNK_BYTES, Chunk, Writer};
use crate::manifest::DataFile;
use crate::{Store, blocking, panicked};

/// What a binary `COPY` begins and ends with.
pub(crate) const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const COPY_TRAILER: &[u8] = b"\xff\xff";

/// The encoder compresses in bursts, at the end of a page or a row group. The server goes on for this much meanwhile.
const READ_AHEAD_BYTES: usize = 8 << 20;

impl Store {
    /// Returns the files, and the columns that have to be written as text.
    pub(crate) async fn copy(
        &self,
        db: &Client,
        source: &ExportSource,
        key: &str,
        columns: Arc<[Column]>,
    ) -> Result<(Vec<DataFile>, BTreeSet<usize>)> {
        let copy = format!("COPY {} TO STDOUT (FORMAT binary)", rows_of(db, &source.bucket.table, &columns).await?);
        let rows = Rows { stream: Box::pin(db.copy_out(&copy).await?), begun: false };
        let writer = Writer::new(columns, source.column.as_ref().map(Ident::as_str));

        let ((send_full, full), (send_empty, empty)) = (unbounded_channel(), unbounded_channel());
        let (send_file, mut encoded) = channel::<(DataFile, Bytes)>(1);
        let store = async {
            let mut files = Vec::new();
            while let Some((file, content)) = encoded.recv().await {
                self.create(key, &file.name, content).await?;
                files.push(file);
            }
            Ok(files)
        };
        let encode = blocking(move || encode(writer, full, &send_empty, &send_file));
        // As a task, it runs on the thread that drives the connection, and no other is woken for every packet.
        let mut reader = JoinSet::new();
        reader.spawn(rows.read(send_full, empty));
        let read = async { reader.join_next().await.and_then(Result::ok).ok_or_else(panicked)? };
        let ((), misfits, files) = try_join!(read, encode, store)?;
        Ok((files, misfits))
    }
}

/// The table itself where that will do, since a query costs the server a tenth more.
async fn rows_of(db: &Client, table: &TableName, columns: &[Column]) -> Result<String> {
    let as_text = |column: &Column| column.form == Form::Text;
    let value = |column: &Column| if as_text(column) { column.as_text() } else { column.ident().to_string() };
    let values = columns.iter().map(value).collect::<Vec<_>>().join(", ");
    let copyable = db.query_typed_one(sql!("table_is_copyable"), &[(&table.to_string(), Type::TEXT)]).await?;
    Ok(if copyable.get(0) && !columns.iter().any(as_text) {
        format!("{table} ({values})")
    } else {
        format!("(SELECT {values} FROM {table})")
    })
}

/// Gives each chunk back empty, with the size that it had. A closed channel means that the pass has failed elsewhere.
fn encode(
    mut writer: Writer,
    mut full: UnboundedReceiver<Chunk>,
    empty: &UnboundedSender<(Chunk, usize)>,
    files: &Sender<(DataFile, Bytes)>,
) -> Result<BTreeSet<usize>> {
    while let Some(mut chunk) = full.blocking_recv() {
        let size = chunk.bytes.len();
        let file = writer.write(&mut chunk)?;
        let _ = empty.send((chunk, size));
        // It waits until the store has taken the file, so that no more than two are in memory.
        if file.is_some_and(|file| {
            files.blocking_send(file).is_err() || Handle::current().block_on(files.reserve()).is_err()
        }) {
            break;
        }
    }
    Ok(writer.misfits)
}

/// The server sends each row as a message of its own, the first with the header.
struct Rows {
    stream: Pin<Box<CopyOutStream>>,
    begun: bool,
}

impl Rows {
    async fn read(mut self, full: UnboundedSender<Chunk>, mut empty: UnboundedReceiver<(Chunk, usize)>) -> Result<()> {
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
                return if chunk.last { Ok(()) } else { Err(malformed()) };
            }
            chunk.bytes.extend_from_slice(row);
            chunk.rows += 1;
        }
        Ok(())
    }
}
