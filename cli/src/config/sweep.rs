//! `[sweeps.NAME]`.

use pgretire::{DeclaredSweep, FamilySpec, Sweep};

use super::section::{Result, Section};

pub(super) fn read(section: &Section<'_>, families: &[FamilySpec]) -> Result<DeclaredSweep> {
    section.allow(&["table", "where", "enabled", "every", "page_size"])?;
    let table = section.required("table", "\"public.users\"", Section::text)?;
    let condition = section.required("where", "\"deleted_at < now() - interval '1 hour'\"", Section::text)?;
    let mut sweep = DeclaredSweep::new(section.name(), table, condition, families);
    if let Some(enabled) = section.flag("enabled")? {
        sweep = sweep.enabled(enabled);
    }
    if let Some(interval) = section.duration("every")? {
        sweep = sweep.every(interval);
    }
    if let Some(page_size) = section.number("page_size", "1 to 100,000")? {
        sweep = sweep.page_size(page_size);
    }
    sweep.check().map_err(|error| section.place(error))?;
    Ok(sweep)
}
