//! Which exports an import reads. Where two could be meant, it refuses.

use std::collections::BTreeSet;

use pgretire::{Bounds, Result, database_id};
use tokio_postgres::Client;

use super::{Import, refused};
use crate::{Export, Store, layout};

impl Store {
    /// The exports, oldest first, and a notice for each stretch of time that they leave out.
    pub(super) async fn choose(&self, db: &Client, import: &Import) -> Result<(Vec<Export>, Vec<String>)> {
        let Import { family, bounds, .. } = import;
        let mut keys = self.keys(Some(family)).await?;
        let databases = choose_databases(db, import, keys.iter().map(|key| part(key, 1).to_owned()).collect()).await?;
        let is_skipped = |key: &str| import.skip.iter().any(|id| key.rsplit('_').next() == Some(id));
        keys.retain(|key| {
            databases.contains(part(key, 1)) && layout::may_overlap(part(key, 2), *bounds) && !is_skipped(key)
        });
        let listing = self.read_manifests(keys, Some(family)).await?;
        if let Some(damaged) = listing.damaged.first() {
            let id = damaged.location.rsplit('_').next().unwrap_or_default();
            let remedy = format!("restore it from a backup, or leave it out with --skip {id}");
            return Err(refused(format!("{}: {}", damaged.location, damaged.cause), remedy));
        }
        let mut exports = listing.exports;
        exports.retain(|export| export.bounds.lower < bounds.upper && bounds.lower < export.bounds.upper);
        if exports.is_empty() {
            let found = format!("{} has no export of the family {family} from {bounds}", self.location());
            return Err(refused(found, "`pgretire exports` lists those that it has"));
        }
        refuse_overlaps(&mut exports)?;
        exports.sort_by_key(|export| (export.bounds, export.exported_at));
        let gaps = gaps(&exports, *bounds).into_iter().map(|gap| format!("no export covers {gap}"));
        Ok((exports, gaps.collect()))
    }
}

fn part(key: &str, index: usize) -> &str {
    key.split('/').nth(index).unwrap_or_default()
}

async fn choose_databases(db: &Client, import: &Import, found: BTreeSet<String>) -> Result<BTreeSet<String>> {
    let unclear = |why: String| {
        let all = found.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        refused(why, format!("choose with --source among: {all}"))
    };
    let mut chosen = BTreeSet::new();
    for name in &import.databases {
        let named =
            found.iter().filter(|it| *it == name || it.rsplit_once('-').is_some_and(|(plain, _)| plain == name));
        match named.collect::<Vec<_>>()[..] {
            [one] => chosen.insert(one.clone()),
            _ => return Err(unclear(format!("{name:?} is not one database with exports of this family"))),
        };
    }
    if !chosen.is_empty() || found.len() <= 1 {
        return Ok(if chosen.is_empty() { found } else { chosen });
    }
    let name: String = db.query_typed_one("SELECT current_database()::text", &[]).await?.get(0);
    let own = database_id(db).await?.map(|id| layout::database(&name, &id)).filter(|own| found.contains(own));
    own.map(|own| [own].into()).ok_or_else(|| unclear("several databases have exports of this family".to_owned()))
}

/// A database that was restored from a backup exports some partitions again. The same rows count once.
fn refuse_overlaps(exports: &mut Vec<Export>) -> Result<()> {
    let digests =
        |export: &Export| export.manifest.files.iter().map(|file| file.copy_digest.clone()).collect::<Vec<_>>();
    exports.sort_by(|a, b| (&a.manifest.database_id, a.bounds).cmp(&(&b.manifest.database_id, b.bounds)));
    let same_source = |a: &Export, b: &Export| a.manifest.database_id == b.manifest.database_id;
    exports.dedup_by(|a, b| same_source(a, b) && a.bounds == b.bounds && digests(a) == digests(b));
    match exports.array_windows().find(|[a, b]| same_source(a, b) && b.bounds.lower < a.bounds.upper) {
        Some([a, b]) => Err(refused(
            format!("the exports {} and {} both cover {}, with different rows", a.id, b.id, b.bounds.lower),
            "leave out one of them with --skip ID",
        )),
        None => Ok(()),
    }
}

fn gaps(exports: &[Export], wanted: Bounds) -> Vec<Bounds> {
    let (mut gaps, mut covered) = (Vec::new(), wanted.lower);
    for bounds in exports.iter().map(|export| export.bounds).chain([Bounds::new(wanted.upper, wanted.upper)]) {
        gaps.extend((covered < bounds.lower).then(|| Bounds::new(covered, bounds.lower)));
        covered = covered.max(bounds.upper);
    }
    gaps
}
