//! From the rules of a config file to a family for each of their tables.

use std::collections::{BTreeMap, HashMap, HashSet};

use pgretire::{Engine, Error, FamilySpec, FoundTable, Problem, TableName, Tables};

use crate::config::{self, FamilyRule, Mistake, Source};

/// What the database said. While this stays the same, so do the families.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Found {
    /// The tables that a section names outright.
    outright: Vec<TableName>,
    /// For each rule.
    rules: Vec<Tables>,
    /// `None` if it has not been followed even once.
    tables: Vec<Option<Vec<Result<FoundTable, Problem>>>>,
    failures: Vec<Option<Problem>>,
}

/// The families of all rules.
#[derive(Default)]
pub struct Members {
    pub specs: Vec<FamilySpec>,
    /// By family, the index of its rule.
    pub rule_of: BTreeMap<String, usize>,
    pub mistakes: Vec<Mistake>,
    pub warnings: Vec<Problem>,
    /// The rules and the tables that the mistakes concern.
    pub failing: Vec<String>,
}

impl Found {
    /// A rule that cannot be followed just now keeps the tables that it had in `self`.
    pub async fn look_again(
        &self,
        engine: &Engine,
        rules: &[FamilyRule],
        outright: &[String],
    ) -> pgretire::Result<Self> {
        let mut found = Self::default();
        for rule in rules {
            let (mut tables, failure) = match engine.find_tables(&rule.tables).await {
                Err(Error::Refused(problem)) => {
                    let earlier = self.rules.iter().position(|earlier| *earlier == rule.tables);
                    (earlier.and_then(|index| self.tables[index].clone()), Some(problem))
                }
                tables => (Some(tables?), None),
            };
            // A query need not return its rows in any order.
            tables.iter_mut().for_each(|rows| rows.sort_by_cached_key(|row| format!("{row:?}")));
            found.rules.push(rule.tables.clone());
            found.tables.push(tables);
            found.failures.push(failure);
        }
        if !rules.is_empty() {
            found.outright = engine.resolve_tables(outright).await?;
        }
        Ok(found)
    }

    /// `taken` are the names of the other families.
    pub fn members(&self, rules: &[FamilyRule], taken: &HashSet<&str>, source: &Source) -> Members {
        let (mut members, outright) = (Members::default(), self.outright.iter().collect::<HashSet<_>>());
        let blame = |index: usize, problem| {
            source.blame(&["families", rules[index].template.name(), rules[index].key], problem)
        };
        let mut matches: HashMap<&TableName, Vec<(usize, &Option<String>)>> = HashMap::new();
        for (index, (tables, failure)) in self.tables.iter().zip(&self.failures).enumerate() {
            let (name, tables) = (rules[index].template.name(), tables.as_deref().unwrap_or_default());
            if failure.is_some() || tables.iter().any(Result::is_err) {
                members.failing.push(name.to_owned());
            }
            let problems = tables.iter().filter_map(|row| row.as_ref().err()).chain(failure);
            members.mistakes.extend(problems.map(|problem| blame(index, problem.clone())));
            for found in tables.iter().flatten().filter(|found| !outright.contains(&found.table)) {
                matches.entry(&found.table).or_default().push((index, &found.retention));
            }
            if tables.is_empty() && failure.is_none() {
                let found = format!("the rule {name} finds no table");
                members.warnings.push(Problem::new(found, format!("check its `{}`", rules[index].key)));
            }
        }

        // It may cover a table of another rule too, with a longer retention.
        let in_doubt = self.tables.contains(&None);
        if in_doubt && !matches.is_empty() {
            let found = "no rule retires anything while another cannot be followed";
            members.warnings.push(Problem::new(found, "mend that rule"));
        }
        let mut matches: Vec<_> = matches.into_iter().map(|(table, by)| (table.spelled(), by)).collect();
        matches.sort();
        for (name, mut by) in matches {
            by.dedup();
            let (index, retention) = by[by.len() - 1];
            let spec = match by[0].0 {
                first if first != index => Err(Problem::new(
                    format!("the rule {} covers it too", rules[first].template.name()),
                    "narrow one of the two, or give the table a section of its own",
                )),
                _ if by.len() > 1 => {
                    Err(Problem::new("the query gives it several retentions", "return each table once"))
                }
                _ if taken.contains(name.as_str()) => {
                    Err(Problem::new("another family has this name", "rename that one"))
                }
                _ => family(&rules[index], &name, retention.as_deref()),
            };
            match spec {
                Ok(spec) => {
                    members.specs.push(if in_doubt { spec.retire(false) } else { spec });
                    members.rule_of.insert(name, index);
                }
                Err(problem) => {
                    members.mistakes.push(blame(index, of_family(&name, problem)));
                    members.failing.push(name);
                }
            }
        }
        members
    }
}

fn family(rule: &FamilyRule, name: &str, retention: Option<&str>) -> Result<FamilySpec, Problem> {
    let mut spec = rule.template.for_table(name, name);
    match retention {
        Some(text) => spec = spec.retention(config::retention(text)?),
        None if rule.has_retention => {}
        None => {
            return Err(Problem::new("the query gives it no retention", "return one, or give the rule a `retention`"));
        }
    }
    spec.check().map_err(|error| error.problem)?;
    Ok(spec)
}

/// A rule's line in the file does not say which of its tables is meant.
pub fn of_family(name: &str, problem: Problem) -> Problem {
    Problem::new(format!("{name}: {}", problem.found), problem.remedy)
}
