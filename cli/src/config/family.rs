//! `[families.NAME]`.

use pgretire::{FamilySpec, Problem, SqlGuard, Unfinished};

use super::section::{Result, Section};

const KEYS: &[&str] = &[
    "table",
    "interval",
    "retention",
    "retire",
    "brake",
    "premake",
    "key",
    "time_zone",
    "grace",
    "unfinished",
    "guard",
];

pub(super) fn read(section: &Section<'_>, built_in: &[FamilySpec]) -> Result<FamilySpec> {
    section.allow(KEYS)?;
    if built_in.iter().any(|spec| spec.name() == section.name()) {
        return Err(section.wrong("name", Problem::new("[batches] has a family of this name", "choose another")));
    }
    let mut spec = FamilySpec::new(
        section.name(),
        section.required("table", "\"public.events\"", Section::text)?,
        section.required("interval", "\"week\"", Section::parsed)?,
        section.required("retention", "\"30 days\"", Section::parsed)?,
    )
    .brake(section.flag("brake")?.unwrap_or(true));
    if let Some(retire) = section.flag("retire")? {
        spec = spec.retire(retire);
    }
    if let Some(premake) = section.number("premake", "0 to 1,000")? {
        spec = spec.premake(premake);
    }
    if let Some(key) = section.parsed("key")? {
        spec = spec.key(key);
    }
    if let Some(time_zone) = section.text("time_zone")? {
        spec = spec.time_zone(time_zone.trim());
    }
    if let Some(grace) = section.parsed("grace")? {
        spec = spec.grace(grace);
    }
    if let Some(condition) = section.text("unfinished")? {
        spec = spec.guard(Unfinished::new(condition));
    }
    if let Some(query) = section.text("guard")? {
        spec = spec.guard(SqlGuard::new(query));
    }
    spec.check().map_err(|error| section.place(error))?;
    Ok(spec)
}
