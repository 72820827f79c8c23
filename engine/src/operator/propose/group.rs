//! One rule for many tables that have the same settings, and a name for each family.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use crate::catalog::discovery;
use crate::db::Session;
use crate::model::{Ident, ProposedFamily, Result, TableName, Tables};

/// Fewer tables read better one by one.
const FEWEST: usize = 3;

/// `found` has one table each, with the schema and name of the table that it is a partition of.
pub(super) async fn group(
    session: &Session,
    found: Vec<(ProposedFamily, Option<Vec<String>>)>,
    taken_names: HashSet<String>,
) -> Result<Vec<ProposedFamily>> {
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (family, parent) in found {
        let name = parent.is_none().then(|| family.tables[0].name.as_str().to_owned());
        alike.entry((parent, name)).or_default().push(family);
    }
    let mut families = Vec::new();
    for ((parent, _), members) in alike {
        let parent = parent.map(|name| TableName::new(&name[0], &name[1]));
        families.extend(join(session, members, parent).await?);
    }

    let mut uses: HashMap<String, usize> = taken_names.into_iter().map(|name| (name, 1)).collect();
    let short = |family: &ProposedFamily| match family.names_tables.0 {
        "partitions_of" => family.name.clone(),
        _ => family.tables[0].name.as_str().to_owned(),
    };
    families.iter().for_each(|family| *uses.entry(short(family)).or_default() += 1);
    for family in &mut families {
        family.name = if uses[&short(family)] == 1 { short(family) } else { family.names_tables.1.clone() };
    }
    families.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(families)
}

/// The most common settings become a rule, if that finds no table but these. The others are named outright.
async fn join(
    session: &Session,
    members: Vec<ProposedFamily>,
    parent: Option<TableName>,
) -> Result<Vec<ProposedFamily>> {
    let sample = &members[..members.len().min(50)];
    let usual = sample.iter().max_by_key(|one| sample.iter().filter(|other| other.settings == one.settings).count());
    let Some(mut usual) = usual.map(|family| family.settings.clone()) else { return Ok(members) };
    let all: HashSet<_> = members.iter().map(|family| family.tables[0].clone()).collect();
    let (mut common, mut others): (Vec<_>, Vec<_>) = members.into_iter().partition(|family| family.settings == usual);
    let (names_tables, rule) = match &parent {
        Some(parent) => (("partitions_of", parent.spelled()), Some(Tables::PartitionsOf(parent.spelled()))),
        None => {
            let pattern = pattern(&common);
            // Without a common start, it would take any later table of that name.
            let rule = pattern.parse().ok().filter(|_| !pattern.starts_with('*'));
            (("tables", pattern), rule.map(Tables::Matching))
        }
    };
    if let Some(rule) = rule.filter(|_| common.len() >= FEWEST)
        && discovery::find(session, &rule, Duration::ZERO)
            .await?
            .iter()
            .flatten()
            .all(|found| all.contains(&found.table))
    {
        let tables = common.iter().flat_map(|family| family.tables.clone()).collect();
        let managed_in = common.iter().flat_map(|family| family.managed_in.clone()).collect();
        usual.notes.push("Tables that match later get these settings too. Check that only tenants can.".to_owned());
        let name = parent.map(|parent| parent.name.as_str().to_owned()).unwrap_or_default();
        common = vec![ProposedFamily { name, names_tables, tables, settings: usual, managed_in }];
    }
    others.extend(common);
    Ok(others)
}

/// What the schemas start with, short of any digits, which tell the tenants apart.
fn pattern(members: &[ProposedFamily]) -> String {
    let first = &members[0].tables[0];
    let mut start = first.schema.as_str();
    while !members.iter().all(|family| family.tables[0].schema.as_str().starts_with(start)) {
        start = &start[..start.floor_char_boundary(start.len() - 1)];
    }
    let start = Ident::new(start.trim_end_matches(|c: char| c.is_ascii_digit()));
    format!("{}*.{}", start.typed(), first.name.typed())
}
