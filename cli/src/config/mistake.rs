//! Saying where in the config file something is wrong.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use pgretire::{ConfigError, Problem, printable};
use toml::de::{DeTable, DeValue};

/// `families.events.retention` is as deep as keys go.
const DEPTH: usize = 3;

/// A config file, and the line of each of its keys.
#[derive(Default)]
pub struct Source {
    path: PathBuf,
    line_ends: Vec<usize>,
    offsets: HashMap<Vec<String>, usize>,
}

impl Source {
    pub(super) fn new(path: &Path, text: &str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { path: path.to_owned(), line_ends, offsets: HashMap::new() }
    }

    /// Remembers where the keys are, for the mistakes that only the database shows.
    pub(super) fn index(&mut self, document: &DeTable<'_>) {
        let mut tables = vec![(Vec::new(), document)];
        while let Some((parent, table)) = tables.pop() {
            for (key, value) in table {
                let keys = [&parent[..], &[key.get_ref().to_string()]].concat();
                if let (DeValue::Table(inner), true) = (value.get_ref(), keys.len() < DEPTH) {
                    tables.push((keys.clone(), inner));
                }
                self.offsets.insert(keys, key.span().start);
            }
        }
    }

    /// Blames a key. One that the section lacks is shown at the line of its default, or else of the section.
    pub fn blame(&self, keys: &[&str], problem: Problem) -> Mistake {
        let owned: Vec<_> = keys.iter().map(ToString::to_string).collect();
        let default = match keys {
            ["families", _, key, ..] if !self.has(&keys[..3]) => {
                self.offsets.get(&["defaults", key].map(str::to_owned)[..])
            }
            _ => None,
        };
        let offset = default.or_else(|| (1..=keys.len()).rev().find_map(|depth| self.offsets.get(&owned[..depth])));
        self.mistake(offset.copied(), keys, problem)
    }

    /// Whether the file has this section or key.
    pub fn has(&self, keys: &[&str]) -> bool {
        self.offsets.contains_key(&keys.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    /// Places the library's complaint about a key of the given section.
    pub fn place(&self, section: &[&str], error: ConfigError) -> Mistake {
        self.blame(&[section, &[error.key]].concat(), error.problem)
    }

    /// Unlike the parser's own message, this does not quote the line, which could hold a password.
    pub(super) fn syntax(&self, text: &str, error: &toml::de::Error) -> Mistake {
        let offset = error.span().map(|span| span.start);
        let before = offset.and_then(|offset| text.get(..offset)).unwrap_or_default();
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        let found = format!("this is not TOML at column {column}: {}", error.message());
        let remedy = "write each key once, as key = \"text\", key = 4 or key = true, with straight quotes";
        self.mistake(offset, &[], Problem::new(found, remedy))
    }

    pub(super) fn mistake(&self, offset: Option<usize>, keys: &[&str], problem: Problem) -> Mistake {
        let line = offset.map(|offset| self.line_ends.partition_point(|&end| end < offset) + 1);
        let key = keys.iter().map(|key| spelled(key)).collect::<Vec<_>>().join(".");
        Mistake { path: self.path.clone(), line, key, problem }
    }
}

fn spelled(key: &str) -> String {
    let bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if bare { key.to_owned() } else { format!("{key:?}") }
}

/// Something wrong in the config file. It displays as `file:line: key: found; remedy`.
#[derive(Clone, Debug, thiserror::Error)]
pub struct Mistake {
    path: PathBuf,
    line: Option<usize>,
    key: String,
    problem: Problem,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.path.to_string_lossy()))?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        if !self.key.is_empty() {
            write!(f, ": {}", self.key)?;
        }
        write!(f, ": {}", self.problem)
    }
}

/// All that is wrong in the config file, one mistake a line.
#[derive(Clone, Debug, Default, thiserror::Error)]
pub struct Mistakes(Vec<Mistake>);

impl Mistakes {
    /// Keeps the mistake, if there is one, so that the rest of the file can still be checked.
    pub fn note<T>(&mut self, result: Result<T, Mistake>) -> Option<T> {
        result.map_err(|mistake| self.0.push(mistake)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that `known` lacks, wherever they stand in their files.
    pub fn without(self, known: &Self) -> Self {
        let said = |it: &Mistake| (it.key.clone(), it.problem.found.clone());
        let known: HashSet<_> = known.0.iter().map(said).collect();
        Self(self.0.into_iter().filter(|mistake| !known.contains(&said(mistake))).collect())
    }

    pub fn into_result(self) -> Result<(), Self> {
        if self.is_empty() { Ok(()) } else { Err(Self::from_iter(self.0)) }
    }

    /// Prints them, for a command that goes on without those parts.
    pub fn warn(&self) {
        self.0.iter().for_each(|mistake| crate::output::warn(&format!("error: {mistake}\n")));
    }
}

impl From<Mistake> for Mistakes {
    fn from(mistake: Mistake) -> Self {
        Self(vec![mistake])
    }
}

impl FromIterator<Mistake> for Mistakes {
    fn from_iter<I: IntoIterator<Item = Mistake>>(mistakes: I) -> Self {
        let mut mistakes: Vec<_> = mistakes.into_iter().collect();
        mistakes.sort_by_key(|mistake| mistake.line);
        Self(mistakes)
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Mistake::to_string).collect::<Vec<_>>().join("\n"))
    }
}
