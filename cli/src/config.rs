//! The config file. `docs/configuration.md` lists every key.

mod batches;
mod export;
mod family;
mod file;
mod mistake;
mod section;
mod settings;
mod sweep;

use pgretire::{DeclaredSweep, FamilySpec, Problem, Settings, SweepBacklog, SweepSettings};
use toml::de::DeTable;

pub use batches::BatchService;
use export::Stores;
use family::Declared;
pub use family::{FamilyRule, retention};
pub use file::ConfigFile;
pub use mistake::{Mistake, Mistakes, Source};
use section::Section;

/// A config file that is right as far as can be told without the database.
#[derive(Default)]
pub struct Config {
    pub source: Source,
    pub engine: Settings,
    pub sweeper: SweepSettings,
    /// The declared families, those that the rules have found, and the batch families.
    pub families: Vec<FamilySpec>,
    pub rules: Vec<FamilyRule>,
    pub sweeps: Vec<DeclaredSweep>,
    pub batches: Option<BatchService>,
    pub stores: Stores,
}

impl Config {
    /// `found` are the families of the file's rules, once those have been looked up.
    pub fn parse(ConfigFile { path, text, .. }: &ConfigFile, found: &[FamilySpec]) -> Result<Self, Mistakes> {
        let mut source = Source::new(path, text);
        let document = DeTable::parse(text).map_err(|error| source.syntax(text, &error))?.into_inner();
        source.index(&document);

        let root = Section::root(&source, &document);
        let (mut mistakes, stores) = (Mistakes::default(), Stores::default());
        mistakes.note(root.allow(&["families", "defaults", "batches", "sweeps", "engine", "sweeper"]));
        let engine = mistakes.note(root.section("engine", settings::engine)).flatten().unwrap_or_default();
        let sweeper = mistakes.note(root.section("sweeper", settings::sweeper)).flatten().unwrap_or_default();
        let batches = mistakes.note(root.section("batches", |section| batches::read(section, &stores))).flatten();
        let built_in = batches.as_ref().map(|service| service.specs.clone()).unwrap_or_default();
        let (mut families, mut rules) = (Vec::new(), Vec::new());
        // A mistake in the defaults would be repeated for every family.
        if let Some(defaults) = mistakes.note(root.section("defaults", family::defaults)) {
            let read = |section: &Section<'_>| family::read(&section.with_defaults(defaults), &built_in, &stores);
            for declared in root.named_sections("families", read, &mut mistakes) {
                match declared {
                    Declared::Family(spec) => families.push(spec),
                    Declared::Rule(rule) => rules.push(rule),
                }
            }
        }
        families.extend(found.iter().cloned().chain(built_in));
        let sweeps = root.named_sections("sweeps", |section| sweep::read(section, &families), &mut mistakes);
        if let Some(backlog) = SweepBacklog::of(&sweeps) {
            let exporting = families.iter_mut().filter(|spec| spec.exports());
            exporting.for_each(|spec| *spec = spec.clone().guard(backlog.clone()));
        }
        mistakes.into_result()?;
        Ok(Self { source, engine, sweeper, families, rules, sweeps, batches, stores })
    }

    /// Refuses a file with which every command would succeed at doing nothing.
    pub fn require_work(&self) -> Result<(), Mistake> {
        if !self.families.is_empty() || !self.rules.is_empty() || !self.sweeps.is_empty() {
            return Ok(());
        }
        let problem = Problem::new(
            "it declares nothing",
            "add a [families.NAME], [batches] or [sweeps.NAME] section, or run `pgretire init`",
        );
        Err(self.source.mistake(None, &[], problem))
    }
}
