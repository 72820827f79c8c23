//! What a store holds, by its manifests alone.

use std::collections::{BTreeSet, HashSet};

use futures_util::{StreamExt, stream};
use object_store::path::Path;
use pgretire::{Bounds, Moment, Result};
use serde::Serialize;

use crate::manifest::{self, Manifest};
use crate::{Store, layout};

/// How many manifests are fetched at a time.
const FETCHES: usize = 16;

/// One partition's rows in a store.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Export {
    /// What tells it from every other.
    pub id: String,
    /// The family's name.
    pub family: String,
    /// The database that it came from: its name and its id, as the folder has them.
    pub database: String,
    /// The partition.
    pub partition: String,
    /// The time that it covers.
    pub bounds: Bounds,
    /// How many rows it holds.
    pub rows: u64,
    /// The size of its files.
    pub bytes: u64,
    /// When it was written.
    pub exported_at: Moment,
    /// The store, and its folder there.
    pub location: String,
    #[serde(skip)]
    pub(crate) key: String,
    #[serde(skip)]
    pub(crate) manifest: Manifest,
}

/// An export that cannot be read.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Damaged {
    /// The store, and its folder there.
    pub location: String,
    /// What is wrong.
    pub cause: String,
}

/// What [`Store::exports`] found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Listing {
    /// By family, database and time.
    pub exports: Vec<Export>,
    /// Those whose manifests cannot be read.
    pub damaged: Vec<Damaged>,
}

impl Listing {
    /// Counts each of these locations as damaged unless it is listed.
    pub fn expect<'a>(&mut self, locations: impl IntoIterator<Item = &'a String>) {
        let listed: HashSet<_> =
            self.exports.iter().map(|it| &it.location).chain(self.damaged.iter().map(|it| &it.location)).collect();
        let missing: BTreeSet<_> = locations.into_iter().filter(|location| !listed.contains(location)).collect();
        let cause = "it is missing from the store, or its manifest is";
        self.damaged.extend(missing.into_iter().map(|it| Damaged { location: it.clone(), cause: cause.to_owned() }));
    }
}

impl Export {
    /// Says why it could not be verified.
    pub fn damaged(&self, cause: &pgretire::Error) -> Damaged {
        Damaged { location: self.location.clone(), cause: cause.to_string() }
    }
}

impl Store {
    /// The exports of one family, or with `None` of all, from every database that uses the store.
    pub async fn exports(&self, family: Option<&str>) -> Result<Listing> {
        self.read_manifests(self.keys(family).await?, family).await
    }

    /// The folders that have a manifest.
    pub(crate) async fn keys(&self, family: Option<&str>) -> Result<Vec<String>> {
        let is_manifest = |path: &Path| path.filename() == Some(manifest::NAME) && path.parts().count() == 4;
        let found = self.objects_under(&family.map(layout::folder_name).unwrap_or_default(), is_manifest).await?;
        Ok(found.iter().filter_map(|object| Some(object.location.as_ref().rsplit_once('/')?.0.to_owned())).collect())
    }

    pub(crate) async fn read_manifests(&self, keys: Vec<String>, family: Option<&str>) -> Result<Listing> {
        let fetch = |key: String| async move {
            let content = self.read(&key, manifest::NAME, manifest::MAX_BYTES).await;
            (key, content.and_then(|content| Manifest::parse(&content)))
        };
        let (mut fetched, mut listing) = (stream::iter(keys).map(fetch).buffered(FETCHES), Listing::default());
        while let Some((key, manifest)) = fetched.next().await {
            let location = format!("{}/{key}", self.location());
            match manifest {
                // Some file systems take two names that differ in case for one.
                Ok(manifest) if family.is_some_and(|family| family != manifest.family) => {}
                Ok(manifest) => listing.exports.push(Export {
                    id: manifest.id.clone(),
                    family: manifest.family.clone(),
                    database: layout::database(&manifest.database, &manifest.database_id),
                    partition: manifest.partition.clone(),
                    bounds: Bounds::new(manifest.from, manifest.before),
                    rows: manifest.rows,
                    bytes: manifest.bytes(),
                    exported_at: manifest.exported_at,
                    location,
                    key,
                    manifest,
                }),
                Err(error) => {
                    // One error for a store that has gone down, and not one for each export.
                    self.check_reachable().await?;
                    listing.damaged.push(Damaged { location, cause: error.to_string() });
                }
            }
        }
        Ok(listing)
    }
}
