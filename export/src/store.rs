//! A folder or a store of objects, with a time limit on every request and no credential in any error.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use pgretire::{Error, Problem, Result};

use crate::{blocking, folder, manifest, s3};

/// For the requests that a family's other work waits for.
pub(crate) const QUICK: Duration = Duration::from_secs(10);
/// A hold waits for a deletion, and gives up after two minutes.
const DELETING: Duration = Duration::from_secs(60);
const EXAMPLES: &str = "write a whole path such as \"/var/lib/archive\", or \"s3://bucket/prefix\"";

/// Where exports are kept. Give it to [`FamilySpec::export`](pgretire::FamilySpec::export); clones share their connections.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    timeout: Duration,
}

#[derive(Default)]
struct Shared {
    location: String,
    folder: Option<PathBuf>,
    /// Used at the first request, since that reads the system's certificates.
    s3: Option<(s3::Settings, Path)>,
    objects: OnceLock<Arc<dyn ObjectStore>>,
    /// Until when a failed probe stands.
    down: Mutex<Option<(Instant, String)>>,
}

impl Store {
    /// A folder such as `/var/lib/archive`, which must exist when it is used, or `s3://bucket/prefix`. This does no I/O.
    ///
    /// For S3 it reads the `AWS_*` environment variables, and at the first request installs `ring` as the
    /// process's rustls provider if there is none.
    pub fn open(location: &str) -> Result<Self, Problem> {
        let location = location.trim();
        if location.contains("://") && location.contains(['@', '?']) {
            let remedy = "name only the bucket and a prefix, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
            return Err(Problem::new("it seems to hold credentials or options", remedy));
        }
        let wrong = |why: &str| Problem::new(format!("{location:?} {why}"), EXAMPLES);
        let shared = match location.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
                    return Err(wrong("does not begin with the name of a bucket"));
                }
                let prefix = Path::parse(prefix).map_err(|_| wrong("has an empty, relative or unprintable part"))?;
                let location = format!("s3://{bucket}/{prefix}").trim_end_matches('/').to_owned();
                Shared { location, s3: Some((s3::Settings::from_environment(bucket), prefix)), ..Shared::default() }
            }
            Some(_) => return Err(wrong("is neither a folder nor an S3 bucket")),
            None => {
                // Where files go must not depend on where the command is started.
                let folder: PathBuf = std::path::Path::new(location).components().collect();
                let prefix =
                    Path::from_absolute_path(&folder).map_err(|_| wrong("is relative, or has a part such as `..`"))?;
                let objects = PrefixStore::new(LocalFileSystem::new().with_fsync(true), prefix);
                let (location, objects) = (folder.display().to_string(), OnceLock::from(Arc::new(objects) as Arc<_>));
                Shared { location, folder: Some(folder), objects, ..Shared::default() }
            }
        };
        Ok(Self::of(shared))
    }

    /// Any other store whose writes are durable, and can be create-only. `location` names it in the registry.
    pub fn new(objects: Arc<dyn ObjectStore>, location: impl Into<String>) -> Self {
        Self::of(Shared { location: location.into(), objects: objects.into(), ..Shared::default() })
    }

    fn of(shared: Shared) -> Self {
        Self { shared: Arc::new(shared), timeout: Duration::from_secs(300) }
    }

    /// The longest that the store may take for one file of about 16 MB. Default: 5 minutes.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The store's name.
    pub fn location(&self) -> &str {
        &self.shared.location
    }

    fn objects(&self) -> Result<&Arc<dyn ObjectStore>> {
        let Shared { objects, s3, .. } = &*self.shared;
        if let (None, Some((settings, prefix))) = (objects.get(), s3) {
            let bucket = settings.connect().map_err(|error| self.failed(&error))?;
            return Ok(objects.get_or_init(|| Arc::new(PrefixStore::new(bucket, prefix.clone()))));
        }
        Ok(objects.get().expect("only S3 is set up late"))
    }

    fn failed(&self, error: &object_store::Error) -> Error {
        let mut message = error.to_string();
        // The HTTP client words the cause only at the end of the chain.
        let root = std::iter::successors(std::error::Error::source(error), |cause| cause.source()).last();
        if let Some(root) = root.map(ToString::to_string).filter(|root| !message.contains(root)) {
            message = format!("{message}: {root}");
        }
        let secrets = self.shared.s3.iter().flat_map(|(settings, _)| settings.secrets());
        let message = secrets.fold(s3::without_body(&message), |message, secret| message.replace(&secret, "…"));
        Error::Failed(format!("{}: {message}", self.location()))
    }

    pub(crate) async fn within<T>(&self, limit: Duration, request: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = limit.min(self.timeout);
        let silent = |_| Error::Failed(format!("{} has not answered within {limit:?}", self.location()));
        tokio::time::timeout(limit, request).await.map_err(silent)?
    }

    async fn in_folder(&self, work: impl FnOnce(&std::path::Path) -> Result<()> + Send + 'static) -> Result<()> {
        let Some(root) = self.shared.folder.clone() else { return Ok(()) };
        self.within(self.timeout, blocking(move || folder::require(&root).and_then(|()| work(&root)))).await
    }

    /// A failure stands for a few times as long as it took, so that many families do not each wait for a silent store.
    pub(crate) async fn check_reachable(&self) -> Result<()> {
        let down = || self.shared.down.lock().unwrap_or_else(PoisonError::into_inner);
        let started = Instant::now();
        if let Some((_, cause)) = down().as_ref().filter(|(until, _)| started < *until) {
            return Err(Error::Failed(cause.clone()));
        }
        let probe = async {
            self.in_folder(|_| Ok(())).await?;
            self.objects()?
                .list(Some(&Path::from("pgretire-probe")))
                .try_next()
                .await
                .map_err(|error| self.failed(&error))
        };
        self.within(QUICK, probe).await.map(drop).inspect_err(|error| {
            *down() = (started.elapsed() >= QUICK / 10).then(|| (started + started.elapsed() * 5, error.to_string()));
        })
    }

    pub(crate) async fn prepare_folder(&self, key: &str) -> Result<()> {
        let family = family_of(key);
        self.in_folder(move |root| folder::create_private(root, &family)).await
    }

    /// Nothing removes a family's folder, so without it this is not the store that has its exports.
    pub(crate) async fn require_folder(&self, key: &str) -> Result<()> {
        let family = family_of(key);
        self.in_folder(move |root| folder::require(&root.join(family))).await
    }

    /// Never overwrites. After a lost reply the object may be there already, so the caller reads it back.
    pub(crate) async fn create(&self, key: &str, name: &str, content: Bytes) -> Result<()> {
        let create = async {
            match self.objects()?.put_opts(&path(key).join(name), content.into(), PutMode::Create.into()).await {
                Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
                Err(error) => Err(self.failed(&error)),
            }
        };
        self.within(self.timeout, create).await
    }

    pub(crate) async fn read(&self, key: &str, name: &str, most_bytes: u64) -> Result<Bytes> {
        let read = async {
            let object = self.objects()?.get(&path(key).join(name)).await.map_err(|error| match error {
                object_store::Error::NotFound { .. } => Error::Failed(format!("{name} is missing")),
                error => self.failed(&error),
            })?;
            if object.meta.size > most_bytes {
                return Err(Error::Failed(format!("{name} is damaged: it is larger than {most_bytes} bytes")));
            }
            object.bytes().await.map_err(|error| self.failed(&error))
        };
        self.within(self.timeout, read).await
    }

    /// The objects under `key` that are `wanted`, by name.
    pub(crate) async fn objects_under(&self, key: &str, wanted: impl Fn(&Path) -> bool) -> Result<Vec<ObjectMeta>> {
        self.in_folder(|_| Ok(())).await?;
        let (mut listing, mut found) = (self.objects()?.list(Some(&path(key))), Vec::new());
        while let Some(object) = self.within(self.timeout, async { Ok(listing.next().await) }).await? {
            found.extend(Some(object.map_err(|error| self.failed(&error))?).filter(|object| wanted(&object.location)));
        }
        found.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(found)
    }

    /// The manifest goes first, so that no part of an export passes for a whole one.
    pub(crate) async fn remove(&self, key: &str) -> Result<()> {
        if path(key).parts().count() != 3 || path(key).as_ref() != key {
            return Err(Error::Failed(format!("{key:?} is not the folder of an export")));
        }
        let remove = async {
            let paths = self.objects_under(key, |_| true).await?.into_iter().map(|object| object.location);
            let (manifests, files): (Vec<_>, _) = paths.partition(|path| path.filename() == Some(manifest::NAME));
            for paths in [manifests, files] {
                let mut deleted = self.objects()?.delete_stream(stream::iter(paths).map(Ok).boxed());
                while deleted.try_next().await.map_err(|error| self.failed(&error))?.is_some() {}
            }
            let key = key.to_owned();
            self.in_folder(move |root| folder::remove(root, &key)).await
        };
        self.within(DELETING, remove).await
    }
}

fn family_of(key: &str) -> String {
    key.split('/').next().unwrap_or_default().to_owned()
}

fn path(key: &str) -> Path {
    Path::from(key)
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.location()).finish()
    }
}
