//! Copying one export into the table: straight, or through a second table where values need a cast or a filter.

use std::pin::{Pin, pin};

use bytes::Bytes;
use futures_util::{SinkExt, TryFutureExt, try_join};
use pgretire::{Bounds, Error, Result, TableName};
use tokio_postgres::{CopyInSink, Transaction};

use super::target::{Target, stored_type};
use crate::column::Column;
use crate::copy::{COPY_HEADER, COPY_TRAILER};
use crate::file::{CHUNK_BYTES, Reader};
use crate::{Export, Store, blocking};

pub(super) struct Loader<'a> {
    store: &'a Store,
    db: &'a Transaction<'a>,
    target: &'a Target,
    /// The second table and its columns. It is used again, since each new one takes locks until commit.
    staging: Option<(TableName, String)>,
}

impl<'a> Loader<'a> {
    pub fn new(store: &'a Store, db: &'a Transaction<'a>, target: &'a Target) -> Self {
        Self { store, db, target, staging: None }
    }

    /// Returns how many rows the table has gained.
    pub async fn load(
        &mut self,
        export: &Export,
        wanted: Bounds,
        progress: impl FnMut(u64),
        notices: &mut Vec<String>,
    ) -> Result<u64> {
        let (columns, target) = (&export.manifest.columns, self.target);
        let is_cut = export.bounds.lower < wanted.lower || wanted.upper < export.bounds.upper;
        let is_time = |it: &&Column| it.plain_type == "date" || it.plain_type.starts_with("timestamp");
        let key = columns.iter().find(|it| Some(&it.name) == export.manifest.key_column.as_ref()).filter(is_time);
        if is_cut && key.is_none() {
            notices.push(format!(
                "all rows from {} are loaded, since their key is no column of a time type",
                export.bounds
            ));
        }
        let (key, names) = (key.filter(|_| is_cut), list(columns, |column| column.ident().to_string()));
        if key.is_none() && columns.iter().all(|column| target.takes(column)) {
            return self.copy(export, &format!("{} ({names})", target.table), progress).await;
        }

        let staging = self.stage(export).await?;
        self.copy(export, &staging.to_string(), progress).await?;
        for (column, differs) in columns.iter().filter_map(|column| Some((column, target.alters(column)?))) {
            if self.db.query_opt(&format!("SELECT 1 FROM {staging} WHERE {differs} LIMIT 1"), &[]).await?.is_some() {
                let found = format!(
                    "the type {} has changed, and would alter values of the column {}",
                    column.declared_type, column.name
                );
                return Err(super::refused(found, "use --plain-types"));
            }
        }
        let values = list(columns, |column| target.cast(column));
        let insert = format!("INSERT INTO {} ({names}) SELECT {values} FROM {staging}", target.table);
        let Some(key) = key else { return Ok(self.db.execute(&insert, &[]).await?) };
        let at = format!("CAST({} AS {}\n)::timestamptz", key.ident(), key.plain_type);
        self.db.execute("SELECT set_config('TimeZone', $1, true)", &[&export.manifest.time_zone]).await?;
        let rows = self
            .db
            .execute(&format!("{insert} WHERE {at} >= $1 AND {at} < $2"), &[&wanted.lower, &wanted.upper])
            .await?;
        self.db.batch_execute("SET LOCAL TimeZone = 'UTC'").await?;
        Ok(rows)
    }

    /// An empty table that takes the export's columns as they are stored.
    async fn stage(&mut self, export: &Export) -> Result<TableName> {
        let columns = list(&export.manifest.columns, |column| format!("{} {}\n", column.ident(), stored_type(column)));
        if let Some((table, _)) = self.staging.as_ref().filter(|(_, made)| *made == columns) {
            self.db.batch_execute(&format!("TRUNCATE {table}")).await?;
            return Ok(table.clone());
        }
        self.finish().await?;
        let name: String = self.db.query_one("SELECT 'pgretire_import_' || pg_current_xact_id()", &[]).await?.get(0);
        // Unlike a temporary table, it needs no further privilege.
        let table = TableName::new(self.target.table.schema.as_str(), name);
        self.db.batch_execute(&format!("CREATE UNLOGGED TABLE {table} ({columns})")).await?;
        Ok(self.staging.insert((table, columns)).0.clone())
    }

    pub async fn finish(&mut self) -> Result<()> {
        let Some((table, _)) = self.staging.take() else { return Ok(()) };
        Ok(self.db.batch_execute(&format!("DROP TABLE {table}")).await?)
    }

    async fn copy(&self, export: &Export, into: &str, mut progress: impl FnMut(u64)) -> Result<u64> {
        let Export { key, manifest, .. } = export;
        let mut sink = pin!(self.db.copy_in(&format!("COPY {into} FROM STDIN (FORMAT binary)")).await?);
        sink.feed(Bytes::from_static(COPY_HEADER)).await?;
        // Each file is fetched while the one before it is sent.
        let open = |index: usize| async move {
            let Some(file) = manifest.files.get(index) else { return Ok(None) };
            self.store.open_file(key, manifest, file).await.map(Some)
        };
        let (mut next, mut index) = (open(0).await?, 0);
        while let Some(reader) = next {
            (next, ()) = try_join!(open(index + 1), send(reader, sink.as_mut()))?;
            progress(manifest.files[index].bytes);
            index += 1;
        }
        sink.feed(Bytes::from_static(COPY_TRAILER)).await?;
        match sink.finish().await? {
            rows if rows == manifest.rows => Ok(rows),
            rows => Err(Error::Failed(format!("the server took {rows} of its {} rows", manifest.rows))),
        }
    }
}

/// Each chunk is decoded while the one before it is sent.
async fn send(mut reader: Reader, mut sink: Pin<&mut CopyInSink<Bytes>>) -> Result<()> {
    let mut ready = Vec::new();
    loop {
        let decode = blocking(move || {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
            reader.read(&mut chunk)?;
            Ok((reader, chunk))
        });
        ((reader, ready), ()) = try_join!(decode, sink.send(Bytes::from(ready)).err_into())?;
        if ready.is_empty() {
            return Ok(());
        }
    }
}

fn list(columns: &[Column], each: impl Fn(&Column) -> String) -> String {
    columns.iter().map(each).collect::<Vec<_>>().join(", ")
}
