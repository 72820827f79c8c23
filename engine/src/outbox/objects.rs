//! The handler that deletes stored objects.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use super::{Handler, Item};
use crate::BoxError;

/// The requests in flight for one batch.
const CONCURRENCY: usize = 32;

/// Deletes the object whose path is each item's payload. One that is already gone counts as deleted.
#[derive(Clone, Debug)]
pub struct DeleteObjects(Arc<dyn ObjectStore>);

impl DeleteObjects {
    /// Paths are relative to the root of `store`. One that is empty, has a `..` segment, or starts or
    /// ends with `/` fails: two spellings of one path would let one owner delete another's object.
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self(store)
    }

    /// One request an object: a bulk request's errors need not say which object they are about.
    async fn delete(&self, item: &Item) -> Option<(i64, BoxError)> {
        let Some(path) =
            Path::parse(&item.payload).ok().filter(|path| !item.payload.is_empty() && path.as_ref() == item.payload)
        else {
            return Some((item.id, "the item is not the path of an object, with no slash at either end".into()));
        };
        match self.0.delete(&path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => None,
            Err(error) => Some((item.id, root_cause(&error).replace(path.as_ref(), "…").into())),
        }
    }
}

#[async_trait]
impl Handler for DeleteObjects {
    async fn handle(&self, _key: &str, items: &[Item]) -> Result<Vec<(i64, BoxError)>, BoxError> {
        let deletions: Vec<_> = items.iter().map(|item| self.delete(item)).collect();
        let outcomes: Vec<_> = stream::iter(deletions).buffer_unordered(CONCURRENCY).collect().await;
        Ok(outcomes.into_iter().flatten().collect())
    }
}

/// The outer errors quote the path or the URL, which is row content.
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
