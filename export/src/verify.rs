//! Reading an export back through the decoder that an import uses.

use futures_util::{StreamExt, TryStreamExt, stream};
use pgretire::Result;

use crate::file::Reader;
use crate::manifest::{DataFile, Manifest};
use crate::{Export, Store, blocking};

impl Store {
    /// Reads every file of the export, and fails unless it has the rows that the server sent. `progress` is
    /// told the size of each file that has matched.
    pub async fn verify(&self, export: &Export, progress: impl FnMut(u64) + Send) -> Result<()> {
        self.read_back(&export.key, &export.manifest, progress).await
    }

    pub(crate) async fn read_back(&self, key: &str, manifest: &Manifest, mut progress: impl FnMut(u64)) -> Result<()> {
        let check = |index: usize| async move {
            let file = &manifest.files[index];
            let (mut reader, mut chunk) = (self.open_file(key, manifest, file).await?, Vec::new());
            blocking(move || {
                while reader.read(&mut chunk)? {}
                Ok(())
            })
            .await
            .map(|()| file.bytes)
        };
        // Two at a time stay within the memory that writing takes.
        let mut checked = stream::iter(0..manifest.files.len()).map(check).buffer_unordered(2);
        while let Some(bytes) = checked.try_next().await? {
            progress(bytes);
        }
        Ok(())
    }

    pub(crate) async fn open_file(&self, key: &str, manifest: &Manifest, file: &DataFile) -> Result<Reader> {
        let content = self.read(key, &file.name, file.bytes).await?;
        let (columns, file) = (manifest.columns.clone(), file.clone());
        blocking(move || Reader::new(content, columns, file)).await
    }
}
