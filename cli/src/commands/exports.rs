//! `exports` and `import`. They work with the config file's stores alone, without a registry.

use std::collections::HashSet;

use anyhow::{Result, bail};
use pgretire::{Bounds, printable};
use pgretire_export::{Export, Import, Listing, Store};
use serde_json::json;

use crate::args::{self, Global};
use crate::config::{Config, ConfigFile};
use crate::exit::{BadArgument, Exit};
use crate::output::words::{count, instant, size};
use crate::output::{self, Progress, table};
use crate::service::pool;

const HEADER: [&str; 8] = ["family", "database", "from (UTC)", "before", "rows", "size", "exported", "id"];

pub async fn list(global: &Global, args: &args::Exports) -> Result<Exit> {
    let (progress, family) = (Progress::start("listing"), args.family.as_deref());
    let (stores, is_rule) = stores(global, family)?;
    let mut all = Listing::default();
    for store in stores {
        let family = family.filter(|_| !is_rule);
        let kept = if args.verify { kept_in(global, &store, family).await } else { HashSet::new() };
        let mut listing = store.exports(family).await?;
        if !kept.is_empty() {
            // Asked again, since one may have expired during the listing.
            listing.expect(kept.intersection(&kept_in(global, &store, family).await));
        }
        if args.verify {
            verify(&store, &mut listing, &progress).await;
        }
        all.exports.extend(listing.exports);
        all.damaged.extend(listing.damaged);
    }
    drop(progress);
    let report = json!({ "exports": all.exports, "damaged": all.damaged, "verified": args.verify });
    output::show(global, &report, || describe(&all, args.verify))?;
    for damaged in all.damaged.iter().filter(|_| !global.json) {
        output::warn(&format!("fault: {}: {}\n", printable(&damaged.location), printable(&damaged.cause)));
    }
    Ok(if all.damaged.is_empty() { Exit::Done } else { Exit::Attention })
}

/// The locations of the exports that the registry has in this store: none if there is no registry to ask.
async fn kept_in(global: &Global, store: &Store, family: Option<&str>) -> HashSet<String> {
    let query = "SELECT location FROM pgretire.export_status \
                 WHERE state = 'kept' AND starts_with(location, $1 || '/') AND family = coalesce($2, family)";
    let ask = async {
        let db = pool(global)?.get().await.map_err(pgretire::Error::from)?;
        Ok::<_, anyhow::Error>(db.query(query, &[&store.location(), &family]).await.map_err(pgretire::Error::from)?)
    };
    let rows = ask.await.inspect_err(|error| {
        output::warn(&format!("note: without the registry, an export that is wholly missing is not noticed: {error}\n"))
    });
    rows.iter().flatten().map(|row| row.get(0)).collect()
}

/// Moves the exports that do not match to the damaged ones.
async fn verify(store: &Store, listing: &mut Listing, progress: &Progress) {
    let (mut done, total) = (0, listing.exports.iter().map(|export| export.bytes).sum());
    for export in std::mem::take(&mut listing.exports) {
        let advance = |bytes| {
            done += bytes;
            progress.say_share("verifying", done, total);
        };
        match store.verify(&export, advance).await {
            Ok(()) => listing.exports.push(export),
            Err(error) => listing.damaged.push(export.damaged(&error)),
        }
    }
}

fn describe(Listing { exports, damaged, .. }: &Listing, verified: bool) -> String {
    if exports.is_empty() {
        return if damaged.is_empty() { "There are no exports.\n" } else { "" }.to_owned();
    }
    let (rows, bytes) = exports.iter().fold((0, 0), |(rows, bytes), it| (rows + it.rows, bytes + it.bytes));
    let totals = format!("{}, {}, {}", count(exports.len(), "export"), count(rows as usize, "row"), size(bytes as i64));
    let verdict = if verified { ": read back, and as the server sent them" } else { "" };
    format!("{}{totals}{verdict}.\n", table::render(HEADER, exports.iter().map(row)))
}

fn row(export: &Export) -> [String; 8] {
    let [family, database, id] =
        [&export.family, &export.database, &export.id].map(|text| printable(text).into_owned());
    let [from, before, at] = [export.bounds.lower, export.bounds.upper, export.exported_at].map(instant);
    [family, database, from, before, export.rows.to_string(), size(export.bytes as i64), at, id]
}

pub async fn import(global: &Global, args: &args::Import) -> Result<Exit> {
    let progress = Progress::start("looking for the exports");
    let store = store_with(stores(global, Some(&args.family))?.0, &args.family).await?;
    let mut import = Import::new(&args.family, Bounds::new(args.from, args.before), &args.into);
    (import.databases, import.skip, import.plain_types) = (args.source.clone(), args.skip.clone(), args.plain_types);
    let mut db = pool(global)?.get().await.map_err(pgretire::Error::from)?;
    let imported = store.import(&mut db, &import, |done, total| progress.say_share("importing", done, total)).await?;
    drop(progress);
    output::show(global, &imported, || {
        let notices: String = imported.notices.iter().map(|notice| format!("note: {}\n", printable(notice))).collect();
        let (rows, exports) = (count(imported.rows as usize, "row"), count(imported.exports.len(), "export"));
        let listed = table::render(HEADER, imported.exports.iter().map(row));
        format!("{listed}{notices}Imported {rows} from {exports} into {}, verified.\n", imported.table.label())
    })?;
    Ok(Exit::Done)
}

/// The stores in which the family's exports may be, and whether the name is a rule's.
fn stores(global: &Global, family: Option<&str>) -> Result<(Vec<Store>, bool)> {
    let config = Config::parse(&ConfigFile::read(global.config.as_deref())?, &[])?;
    let stores = config.stores.of(family);
    if stores.is_empty() {
        bail!(BadArgument("no section of the config file has `export`; add it, to name the store".to_owned()));
    }
    Ok((stores, config.rules.iter().any(|rule| Some(rule.template.name()) == family)))
}

async fn store_with(mut stores: Vec<Store>, family: &str) -> Result<Store> {
    if stores.len() > 1 {
        for store in std::mem::take(&mut stores) {
            let Listing { exports, damaged, .. } = store.exports(Some(family)).await?;
            stores.extend((exports.len() + damaged.len() > 0).then_some(store));
        }
    }
    match <[Store; 1]>::try_from(stores) {
        Ok([store]) => Ok(store),
        Err(none) if none.is_empty() => {
            bail!("no store has exports of a family {family:?}; `pgretire exports` lists them")
        }
        Err(_) => bail!("several stores have exports of a family {family:?}; use a config file that names only one"),
    }
}
