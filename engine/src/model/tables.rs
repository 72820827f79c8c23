//! Ways to name many tables at once.

use std::str::FromStr;

use super::{Problem, TableName};

/// The tables that one rule covers. [`Engine::find_tables`](crate::Engine::find_tables) looks them up.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tables {
    /// Those whose names match.
    Matching(TablePattern),
    /// The range-partitioned children of this table, which is spelled as in SQL.
    PartitionsOf(String),
    /// Those that a query returns in its first column. A column `retention` may follow.
    From(String),
}

/// A table that a rule covers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundTable {
    /// The table.
    pub table: TableName,
    /// What a query gave as its retention.
    pub retention: Option<String>,
}

/// A schema and a table as SQL spells them, with `*` for any text and `?` for one letter outside quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TablePattern {
    /// As `LIKE` takes them.
    pub(crate) schema: String,
    pub(crate) name: String,
    /// The table's part has no wildcard.
    pub(crate) exact_name: bool,
}

impl FromStr for TablePattern {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let (mut parts, mut part, mut quoted, mut exact_name) = (Vec::new(), String::new(), false, true);
        let wrong = || {
            let remedy =
                "write a schema and a table, as in \"tenant_*.events\"; capitals and spaces need double quotes";
            Problem::new(format!("{text:?} is not a pattern of tables"), remedy)
        };
        let mut letters = text.trim().chars().peekable();
        while let Some(letter) = letters.next() {
            match letter {
                '"' if quoted && letters.next_if_eq(&'"').is_some() => part.push('"'),
                '"' => quoted = !quoted,
                '.' if !quoted => {
                    parts.push(std::mem::take(&mut part));
                    exact_name = true;
                }
                '*' | '?' if !quoted => {
                    part.push(if letter == '*' { '%' } else { '_' });
                    exact_name = false;
                }
                _ if !quoted && !letter.is_alphanumeric() && !matches!(letter, '_' | '$') => return Err(wrong()),
                '_' | '%' | '\\' => part.extend(['\\', letter]),
                _ => part.push(if quoted { letter } else { letter.to_ascii_lowercase() }),
            }
        }
        match &parts[..] {
            [schema] if !quoted && !schema.is_empty() && !part.is_empty() => {
                Ok(Self { schema: schema.clone(), name: part, exact_name })
            }
            _ => Err(wrong()),
        }
    }
}
