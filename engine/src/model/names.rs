//! Names and text that stay names and text, in SQL and on a terminal.

use std::borrow::Cow;
use std::fmt;

use postgres_protocol::escape::escape_identifier;
use serde::{Serialize, Serializer};

/// PostgreSQL cuts longer identifiers short.
pub(crate) const MAX_IDENTIFIER_BYTES: usize = 63;

/// An identifier as the catalog stores it. It displays quoted, ready for SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ident(String);

impl Ident {
    /// Takes the name letter for letter: no case folding, no quotes.
    pub fn new(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// The name without quotes.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name as a person would type it: quoted only if its letters need that.
    pub(crate) fn typed(&self) -> Cow<'_, str> {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        if self.0.chars().all(plain) && !self.0.starts_with(|c: char| c.is_ascii_digit()) {
            Cow::Borrowed(&self.0)
        } else {
            Cow::Owned(self.to_string())
        }
    }
}

impl fmt::Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape_identifier(&self.0))
    }
}

/// A table and its schema. It displays quoted, ready for SQL; [`TableName::label`] is for people.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    /// The schema.
    pub schema: Ident,
    /// The table within it.
    pub name: Ident,
}

impl TableName {
    /// Takes both names letter for letter.
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: Ident::new(schema), name: Ident::new(name) }
    }

    /// The name for a message or a terminal, such as `public.events`.
    pub fn label(&self) -> String {
        printable(&self.spelled()).into_owned()
    }

    /// The name as a config file or `to_regclass` takes it, with no more quotes than it needs.
    pub fn spelled(&self) -> String {
        format!("{}.{}", self.schema.typed(), self.name.typed())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

impl Serialize for TableName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.label())
    }
}

/// Escapes what would move the cursor, start a new log line or reverse the reading order.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if acts(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}
