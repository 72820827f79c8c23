//! Typed values out of one `[section]`, or a mistake that names the line, the key and the remedy.

use std::str::FromStr;
use std::time::Duration;

use pgretire::{ConfigError, Problem};
use toml::de::{DeTable, DeValue};

use super::{Mistake, Mistakes, Source, batches};
use crate::typed;

pub(super) type Result<T> = std::result::Result<T, Mistake>;

pub(super) struct Section<'a> {
    source: &'a Source,
    keys: Vec<&'a str>,
    pub table: &'a DeTable<'a>,
    defaults: Option<&'a DeTable<'a>>,
}

impl<'a> Section<'a> {
    pub fn root(source: &'a Source, table: &'a DeTable<'a>) -> Self {
        Self { source, keys: Vec::new(), table, defaults: None }
    }

    pub fn with_defaults(&self, defaults: Option<&'a DeTable<'a>>) -> Self {
        Self { keys: self.keys.clone(), defaults, ..*self }
    }

    /// The NAME of `[families.NAME]`.
    pub fn name(&self) -> &'a str {
        self.keys.last().copied().unwrap_or_default()
    }

    /// Refuses the first key that is not one of `known`.
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        let Some(unknown) = self.keys_in_order().into_iter().find(|key| !known.contains(key)) else { return Ok(()) };
        let likeness = |key: &&&str| (100.0 * strsim::jaro_winkler(key, &unknown.to_lowercase())) as u32;
        let remedy = match known.iter().max_by_key(likeness).filter(|key| likeness(key) >= 85) {
            _ if let Some(remedy) = batches::replacement_of(unknown) => remedy.to_owned(),
            _ if ["database_url", "url", "database"].contains(&unknown) => {
                "give the connection as DATABASE_URL or --database-url".to_owned()
            }
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        Err(self.wrong(unknown, Problem::new("there is no such key", remedy)))
    }

    /// Reads `[key]`, if the file has it.
    pub fn section<T>(&self, key: &'a str, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        let keys = [&self.keys[..], &[key]].concat();
        match self.get(key) {
            None => Ok(None),
            Some(DeValue::Table(table)) => read(&Self { source: self.source, keys, table, defaults: None }).map(Some),
            Some(other) => {
                Err(self.mistyped(key, other, "a section", "start it with a line such as [families.events]"))
            }
        }
    }

    /// Reads every `[key.NAME]`, in the order of the file.
    pub fn named_sections<T>(
        &self,
        key: &'a str,
        read: impl Fn(&Self) -> Result<T>,
        mistakes: &mut Mistakes,
    ) -> Vec<T> {
        let all = self.section(key, |parent| {
            let each = parent.keys_in_order().into_iter().map(|name| parent.section(name, &read));
            Ok(each.filter_map(|result| mistakes.note(result).flatten()).collect())
        });
        mistakes.note(all).flatten().unwrap_or_default()
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>> {
        match self.get(key) {
            None => Ok(None),
            Some(DeValue::String(text)) if text.trim().is_empty() || text.contains('\0') => {
                Err(self.wrong(key, Problem::new("it is empty or holds a NUL", "give it a value, or remove the key")))
            }
            Some(DeValue::String(text)) => Ok(Some(text)),
            Some(other) => Err(self.mistyped(key, other, "a string", "put it in quotes")),
        }
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        match self.get(key) {
            None => Ok(None),
            Some(DeValue::Boolean(flag)) => Ok(Some(*flag)),
            Some(other) => Err(self.mistyped(key, other, "a boolean", "write true or false, without quotes")),
        }
    }

    /// A whole number. `range` words the limits, which the library checks.
    pub fn number<T: TryFrom<i64>>(&self, key: &str, range: &str) -> Result<Option<T>> {
        match self.get(key) {
            None => Ok(None),
            Some(DeValue::Integer(number)) => {
                let fitted = i64::from_str_radix(number.as_str(), number.radix()).ok().and_then(|n| n.try_into().ok());
                let problem = || Problem::new(format!("{number} is out of range"), format!("use {range}"));
                fitted.map(Some).ok_or_else(|| self.wrong(key, problem()))
            }
            Some(other) => Err(self.mistyped(key, other, "an integer", &format!("write {range}, without quotes"))),
        }
    }

    pub fn parsed<T: FromStr<Err = Problem>>(&self, key: &str) -> Result<Option<T>> {
        self.parsed_by(key, str::parse)
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        self.parsed_by(key, typed::duration)
    }

    /// The value of a key that has no default, read by one of the methods above.
    pub fn required<T>(&self, key: &str, example: &str, read: fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        let problem = || Problem::new("it is missing", format!("add a line such as {key} = {example}"));
        read(self, key)?.ok_or_else(|| self.wrong(key, problem()))
    }

    /// Places the library's complaint about this section.
    pub fn place(&self, error: ConfigError) -> Mistake {
        self.source.place(&self.keys, error)
    }

    pub fn wrong(&self, key: &str, problem: Problem) -> Mistake {
        self.source.blame(&[&self.keys[..], &[key]].concat(), problem)
    }

    /// The section's own value, or else the default. `false` takes back a default that is no boolean.
    pub fn get(&self, key: &str) -> Option<&'a DeValue<'a>> {
        let [own, default] = [Some(self.table), self.defaults].map(|table| table?.get(key).map(toml::Spanned::get_ref));
        match (own, default) {
            (Some(DeValue::Boolean(false)), Some(default)) if !matches!(default, DeValue::Boolean(_)) => None,
            _ => own.or(default),
        }
    }

    pub fn parsed_by<T>(&self, key: &str, parse: fn(&str) -> std::result::Result<T, Problem>) -> Result<Option<T>> {
        // `retention = 10` lacks a unit more than it lacks quotes, and the parser says so.
        let text = match self.get(key) {
            Some(DeValue::Integer(number)) => Some(number.as_str()),
            _ => self.text(key)?,
        };
        text.map(parse).transpose().map_err(|problem| self.wrong(key, problem))
    }

    fn mistyped(&self, key: &str, value: &DeValue<'_>, expected: &str, remedy: &str) -> Mistake {
        self.wrong(key, Problem::new(format!("expected {expected}, found {}", value.type_str()), remedy))
    }

    fn keys_in_order(&self) -> Vec<&'a str> {
        let mut keys: Vec<_> = self.table.keys().collect();
        keys.sort_by_key(|key| key.span().start);
        keys.into_iter().map(|key| key.get_ref().as_ref()).collect()
    }
}
