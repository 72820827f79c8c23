//! The host's schema, and the names that follow from it.

use pgretire::{ConfigError, Ident, TableName};

use crate::config::wrong;

/// PostgreSQL cuts longer identifiers short.
pub(crate) const MAX_IDENTIFIER_BYTES: usize = 63;

#[derive(Clone, Debug)]
pub(crate) struct Names {
    pub schema: Ident,
    pub archive_family: String,
    pub templates_family: String,
    pub objects_queue: String,
}

impl Names {
    pub fn new(schema: &str) -> Result<Self, ConfigError> {
        // The name is written into function bodies and string literals, which these would end.
        let ends_a_quote = |c: char| matches!(c, '$' | '\'' | '\\') || c.is_control();
        if schema.is_empty() || schema.len() > MAX_IDENTIFIER_BYTES || schema.contains(ends_a_quote) {
            let remedy = "use 1 to 63 bytes, without $, ', \\ or control characters";
            return Err(wrong("schema", format!("{schema:?} cannot name the batch schema"), remedy));
        }
        if schema == "pgretire" || schema.starts_with("pg_") {
            return Err(wrong("schema", format!("{schema:?} is reserved"), "use another, such as \"batch\""));
        }
        Ok(Self {
            schema: Ident::new(schema),
            archive_family: format!("{schema}_archive"),
            templates_family: format!("{schema}_templates"),
            objects_queue: format!("{schema}_objects"),
        })
    }

    pub fn table(&self, name: &str) -> TableName {
        TableName::new(self.schema.as_str(), name)
    }

    /// Moves SQL that is written for the default schema, `batch`, into this one.
    pub fn place(&self, sql: &str) -> String {
        let mut parts = sql.split("batch.");
        let mut placed = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            // The word may also end a sentence in a comment.
            let qualifies = part.starts_with(|c: char| c.is_ascii_lowercase());
            placed += &if qualifies { format!("{}.{part}", self.schema) } else { format!("batch.{part}") };
        }
        placed
            .replace("'batch_archive'", &format!("'{}'", self.archive_family))
            .replace("'batch_templates'", &format!("'{}'", self.templates_family))
            .replace("'batch_objects'", &format!("'{}'", self.objects_queue))
    }
}
