//! The handler that deletes stored objects.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::OnceCell;

use super::{Handler, Item};
use crate::model::BoxError;

/// The requests in flight for one batch.
const CONCURRENCY: usize = 32;

/// Deletes the object whose path is each item's payload. One that is already gone counts as deleted,
/// as long as the store itself is there.
#[derive(Clone, Debug)]
pub struct DeleteObjects(Arc<dyn ObjectStore>);

impl DeleteObjects {
    /// Paths are relative to the root of `store`. One that is empty, has a `..` segment, or starts or
    /// ends with `/` fails: two spellings of one path would let one owner delete another's object.
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self(store)
    }

    /// One request an object: a bulk request's errors need not say which object they are about.
    async fn delete(&self, item: &Item, listing: &OnceCell<Option<String>>) -> Option<(i64, BoxError)> {
        let Some(path) =
            Path::parse(&item.payload).ok().filter(|path| !item.payload.is_empty() && path.as_ref() == item.payload)
        else {
            return Some((item.id, "the item is not the path of an object, with no slash at either end".into()));
        };
        let cause = match self.0.delete(&path).await {
            Ok(()) => None,
            // A folder that is missing lists as an empty one.
            Err(object_store::Error::NotFound { path: file, source }) if source.is::<io::Error>() => {
                let root = std::path::Path::new(&file).ancestors().nth(path.parts().count());
                root.filter(|root| !root.is_dir()).map(|root| format!("the store's folder {root:?} is missing"))
            }
            // A bucket that is missing answers with the same 404 as an object.
            Err(object_store::Error::NotFound { .. }) => listing.get_or_init(|| self.listing_error()).await.clone(),
            Err(error) => Some(root_cause(&error).replace(path.as_ref(), "…")),
        };
        cause.map(|cause| (item.id, cause.into()))
    }

    async fn listing_error(&self) -> Option<String> {
        let error = self.0.list(None).next().await?.err()?;
        Some(format!("the store is missing or cannot be listed: {}", root_cause(&error)))
    }
}

#[async_trait]
impl Handler for DeleteObjects {
    async fn handle(&self, _key: &str, items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        let listing = OnceCell::new();
        let deletions: Vec<_> = items.iter().map(|item| self.delete(item, &listing)).collect();
        let outcomes: Vec<_> = stream::iter(deletions).buffer_unordered(CONCURRENCY).collect().await;
        Ok(outcomes.into_iter().flatten().collect())
    }
}

/// The outer errors quote the path or the URL, which is row content.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
