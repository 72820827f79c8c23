//! `[batches]`, with `[batches.own_tables]` and `[batches.objects]`.

use std::path::PathBuf;

use pgretire::{FamilySpec, Problem, Queue, Sweep};
use pgretire_families::{BatchConfig, Batches, OwnTables};

use super::Stores;
use super::section::{Result, Section};
use crate::folder::Folder;

const KEYS: &[&str] = &[
    "schema",
    "max_expiry_seconds",
    "retire_archive",
    "retire_templates",
    "brake",
    "premake",
    "export",
    "export_retention",
    "archive_after",
    "erase_after",
    "recount_every",
    "find_orphans_every",
    "own_tables",
    "objects",
];

/// The batch families, and where their stored objects are deleted.
pub struct BatchService {
    pub batches: Batches,
    pub specs: Vec<FamilySpec>,
    pub objects: Option<(Queue, PathBuf)>,
}

pub(super) fn read(section: &Section<'_>, stores: &Stores) -> Result<BatchService> {
    section.allow(KEYS)?;
    let mut config = BatchConfig::new(section.required("max_expiry_seconds", "2592000", |section, key| {
        section.number(key, "a number of seconds, at most 100 years")
    })?);
    config.schema = section.text("schema")?.unwrap_or(&config.schema).to_owned();
    config.retire_archive = section.flag("retire_archive")?.unwrap_or(config.retire_archive);
    config.retire_templates = section.flag("retire_templates")?.unwrap_or(config.retire_templates);
    config.brake = section.flag("brake")?.unwrap_or(config.brake);
    config.premake = section.number("premake", "0 to 1,000")?.unwrap_or(config.premake);
    config.archive_after = section.duration("archive_after")?.unwrap_or(config.archive_after);
    config.erase_after = section.duration("erase_after")?.unwrap_or(config.erase_after);
    config.recount_every = section.duration("recount_every")?.unwrap_or(config.recount_every);
    config.find_orphans_every = section.duration("find_orphans_every")?.unwrap_or(config.find_orphans_every);
    config.own_tables = section.section("own_tables", own_tables)?;
    let batches = Batches::new(config).map_err(|error| section.place(error))?;
    let objects = section.section("objects", |section| objects(section, batches.objects_queue()))?;
    let specs = batches.specs().into_iter().map(|spec| stores.apply(section, spec)).collect::<Result<Vec<_>>>()?;
    specs.iter().try_for_each(FamilySpec::check).map_err(|error| section.place(error))?;
    Ok(BatchService { batches, specs, objects })
}

/// The remedy for a key that sets a retention of its own. Passing over one would delete earlier than
/// its author meant.
pub(super) fn replacement_of(key: &str) -> Option<&'static str> {
    ["batch_archive_retention_days", "template_retention_days"].contains(&key).then_some(
        "both batch families keep their data for `max_expiry_seconds` of [batches]: \
         set that to the longest time that either needs, and remove this key",
    )
}

fn own_tables(section: &Section<'_>) -> Result<OwnTables> {
    section.allow(&["archive", "templates", "template_file_column"])?;
    let mut tables = OwnTables::new(
        section.required("archive", "\"public.results\"", Section::text)?,
        section.required("templates", "\"public.lines\"", Section::text)?,
    );
    if let Some(column) = section.text("template_file_column")? {
        column.clone_into(&mut tables.template_file_column);
    }
    Ok(tables)
}

fn objects(section: &Section<'_>, queue: &str) -> Result<(Queue, PathBuf)> {
    section.allow(&["folder", "enabled", "batch_size", "concurrency", "max_attempts", "timeout"])?;
    let folder = PathBuf::from(section.required("folder", "\"/var/lib/uploads\"", Section::text)?);
    // What is deleted must not depend on where the command is started.
    if !folder.is_absolute() {
        return Err(section.wrong("folder", Problem::new(format!("{folder:?} is relative"), "give the whole path")));
    }
    let mut queue = Queue::new(queue, Folder(folder.clone())).enabled(section.flag("enabled")?.unwrap_or(false));
    if let Some(batch_size) = section.number("batch_size", "1 to 10,000")? {
        queue = queue.batch_size(batch_size);
    }
    if let Some(concurrency) = section.number("concurrency", "1 to 256")? {
        queue = queue.concurrency(concurrency);
    }
    if let Some(max_attempts) = section.number("max_attempts", "1 to 1,000")? {
        queue = queue.max_attempts(max_attempts);
    }
    if let Some(timeout) = section.duration("timeout")? {
        queue = queue.timeout(timeout);
    }
    queue.check().map_err(|error| section.place(error))?;
    Ok((queue, folder))
}
