//! A family's protections, as the registry stores them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Grace, Problem, printable};

/// One protection of a family. Once an engine has stored it, an engine without it drops nothing there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "rule", content = "value", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    /// An `unfinished` condition.
    Unfinished(String),
    /// A `guard` query.
    Guard(String),
    /// A guard written in Rust, by name.
    RustGuard(String),
    /// A completion step, by name.
    Completion(String),
    /// A grace of at least this length.
    Grace(Grace),
    /// An export to this store.
    Export(String),
    /// An `export_retention` of at least this length.
    ExportRetention(Grace),
}

impl Rule {
    /// SQL cannot be compared by what it means, so only the same text protects as much.
    fn protects_as_much_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Grace(own), Self::Grace(other)) | (Self::ExportRetention(own), Self::ExportRetention(other)) => {
                match (own, other) {
                    (Grace::For(own), Grace::For(other)) => own.approximate() >= other.approximate(),
                    _ => *own == Grace::Forever,
                }
            }
            _ => self == other,
        }
    }

    /// What `stored` asks for and `own` does not give.
    pub(crate) fn missing(own: &[Self], stored: &[Self]) -> Vec<Self> {
        let lacking = stored.iter().filter(|rule| !own.iter().any(|own| own.protects_as_much_as(rule)));
        Self::strongest(lacking)
    }

    /// Without those that another makes needless.
    pub(crate) fn strongest<'a>(rules: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut kept: Vec<Self> = Vec::new();
        for rule in rules {
            if !kept.iter().any(|other| other.protects_as_much_as(rule)) {
                kept.retain(|other| !rule.protects_as_much_as(other));
                kept.push(rule.clone());
            }
        }
        kept
    }

    pub(crate) fn lacking(rules: &[Self]) -> Problem {
        let rules: Vec<_> = rules.iter().map(Self::to_string).collect();
        Problem::new(
            format!("the family is protected by {}, which these settings lack", rules.join(" and ")),
            "put that back, or accept the change with `pgretire shorten`",
        )
    }

    pub(crate) fn to_json(rules: &[Self]) -> String {
        serde_json::to_string(rules).expect("rules are plain data")
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfinished(condition) => write!(f, "unfinished `{}`", printable(condition)),
            Self::Guard(query) => write!(f, "guard `{}`", printable(query)),
            Self::RustGuard(name) => write!(f, "the guard {}", printable(name)),
            Self::Completion(name) => write!(f, "the completion step {}", printable(name)),
            Self::Grace(grace) => write!(f, "grace `{}`", String::from(*grace)),
            Self::Export(store) => write!(f, "export `{}`", printable(store)),
            Self::ExportRetention(length) => write!(f, "export_retention `{}`", String::from(*length)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grace(length: &str) -> Rule {
        Rule::Grace(length.parse().unwrap())
    }

    #[test]
    fn a_longer_grace_stands_in_for_a_shorter_one_and_other_text_for_nothing() {
        let stored = [grace("2 days"), Rule::Unfinished("a".into()), grace("1 week")];
        assert_eq!(Rule::missing(&[Rule::Unfinished("a".into()), grace("forever")], &stored), []);
        assert_eq!(Rule::missing(&[Rule::Guard("a".into()), grace("1 day")], &stored), stored[1..]);
    }

    #[test]
    fn the_stored_form_stays_readable() {
        let stored = r#"[{"rule":"rust_guard","value":"Jobs"},{"rule":"grace","value":"1 month 2 days"}]"#;
        let rules = [Rule::RustGuard("Jobs".into()), grace("1 month 2 days")];
        assert_eq!(Rule::to_json(&rules), stored);
        assert_eq!(serde_json::from_str::<Vec<Rule>>(stored).unwrap(), rules);
    }
}
