//! The table that holds the rows of all chosen exports, whose columns may have changed over time.

use std::collections::HashMap;

use pgretire::{Ident, Result, TableName};
use tokio_postgres::Transaction;

use crate::Export;
use crate::column::{Column, Form};

pub(super) struct Target {
    pub table: TableName,
    /// By the names of its columns.
    types: HashMap<String, String>,
}

impl Target {
    /// Creates it with every column that any export has: those of the newest first.
    pub async fn create(
        db: &Transaction<'_>,
        table: TableName,
        exports: &[Export],
        plain_types: bool,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let (mut names, mut versions) = (Vec::new(), HashMap::<&str, Vec<&Column>>::new());
        for column in exports.iter().rev().flat_map(|export| export.manifest.columns.iter()) {
            names.extend((!versions.contains_key(column.name.as_str())).then(|| column.name.clone()));
            versions.entry(&column.name).or_default().push(column);
        }
        let (mut types, mut known) = (HashMap::new(), HashMap::<_, bool>::new());
        for name in &names {
            let versions = &versions[name.as_str()];
            // Asking the server about each also shows that it is the name of a type, and nothing more.
            for text in versions.iter().flat_map(|it| [&it.declared_type, &it.plain_type]) {
                if !known.contains_key(text) {
                    known.insert(
                        text,
                        db.query_one("SELECT pg_catalog.to_regtype($1) IS NOT NULL", &[text]).await?.get(0),
                    );
                }
            }
            if let Some(column) = versions.iter().find(|it| !known[&it.plain_type]) {
                let found = format!("this server has no type {}", column.plain_type);
                return Err(super::refused(found, "import into a later version of PostgreSQL"));
            }
            let Column { declared_type, plain_type, form, .. } = versions[0];
            let (lacking, is_known) = (exports.len() - versions.len(), known[declared_type]);
            let (chosen, why) = match versions.iter().all(|it| it.declared_type == *declared_type) {
                false => (widest(versions), "its type changed between the exports".to_owned()),
                true if !is_known => (plain_type.clone(), format!("this database has no type {declared_type}")),
                // A domain may refuse NULL.
                true if plain_types || (lacking > 0 && (*form != Form::Text || plain_type != "text")) => {
                    (plain_type.clone(), String::new())
                }
                true => (declared_type.clone(), String::new()),
            };
            notices.extend((!why.is_empty()).then(|| format!("the column {name} has the type {chosen}, since {why}")));
            notices.extend((lacking > 0).then(|| format!("the column {name} is NULL where an export lacks it")));
            types.insert(name.clone(), chosen);
        }
        // A type stands on a line of its own, so that it cannot end in a comment.
        let columns = names.iter().map(|name| format!("{} {}\n DEFAULT NULL", Ident::new(name), types[name]));
        db.batch_execute(&format!("CREATE TABLE {table} ({})", columns.collect::<Vec<_>>().join(", "))).await?;
        // A domain of the same name may be over another type now, and round the values.
        for made in Column::list(db.client(), &table).await? {
            let versions = &versions[made.name.as_str()];
            if types[&made.name] == versions[0].declared_type
                && versions.iter().any(|it| it.plain_type != made.plain_type)
            {
                let (name, wider) = (made.ident(), widest(versions));
                db.batch_execute(&format!(
                    "ALTER TABLE {table} ALTER {name} DROP DEFAULT, ALTER {name} TYPE {wider}\n USING NULL"
                ))
                .await?;
                notices.push(format!(
                    "the column {} has the type {wider}, since {} has changed",
                    made.name, made.declared_type
                ));
                types.insert(made.name, wider);
            }
        }
        Ok(Self { table, types })
    }

    /// A condition that is true where a type of the database's own reads the column's text as another value.
    pub fn alters(&self, column: &Column) -> Option<String> {
        let is_own = column.form == Form::Text && column.plain_type == "text" && self.types[&column.name].contains('.');
        is_own.then(|| format!("{0} IS NOT NULL AND concat({1}) <> {0}", column.ident(), self.cast(column)))
    }

    /// Whether `COPY` can read the column's stored form straight into the table.
    pub fn takes(&self, column: &Column) -> bool {
        let wanted = &self.types[&column.name];
        wanted == stored_type(column) || (column.form != Form::Text && *wanted == column.declared_type)
    }

    /// The expression that turns a column of its [`stored_type`] into the table's.
    pub fn cast(&self, column: &Column) -> String {
        match self.types[&column.name].as_str() {
            "text" => column.as_text(),
            wanted => format!("CAST({} AS {wanted}\n)", column.ident()),
        }
    }
}

/// A type whose binary form the decoder gives for the column.
pub(super) fn stored_type(column: &Column) -> &str {
    if column.form == Form::Text { "text" } else { &column.plain_type }
}

/// A type that holds every version's values exactly. Text always does.
fn widest(versions: &[&Column]) -> String {
    let all = |forms: fn(Form) -> bool| versions.iter().all(|it| forms(it.form));
    let lists = versions.iter().filter(|it| it.list_of.is_some()).count();
    let element = match () {
        () if versions.iter().all(|it| it.plain_type == versions[0].plain_type) => {
            return versions[0].plain_type.clone();
        }
        () if lists > 0 && lists < versions.len() => return "text".to_owned(),
        () if all(|form| matches!(form, Form::Int16 | Form::Int32)) => "integer",
        () if all(|form| matches!(form, Form::Int16 | Form::Int32 | Form::Int64)) => "bigint",
        () if all(|form| {
            matches!(form, Form::Int16 | Form::Int32 | Form::Int64 | Form::Decimal { .. } | Form::Numeric)
        }) =>
        {
            "numeric"
        }
        () if all(|form| matches!(form, Form::Float32 | Form::Float64)) => "double precision",
        () if all(|form| matches!(form, Form::Json | Form::Jsonb)) => "json",
        () if all(|form| form == Form::Timestamp) => "timestamp without time zone",
        () if all(|form| form == Form::Timestamptz) => "timestamp with time zone",
        () => return "text".to_owned(),
    };
    format!("{element}{}", if lists > 0 { "[]" } else { "" })
}
