//! A column, and the form that its values take in Parquet.

use arrow_schema::extension::{Json, Uuid};
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use pgretire::{Ident, Result, TableName};
use serde::{Deserialize, Serialize};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

/// PostgreSQL counts from 2000, and Parquet from 1970.
pub(crate) const EPOCH_DAYS: i32 = 10_957;
pub(crate) const DAY_MICROSECONDS: i64 = 86_400_000_000;
pub(crate) const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * DAY_MICROSECONDS;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    /// As the table declares it.
    #[serde(rename = "type")]
    pub declared_type: String,
    /// A built-in type that holds the same values.
    pub plain_type: String,
    pub form: Form,
    /// For a list of that form, the OID that the server sent as its elements' type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list_of: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Form {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// A number of any size, as a string.
    Numeric,
    String,
    Json,
    Jsonb,
    Bytes,
    Uuid,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    /// What the server prints for the value. Every type has this form.
    Text,
}

impl Column {
    pub async fn list(db: &Client, table: &TableName) -> Result<Vec<Self>> {
        let rows = db.query_typed(sql!("columns_list"), &[(&table.to_string(), Type::TEXT)]).await?;
        Ok(rows.iter().map(Self::from_row).collect())
    }

    fn from_row(row: &Row) -> Self {
        let form = if row.get("is_enum") { Form::String } else { Form::of(row.get("oid"), row.get("typmod")) };
        let list_of = row.get::<_, Option<u32>>("element").filter(|_| form != Form::Text);
        Self { name: row.get("name"), declared_type: row.get("type"), plain_type: row.get("plain_type"), form, list_of }
    }

    pub fn fall_back_to_text(&mut self) {
        (self.form, self.list_of) = (Form::Text, None);
    }

    pub fn ident(&self) -> Ident {
        Ident::new(&self.name)
    }

    /// The expression for its text. A cast may print otherwise, and a row of NULLs `IS NULL`.
    pub fn as_text(&self) -> String {
        format!("CASE pg_catalog.num_nulls({0}) WHEN 0 THEN pg_catalog.concat({0}) END", self.ident())
    }

    pub fn field(&self) -> Field {
        match self.list_of {
            Some(_) => Field::new_list(&self.name, self.form.field("element"), true),
            None => self.form.field(&self.name),
        }
    }
}

impl Form {
    fn of(oid: u32, typmod: i32) -> Self {
        match Type::from_oid(oid).unwrap_or(Type::UNKNOWN) {
            Type::BOOL => Self::Boolean,
            Type::INT2 => Self::Int16,
            Type::INT4 => Self::Int32,
            Type::INT8 => Self::Int64,
            Type::FLOAT4 => Self::Float32,
            Type::FLOAT8 => Self::Float64,
            // A negative scale shows as a large one.
            Type::NUMERIC => match ((typmod - 4) >> 16, (typmod - 4) & 0xffff) {
                (precision @ 1..=38, scale) if scale <= precision => {
                    Self::Decimal { precision: precision as u8, scale: scale as u8 }
                }
                _ => Self::Numeric,
            },
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Self::String,
            Type::JSON => Self::Json,
            Type::JSONB => Self::Jsonb,
            Type::BYTEA => Self::Bytes,
            Type::UUID => Self::Uuid,
            Type::DATE => Self::Date,
            Type::TIME => Self::Time,
            Type::TIMESTAMP => Self::Timestamp,
            Type::TIMESTAMPTZ => Self::Timestamptz,
            Type::INTERVAL => Self::Interval,
            _ => Self::Text,
        }
    }

    /// The size of each value in memory, unless that varies.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Boolean => Some(1),
            Self::Int16 => Some(2),
            Self::Int32 | Self::Float32 | Self::Date => Some(4),
            Self::Int64 | Self::Float64 | Self::Time | Self::Timestamp | Self::Timestamptz => Some(8),
            Self::Decimal { .. } | Self::Uuid | Self::Interval => Some(16),
            Self::Numeric | Self::String | Self::Json | Self::Jsonb | Self::Bytes | Self::Text => None,
        }
    }

    pub fn is_instant(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::Timestamptz)
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Numeric | Self::String | Self::Json | Self::Jsonb | Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            // Parquet's own interval has no sign and no microseconds.
            Self::Interval => DataType::Struct(interval_fields()),
        }
    }

    pub fn field(self, name: &str) -> Field {
        let field = Field::new(name, self.data_type(), true);
        match self {
            Self::Uuid => field.with_extension_type(Uuid),
            Self::Json | Self::Jsonb => field.with_extension_type(Json::default()),
            _ => field,
        }
    }
}

pub(crate) fn interval_fields() -> Fields {
    let parts = [("months", DataType::Int32), ("days", DataType::Int32), ("microseconds", DataType::Int64)];
    parts.into_iter().map(|(name, data_type)| Field::new(name, data_type, false)).collect()
}
