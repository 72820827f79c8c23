//! `export` and `export_retention`, of a family or of `[batches]`.

use std::cell::RefCell;
use std::collections::BTreeMap;

use pgretire::FamilySpec;
use pgretire_export::Store;

use super::retention;
use super::section::{Result, Section};

/// The stores that a config file names. Sections that name the same one share its connections.
#[derive(Default)]
pub struct Stores {
    by_location: RefCell<BTreeMap<String, Store>>,
    /// For each family or rule.
    locations: RefCell<BTreeMap<String, Option<String>>>,
}

impl Stores {
    /// Gives the family the section's two settings.
    pub(super) fn apply(&self, section: &Section<'_>, spec: FamilySpec) -> Result<FamilySpec> {
        let store = section.parsed_by("export", Store::open)?;
        let location = store.as_ref().map(|store| store.location().to_owned());
        self.locations.borrow_mut().insert(spec.name().to_owned(), location.clone());
        // A section that takes back the default store takes back its retention too.
        let applies = store.is_some() || section.table.get("export_retention").is_some();
        let spec =
            spec.export_retention(section.parsed_by("export_retention", retention)?.flatten().filter(|_| applies));
        Ok(match location.zip(store) {
            Some((location, store)) => {
                spec.export(self.by_location.borrow_mut().entry(location).or_insert(store).clone())
            }
            None => spec,
        })
    }

    /// The store of the section of this name. For any other name all of them, since a rule finds its families
    /// only in a database that has their tables.
    pub fn of(&self, name: Option<&str>) -> Vec<Store> {
        let (stores, locations) = (self.by_location.borrow(), self.locations.borrow());
        match name.and_then(|name| locations.get(name)?.as_ref()) {
            Some(location) => vec![stores[location].clone()],
            None => stores.values().cloned().collect(),
        }
    }
}
