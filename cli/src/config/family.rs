//! `[families.NAME]` and `[defaults]`.

use pgretire::{FamilySpec, Interval, KeyExpressions, Period, Problem, SqlGuard, Tables, Unfinished};
use toml::de::{DeTable, DeValue};

use super::Stores;
use super::section::{Result, Section};

/// The keys that may stand in `[defaults]` too.
const SETTINGS: &[&str] = &[
    "interval",
    "column",
    "retention",
    "retire",
    "brake",
    "create",
    "premake",
    "partition_name",
    "key",
    "time_zone",
    "grace",
    "grace_schema",
    "export",
    "export_retention",
    "unfinished",
    "guard",
];
const RULES: [&str; 3] = ["tables", "partitions_of", "tables_from"];

pub(super) enum Declared {
    Family(FamilySpec),
    Rule(FamilyRule),
}

/// A section that stands for a family for each table that it finds.
#[derive(Clone)]
pub struct FamilyRule {
    /// The key that names the tables.
    pub key: &'static str,
    pub tables: Tables,
    /// Has the section's name.
    pub template: FamilySpec,
    /// If not, each row of the query must give one.
    pub has_retention: bool,
}

pub(super) fn defaults<'a>(section: &Section<'a>) -> Result<&'a DeTable<'a>> {
    section.allow(SETTINGS)?;
    Stores::default().apply(section, settings(section, "")?).map(|_| section.table)
}

pub(super) fn read(section: &Section<'_>, built_in: &[FamilySpec], stores: &Stores) -> Result<Declared> {
    section.allow(&[&["table"], SETTINGS, &RULES].concat())?;
    if built_in.iter().any(|spec| spec.name() == section.name()) {
        return Err(section.wrong("name", Problem::new("[batches] has a family of this name", "choose another")));
    }
    let mut given = ["table"].into_iter().chain(RULES).filter(|key| section.get(key).is_some());
    let key = given.next().unwrap_or("table");
    if let Some(second) = given.next() {
        return Err(section.wrong(second, Problem::new(format!("`{key}` names the tables too"), "keep one of the two")));
    }
    let text = section.required(key, "\"public.events\"", Section::text)?;
    if section.flag("create")? != Some(false) {
        section.required("interval", "\"week\"", Section::parsed::<Interval>)?;
    }
    if key != "tables_from" {
        section.required("retention", "\"30 days\"", |section, key| section.parsed_by(key, retention))?;
    }
    let template = stores.apply(section, settings(section, text)?)?;
    template.check().map_err(|error| section.place(error))?;
    let tables = match key {
        "table" => return Ok(Declared::Family(template)),
        "tables" => Tables::Matching(text.parse().map_err(|problem| section.wrong(key, problem))?),
        "partitions_of" => Tables::PartitionsOf(text.to_owned()),
        _ => Tables::From(text.to_owned()),
    };
    Ok(Declared::Rule(FamilyRule { key, tables, template, has_retention: section.get("retention").is_some() }))
}

/// `None` is for ever.
pub fn retention(text: &str) -> std::result::Result<Option<Period>, Problem> {
    if text.trim().eq_ignore_ascii_case("forever") { Ok(None) } else { text.parse().map(Some) }
}

fn settings(section: &Section<'_>, table: &str) -> Result<FamilySpec> {
    let mut spec = FamilySpec::existing(section.name(), table)
        .retention(section.parsed_by("retention", retention)?.flatten())
        .retire(section.flag("retire")?.unwrap_or(false))
        .brake(section.flag("brake")?.unwrap_or(true));
    if let (Some(interval), None | Some(true)) = (section.parsed("interval")?, section.flag("create")?) {
        spec = spec.interval(interval);
    }
    if let Some(column) = section.text("column")? {
        spec = spec.column(column);
    }
    if let Some(premake) = section.number("premake", "0 to 1,000")? {
        spec = spec.premake(premake);
    }
    if let Some(pattern) = section.parsed("partition_name")? {
        spec = spec.partition_name(pattern);
    }
    if let Some(DeValue::Table(_)) = section.get("key") {
        spec = section.section("key", key_expressions)?.into_iter().fold(spec, FamilySpec::key_expressions);
    } else if let Some(key) = section.parsed("key")? {
        spec = spec.key(key);
    }
    if let Some(time_zone) = section.text("time_zone")? {
        spec = spec.time_zone(time_zone.trim());
    }
    if let Some(grace) = section.parsed("grace")? {
        spec = spec.grace(grace);
    }
    if let Some(schema) = section.text("grace_schema")? {
        spec = spec.grace_schema(schema);
    }
    if let Some(condition) = section.text("unfinished")? {
        spec = spec.guard(Unfinished::new(condition));
    }
    if let Some(query) = section.text("guard")? {
        spec = spec.guard(SqlGuard::new(query));
    }
    Ok(spec)
}

fn key_expressions(section: &Section<'_>) -> Result<KeyExpressions> {
    section.allow(&["to_time", "from_time"])?;
    Ok(KeyExpressions {
        to_time: section.required("to_time", "\"to_timestamp($1)\"", Section::text)?.to_owned(),
        from_time: section.required("from_time", "\"extract(epoch FROM $1)\"", Section::text)?.to_owned(),
    })
}
