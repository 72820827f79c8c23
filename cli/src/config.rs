//! The config file. `docs/configuration.md` lists every key.

mod batches;
mod family;
mod mistake;
mod section;
mod settings;
mod sweep;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use pgretire::{DeclaredSweep, FamilySpec, Problem, Settings, SweepSettings};
use toml::de::DeTable;

pub use batches::BatchService;
pub use mistake::{Mistake, Mistakes, Source};
use section::Section;

/// The file that is read unless another is named.
pub const DEFAULT_PATH: &str = "pgretire.toml";
const MAX_BYTES: u64 = 10_000_000;

/// A config file that is right as far as can be told without the database.
#[derive(Default)]
pub struct Config {
    pub source: Source,
    pub engine: Settings,
    pub sweeper: SweepSettings,
    /// The declared families, then the batch families.
    pub families: Vec<FamilySpec>,
    pub sweeps: Vec<DeclaredSweep>,
    pub batches: Option<BatchService>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Mistakes> {
        let text = read(path).map_err(|problem| Source::new(path, "").mistake(None, &[], problem))?;
        Self::parse(path, &text)
    }

    fn parse(path: &Path, text: &str) -> Result<Self, Mistakes> {
        let mut source = Source::new(path, text);
        let document = DeTable::parse(text).map_err(|error| source.syntax(text, &error))?.into_inner();
        source.index(&document);

        let root = Section::root(&source, &document);
        let mut mistakes = Mistakes::default();
        mistakes.note(root.allow(&["families", "batches", "sweeps", "engine", "sweeper"]));
        let engine = mistakes.note(root.section("engine", settings::engine)).flatten().unwrap_or_default();
        let sweeper = mistakes.note(root.section("sweeper", settings::sweeper)).flatten().unwrap_or_default();
        let batches = mistakes.note(root.section("batches", batches::read)).flatten();
        let built_in = batches.as_ref().map(|service| service.batches.specs()).unwrap_or_default();
        let mut families = root.named_sections("families", |section| family::read(section, &built_in), &mut mistakes);
        families.extend(built_in);
        let sweeps = root.named_sections("sweeps", |section| sweep::read(section, &families), &mut mistakes);
        mistakes.into_result()?;
        Ok(Self { source, engine, sweeper, families, sweeps, batches })
    }

    /// Refuses a file with which every command would succeed at doing nothing.
    pub fn require_work(&self) -> Result<(), Mistake> {
        if !self.families.is_empty() || !self.sweeps.is_empty() {
            return Ok(());
        }
        let problem = Problem::new("it declares nothing", "add a [families.NAME], [batches] or [sweeps.NAME] section");
        Err(self.source.mistake(None, &[], problem))
    }
}

fn read(path: &Path) -> Result<String, Problem> {
    let unreadable = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => Problem::new("there is no such file", "create it, or name another with --config"),
        _ => Problem::new(format!("it cannot be read: {error}"), "mend that, or name another file with --config"),
    };
    let file = File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    (&file).take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_BYTES {
        // A pipe has no size.
        let size = file.metadata().ok().map(|metadata| metadata.len()).filter(|&size| size > MAX_BYTES);
        let size = size.map(|size| format!(", {size} bytes,")).unwrap_or_default();
        let found = format!("its size{size} is past the limit of 10 MB");
        return Err(Problem::new(found, "check that --config names the right file"));
    }
    String::from_utf8(bytes).map_err(|error| Problem::new(format!("it is not UTF-8 ({error})"), "save it as UTF-8"))
}
