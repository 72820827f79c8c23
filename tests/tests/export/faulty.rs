//! A folder behind a store that misbehaves on request.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use pgretire::async_trait;
use pgretire_export::Store;
use pgretire_tests::eventually;

use crate::site::Site;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Refuse,
    /// The request takes effect, and then fails.
    LoseTheReply,
    /// It takes effect, and the client's own retry then finds the object there.
    Repeat,
    /// A write stores other bytes.
    Garble,
    /// It waits for as long as the fault is set.
    Hang,
}

type Plan = Box<dyn Fn(usize, &str) -> Option<Fault> + Send>;

#[derive(Clone)]
pub struct Faulty(Arc<State>);

struct State {
    folder: LocalFileSystem,
    location: String,
    plan: Mutex<Plan>,
    requests: AtomicUsize,
    struck: AtomicUsize,
}

impl Faulty {
    pub fn new(site: &Site) -> Self {
        let (folder, location) =
            (LocalFileSystem::new_with_prefix(site.location()).unwrap(), site.location().to_owned());
        Self(Arc::new(State {
            folder,
            location,
            plan: Mutex::new(Box::new(|_, _| None)),
            requests: 0.into(),
            struck: 0.into(),
        }))
    }

    /// It has the folder's name, so an engine with the plain folder can take over.
    pub fn store(&self) -> Store {
        Store::new(Arc::new(self.clone()), &self.0.location)
    }

    /// From now on `plan` is asked with each request's number, and words such as `put manifest.json`.
    pub fn plan(&self, plan: impl Fn(usize, &str) -> Option<Fault> + Send + 'static) {
        *self.0.plan.lock().unwrap() = Box::new(plan);
    }

    pub fn on(&self, words: &'static str, fault: Fault) {
        self.plan(move |_, request| request.starts_with(words).then_some(fault));
    }

    pub fn mend(&self) {
        self.plan(|_, _| None);
    }

    pub fn struck(&self) -> usize {
        self.0.struck.load(SeqCst)
    }

    pub async fn wait_until_struck(&self) {
        eventually("the fault strikes", async || self.struck() > 0).await;
    }

    async fn serve<T>(
        &self,
        verb: &str,
        path: &Path,
        request: impl AsyncFnOnce(Option<Fault>) -> Result<T>,
    ) -> Result<T> {
        let (number, words) =
            (self.0.requests.fetch_add(1, SeqCst), format!("{verb} {}", path.filename().unwrap_or_default()));
        let planned = || self.0.plan.lock().unwrap()(number, &words);
        let fault = planned();
        self.0.struck.fetch_add(fault.is_some().into(), SeqCst);
        while planned() == Some(Fault::Hang) {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        let failure = || Err(Error::Generic { store: "test", source: "the store is out of order".into() });
        match fault {
            Some(Fault::Refuse) => failure(),
            Some(Fault::LoseTheReply) => request(fault).await.and_then(|_| failure()),
            _ => request(fault).await,
        }
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let put = async |fault| {
            let mut content: Vec<u8> = payload.iter().flatten().copied().collect();
            if fault == Some(Fault::Repeat) {
                self.0.folder.put(path, payload.clone()).await?;
            }
            if fault == Some(Fault::Garble) {
                content[30] ^= 1;
            }
            self.0.folder.put_opts(path, content.into(), options).await
        };
        self.serve("put", path, put).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.serve("get", path, async |_| self.0.folder.get_opts(path, options).await).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        paths.and_then(move |path| this.clone().delete_one(path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let listed = stream::once(self.clone().list_all(prefix.cloned().unwrap_or_default()));
        listed.map_ok(|objects| stream::iter(objects).map(Ok)).try_flatten().boxed()
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        unreachable!("an upload in parts cannot be create-only")
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.folder.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("nothing is copied within the store")
    }
}

impl Faulty {
    async fn delete_one(self, path: Path) -> Result<Path> {
        self.serve("delete", &path, async |_| self.0.folder.delete(&path).await).await.map(|()| path.clone())
    }

    async fn list_all(self, prefix: Path) -> Result<Vec<ObjectMeta>> {
        self.serve("list", &prefix, async |_| self.0.folder.list(Some(&prefix)).try_collect().await).await
    }
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.location)
    }
}

impl fmt::Debug for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
