//! The config file that `init` prints.

use std::collections::HashSet;

use pgretire::{KeyExpressions, Proposal, ProposedFamily, printable};

use super::words::count;

pub fn config(proposal: &Proposal) -> String {
    let mut text = "# Written by `pgretire init`. Nothing is dropped until you set retire = true.\n\
                    # `pgretire plan` shows what would go.\n"
        .to_owned();
    let remarks = proposal.warnings.iter().map(ToString::to_string).chain(left_out(proposal));
    text.extend(remarks.map(|line| format!("#\n# {line}.\n")));
    text.extend(proposal.families.iter().map(section));

    let [save, hand_over] =
        statements(proposal).map(|each| each.iter().map(|sql| format!("#      {sql}\n")).collect::<String>());
    if !hand_over.is_empty() {
        text += &format!(
            "\n# To take these tables over from pg_partman, in this order:\n\
             # 1. Save its settings, for the way back.\n{save}\
             # 2. Run `pgretire migrate` and `pgretire run --once`, and start the daemon or the cron job.\n\
             # 3. Now that pgretire creates ahead, take the tables from pg_partman. Their partitions stay.\n{hand_over}\
             # 4. Run `pgretire plan`, and set retire = true.\n"
        );
    }
    text
}

pub fn left_out(proposal: &Proposal) -> Vec<String> {
    proposal.left_out.iter().map(|(table, why)| format!("Left out: {}: {why}", printable(table))).collect()
}

/// Those that save pg_partman's settings, and those that take the tables from it.
pub fn statements(proposal: &Proposal) -> [Vec<String>; 2] {
    let managed = || proposal.families.iter().flat_map(|family| &family.managed_in);
    let mut seen = HashSet::new();
    let configs = managed().map(|(config, _)| config).filter(|config| seen.insert(*config)).enumerate();
    let save = configs.map(|(number, config)| {
        let suffix = if number == 0 { String::new() } else { format!("_{number}") };
        format!("CREATE TABLE part_config_saved{suffix} AS TABLE {};", config.label())
    });
    let delete = managed()
        .map(|(config, name)| format!("DELETE FROM {} WHERE parent_table = {};", config.label(), sql_text(name)));
    [save.collect(), delete.collect()]
}

fn section(
    ProposedFamily { name, names_tables: (key, tables), tables: found, settings, .. }: &ProposedFamily,
) -> String {
    let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let mut text = "\n".to_owned();
    text.extend(settings.notes.iter().map(|note| format!("# {}\n", printable(note))));
    text +=
        &format!("[families.{}]\n{key} = {}", if is_bare { name.clone() } else { toml_text(name) }, toml_text(tables));
    text += &if *key == "table" { "\n".to_owned() } else { format!("  # {} today\n", count(found.len(), "table")) };
    let quoted = |value: &dyn ToString| toml_text(&value.to_string());
    let expressions = |KeyExpressions { to_time, from_time }: &_| {
        format!("{{ to_time = {}, from_time = {} }}", toml_text(to_time), toml_text(from_time))
    };
    let lines = [
        ("create", settings.interval.is_none().then(|| "false".to_owned())),
        ("interval", settings.interval.map(|it| quoted(&it))),
        ("premake", settings.premake.map(|it| it.to_string())),
        ("partition_name", settings.partition_name.as_ref().map(|it| quoted(it))),
        ("key", settings.key.map(|it| quoted(&it)).or(settings.key_expressions.as_ref().map(expressions))),
        ("time_zone", Some(quoted(&settings.time_zone))),
        ("retention", Some(settings.retention.map_or(quoted(&"forever"), |it| quoted(&it)))),
        ("grace", settings.grace.map(|it| quoted(&String::from(it)))),
        ("grace_schema", settings.grace_schema.as_ref().map(|it| quoted(it))),
        ("retire", Some("false".to_owned())),
    ];
    text.extend(lines.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))));
    text
}

/// Whether a character would end a comment's line, or act on a terminal.
fn acts(c: char) -> bool {
    printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8()
}

fn toml_text(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if acts(c) => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

fn sql_text(text: &str) -> String {
    let needs_escape = |c: char| c == '\\' || acts(c);
    let escape = |c: char| match c {
        '\'' => "''".to_owned(),
        _ if needs_escape(c) => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("{}'{}'", if text.contains(needs_escape) { "E" } else { "" }, text.chars().map(escape).collect::<String>())
}
