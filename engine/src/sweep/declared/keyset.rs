//! Ranges of a primary key of any types, as conditions that its index can answer.
//!
//! A row comparison such as `(a, b) <= (1, 2)` would be shorter. But it takes one operator for all
//! columns, prunes no partition, and its index scan runs on to the end of `a = 1`. So a range is
//! written as alternatives, each with equal leading columns and bounds on the next.

use deadpool_postgres::ClientWrapper;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::Row;

use crate::db::query;
use crate::model::{Error, Ident, Result};

struct Column {
    name: Ident,
    /// Cast to its base type.
    value: String,
    type_name: String,
    /// Of the index's operators. An extension's need not be on the search path.
    operator_schema: String,
}

impl Column {
    /// A literal, unlike a parameter cast from text, lets the planner prune partitions.
    fn compare(&self, operator: &str, text: &str) -> String {
        let Self { value, type_name, operator_schema, .. } = self;
        format!("{value} OPERATOR({operator_schema}.{operator}) {}::{type_name}", escape_literal(text))
    }
}

pub(super) struct Keyset(Vec<Column>);

impl Keyset {
    pub(super) fn from_rows(rows: &[Row]) -> Option<Self> {
        let column = |row: &Row| {
            let name = Ident::new(row.get::<_, Option<&str>>("column")?);
            let type_name: String = row.get("type");
            Some(Column {
                value: format!("{name}::{type_name}"),
                name,
                type_name,
                operator_schema: row.get("operator_schema"),
            })
        };
        rows.iter().map(column).collect::<Option<_>>().map(Self)
    }

    pub(super) fn columns(&self) -> String {
        self.0.iter().map(|column| column.value.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// The first `limit` keys after `after`, of all these tables together.
    pub(super) async fn page(
        &self,
        db: &ClientWrapper,
        from_items: &[String],
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<String>> {
        let ranges = match after {
            Some(after) => {
                let after = self.split(db, after).await?;
                (0..self.0.len()).rev().map(|column| self.after_prefix(&after, column, ">")).collect()
            }
            None => vec!["true".to_owned()],
        };
        let (text, order, mut keys) = (self.text(), self.columns(), Vec::new());
        for range in ranges {
            let room = limit - keys.len() as i64;
            if room > 0 {
                let rows = self.first_rows(from_items, &format!("WHERE {range} ORDER BY {order} LIMIT {room}"));
                let page = format!("SELECT {text} FROM ({rows}) keys ORDER BY {order} LIMIT {room}");
                keys.extend(db.query_typed_one(&format!("SELECT ARRAY({page})"), &[]).await?.try_get::<_, Vec<_>>(0)?);
            }
        }
        Ok(keys)
    }

    /// The keys of the rows that meet a condition.
    pub(super) async fn among(&self, db: &ClientWrapper, from_item: &str, condition: &str) -> Result<Vec<String>> {
        let keys = format!("SELECT ARRAY(SELECT {} FROM {from_item} WHERE {condition})", self.text());
        Ok(db.query_typed_one(&keys, &[]).await?.try_get(0)?)
    }

    /// Each table gets its own LIMIT: with one over the union, the planner may sort them all.
    fn first_rows(&self, from_items: &[String], clauses: &str) -> String {
        let columns: Vec<_> = self.0.iter().map(|column| format!("{} AS {}", column.value, column.name)).collect();
        let select = |from_item| format!("(SELECT {} FROM {from_item} {clauses})", columns.join(", "));
        from_items.iter().map(select).collect::<Vec<_>>().join(" UNION ALL ")
    }

    /// The rows from key `first` to key `last`, both included. Where equal leading values are
    /// spelled differently, as `1.0` and `1.00` are, it takes in all the rows that share them.
    pub(super) async fn between(&self, db: &ClientWrapper, first: &str, last: &str) -> Result<String> {
        let (first, last) = (self.split(db, first).await?, self.split(db, last).await?);
        let end = self.0.len() - 1;
        let fork = (0..end).find(|&column| first[column] != last[column]).unwrap_or(end);
        let operators = |column| if column == end { (">=", "<=") } else { (">", "<") };

        let (above, below) = operators(fork);
        let mut ranges = vec![format!(
            "{} AND {}",
            self.after_prefix(&first, fork, above),
            self.0[fork].compare(below, &last[fork])
        )];
        for column in fork + 1..=end {
            let (above, below) = operators(column);
            ranges.extend([self.after_prefix(&first, column, above), self.after_prefix(&last, column, below)]);
        }
        Ok(ranges.join(" OR "))
    }

    /// The rows that have none of these keys.
    pub(super) fn except(&self, keys: &[String]) -> String {
        let keys: Vec<_> = keys.iter().map(|key| escape_literal(key)).collect();
        format!("{} <> ALL (ARRAY[{}]::text[])", self.text(), keys.join(","))
    }

    /// The rows that agree with `key` before `column`, and compare with it so in that one.
    fn after_prefix(&self, key: &[String], column: usize, operator: &str) -> String {
        let term = |index: usize| self.0[index].compare(if index == column { operator } else { "=" }, &key[index]);
        (0..=column).map(term).collect::<Vec<_>>().join(" AND ")
    }

    /// A row's key as text: that of its one column, or of an array.
    fn text(&self) -> String {
        let texts: Vec<_> = self.0.iter().map(|column| format!(r#"{}::text COLLATE "C""#, column.value)).collect();
        match &texts[..] {
            [only] => only.clone(),
            _ => format!("ARRAY[{}]::text", texts.join(", ")),
        }
    }

    async fn split(&self, db: &ClientWrapper, key: &str) -> Result<Vec<String>> {
        if self.0.len() == 1 {
            return Ok(vec![key.to_owned()]);
        }
        let values: Vec<String> = query(db, "SELECT $1::text::text[]", &[&key]).await?[0].try_get(0)?;
        if values.len() != self.0.len() {
            return Err(Error::refused("the primary key changed during a pass", "the next pass starts afresh"));
        }
        Ok(values)
    }
}
