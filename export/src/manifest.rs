//! The manifest, which commits an export and describes it in full. This is a stored format.

use std::fmt::Display;
use std::sync::Arc;

use pgretire::time::OffsetDateTime;
use pgretire::time::format_description::well_known::Rfc3339;
use pgretire::{Error, Moment, Result};
use serde::{Deserialize, Deserializer, Serialize};

use crate::column::Column;

pub(crate) const NAME: &str = "manifest.json";
pub(crate) const FORMAT: u32 = 1;
/// Enough for 300,000 files.
pub(crate) const MAX_BYTES: u64 = 100_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub pgretire_export: u32,
    pub id: String,
    #[serde(deserialize_with = "moment")]
    pub exported_at: Moment,
    pub database: String,
    pub database_id: String,
    pub family: String,
    pub table: String,
    pub partition: String,
    #[serde(deserialize_with = "moment")]
    pub from: Moment,
    #[serde(deserialize_with = "moment")]
    pub before: Moment,
    pub key_column: Option<String>,
    pub time_zone: String,
    pub rows: u64,
    pub columns: Arc<[Column]>,
    pub files: Vec<DataFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DataFile {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
    pub rows: u64,
    /// The size and the XXH3-128 of its rows as the server sent them.
    pub copy_bytes: u64,
    pub copy_digest: String,
}

impl Manifest {
    pub fn parse(content: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            pgretire_export: u32,
        }
        let damaged = |cause: &dyn Display| Error::Failed(format!("{NAME} is damaged: {cause}"));
        let Version { pgretire_export: format } = serde_json::from_slice(content).map_err(|error| damaged(&error))?;
        if format != FORMAT {
            return Err(Error::Failed(format!(
                "it has format {format}, and this program reads {FORMAT}; upgrade pgretire"
            )));
        }
        let manifest: Self = serde_json::from_slice(content).map_err(|error| damaged(&error))?;
        if manifest.files.iter().try_fold(0u64, |sum, file| sum.checked_add(file.rows)) != Some(manifest.rows) {
            return Err(damaged(&"its files do not add up to its rows"));
        }
        Ok(manifest)
    }

    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(self).expect("a manifest is plain data")
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }
}

impl DataFile {
    pub fn damaged(&self, cause: impl Display) -> Error {
        Error::Failed(format!("{} is damaged: {cause}", self.name))
    }
}

fn moment<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Moment, D::Error> {
    match String::deserialize(deserializer)?.as_str() {
        "-infinity" => Ok(Moment::Beginning),
        "infinity" => Ok(Moment::Never),
        text => OffsetDateTime::parse(text, &Rfc3339).map(Moment::from).map_err(serde::de::Error::custom),
    }
}
