//! Tables that are not partitioned yet.

use super::{PartitionKey, Table};
use crate::db::{Session, convert_ddl, name_in};
use crate::model::{FamilySpec, Ident, Problem, Result};

impl Table {
    /// The family's table with `column` for its key, if it is a plain one.
    pub async fn describe_plain(session: &Session, spec: &FamilySpec) -> Result<Option<Self>> {
        let column = spec.column.as_ref().map(Ident::as_str);
        let rows = Self::look_up(spec, session.rows(sql!("convert/table_describe"), &[&spec.table, &column])).await?;
        let Some(row) = rows.first().filter(|row| row.get("plain")) else { return Ok(None) };
        let name = name_in(row);
        if row.get::<_, Option<&str>>("key_column").is_none() {
            let found = match column {
                Some(column) => format!("{} has no column {column:?}", name.label()),
                None => format!("nothing says by which column to partition {}", name.label()),
            };
            return Err(spec.wrong("column", found, "set it to the column that holds each row's time").into());
        }
        Ok(Some(Self { oid: row.get("oid"), name, key: PartitionKey::new(spec, row)?, above: Vec::new() }))
    }
}

/// What to do about a family's table that is not partitioned, if `convert` is the answer.
pub(super) async fn how_to_convert(session: &Session, spec: &FamilySpec) -> Result<Option<String>> {
    let rows = session.rows(sql!("convert/table_describe"), &[&spec.table, &None::<&str>]).await?;
    let command = format!("`pgretire convert {}`", spec.name);
    Ok(rows.first().filter(|row| row.get("plain")).map(|row| match (row.get("bounded"), &spec.column) {
        (true, _) => format!(
            "its check {} will refuse inserts from its date on: unless {command} is running now, run it again, or with --undo",
            convert_ddl::BOUND
        ),
        (false, Some(_)) => format!("{command} partitions it in place; add --dry-run to look first"),
        (false, None) => format!("set `column` to its time column, and {command} partitions it in place"),
    }))
}

/// The largest plain tables that have a time column, each as it is spelled and with the way to partition it.
pub(crate) async fn convertible_tables(session: &Session) -> Result<Vec<(String, Problem)>> {
    let rows = session.rows(sql!("convert/table_list_plain"), &[]).await?;
    let described = rows.iter().map(|row| {
        let columns: Vec<_> = row.get::<_, Vec<&str>>("columns").iter().map(|name| format!("{name:?}")).collect();
        let remedy = format!(
            "to partition it, give it a family with column = {} and run `pgretire convert`",
            columns.join(" or ")
        );
        (name_in(row).spelled(), Problem::new("it is not partitioned", remedy))
    });
    Ok(described.collect())
}
