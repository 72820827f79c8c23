//! One pass over a table, from a binary `COPY` to the files in the store. The server, the encoder and the store
//! all work at once.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::try_join;
use pgretire::{ExportSource, Ident, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{Sender, UnboundedReceiver, UnboundedSender, channel, unbounded_channel};
use tokio::task::JoinSet;
use tokio_postgres::Client;

use crate::column::Column;
use crate::file::{Chunk, Writer};
use crate::manifest::DataFile;
use crate::rows::Rows;
use crate::{Store, blocking, panicked};

impl Store {
    /// Returns the files, and the columns that have to be written as text.
    pub(crate) async fn copy(
        &self,
        db: &Client,
        source: &ExportSource,
        key: &str,
        columns: Arc<[Column]>,
    ) -> Result<(Vec<DataFile>, BTreeSet<usize>)> {
        let rows = Rows::open(db, &source.bucket.table, &columns).await?;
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
