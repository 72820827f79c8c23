//! The tables that a rule covers.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio_postgres::Row;

use crate::db::{Session, name_in};
use crate::model::{Error, FoundTable, Ident, Problem, Result, TableName, Tables};

/// More than any database can hold partitions for.
const MAX_TABLES: usize = 100_000;

/// Each table, or why a row of a query names none. `limit` is the time that a query may take.
pub(crate) async fn find(
    session: &Session,
    tables: &Tables,
    limit: Duration,
) -> Result<Vec<Result<FoundTable, Problem>>> {
    let rows = match tables {
        Tables::Matching(it) => {
            session.rows(sql!("table_list_matching"), &[&it.schema, &it.name, &it.exact_name]).await?
        }
        Tables::PartitionsOf(parent) => {
            let parent = resolve(session, parent).await?.map_err(Error::Refused)?;
            session.rows(sql!("table_list_children"), &[&parent.to_string()]).await?
        }
        Tables::From(query) => return from_query(session, query, limit).await,
    };
    Ok(rows.iter().map(|row| Ok(FoundTable { table: name_in(row), retention: None })).collect())
}

/// The table that SQL means by this name.
pub(crate) async fn resolve(session: &Session, spelled: &str) -> Result<Result<TableName, Problem>> {
    let missing = |found| Problem::new(found, "spell it as SQL would, with its schema; capitals need double quotes");
    match session.rows(sql!("table_find"), &[&spelled]).await {
        Ok(rows) => Ok(rows.first().map(name_in).ok_or_else(|| missing(format!("there is no table {spelled:?}")))),
        // A name that does not parse, or a schema that the role may not use.
        Err(error) if matches!(error.code().map(|code| &code.code()[..2]), Some("0A" | "22" | "42")) => {
            Ok(Err(missing(format!("{spelled:?}: {error}"))))
        }
        Err(error) => Err(error),
    }
}

async fn from_query(session: &Session, query: &str, limit: Duration) -> Result<Vec<Result<FoundTable, Problem>>> {
    session.run(&format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {}", limit.as_millis())).await?;
    let rows = run_query(session, query.trim().trim_end_matches(';')).await;
    session.run("ROLLBACK").await?;
    let rows = rows.map_err(|error| match error.code() {
        Some(_) => Error::refused(
            format!("the query fails: {error}"),
            "mend it, so that it is one SELECT that this role may run",
        ),
        None => error,
    })?;
    if rows.len() > MAX_TABLES {
        return Err(Error::refused("the query returns more than 100,000 rows", "return each table once"));
    }
    let each = rows.iter().map(async |row| {
        let Some(spelled) = row.get(0) else {
            return Ok(Err(Problem::new("a row's table is NULL", "leave such rows out")));
        };
        Ok(resolve(session, spelled).await?.map(|table| FoundTable { table, retention: row.get(1) }))
    });
    try_join_all(each).await
}

async fn run_query(session: &Session, query: &str) -> Result<Vec<Row>> {
    let statement = session.prepare(query).await?;
    let retention = match &statement.columns().iter().map(|column| column.name()).collect::<Vec<_>>()[..] {
        [_] => "NULL",
        [_, "retention"] => "retention",
        columns => {
            let columns: Vec<_> = columns.iter().map(|name| Ident::new(*name).to_string()).collect();
            let remedy = "return the table, and optionally a column named `retention`";
            return Err(Error::refused(format!("the query returns the columns {}", columns.join(", ")), remedy));
        }
    };
    let limit = MAX_TABLES + 1;
    let texts = format!(
        "SELECT pgretire_table::text, {retention}::text FROM (\n{query}\n) found (pgretire_table) LIMIT {limit}"
    );
    Ok(session.query_typed(&texts, &[]).await?)
}
