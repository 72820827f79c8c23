//! pg_partman's settings, in pgretire's terms.

use serde_json::Value;

use super::infer::{Survey, serial_key};
use crate::catalog::PartmanSet;
use crate::model::{
    Error, Grace, Interval, Key, KeyExpressions, PartitionName, Period, Problem, ProposedSettings, Result, TableName,
};

/// The columns that have no counterpart: each with the value that asks for nothing, and what happens instead.
const NOT_CARRIED: [(&str, Value, &str); 7] = [
    ("retention_keep_index", Value::Bool(true), "a detached table keeps its indexes"),
    ("retention_keep_publication", Value::Bool(false), "a detached table leaves the parent's publications"),
    ("drop_cascade_fk", Value::Bool(false), "rows that reference a partition keep it"),
    ("constraint_cols", Value::Null, "existing constraints stay, and no new ones are added"),
    ("publications", Value::Null, "publish the parent instead, with publish_via_partition_root"),
    ("subscription_refresh", Value::Null, "publish the parent instead, with publish_via_partition_root"),
    ("date_trunc_interval", Value::Null, "new partitions follow the calendar of time_zone"),
];

pub(super) async fn carry_over(
    survey: &mut Survey<'_>,
    table: &TableName,
    set: &PartmanSet,
    nested: bool,
) -> Result<ProposedSettings> {
    let stays = |found: String| Error::refused(found, "leave it to pg_partman");
    let mut settings = key(set).ok_or_else(|| stays(format!("its epoch is {:?}", set.epoch)))?;
    match survey.find_zone(table, &mut settings).await {
        Err(Error::Config(error))
            if error.key == "key" && settings.key.is_none() && settings.key_expressions.is_none() =>
        {
            return Err(serial_key());
        }
        found => drop(found?),
    }
    if nested || set.undo_in_progress {
        let found = if nested { "its partitions are themselves partitioned by range" } else { "it is being undone" };
        return Err(stays(found.to_owned()));
    }
    let unusable = |what: &str, problem: Problem| stays(format!("its {what} {}", problem.found));
    let interval: Interval = set.partition_interval.parse().map_err(|problem| unusable("interval", problem))?;
    (settings.interval, settings.premake) = (Some(interval), Some(set.premake.min(1_000)));
    if set.premake > 1_000 {
        settings.notes.push(format!("Not carried over: premake = {}. The limit is 1,000.", set.premake));
    }
    settings.partition_name = set.datetime_string.as_deref().and_then(naming).filter(|it| it.tells_apart(interval));
    if settings.partition_name.is_none() {
        settings.notes.push("Not carried over: datetime_string. New partitions get pgretire's own names.".to_owned());
    }
    if let Some(retention) = &set.retention {
        settings.retention =
            Some(no_sooner(survey, retention, &mut settings).await?.map_err(|problem| unusable("retention", problem))?);
    }
    if set.retention_keep_table || set.retention_schema.is_some() {
        (settings.grace, settings.grace_schema) = (Some(Grace::Forever), set.retention_schema.clone());
        settings.notes.push("pg_partman keeps its expired tables. Remove grace to drop them.".to_owned());
    }

    for (column, nothing, instead) in &NOT_CARRIED {
        if let Some(value) = set.rest.get(*column).filter(|value| *value != nothing) {
            settings.notes.push(format!("Not carried over: {column} = {value}; {instead}."));
        }
    }
    if set.rest.get("automatic_maintenance").is_some_and(|value| value == "off") {
        settings
            .notes
            .push("Its automatic_maintenance is off, so pg_partman may not be applying this retention.".to_owned());
    }
    Ok(settings)
}

fn key(set: &PartmanSet) -> Option<ProposedSettings> {
    let mut settings = ProposedSettings::default();
    match (set.epoch.as_str(), &set.time_encoder, &set.time_decoder) {
        ("seconds", ..) => settings.key = Some(Key::EpochSeconds),
        ("milliseconds", ..) => settings.key = Some(Key::EpochMillis),
        ("microseconds", ..) => settings.key = Some(Key::EpochMicros),
        ("nanoseconds", ..) => settings.key = Some(Key::EpochNanos),
        ("none", Some(encoder), _) if encoder.ends_with("uuid7_time_encoder") => settings.key = Some(Key::Uuidv7),
        ("none", Some(encoder), Some(decoder)) => {
            let (to_time, from_time) = (format!("{decoder}($1::text)"), format!("{encoder}($1)"));
            // These are run, so they must be names and nothing more.
            let is_name = |name: &String| name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '"'));
            settings.key_expressions =
                Some(KeyExpressions { to_time, from_time }).filter(|_| is_name(encoder) && is_name(decoder));
        }
        ("none", ..) => {}
        _ => return None,
    }
    Some(settings)
}

/// In a format of `to_char`, text is in quotes and fields are not.
fn naming(format: &str) -> Option<PartitionName> {
    let parts = format
        .split('"')
        .enumerate()
        .map(|(place, part)| if place % 2 == 0 { format!("{{{part}}}") } else { part.to_owned() });
    format!("{{table}}_p{}", parts.collect::<String>()).parse().ok()
}

/// pg_partman subtracts the retention from now, in days of the calendar. pgretire adds it to the partition's end,
/// in days of 24 hours. Where that could make a partition go sooner, the retention grows by the difference.
async fn no_sooner(
    survey: &Survey<'_>,
    retention: &str,
    settings: &mut ProposedSettings,
) -> Result<Result<Period, Problem>> {
    let row = match survey.session.row(sql!("partman_read_retention"), &[&retention]).await {
        Err(error) if error.code().is_some_and(|code| code.code().starts_with("22")) => {
            return Ok(Err(Problem::new(format!("{retention:?} is no interval"), "")));
        }
        row => row?,
    };
    let (text, has_months, has_days): (&str, bool, bool) =
        (row.get("text"), row.get("has_months"), row.get("has_days"));
    let clocks_change = row.get("clocks_change") || survey.is_guessed(&settings.time_zone);
    let margin = match (has_months, has_days) {
        (true, true) => "73 hours",
        (false, true) if clocks_change => "1 hour",
        _ => return Ok(text.parse()),
    };
    settings
        .notes
        .push(format!("The retention is pg_partman's {text} and {margin}, so that no partition goes sooner."));
    Ok(format!("{margin} {text}").parse())
}
