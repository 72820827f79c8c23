//! Deleting stored objects from a local folder.

use std::path::PathBuf;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use pgretire::{BoxError, DeleteObjects, Handler, Item, async_trait};

/// Looks for the folder at each delivery: while it is missing, its files must not count as deleted.
pub struct Folder(pub PathBuf);

#[async_trait]
impl Handler for Folder {
    async fn handle(&self, key: &str, items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        DeleteObjects::new(Arc::new(LocalFileSystem::new_with_prefix(&self.0)?)).handle(key, items).await
    }
}
